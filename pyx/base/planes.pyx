from pyx.base.boxes cimport fit_axis, fit_boxes, tiling_of
from pyx.base.numbers cimport magnitude
from pyx.base.tensor cimport check_spatial_dims, expect_axes, expect_shape
from pyx.base.view cimport CHANNEL, X, Z, scalar_view, set_axis, swap_axes


cdef int expect_planes(const Tensor *tensor, int64_t spatial_dims) noexcept nogil:
    return check_spatial_dims(spatial_dims) or expect_axes(
        tensor, <int>spatial_dims, GRADOPS_MAX_DIMS,
        "(..., W)" if spatial_dims == 1 else "(..., H, W)" if spatial_dims == 2
        else "(..., D, H, W)",
    )


cdef int expect_leading(const Tensor *tensor, const Tensor *like, int spatial_dims) noexcept nogil:
    """Checks that only the spatial axes differ. Both tensors have them."""
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int axis
    for axis in range(like.ndim):
        shape[axis] = like.shape[axis]
    for axis in range(1, spatial_dims + 1):
        shape[like.ndim - axis] = tensor.shape[tensor.ndim - axis]
    return expect_shape(tensor, like.ndim, shape)


cdef void add_leading_axis(
    Planes *planes, const Tensor *tensors, int count, int axis
) noexcept nogil:
    """Axes come innermost first. One that continues the last in every operand merges with it."""
    cdef int operand, last = planes.axes - 1
    cdef bint merges = planes.axes > 0
    for operand in range(count):
        merges = (
            merges
            and tensors[operand].strides[axis] == planes.strides[operand][last] * planes.shape[last]
        )
    if merges:
        planes.shape[last] *= tensors[0].shape[axis]
        return
    planes.shape[planes.axes] = tensors[0].shape[axis]
    for operand in range(count):
        planes.strides[operand][planes.axes] = tensors[operand].strides[axis]
    planes.axes += 1


cdef void read_planes(
    Planes *planes, int spatial_dims, const Tensor *tensors, int count, int lead
) noexcept nogil:
    """Takes checked tensors, and follows the memory order of the one that leads."""
    cdef const Tensor *first = &tensors[lead]
    cdef int order[GRADOPS_MAX_DIMS]
    cdef int operand, axis, at, used = 0
    cdef int leading = first.ndim - spatial_dims
    for axis in range(leading - 1, -1, -1):
        if first.shape[axis] != 1:
            at = used
            while at and magnitude(first.strides[order[at - 1]]) > magnitude(first.strides[axis]):
                order[at] = order[at - 1]
                at -= 1
            order[at] = axis
            used += 1
    planes.axes, planes.batches = 0, 1
    for at in range(used):
        add_leading_axis(planes, tensors, count, order[at])
    for axis in range(1, planes.axes):
        planes.batches *= planes.shape[axis]

    cdef View *view
    for operand in range(count):
        view = &planes.views[operand]
        view[0] = scalar_view(NULL, tensors[operand].dtype)
        if planes.axes:
            set_axis(view, CHANNEL, planes.shape[0], planes.strides[operand][0])
        for axis in range(leading, first.ndim):
            set_axis(
                view, X + 1 + axis - first.ndim, tensors[operand].shape[axis],
                tensors[operand].strides[axis]
            )

    view = &planes.views[lead]
    planes.channels_first = view.shape[CHANNEL] == 1
    for axis in range(Z, X + 1):
        if view.shape[axis] > 1 and magnitude(view.strides[axis]) <= magnitude(
            view.strides[CHANNEL]
        ):
            planes.channels_first = True


cdef View batch_view(
    const Planes *planes, const Tensor *tensors, int operand, int64_t batch
) noexcept nogil:
    cdef View view = planes.views[operand]
    cdef int axis
    view.data = tensors[operand].data
    for axis in range(1, planes.axes):
        view.data += batch % planes.shape[axis] * planes.strides[operand][axis]
        batch //= planes.shape[axis]
    return view


cdef Tiling tile_planes(const View *view, bint channels_first, int64_t most) noexcept nogil:
    """Boxes that are compact in memory."""
    cdef Tiling tiling = tiling_of(view, CHANNEL)
    if channels_first:
        fit_boxes(&tiling, CHANNEL, most)
    else:
        fit_boxes(&tiling, Z, fit_axis(&tiling, CHANNEL, most))
    return tiling


cdef void order_for_loops(View *views, int count, bint channels_first) noexcept nogil:
    """Merges the spatial axes of views of one shape where it can, and puts the densest axis last.

    The cells of each channel still come in C order.
    """
    cdef int axis, at
    cdef bint merges
    for axis in range(X - 1, Z - 1, -1):
        merges = True
        for at in range(count):
            if views[at].shape[X] == 1:
                swap_axes(&views[at], axis, X)
            merges = merges and (
                views[at].shape[axis] == 1
                or views[at].strides[axis] == views[at].strides[X] * views[at].shape[X]
            )
        if not merges:
            break
        for at in range(count):
            views[at].shape[X] *= views[at].shape[axis]
            views[at].shape[axis] = 1
    if not channels_first:
        for at in range(count):
            for axis in range(CHANNEL, X):
                swap_axes(&views[at], axis, axis + 1)


cdef void make_longest_innermost(View *first, View *second) noexcept nogil:
    """For a scalar loop over data that is in the cache already."""
    cdef int axis, longest = X
    for axis in range(CHANNEL, X):
        if first.shape[axis] > first.shape[longest]:
            longest = axis
    swap_axes(first, longest, X)
    swap_axes(second, longest, X)
