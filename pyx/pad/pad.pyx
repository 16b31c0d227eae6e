# Replication padding and its gradient.
#
# Along each axis the result falls into a few segments whose cells are all made the same way: the
# middle, the two ends, and in the gradient the cells that negative padding cropped. One segment
# from each axis makes a region, which is a plain strided copy or sum. A task does every region of
# a box that fits the cache, so each result is written once, and small planes cost no more per
# cell than large ones. The gradient does the regions of a dense row in one pass.

from cython.parallel cimport prange
from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_MAX_DIMS, GRADOPS_OK, gradops_pad_desc
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box
from pyx.base.call cimport room_for
from pyx.base.copy cimport clear_view
from pyx.base.dtypes cimport itemsize_of
from pyx.base.numbers cimport KIB, add_overflows, clip
from pyx.base.planes cimport Planes, batch_view, expect_planes, read_planes, tile_planes
from pyx.base.tensor cimport Tensor, check_size, expect_dtype, expect_shape
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport AXES, CHANNEL, View, X, Z, crop
from pyx.headers cimport fail
from pyx.pad.regions cimport copy_region, sum_region, sum_whole_rows


cdef enum:
    SOURCE  # the tensors
    RESULT

cdef enum:
    BOX_BYTES = 128 * KIB
    MOST_SEGMENTS = 5

# Result cell start + i is the sum of `terms` source cells from first + i * step on.
cdef struct Segment:
    int64_t start, end, first, step, terms

cdef struct PadAxis:
    int64_t low
    int count
    Segment segments[MOST_SEGMENTS]  # the middle first, since it streams through memory

cdef struct PadPlan:
    Planes planes
    Tiling tiling
    PadAxis axes[AXES]
    bint backward, accumulate
    int threads


cdef inline void add_segment(PadAxis *axis, Segment segment) noexcept nogil:
    if segment.start < segment.end:
        axis.segments[axis.count] = segment
        axis.count += 1


cdef void split_forward(PadAxis *axis, int64_t size, int64_t padded, int64_t low) noexcept nogil:
    cdef int64_t start = clip(low, 0, padded), end = clip(low + size, 0, padded)
    add_segment(axis, Segment(start, end, start - low, 1, 1))
    add_segment(axis, Segment(0, start, 0, 0, 1))
    add_segment(axis, Segment(end, padded, size - 1, 0, 1))


cdef void split_backward(PadAxis *axis, int64_t size, int64_t padded, int64_t low) noexcept nogil:
    if size == 1:
        add_segment(axis, Segment(0, 1, 0, 1, padded))
        return
    # An end that nothing was replicated from is an ordinary cell.
    cdef int64_t inner = low > 0, outer = size - (low + size < padded)
    cdef int64_t start = clip(-low, inner, outer), end = clip(padded - low, start, outer)
    cdef int64_t tail = max(low + size - 1, 0)
    add_segment(axis, Segment(start, end, start + low, 1, 1))
    add_segment(axis, Segment(0, inner, 0, 1, min(low + 1, padded)))
    add_segment(axis, Segment(outer, size, tail, 1, padded - tail))
    add_segment(axis, Segment(inner, start, 0, 1, 0))
    add_segment(axis, Segment(end, outer, 0, 1, 0))


cdef void fill_regions(
    const PadPlan *pad, const Box *box, const View *target, const View *source, int64_t *terms,
    int axis,
) noexcept nogil:
    """Crops both views to each segment of this axis and the following ones."""
    if axis > X:
        if not pad.backward:
            copy_region(target, source)
        elif terms[0] and terms[1] and terms[2]:
            sum_region(target, source, terms, pad.accumulate)
        elif not pad.accumulate:
            clear_view(target)
        return
    if axis == X and pad.backward and box.size[X] == target.shape[X] and sum_whole_rows(
        target, source, terms, pad.axes[X].low, pad.accumulate
    ):
        return
    cdef const Segment *segment
    cdef View region, cells
    cdef int64_t start, end
    cdef int at
    for at in range(pad.axes[axis].count):
        segment = &pad.axes[axis].segments[at]
        start = max(segment.start, box.start[axis])
        end = min(segment.end, box.start[axis] + box.size[axis])
        if start >= end:
            continue
        region, cells, terms[axis - Z] = target[0], source[0], segment.terms
        crop(&region, axis, start, end - start)
        if segment.terms:
            crop(&cells, axis, segment.first + (start - segment.start) * segment.step, end - start)
            cells.strides[axis] *= segment.step
        fill_regions(pad, box, &region, &cells, terms, axis + 1)


