cdef extern int resolve_threads(int requested) noexcept nogil
cdef extern int threads_for(int threads, double cycles) noexcept nogil
cdef extern int team_for(int threads) noexcept nogil
cdef extern void read_cpu_quota() noexcept nogil
