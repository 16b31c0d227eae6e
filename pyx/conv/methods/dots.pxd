from libc.stdint cimport int64_t

from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job, Layout


cdef extern bint takes_dots(Correlation *) noexcept nogil
cdef extern double estimate_dots(const Correlation *) noexcept nogil
cdef extern void lay_out_dots(Layout *, const Correlation *, double, int threads) noexcept nogil
cdef extern void sum_dots(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern View view_dots(const Job *, const Block *, char *sums) noexcept nogil
