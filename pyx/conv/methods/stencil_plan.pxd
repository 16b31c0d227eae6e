from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Layout


cdef extern bint takes_rows(Correlation *) noexcept nogil
cdef extern bint takes_groups(Correlation *) noexcept nogil
cdef extern double estimate_rows(const Correlation *) noexcept nogil
cdef extern double estimate_groups(const Correlation *) noexcept nogil
cdef extern void lay_out_rows(Layout *, const Correlation *, double, int threads) noexcept nogil
cdef extern void lay_out_groups(Layout *, const Correlation *, double, int threads) noexcept nogil
