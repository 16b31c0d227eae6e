from libc.stdint cimport int64_t

from pyx.base.dtypes cimport itemsize_of
from pyx.base.numbers cimport odd_lines
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM, View, X
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job


cdef struct InterleavedPlan:
    int64_t cell_bytes  # in the sums and in the packed filter
    int64_t table_length
    bint is_streamed  # the arrays are prefetched
    int64_t tables_at, source_at  # in a thread's scratch


cdef extern void pack_interleaved(const Job *, const Correlation *, char *, char *) noexcept nogil
cdef extern void sum_interleaved(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern View view_interleaved(const Job *, const Block *, char *sums) noexcept nogil


cdef inline int source_channel_axis(const Correlation *c) noexcept nogil:
    """Returns the axis that counts a group's channels in the source. The other counts samples."""
    return ROW if c.results_are_taps else TERM


cdef inline int64_t source_width(const Correlation *c) noexcept nogil:
    return c.source.shape[source_channel_axis(c)]


cdef inline bint has_halves(const Correlation *c) noexcept nogil:
    return c.source.dtype != c.kernels.dtype


cdef inline bint is_channels_last(const View *view, int axis) noexcept nogil:
    """Whether a cell's groups, each with its channels along `axis`, lie side by side."""
    cdef int64_t itemsize = itemsize_of(view.dtype), width = view.shape[axis]
    if width == 1:
        return view.strides[GROUP] == itemsize
    return view.strides[axis] == itemsize and view.strides[GROUP] == width * itemsize


cdef inline int64_t lay_cells_out(
    View *view, int channel_axis, int64_t itemsize, int64_t cell_bytes
) noexcept nogil:
    """Gives a view the strides of channels-last memory, and returns its bytes."""
    cdef int axis
    view.strides[channel_axis], view.strides[GROUP] = itemsize, itemsize * view.shape[channel_axis]
    for axis in range(X, COLUMN, -1):
        if axis != channel_axis:
            view.strides[axis] = cell_bytes
            cell_bytes *= view.shape[axis]
    return cell_bytes


cdef inline int64_t lay_source_out(const Correlation *c, View *source) noexcept nogil:
    cdef int64_t cell_bytes = odd_lines(source.shape[GROUP] * source_width(c) * c.kernels.itemsize)
    return lay_cells_out(source, source_channel_axis(c), c.kernels.itemsize, cell_bytes)
