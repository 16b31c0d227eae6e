# The tensors of three-point interpolation, and how a chunk of points reaches the kernels.

from libc.stdint cimport int64_t

from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call
from pyx.base.kernels cimport ROW_BYTES, Kernels, Triples
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View


cdef enum:
    CHUNK = 256  # points
    CHUNK_BYTES = CHUNK * (ROW_BYTES + 3 * 8 + 3 * 8)  # their values, rows and weights

# Which tensor a call writes.
cdef enum Result:
    VALUES
    FEATURES
    WEIGHTS

cdef struct Cloud:
    Tensor values, features, idx, weights  # (B, C, N), (B, C, M), and twice (B, N, 3)
    int64_t batches, channels, points, sources
    double cycles
    int threads
    bint accumulate


cdef extern int read_cloud(
    Call *call, Cloud *cloud, Result result, const gradops_tensor *values,
    const gradops_tensor *features, const gradops_tensor *idx, const gradops_tensor *weights,
) noexcept nogil
cdef extern View slice_of(
    const Tensor *tensor, int64_t batch, int64_t row, int64_t rows, int64_t column, int64_t columns
) noexcept nogil
cdef extern View rows_view(const Kernels *kernels, char *memory) noexcept nogil
cdef extern View triples_view(const Kernels *kernels, char *memory) noexcept nogil
cdef extern Triples take_triples(
    const Cloud *cloud, int64_t batch, int64_t first, int64_t count, char *table, char *scratch
) noexcept nogil
cdef extern void load_weights(
    const Kernels *kernels, const Cloud *cloud, int64_t batch, int64_t first, const Triples *triples
) noexcept nogil
