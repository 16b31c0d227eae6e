from pyx.base.boxes cimport box_at, count_boxes, fit_axis, fit_boxes, tiling_of, volume
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.numbers cimport magnitude
from pyx.base.tensor cimport check_spatial_dims, expect_axes
from pyx.base.threads cimport threads_for
from pyx.base.view cimport (
    CHANNEL, SAMPLE, X, Z, count_of, scalar_view, set_axis, sort_axes, swap_axes,
)


cdef struct Cutting:
    Planes *planes
    double cycles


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


cdef bint move_batches_to_depth(Planes *planes) noexcept nogil:
    """Lets a task take several small channels-last planes, if it can. Z has to be unused."""
    cdef int operand
    if planes.axes != 2 or planes.channels_first:
        return False
    for operand in range(planes.operands):
        set_axis(&planes.views[operand], Z, planes.batches, planes.strides[operand][1])
    planes.axes = planes.batches = 1
    return True


cdef Cut try_boxes(void *work, Sides *size, int threads) noexcept nogil:
    cdef Planes *planes = (<Cutting *>work).planes
    if planes.channels_first:
        fit_boxes(&planes.boxes, CHANNEL, size.rows)
    else:
        fit_boxes(&planes.boxes, Z, fit_axis(&planes.boxes, CHANNEL, size.rows))
    size.rows = volume(planes.boxes.step, CHANNEL)
    planes.tasks = Tasks(planes.batches * count_boxes(&planes.boxes, CHANNEL), threads, 0, 0)
    return Cut(planes.tasks.count, threads, (<Cutting *>work).cycles, 0)


cdef void cut_planes(
    Planes *planes, int operand, int64_t most, int threads, double cycles
) noexcept nogil:
    """Cuts an operand into boxes of at most `most` cells, which are compact in memory."""
    cdef Cutting cutting = Cutting(planes, cycles)
    cdef Sides size = Sides(most, 1, 1, 1)
    planes.boxes, planes.tasks = tiling_of(&planes.views[operand], CHANNEL), Tasks(0, 1, 0, 0)
    if planes.batches and count_of(&planes.views[operand]):
        cut_work(try_boxes, &cutting, &size, Sides(1, 1, 1, 1), threads_for(threads, cycles))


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
