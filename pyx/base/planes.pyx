from pyx.base.boxes cimport box_at, count_boxes, fit_axis, fit_boxes, tiling_of
from pyx.base.cutter cimport cut_range
from pyx.base.numbers cimport magnitude
from pyx.base.tensor cimport check_spatial_dims, expect_axes
from pyx.base.threads cimport threads_for
from pyx.base.view cimport CHANNEL, SAMPLE, X, Z, count_of, scalar_view, set_axis, sort_axes


cdef int expect_planes(const Tensor *tensor, int64_t spatial_dims) noexcept nogil:
    return check_spatial_dims(spatial_dims) or expect_axes(
        tensor, <int>spatial_dims, GRADOPS_MAX_DIMS,
        "(..., W)" if spatial_dims == 1 else "(..., H, W)" if spatial_dims == 2
        else "(..., D, H, W)",
    )


cdef View batch_view(const Tensor *tensor, bint channels_last) noexcept nogil:
    """Of a tensor (N, C, ...) or (N, ..., C) with at most three spatial axes. It has no data."""
    cdef View view = scalar_view(NULL, tensor.dtype)
    cdef int axis, channel = tensor.ndim - 1 if channels_last else 1, spatial = X
    set_axis(&view, SAMPLE, tensor.shape[0], tensor.strides[0])
    set_axis(&view, CHANNEL, tensor.shape[channel], tensor.strides[channel])
    for axis in range(tensor.ndim - 1, 0, -1):
        if axis != channel:
            set_axis(&view, spatial, tensor.shape[axis], tensor.strides[axis])
            spatial -= 1
    return view


cdef void add_leading_axis(Planes *planes, const Tensor *tensors, int axis) noexcept nogil:
    """Axes come innermost first. One that continues the last in every operand merges with it."""
    cdef int operand, last = planes.axes - 1
    cdef bint merges = planes.axes > 0
    for operand in range(planes.operands):
        merges = merges and (
            tensors[operand].strides[axis] == planes.strides[operand][last] * planes.shape[last]
        )
    if merges:
        planes.shape[last] *= tensors[0].shape[axis]
        return
    planes.shape[planes.axes] = tensors[0].shape[axis]
    for operand in range(planes.operands):
        planes.strides[operand][planes.axes] = tensors[operand].strides[axis]
    planes.axes += 1


cdef void read_planes(
    Planes *planes, int spatial_dims, const Tensor *tensors, int count, int lead
) noexcept nogil:
    """Takes checked tensors, and follows the memory order of the one that leads."""
    cdef const Tensor *first = &tensors[lead]
    cdef int order[GRADOPS_MAX_DIMS]
    cdef int operand, axis, leading = first.ndim - spatial_dims
    planes.operands, planes.axes, planes.batches = count, 0, 1
    for axis in range(sort_axes(order, first.shape, first.strides, leading)):
        add_leading_axis(planes, tensors, order[axis])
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


cdef bint move_batches_to(Planes *planes, int axis) noexcept nogil:
    """Makes the batches an axis of the views, if it can. A task can then take several."""
    cdef int operand
    if planes.axes != 2 or axis == Z and planes.channels_first:
        return False
    for operand in range(planes.operands):
        set_axis(&planes.views[operand], axis, planes.batches, planes.strides[operand][1])
    planes.axes = planes.batches = 1
    return True


cdef void cut_planes(
    Planes *planes, int operand, int64_t most, int threads, double cycles
) noexcept nogil:
    """Cuts an operand into boxes of at most `most` cells, which are compact in memory."""
    cdef int64_t cells = count_of(&planes.views[operand])
    threads = threads_for(threads, cycles)
    most = cut_range(cells, planes.batches, most, 1, threads, cycles)
    planes.boxes = tiling_of(&planes.views[operand], CHANNEL)
    if planes.channels_first:
        fit_boxes(&planes.boxes, CHANNEL, most)
    else:
        fit_boxes(&planes.boxes, Z, fit_axis(&planes.boxes, CHANNEL, most))
    planes.tasks = Tasks(planes.batches * count_boxes(&planes.boxes, CHANNEL), threads, 0, 0)


cdef void take_batch(
    View *views, const Planes *planes, const Tensor *tensors, int64_t batch
) noexcept nogil:
    cdef int operand, axis
    for operand in range(planes.operands):
        views[operand] = planes.views[operand]
        views[operand].data = tensors[operand].data
    for axis in range(1, planes.axes):
        for operand in range(planes.operands):
            views[operand].data += batch % planes.shape[axis] * planes.strides[operand][axis]
        batch //= planes.shape[axis]


cdef Box take_task(
    View *views, const Planes *planes, const Tensor *tensors, int64_t task
) noexcept nogil:
    """Fills in the views of a task's whole batch, and returns its box."""
    take_batch(views, planes, tensors, task // count_boxes(&planes.boxes, CHANNEL))
    return box_at(&planes.boxes, task)
