from pyx.norm.norm cimport Norm


cdef extern double lay_out_norm(Norm *, bint for_any_strides) noexcept nogil
