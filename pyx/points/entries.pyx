# In every view here, the points are (Z, Y). They may have more axes than that in a tensor, so a
# chunk is what is left of a row of the last, or whole rows.

from gradops.capi cimport GRADOPS_MAX_DIMS
from pyx.base.call cimport FORWARD
from pyx.base.copy cimport load_view
from pyx.base.dtypes cimport is_complex, part_dtype
from pyx.base.indices cimport list_rows
from pyx.base.numbers cimport ceil_div
from pyx.base.tensor cimport expect_axes, expect_dtype, expect_shape
from pyx.base.threads cimport threads_for
from pyx.base.view cimport X, Y, Z, c_order, crop, join_axes, packed, part_of, scalar_view, set_axis
from pyx.scatter.follow cimport INDEX, PLANES, VALUES, WEIGHTS


cdef int read_interpolation(Interpolation *sizes, const Call *call) noexcept nogil:
    """The values or the features, whichever the call reads, give B and C."""
    cdef const Tensor *tensors = &call.tensors[0]
    cdef const Tensor *first = &tensors[PLANES if call.kind == FORWARD else VALUES]
    cdef bint groups = not call.tensors[WEIGHTS].dtype
    cdef int status = (
        expect_axes(&tensors[INDEX], 1, GRADOPS_MAX_DIMS - 1, "(B, ...)") if groups
        else expect_axes(&tensors[INDEX], 3, 3, "(B, N, 3)")
    )
    cdef int axis, axes = tensors[INDEX].ndim + 1 if groups else 3
    status = status or call.kind != FORWARD and expect_axes(
        first, axes, axes, "(B, C, ...), one more than idx" if groups else "(B, C, N)"
    ) or expect_axes(&tensors[PLANES], 3, 3, "(B, C, M)")
    if status:
        return status
    cdef int64_t shape[GRADOPS_MAX_DIMS + 1]  # of the values, and then a triple
    cdef int64_t batches = first.shape[0], channels = first.shape[1], points = 1
    cdef int64_t sources = tensors[PLANES].shape[2]
    for axis in range(2, axes):
        shape[axis] = tensors[INDEX].shape[axis - 1] if call.kind == FORWARD else first.shape[axis]
        points *= shape[axis]
    shape[1], shape[axes] = batches, 3
    status = expect_shape(&tensors[INDEX], axes - groups, &shape[1]) or (
        not groups and expect_shape(&tensors[WEIGHTS], 3, &shape[1])
    )
    shape[0], shape[1] = batches, channels
    status = status or expect_shape(&tensors[VALUES], axes, shape)
    shape[2] = sources
    cdef double cycles = batches * (channels + 16.0) * (points + 0.5 * sources)
    sizes[0] = Interpolation(
        batches, channels, points, sources, 1 if groups else 3, cycles,
        threads_for(call.threads, cycles),
    )
    return (
        status or expect_shape(&tensors[PLANES], 3, shape)
        or expect_dtype(&tensors[PLANES], tensors[VALUES].dtype)
    )


cdef int64_t lanes_in_place(const Call *call, const Kernels *kernels) noexcept nogil:
    """The channels in a row, if the features can be the table themselves. Else 0."""
    cdef const Tensor *features = &call.tensors[PLANES]
    if part_dtype(features.dtype) != kernels.dtype or features.strides[2] < 0:
        return 0
    return ROW_BYTES // kernels.itemsize if features.strides[1] == kernels.itemsize else 1


cdef ChannelCut cut_channels(
    const Call *call, const Interpolation *sizes, const Kernels *kernels, int64_t lanes
) noexcept nogil:
    cdef int parts = 1 + is_complex(call.tensors[VALUES].dtype)
    cdef int64_t per_cloud = parts * ceil_div(sizes.channels, lanes)
    return ChannelCut(
        kernels, min(lanes, sizes.channels), per_cloud, sizes.batches * per_cloud, parts
    )


cdef Rows rows_at(
    const Interpolation *sizes, const ChannelCut *blocks, int64_t block
) noexcept nogil:
    """They still lack their table."""
    cdef int64_t channel = block % blocks.per_cloud // blocks.parts * blocks.lanes
    cdef int64_t width = min(blocks.lanes, sizes.channels - channel)
    return Rows(
        blocks.kernels, block // blocks.per_cloud, channel, width, block % blocks.parts, NULL, width
    )


cdef void use_features(Rows *rows, const Tensor *features) noexcept nogil:
    rows.table = values_of(features, rows, 0, 1).data
    rows.pitch = features.strides[2] // rows.kernels.itemsize


cdef View points_of(
    const Tensor *tensor, int first_axis, int last, int64_t batch, int64_t first, int64_t most
) noexcept nogil:
    """The chunk that starts at a point, where the points have these axes."""
    cdef View view = scalar_view(tensor.data + batch * tensor.strides[0], tensor.dtype)
    cdef int64_t at
    cdef int axis
    for axis in range(last, first_axis - 1, -1):
        at, first = first % tensor.shape[axis], first // tensor.shape[axis]
        view.data += at * tensor.strides[axis]
        if axis >= last - 1:
            set_axis(
                &view, Y + axis - last, min(most, tensor.shape[axis] - at), tensor.strides[axis]
            )
            most = 1 if at else max(most // tensor.shape[axis], 1)
    return view


cdef View values_of(
    const Tensor *tensor, const Rows *rows, int64_t first, int64_t most
) noexcept nogil:
    """A chunk of the values or the features. The channels are X."""
    cdef View view = points_of(tensor, 2, tensor.ndim - 1, rows.batch, first, most)
    view.strides[X] = tensor.strides[1]
    crop(&view, X, rows.channel, rows.width)
    return part_of(&view, rows.part)


cdef View slots_of(
    const Tensor *tensor, int64_t fan, int64_t batch, int64_t first, int64_t most
) noexcept nogil:
    """A chunk of the indices or the weights. A point's triple is X."""
    cdef View view = points_of(tensor, 1, tensor.ndim - 1 - (fan > 1), batch, first, most)
    set_axis(&view, X, fan, tensor.strides[tensor.ndim - 1])
    return view


cdef Entries take_entries(
    const Call *call, const Interpolation *sizes, const Rows *rows, int64_t first, int64_t end,
    char *scratch, bint with_weights,
) noexcept nogil:
    """Lays the next chunk of points out in CHUNK_BYTES of scratch, with room for their values."""
    cdef int64_t most = CHUNK * (2 if 2 * rows.width * rows.kernels.itemsize <= ROW_BYTES else 1)
    most = min(end - first, most)
    cdef int64_t *named = <int64_t *>(scratch + VALUES_BYTES)
    cdef char *weights = <char *>(named + 2 * 3 * CHUNK)
    cdef View copy, given = slots_of(&call.tensors[INDEX], sizes.fan, rows.batch, first, most)
    cdef int64_t count = given.shape[Z] * given.shape[Y]
    join_axes(&given, Z)
    list_rows(named, &given, sizes.sources - 1)
    if with_weights and sizes.fan > 1:
        given = slots_of(&call.tensors[WEIGHTS], sizes.fan, rows.batch, first, most)
        copy = packed(given, c_order(X), rows.kernels.dtype, weights)
        load_view(rows.kernels, &copy, &given)
    return Entries(
        rows.table, scratch, named, weights, sizes.sources, count, sizes.fan, rows.width,
        rows.pitch, next=NULL, next_stride=0, outside=NULL, corners=NULL, shares=NULL,
    )
