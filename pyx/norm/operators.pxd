from pyx.base.call cimport Call
from pyx.norm.norm cimport Norm


cdef extern int start_norm(Norm *, const Call *) noexcept nogil
