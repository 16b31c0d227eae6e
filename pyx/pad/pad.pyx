# Padding in every mode, and its gradient.
#
# Along each axis the result falls into segments whose cells are all made the same way: mostly the
# middle, and one or two at each end. One segment from each axis makes a region, which is a plain
# strided copy or sum. A task does every region of a box that fits the cache, so each result is
# written once, and small planes cost no more per cell than large ones. The gradient does the
# regions of a dense row in one pass.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from gradops.capi cimport (
    GRADOPS_ERROR_VALUE, GRADOPS_MAX_DIMS, GRADOPS_OK, GRADOPS_PAD_EDGE, GRADOPS_PAD_WRAP,
    gradops_pad_desc, gradops_padding,
)
from pyx.base.boxes cimport Box, crop_to_box
from pyx.base.call cimport BACKWARD, Call, Plan, room_for
from pyx.base.dtypes cimport itemsize_of
from pyx.base.numbers cimport KIB, add_overflows, clip
from pyx.base.planes cimport (
    Planes, cut_planes, expect_planes, move_batches_to, read_planes, take_task,
)
from pyx.base.tensor cimport Tensor, check_size, expect_dtype, expect_shape, move_axis, tuple_text
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport AXES, CHANNEL, X, Z, View, crop, set_axis
from pyx.headers cimport fail
from pyx.pad.regions cimport RowFold, copy_region, list_ends, sum_region, sum_whole_rows
from pyx.pad.segments cimport PadAxis, Segment, copied_segment, pad_axis, summed_segment


cdef enum:
    SOURCE  # the tensors
    RESULT

cdef enum:
    BOX_BYTES = 128 * KIB
    MANY_CHANNELS = 16

cdef struct PadPlan:
    Planes planes
    PadAxis axes[AXES]
    RowFold row
    bint backward, accumulate
    bint has_channel_runs  # that are long enough for vectors


cdef void fill_regions(
    const PadPlan *pad, const Box *box, const View *target, const View *source, Segment *segments,
    int axis,
) noexcept nogil:
    """Crops both views to each segment of this axis and the following ones."""
    if axis > X:
        if pad.backward:
            sum_region(target, source, segments, pad.accumulate)
        else:
            copy_region(target, source)
        return
    if axis == X and pad.backward and box.size[X] == target.shape[X] and sum_whole_rows(
        target, source, segments, &pad.row, pad.accumulate
    ):
        return
    cdef const PadAxis *along = &pad.axes[axis]
    cdef Segment *segment = &segments[axis - Z]
    cdef int64_t length, left = box.size[axis], end = box.start[axis] + left
    # The middle goes first, since it streams through memory.
    cdef int64_t cell = clip(0 if pad.backward else along.low, box.start[axis], end)
    cdef View region, cells
    while left:
        cell = box.start[axis] if cell == end else cell
        length = min(left, end - cell) // along.period * along.period
        if not pad.backward and along.mode != GRADOPS_PAD_EDGE and length > 2 * along.period:
            copy_periods(pad, box[0], target[0], source[0], segments, axis, cell, length)
            cell, left = cell + length, left - length
            continue
        segment[0] = (summed_segment if pad.backward else copied_segment)(along, cell)
        length = min(segment.length, left, end - cell)
        if segment.strands[1].terms and (axis < X or pad.has_channel_runs):
            length = 1  # vectors need all terms to move the same way
        region, cells = target[0], source[0]
        crop(&region, axis, cell, length)
        if segment.strands[0].terms:
            crop(&cells, axis, segment.strands[0].first, length)
            cells.strides[axis] *= segment.strands[0].step
        fill_regions(pad, box, &region, &cells, segments, axis + 1)
        cell, left = cell + length, left - length


