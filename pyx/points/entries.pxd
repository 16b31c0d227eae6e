# The tensors of an interpolation or a grouping, and how a chunk of points reaches the kernels.

from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.headers cimport ROW_BYTES, Entries, Kernels


cdef enum:
    FEW_CHANNELS = 3
    CHUNK = 256  # points; twice as many if their rows are narrow
    VALUES_BYTES = (CHUNK + 1) * ROW_BYTES  # a kernel writes whole rows
    CHUNK_BYTES = VALUES_BYTES + 2 * CHUNK * 3 * (8 + 8)  # with their indices and weights

# The values are (B, C, ...), and the planes (B, C, M). The indices and the weights are
# (B, ..., fan). A grouping has no weights.
cdef struct Interpolation:
    int64_t batches, channels, points, sources
    int64_t fan  # the indices of a point: three with weights, and else one
    double cycles
    int threads

# Some channels of one part of one cloud, and a table with a row of them for each source point.
cdef struct Rows:
    const Kernels *kernels
    int64_t batch, channel, width
    int part
    char *table
    int64_t pitch  # in reals

# How the channels are cut into rows.
cdef struct ChannelCut:
    const Kernels *kernels
    int64_t lanes, per_cloud, count
    int parts


cdef extern int read_interpolation(Interpolation *, const Call *) noexcept nogil
cdef extern int64_t lanes_in_place(const Call *, const Kernels *) noexcept nogil
cdef extern ChannelCut cut_channels(
    const Call *, const Interpolation *, const Kernels *, int64_t lanes
) noexcept nogil
cdef extern Rows rows_at(const Interpolation *, const ChannelCut *, int64_t block) noexcept nogil
cdef extern void use_features(Rows *, const Tensor *features) noexcept nogil
cdef extern View values_of(const Tensor *, const Rows *, int64_t first, int64_t most) noexcept nogil
cdef extern View slots_of(
    const Tensor *, int64_t fan, int64_t batch, int64_t first, int64_t most
) noexcept nogil
cdef extern Entries take_entries(
    const Call *, const Interpolation *, const Rows *, int64_t first, int64_t end, char *scratch,
    bint with_weights,
) noexcept nogil


cdef inline bint is_thin(const Interpolation *sizes) noexcept nogil:
    """Whether most source points are never named, so that a table of them all would be a waste."""
    return sizes.sources // (2 * sizes.fan) >= sizes.points
