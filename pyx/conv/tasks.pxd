from pyx.conv.method cimport Job


cdef extern void run_job(Job *, int threads, char *workspace) noexcept nogil
