cdef extern void count_cpus() noexcept nogil
cdef extern int resolve_threads(int requested) noexcept nogil
cdef extern int threads_for(int threads, double cycles) noexcept nogil
cdef extern int team_for(int threads) noexcept nogil
