from pyx.base.call cimport Call
from pyx.conv.method cimport Job


cdef extern void run_job(Job *, const Call *) noexcept nogil
