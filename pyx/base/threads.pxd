from libc.stdint cimport int64_t

from pyx.base.call cimport Call


# It returns flags, or 0. No two tasks have the same `seat` at once, so that can pick their scratch.
ctypedef int RunTask(const Call *call, const void *work, int64_t task, int seat) noexcept nogil


cdef extern int run_tasks(RunTask *, const Call *, const void *, int64_t, int) noexcept nogil
cdef extern void count_cpus() noexcept nogil
cdef extern int resolve_threads(int requested) noexcept nogil
cdef extern int threads_for(int threads, double cycles) noexcept nogil
cdef extern int team_for(int threads) noexcept nogil
