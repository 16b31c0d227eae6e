# What take, grouping and interpolation have in common, whatever their axes are.
#
# The values have a row of channels for each point, and the planes have one for each source. A point
# names a source by its index, or else three sources, each with a weight. Each batch has its own.

from libc.stdint cimport int64_t

from pyx.base.axis_list cimport MOST_LISTED, AxisList
from pyx.base.call cimport Call
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.headers cimport ROW_BYTES, Entries, Kernels


cdef enum:
    FEW_CHANNELS = 4
    MOST_FLOAT_TERMS = 1024  # that one float32 sum takes without drifting
    WIDE_BYTES = 32  # of a row that is worth fetching alone
    CHUNK = 256  # points; twice as many if their rows are narrow
    VALUES_BYTES = (CHUNK + 1) * ROW_BYTES  # a kernel writes whole rows
    CHUNK_BYTES = VALUES_BYTES + 2 * CHUNK * 3 * (8 + 8)  # with their indices and weights

cdef struct Indexing:
    AxisList batch_axes, point_axes
    int64_t row_strides[MOST_LISTED]  # between a row's channels, or a point's indices or weights
    int64_t source_stride
    int64_t batches, channels, points, sources
    int point_dims  # before any were merged
    int64_t fan  # the indices of a point
    bint wraps  # a negative index counts from the end
    double cycles
    int threads

# Some channels of one part of one batch, and a table with a row of them for each source.
cdef struct Rows:
    const Kernels *kernels
    int64_t batch, channel, width
    int part
    char *table
    int64_t pitch  # in reals

# How the channels are cut into rows.
cdef struct ChannelCut:
    const Kernels *kernels
    int64_t lanes, per_batch, count
    int parts


cdef extern void sort_axes_out(Indexing *, const Call *, Tensor *aligned, int axis) noexcept nogil
cdef extern int64_t lanes_in_place(const Call *, const Indexing *, const Kernels *) noexcept nogil
cdef extern ChannelCut cut_channels(
    const Call *, const Indexing *, const Kernels *, int64_t lanes
) noexcept nogil
cdef extern Rows rows_at(const Indexing *, const ChannelCut *, int64_t block) noexcept nogil
cdef extern void use_planes(Rows *, const Call *, const Indexing *) noexcept nogil
cdef extern View chunk_of(
    const Call *, const Indexing *, int operand, const Rows *, int64_t first, int64_t most
) noexcept nogil
cdef extern Entries take_entries(
    const Call *, const Indexing *, const Rows *, int64_t first, int64_t end, char *scratch,
    bint with_weights,
) noexcept nogil


cdef inline bint is_thin(const Indexing *sizes) noexcept nogil:
    """Whether most sources are never named, so that a table of them all would be a waste."""
    return sizes.sources // (2 * sizes.fan) >= sizes.points