cdef void copy_periods(
    const PadPlan *pad, Box box, View target, View source, Segment *segments, int axis,
    int64_t start, int64_t length,
) noexcept nogil:
    """All at once, as one period with an axis of repeats, so that short ones cost no more."""
    cdef int64_t period = pad.axes[axis].period
    box.start[axis], box.size[axis] = start, period
    set_axis(&target, axis - Z, length // period, period * target.strides[axis])
    set_axis(&source, axis - Z, length // period, 0)
    fill_regions(pad, &box, &target, &source, segments, axis)


cdef int fill_box(const Call *call, const void *plan, int64_t task, uint8_t[::1] _) noexcept nogil:
    cdef const PadPlan *pad = <const PadPlan *>plan
    cdef Segment segments[3]
    cdef View views[2]
    cdef Box box = take_task(views, &pad.planes, call.tensors, task)
    crop_to_box(&views[RESULT], &box, CHANNEL, CHANNEL)
    crop_to_box(&views[SOURCE], &box, CHANNEL, CHANNEL)
    fill_regions(pad, &box, &views[RESULT], &views[SOURCE], segments, Z)
    return 0


cdef public int run_pad(const Call *call, const Plan *plan) noexcept nogil:
    cdef const PadPlan *pad = <const PadPlan *>plan.room
    return run_tasks(fill_box, call, pad, pad.planes.tasks) if call.tensors[RESULT].count else 0


cdef int check_axes(const gradops_padding *padding, const Tensor *input) noexcept nogil:
    if not GRADOPS_PAD_EDGE <= padding.mode <= GRADOPS_PAD_WRAP:
        return fail(GRADOPS_ERROR_VALUE, "mode is %jd, expected a gradops_pad_mode", padding.mode)
    if not 0 <= padding.count <= 3:
        return fail(GRADOPS_ERROR_VALUE, "count is %jd, expected 0 to 3 axes", padding.count)
    cdef int given
    for given in range(padding.count):
        if not (padding.axes[given - 1] if given else -1) < padding.axes[given] < input.ndim:
            return fail(
                GRADOPS_ERROR_VALUE, "axes is %s, expected ascending axes of the %d that %s has",
                tuple_text(<int>padding.count, padding.axes).chars, input.ndim, input.name,
            )
    return GRADOPS_OK


cdef int check_shapes(
    const gradops_padding *padding, const Tensor *input, const Tensor *output
) noexcept nogil:
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int64_t added
    cdef int axis, given
    memcpy(shape, input.shape, input.ndim * sizeof(int64_t))
    for given in range(padding.count):
        axis = <int>padding.axes[given]
        if (
            add_overflows(padding.low[given], padding.high[given], &added)
            or add_overflows(input.shape[axis], added, &shape[axis])
            or shape[axis] < 0
            or shape[axis] and not input.shape[axis]
        ):
            return fail(
                GRADOPS_ERROR_VALUE,
                "padding (%jd, %jd) does not fit axis %d of size %jd: expected %s",
                padding.low[given], padding.high[given], axis, input.shape[axis],
                "a padded size from 0 to 2**63 - 1" if input.shape[axis] else "a cell to replicate",
            )
    return (
        check_size("the padded input", input.dtype, input.ndim, shape)
        or expect_shape(output, input.ndim, shape)
        or expect_dtype(output, input.dtype)
    )


cdef void read_padded_planes(
    Planes *planes, const gradops_padding *padding, const Call *call
) noexcept nogil:
    """Moves the padded axes last. If they are few, the batches take the place of one."""
    cdef Tensor moved[2]
    cdef int operand, given
    for operand in range(2):
        moved[operand] = call.tensors[operand]
        for given in range(padding.count):
            move_axis(&moved[operand], <int>padding.axes[given] - given, moved[operand].ndim - 1)
    read_planes(planes, <int>padding.count, moved, 2, RESULT)
    if padding.count < 3:
        move_batches_to(planes, Z)


cdef int plan_padding(const Call *call, Plan *plan, const gradops_padding *padding) noexcept nogil:
    cdef PadPlan *pad = <PadPlan *>room_for(plan.room, sizeof(PadPlan))
    cdef int plain = RESULT if call.kind == BACKWARD else SOURCE, wide = 1 - plain
    cdef int status = check_axes(padding, &call.tensors[plain]) or check_shapes(
        padding, &call.tensors[plain], &call.tensors[wide]
    )
    cdef const Tensor *result = &call.tensors[RESULT]
    if status or not result.count:
        return status
    pad.backward, pad.accumulate = plain == RESULT, call.accumulate
    read_padded_planes(&pad.planes, padding, call)
    cdef const View *views = &pad.planes.views[0]
    cdef int axis, given
    for axis in range(Z, X + 1):
        given = axis - X - 1 + <int>padding.count
        pad.axes[axis] = pad_axis(
            padding.mode, views[plain].shape[axis], views[wide].shape[axis],
            padding.low[given] if given >= 0 else 0,
        )
    pad.has_channel_runs = (
        not pad.planes.channels_first and views[RESULT].shape[CHANNEL] >= MANY_CHANNELS
    )
    if pad.backward:
        list_ends(&pad.row, &pad.axes[X], result.dtype)

    cdef int64_t larger = max(result.count, call.tensors[SOURCE].count)
    cdef int64_t most = BOX_BYTES // itemsize_of(result.dtype) // (larger // result.count)
    cut_planes(&pad.planes, RESULT, most, call.threads, 0.25 * larger * itemsize_of(result.dtype))
    return GRADOPS_OK


cdef public int plan_pad(const Call *call, Plan *plan) noexcept nogil:
    return plan_padding(call, plan, <const gradops_padding *>call.parameters)


cdef public int plan_replication(const Call *call, Plan *plan) noexcept nogil:
    cdef const gradops_pad_desc *desc = <const gradops_pad_desc *>call.parameters
    cdef const Tensor *input = &call.tensors[RESULT if call.kind == BACKWARD else SOURCE]
    cdef int given, status = expect_planes(input, desc.spatial_dims)
    if status:
        return status
    cdef gradops_padding padding
    padding.mode, padding.count = GRADOPS_PAD_EDGE, desc.spatial_dims
    for given in range(padding.count):
        padding.axes[given] = input.ndim - padding.count + given
        padding.low[given], padding.high[given] = desc.low[given], desc.high[given]
    return plan_padding(call, plan, &padding)
