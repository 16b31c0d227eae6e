# Replication padding and its gradient.
#
# Along each axis the result falls into a few segments whose cells are all made the same way: the
# middle, the two ends, and in the gradient the cells that negative padding cropped. One segment
# from each axis makes a region, which is a plain strided copy or sum. A task does every region of
# a box that fits the cache, so each result is written once, and small planes cost no more per
# cell than large ones. The gradient does the regions of a dense row in one pass.

from cython.parallel cimport prange
from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_MAX_DIMS, GRADOPS_OK
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes
from pyx.base.call cimport check_struct, fail, refuse_accumulate, reserve
from pyx.base.copy cimport clear_view
from pyx.base.dtypes cimport itemsize_of
from pyx.base.numbers cimport KIB, add_overflows, clip
from pyx.base.tensor cimport (
    ANY_DTYPE, FLOATS, READ, WRITTEN, Tensor, check_size, expect_dtype, expect_shape, read_tensor,
)
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport INNER, View, X, Z, crop
from pyx.planes.planes cimport Planes, batch_view, expect_planes, read_planes, tile_planes
from pyx.planes.regions cimport copy_region, sum_region, sum_whole_rows


cdef enum:
    BOX_BYTES = 128 * KIB
    MOST_SEGMENTS = 5

# Result cell start + i is the sum of `terms` source cells from first + i * step on.
cdef struct Segment:
    int64_t start, end, first, step, terms

cdef struct Axis:
    int64_t low
    int count
    Segment segments[MOST_SEGMENTS]  # the middle first, since it streams through memory

cdef struct Job:
    Planes planes  # the result, then the source
    Tiling tiling
    Axis axes[3]
    bint backward, accumulate


cdef inline void add_segment(Axis *axis, Segment segment) noexcept nogil:
    if segment.start < segment.end:
        axis.segments[axis.count] = segment
        axis.count += 1


cdef void split_forward(Axis *axis, int64_t size, int64_t padded, int64_t low) noexcept nogil:
    cdef int64_t start = clip(low, 0, padded), end = clip(low + size, 0, padded)
    add_segment(axis, Segment(start, end, start - low, 1, 1))
    add_segment(axis, Segment(0, start, 0, 0, 1))
    add_segment(axis, Segment(end, padded, size - 1, 0, 1))


cdef void split_backward(Axis *axis, int64_t size, int64_t padded, int64_t low) noexcept nogil:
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
    const Job *job, const Box *box, const View *target, const View *source, int64_t *terms, int axis
) noexcept nogil:
    """Crops both views to each segment of this axis and the following ones."""
    if axis == 3:
        if not job.backward:
            copy_region(target, source)
        elif terms[0] and terms[1] and terms[2]:
            sum_region(target, source, terms, job.accumulate)
        elif not job.accumulate:
            clear_view(target)
        return
    if axis == 2 and job.backward and box.size[3] == target.shape[X] and sum_whole_rows(
        target, source, terms, job.axes[2].low, job.accumulate
    ):
        return
    cdef const Segment *segment
    cdef View region, cells
    cdef int64_t start, end
    cdef int at
    for at in range(job.axes[axis].count):
        segment = &job.axes[axis].segments[at]
        start = max(segment.start, box.start[1 + axis])
        end = min(segment.end, box.start[1 + axis] + box.size[1 + axis])
        if start >= end:
            continue
        region, cells, terms[axis] = target[0], source[0], segment.terms
        crop(&region, Z + axis, start, end - start)
        if segment.terms:
            crop(
                &cells, Z + axis, segment.first + (start - segment.start) * segment.step,
                end - start
            )
            cells.strides[Z + axis] *= segment.step
        fill_regions(job, box, &region, &cells, terms, axis + 1)


cdef void fill_box(const Job *job, int64_t task) noexcept nogil:
    cdef int64_t boxes = count_boxes(&job.tiling)
    cdef int64_t terms[3]
    cdef Box box = box_at(&job.tiling, task % boxes)
    cdef View target = batch_view(&job.planes, 0, task // boxes)
    cdef View source = batch_view(&job.planes, 1, task // boxes)
    crop(&target, INNER, box.start[0], box.size[0])
    crop(&source, INNER, box.start[0], box.size[0])
    fill_regions(job, &box, &target, &source, terms, 0)


cdef int check_padding(
    const gradops_pad_desc *desc, const Tensor *input, const Tensor *output
) noexcept nogil:
    cdef int status = (
        check_struct(
            desc, sizeof(gradops_pad_desc), "desc"
        ) or expect_planes(input, desc.spatial_dims)
    )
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
                "padding (%ld, %ld) does not fit axis %d of size %ld: expected %s",
                desc.low[given], desc.high[given], axis, input.shape[axis],
                "a padded size from 0 to 2**63 - 1" if input.shape[axis] else "a cell to replicate",
            )
    return (
        check_size("the padded input", input.dtype, input.ndim, shape)
        or expect_shape(output, input.ndim, shape)
        or expect_dtype(output, input.dtype)
    )


cdef int run(
    const Call *call, const gradops_pad_desc *desc, const Tensor *target, const Tensor *source,
    bint backward
) noexcept nogil:
    if not target.count:
        return GRADOPS_OK
    cdef Job job
    job.backward, job.accumulate = backward, call.accumulate
    read_planes(&job.planes, <int>desc.spatial_dims, target, source, NULL)
    cdef int64_t size, padded, low
    cdef int axis, given
    for axis in range(3):
        size = job.planes.views[not backward].shape[Z + axis]
        padded = job.planes.views[backward].shape[Z + axis]
        given = axis - 3 + <int>desc.spatial_dims
        low = clip(desc.low[given], -size, padded) if given >= 0 else 0  # beyond, all is the same
        job.axes[axis].low, job.axes[axis].count = low, 0
        if backward:
            split_backward(&job.axes[axis], size, padded, low)
        else:
            split_forward(&job.axes[axis], size, padded, low)

    cdef int64_t larger = max(target.count, source.count)
    cdef int threads = team_for(
        threads_for(call.threads, 0.25 * larger * itemsize_of(target.dtype))
    )
    cdef int64_t most = BOX_BYTES // itemsize_of(target.dtype) // (larger // target.count)
    job.tiling = tile_planes(&job.planes, 0, min(most, target.count // threads))
    cdef int64_t task, tasks = job.planes.batches * count_boxes(&job.tiling)
    if threads == 1:
        for task in range(tasks):
            fill_box(&job, task)
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            fill_box(&job, task)
    return GRADOPS_OK


cdef int replication_pad(
    Call *call, const gradops_pad_desc *desc, const gradops_tensor *input,
    const gradops_tensor *output
) noexcept nogil:
    cdef Tensor plain, padded
    return (
        refuse_accumulate(call)
        or read_tensor(call, &plain, input, "input", READ, ANY_DTYPE)
        or read_tensor(call, &padded, output, "output", WRITTEN, ANY_DTYPE)
        or check_padding(desc, &plain, &padded)
        or reserve(call, 0)
        or run(call, desc, &padded, &plain, False)
    )


cdef int replication_pad_backward(
    Call *call, const gradops_pad_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *grad_input,
) noexcept nogil:
    cdef Tensor plain, padded
    return (
        read_tensor(call, &padded, grad_output, "grad_output", READ, FLOATS)
        or read_tensor(call, &plain, grad_input, "grad_input", WRITTEN, FLOATS)
        or check_padding(desc, &plain, &padded)
        or reserve(call, 0)
        or run(call, desc, &plain, &padded, True)
    )