cdef void fill_box(const Call *call, const PadPlan *pad, int64_t task) noexcept nogil:
    cdef int64_t batch = task // count_boxes(&pad.tiling, CHANNEL)
    cdef int64_t terms[3]
    cdef Box box = box_at(&pad.tiling, task)
    cdef View target = batch_view(&pad.planes, call.tensors, RESULT, batch)
    cdef View source = batch_view(&pad.planes, call.tensors, SOURCE, batch)
    crop_to_box(&target, &box, CHANNEL, CHANNEL)
    crop_to_box(&source, &box, CHANNEL, CHANNEL)
    fill_regions(pad, &box, &target, &source, terms, Z)


cdef int run_pad(const Call *call, const Plan *plan) noexcept nogil:
    cdef const PadPlan *pad = <const PadPlan *>plan.room
    if not call.tensors[RESULT].count:
        return GRADOPS_OK
    cdef int64_t task, tasks = pad.planes.batches * count_boxes(&pad.tiling, CHANNEL)
    if team_for(pad.threads) == 1:
        for task in range(tasks):
            fill_box(call, pad, task)
    else:
        for task in prange(tasks, num_threads=pad.threads, schedule="static"):
            fill_box(call, pad, task)
    return GRADOPS_OK


cdef int check_padding(
    const gradops_pad_desc *desc, const Tensor *input, const Tensor *output
) noexcept nogil:
    cdef int status = expect_planes(input, desc.spatial_dims)
    if status:
        return status
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int64_t added
    cdef int axis, given
    for axis in range(input.ndim):
        shape[axis] = input.shape[axis]
        given = axis - input.ndim + <int>desc.spatial_dims
        if given >= 0 and (
            add_overflows(desc.low[given], desc.high[given], &added)
            or add_overflows(input.shape[axis], added, &shape[axis])
            or shape[axis] < 0
            or shape[axis] and not input.shape[axis]
        ):
            return fail(
                GRADOPS_ERROR_VALUE,
                "padding (%jd, %jd) does not fit axis %d of size %jd: expected %s",
                desc.low[given], desc.high[given], axis, input.shape[axis],
                "a padded size from 0 to 2**63 - 1" if input.shape[axis] else "a cell to replicate",
            )
    return (
        check_size("the padded input", input.dtype, input.ndim, shape)
        or expect_shape(output, input.ndim, shape)
        or expect_dtype(output, input.dtype)
    )


cdef int plan_either(const Call *call, Plan *plan, bint backward) noexcept nogil:
    cdef const gradops_pad_desc *desc = <const gradops_pad_desc *>call.parameters
    cdef PadPlan *pad = <PadPlan *>room_for(plan.room, sizeof(PadPlan))
    cdef int plain = RESULT if backward else SOURCE, wide = SOURCE if backward else RESULT
    cdef int status = check_padding(desc, &call.tensors[plain], &call.tensors[wide])
    cdef const Tensor *result = &call.tensors[RESULT]
    if status or not result.count:
        return status
    pad.backward, pad.accumulate = backward, call.accumulate
    read_planes(&pad.planes, <int>desc.spatial_dims, call.tensors, 2, RESULT)
    cdef int64_t size, padded, low
    cdef int axis, given
    for axis in range(Z, X + 1):
        size, padded = pad.planes.views[plain].shape[axis], pad.planes.views[wide].shape[axis]
        given = axis - X - 1 + <int>desc.spatial_dims
        low = clip(desc.low[given], -size, padded) if given >= 0 else 0  # beyond, all is the same
        pad.axes[axis].low, pad.axes[axis].count = low, 0
        if backward:
            split_backward(&pad.axes[axis], size, padded, low)
        else:
            split_forward(&pad.axes[axis], size, padded, low)

    cdef int64_t larger = max(result.count, call.tensors[SOURCE].count)
    cdef int64_t most = BOX_BYTES // itemsize_of(result.dtype) // (larger // result.count)
    pad.threads = threads_for(call.threads, 0.25 * larger * itemsize_of(result.dtype))
    pad.tiling = tile_planes(
        &pad.planes.views[RESULT], pad.planes.channels_first, min(most, result.count // pad.threads)
    )
    return GRADOPS_OK


cdef int plan_pad(const Call *call, Plan *plan) noexcept nogil:
    return plan_either(call, plan, False)


cdef int plan_pad_backward(const Call *call, Plan *plan) noexcept nogil:
    return plan_either(call, plan, True)
