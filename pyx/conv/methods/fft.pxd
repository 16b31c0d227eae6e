from libc.stdint cimport int64_t

from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job, Layout


cdef extern bint takes_fft(Correlation *) noexcept nogil
cdef extern double estimate_fft(const Correlation *) noexcept nogil
cdef extern void lay_out_fft(Layout *, const Correlation *, double, int threads) noexcept nogil
cdef extern void sum_fft(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern void pack_fft(const Job *, const Correlation *, char *, char *) noexcept nogil
cdef extern View view_fft(const Job *, const Block *, char *sums) noexcept nogil
