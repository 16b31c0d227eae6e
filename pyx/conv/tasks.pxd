from pyx.conv.method cimport Job, Method


cdef extern void run_job(Job *, const Method *, int threads, char *workspace) noexcept nogil
