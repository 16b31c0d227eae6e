from libc.stdint cimport int64_t

from pyx.conv.correlation cimport Correlation
from pyx.conv.product cimport Lookahead, Matrix
from pyx.headers cimport Kernels, Strip


cdef extern bint may_skip_zeros(const Correlation *) noexcept nogil
cdef extern double zeros_that_save(const Correlation *, double cycles) noexcept nogil
cdef extern int64_t sparse_scratch_bytes(const Kernels *, int64_t rows, int64_t) noexcept nogil
cdef extern bint multiply_sparse(
    const Correlation *chunk, const Matrix *, const Strip *product, Lookahead *, char *scratch
) noexcept nogil
