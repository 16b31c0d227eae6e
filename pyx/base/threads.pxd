from libc.stdint cimport int64_t, uint8_t

from pyx.base.call cimport Call


# A loop whose iterations can run side by side. The threads' scratch starts the workspace.
cdef struct Tasks:
    int64_t count
    int threads  # that the work is worth
    int64_t scratch_bytes  # of each thread, in whole cache lines
    int64_t state_bytes  # at the start of the scratch, which are zero before a thread's first task

# It returns flags, or 0.
ctypedef int RunTask(const Call *, const void *work, int64_t task, uint8_t[::1]) noexcept nogil


cdef extern int run_tasks(RunTask *, const Call *, const void *work, Tasks) noexcept nogil
cdef extern void note_call(bint has_ended) noexcept nogil
cdef extern void count_cpus() noexcept nogil
cdef extern int resolve_threads(int requested) noexcept nogil
cdef extern int threads_for(int threads, double cycles) noexcept nogil


cdef extern from * nogil:
    """
    #define ADD(counter, more) __atomic_fetch_add(counter, more, __ATOMIC_ACQ_REL)
    #define PEEK(counter) __atomic_load_n(counter, __ATOMIC_RELAXED)
    """
    int64_t add_atomically "ADD"(int64_t *counter, int64_t more)  # returns the old value
    int64_t peek "PEEK"(const int64_t *counter)
