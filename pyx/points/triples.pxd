# The tensors of three-point interpolation, and how a chunk of points reaches the kernels.

from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.headers cimport ROW_BYTES, Entries, Kernels


cdef enum:
    CHUNK = 256  # points
    CHUNK_BYTES = CHUNK * (ROW_BYTES + 3 * 8 + 3 * 8)  # their values, rows and weights

cdef struct Interpolation:
    int values, features, idx, weights  # which tensors are (B, C, N), (B, C, M) and (B, N, 3)
    int64_t batches, channels, points, sources
    double cycles
    int threads


cdef extern int read_interpolation(
    Interpolation *, const Call *, int values, int features, int idx, int weights
) noexcept nogil
cdef extern View slice_of(
    const Tensor *, int64_t batch, int64_t row, int64_t rows, int64_t column, int64_t columns
) noexcept nogil
cdef extern View rows_view(const Kernels *, char *memory) noexcept nogil
cdef extern View triples_view(const Kernels *, char *memory) noexcept nogil
cdef extern Entries take_triples(
    const Kernels *, const Call *, const Interpolation *, int64_t batch, int64_t first, int64_t end,
    char *scratch, bint with_weights,
) noexcept nogil
