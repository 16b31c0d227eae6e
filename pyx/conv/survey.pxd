from pyx.conv.correlation cimport Correlation


cdef extern bint has_learned_shape(const Correlation *) noexcept nogil
cdef extern bint has_learned_weights(const Correlation *) noexcept nogil
cdef extern bint sums_exactly(const Correlation *) noexcept nogil
cdef extern bint leaves_most_in_doubt(const Correlation *, double cycles) noexcept nogil
cdef extern bint has_zeros(const Correlation *, double share) noexcept nogil
