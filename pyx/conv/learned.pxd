from pyx.conv.correlation cimport Correlation


cdef extern bint has_learned_shape(const Correlation *) noexcept nogil
cdef extern bint has_learned_weights(const Correlation *) noexcept nogil
