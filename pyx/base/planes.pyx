from gradops.capi cimport GRADOPS_MAX_DIMS
from pyx.base.axis_list cimport add_axis, offset_at, start_list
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


cdef void read_planes(
    Planes *planes, int spatial_dims, const Tensor *tensors, int count, int lead
) noexcept nogil:
    """Takes checked tensors, and follows the memory order of the one that leads."""
    cdef const Tensor *first = &tensors[lead]
    cdef int order[GRADOPS_MAX_DIMS]
    cdef int operand, axis, leading = first.ndim - spatial_dims
    cdef AxisList *axes = &planes.leading
    start_list(axes, count)
    for axis in range(sort_axes(order, first.shape, first.strides, leading)):
        add_axis(axes, tensors, order[axis])
    planes.batches = axes.cells // max(axes.shape[0], 1)

    cdef View *view
    for operand in range(count):
        view = &planes.views[operand]
        view[0] = scalar_view(NULL, tensors[operand].dtype)
        set_axis(view, CHANNEL, axes.shape[0], axes.strides[0][operand])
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
    if planes.leading.count != 2 or axis == Z and planes.channels_first:
        return False
    for operand in range(planes.leading.operands):
        set_axis(&planes.views[operand], axis, planes.batches, planes.leading.strides[1][operand])
    planes.leading.count = planes.batches = 1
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
    cdef const AxisList *axes = &planes.leading
    cdef int operand
    for operand in range(axes.operands):
        views[operand] = planes.views[operand]
        views[operand].data = tensors[operand].data
        views[operand].data += offset_at(axes, operand, batch * axes.shape[0])


cdef Box take_task(
    View *views, const Planes *planes, const Tensor *tensors, int64_t task
) noexcept nogil:
    """Fills in the views of a task's whole batch, and returns its box."""
    take_batch(views, planes, tensors, task // count_boxes(&planes.boxes, CHANNEL))
    return box_at(&planes.boxes, task)
