from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Layout


cdef extern bint takes_winograd(Correlation *) noexcept nogil
cdef extern double estimate_winograd(const Correlation *) noexcept nogil
cdef extern void lay_out_winograd(Layout *, const Correlation *, double, int threads) noexcept nogil
