from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Layout


cdef extern bint takes_any(Correlation *) noexcept nogil
cdef extern bint takes_sparse(Correlation *) noexcept nogil
cdef extern double estimate_sparse(const Correlation *) noexcept nogil
cdef extern void lay_out_sparse(Layout *, const Correlation *, double, int) noexcept nogil
cdef extern bint takes_exchanged(Correlation *) noexcept nogil
cdef extern bint takes_rows_as_groups(Correlation *) noexcept nogil
cdef extern double estimate_product(const Correlation *) noexcept nogil
cdef extern double estimate_lanewise(const Correlation *) noexcept nogil
cdef extern void lay_out_product(Layout *, const Correlation *, double, int threads) noexcept nogil
cdef extern void lay_out_lanewise(Layout *, const Correlation *, double, int threads) noexcept nogil
