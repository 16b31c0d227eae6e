# Sorts a call's axes into batches, points and channels, and takes chunks of its points.

from gradops.capi cimport GRADOPS_MAX_DIMS
from pyx.base.axis_list cimport add_axis, append_axis, offset_at, start_list, take_run
from pyx.base.copy cimport load_view
from pyx.base.dtypes cimport is_complex, itemsize_of, part_dtype
from pyx.base.indices cimport list_rows
from pyx.base.numbers cimport ceil_div
from pyx.base.threads cimport threads_for
from pyx.base.view cimport (
    X, Y, Z, c_order, crop, join_axes, packed, part_of, scalar_view, set_axis, sort_axes,
)
from pyx.scatter.follow cimport INDEX, PLANES, VALUES, WEIGHTS


cdef void sort_axes_out(
    Indexing *sizes, const Call *call, Tensor *aligned, int along
) noexcept nogil:
    """Takes four tensors that have the values' axes, or else one cell in the place of an axis. The
    planes' sources lie `along` that axis of the call's own tensor.

    The points are the axes that the planes lack. Of the axes on which the indices repeat, the
    densest are the channels, or the longest if those are too few. The rest are the batches.
    """
    cdef const Tensor *values = &aligned[VALUES]
    cdef int order[GRADOPS_MAX_DIMS]
    cdef AxisList channels
    cdef int at, axis, best = 0
    cdef bint repeats
    start_list(&sizes.point_axes, 4)
    sizes.point_dims = 0
    for at in reversed(range(values.ndim)):
        if aligned[PLANES].shape[at] == 1:
            add_axis(&sizes.point_axes, aligned, at)
            sizes.point_dims += values.shape[at] != 1
    start_list(&sizes.batch_axes, 4)
    start_list(&channels, 4)
    for at in range(sort_axes(order, aligned[PLANES].shape, aligned[PLANES].strides, values.ndim)):
        axis = order[at]
        repeats = aligned[INDEX].strides[axis] == aligned[WEIGHTS].strides[axis] == 0
        add_axis(&channels if repeats else &sizes.batch_axes, aligned, axis)
    if channels.shape[0] * itemsize_of(values.dtype) < WIDE_BYTES:
        for at in range(channels.count):
            best = at if channels.shape[at] > channels.shape[best] else best
    for at in range(channels.count):
        if at != best:
            append_axis(&sizes.batch_axes, channels.shape[at], channels.strides[at])
    sizes.row_strides, sizes.channels = channels.strides[best], channels.shape[best]
    sizes.batches, sizes.points = sizes.batch_axes.cells, sizes.point_axes.cells
    cdef const Tensor *planes = &call.tensors[PLANES]
    sizes.sources, sizes.source_stride, sizes.fan = planes.shape[along], planes.strides[along], 1
    sizes.cycles = values.count + 0.5 * planes.count + 8.0 * call.tensors[INDEX].count
    sizes.threads = threads_for(call.threads, sizes.cycles)


cdef int64_t lanes_in_place(
    const Call *call, const Indexing *sizes, const Kernels *kernels
) noexcept nogil:
    """The channels in a row, if the planes can be the table themselves. Else 0."""
    if part_dtype(call.tensors[PLANES].dtype) != kernels.dtype or sizes.source_stride < 0:
        return 0
    return ROW_BYTES // kernels.itemsize if sizes.row_strides[PLANES] == kernels.itemsize else 1


cdef ChannelCut cut_channels(
    const Call *call, const Indexing *sizes, const Kernels *kernels, int64_t lanes
) noexcept nogil:
    cdef int parts = 1 + is_complex(call.tensors[VALUES].dtype)
    cdef int64_t per_batch = parts * ceil_div(sizes.channels, lanes)
    return ChannelCut(
        kernels, min(lanes, sizes.channels), per_batch, sizes.batches * per_batch, parts
    )


cdef Rows rows_at(const Indexing *sizes, const ChannelCut *blocks, int64_t block) noexcept nogil:
    """They still lack their table."""
    cdef int64_t channel = block % blocks.per_batch // blocks.parts * blocks.lanes
    cdef int64_t width = min(blocks.lanes, sizes.channels - channel)
    return Rows(
        blocks.kernels, block // blocks.per_batch, channel, width, block % blocks.parts, NULL, width
    )


cdef void use_planes(Rows *rows, const Call *call, const Indexing *sizes) noexcept nogil:
    rows.table = chunk_of(call, sizes, PLANES, rows, 0, 1).data
    rows.pitch = sizes.source_stride // rows.kernels.itemsize


cdef View chunk_of(
    const Call *call, const Indexing *sizes, int operand, const Rows *rows, int64_t first,
    int64_t most,
) noexcept nogil:
    """Returns at most so many points on (Z, Y), or in the planes so many sources. Their channels,
    indices or weights are X."""
    cdef const Tensor *tensor = &call.tensors[operand]
    cdef View view = scalar_view(tensor.data, tensor.dtype)
    view.data += offset_at(&sizes.batch_axes, operand, rows.batch)
    set_axis(&view, X, sizes.fan, sizes.row_strides[operand])
    if operand == PLANES:
        view.strides[Y] = sizes.source_stride
        crop(&view, Y, first, min(most, sizes.sources - first))
    else:
        take_run(&view, Y, &sizes.point_axes, operand, first, most)
    if operand in (INDEX, WEIGHTS):
        return view
    crop(&view, X, rows.channel, rows.width)
    return part_of(&view, rows.part)


cdef Entries take_entries(
    const Call *call, const Indexing *sizes, const Rows *rows, int64_t first, int64_t end,
    char *scratch, bint with_weights,
) noexcept nogil:
    """Lays the next chunk of points out in CHUNK_BYTES of scratch, with room for their values."""
    cdef int64_t most = CHUNK * (2 if 2 * rows.width * rows.kernels.itemsize <= ROW_BYTES else 1)
    most = min(end - first, most)
    cdef int64_t *named = <int64_t *>(scratch + VALUES_BYTES)
    cdef char *weights = <char *>(named + 2 * 3 * CHUNK)
    cdef View copy, given = chunk_of(call, sizes, INDEX, rows, first, most)
    cdef int64_t count = given.shape[Z] * given.shape[Y]
    join_axes(&given, Z)
    list_rows(named, &given, sizes.sources - 1)
    if with_weights and sizes.fan > 1:
        given = chunk_of(call, sizes, WEIGHTS, rows, first, most)
        copy = packed(given, c_order(X), rows.kernels.dtype, weights)
        load_view(rows.kernels, &copy, &given)
    return Entries(
        rows.table, scratch, named, weights, sizes.sources, count, sizes.fan, rows.width,
        rows.pitch, next=NULL, next_stride=0, outside=NULL, corners=NULL, shares=NULL,
    )
