# Sums an average pool's widest windows, in a time that does not depend on their width.
#
# The idea is that of `slide` in passes.pyx: one sweep goes back from a pivot and sums the first
# parts of some windows, and another goes forward and adds the rest. But these windows are wider
# than a block. So each such axis is swept over the whole array, into the workspace. The resampler
# then takes that as its source, and runs the other axes and the division.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport Box, count_boxes, crop_to_box, fit_axis, tiling_of
from pyx.base.dtypes cimport Bfloat, Half, is_complex, is_half, itemsize_of, real, stored, widen
from pyx.base.numbers cimport LINE, ceil_div, clip, round_up
from pyx.base.planes cimport Planes, read_planes, take_task
from pyx.base.tensor cimport Tensor, packed_tensor
from pyx.base.threads cimport Tasks, run_tasks, threads_for
from pyx.base.view cimport CHANNEL, View, X, Y, Z, part_of, sort_axes, swap_axes
from pyx.resample.modes cimport Axis, Range, divisor_of
from pyx.resample.resampler cimport RESULT, SOURCE, Sweep


cdef enum:
    # Sweeping is faster where more windows than this lie on a cell, for each of a few lines.
    OVERLAP_PER_LINE = 10
    MOST_LINES = 16
    LINES = 16  # that a task sweeps side by side
    FEWEST_RESULTS = 1024  # of a line, in a task

cdef struct Sweeping:
    const Sweep *sweep
    bint is_gradient


cdef inline Range window_at(const Axis *a, bint is_gradient, int64_t result) noexcept nogil:
    """Returns a result's sources. In the gradient those are the outputs whose windows hold it."""
    cdef int64_t start
    if not is_gradient:
        start = result * a.stride - a.padding
        return Range(max(start, 0), min(start + a.kernel, a.inputs))
    return Range(
        min(ceil_div(result + a.padding - a.kernel + 1, a.stride), a.outputs),
        min((result + a.padding) // a.stride + 1, a.outputs),
    )


cdef inline void add_cells(
    const Sweeping *s, double *totals, stored[:, :] sources, Range cells
) noexcept nogil:
    cdef double share = 1
    cdef int64_t cell, line
    for cell in range(cells.first, cells.end):
        if s.is_gradient:
            share = 1 / divisor_of(&s.sweep.windows, cell)
        for line in range(sources.shape[1]):
            totals[line] += share * widen(sources[cell, line])


cdef void sweep_lines(
    const Sweeping *s, stored[:, :] sources, real[:, :] results, Range wanted
) noexcept nogil:
    cdef const Axis *a = &s.sweep.windows
    cdef double totals[LINES]
    cdef int64_t result, line, pivot, summed, end
    cdef Range window
    while wanted.first < wanted.end:
        pivot, end = window_at(a, s.is_gradient, wanted.first).end, wanted.first + 1
        while end < wanted.end and window_at(a, s.is_gradient, end).first <= pivot:
            end += 1
        memset(totals, 0, sizeof(totals))
        summed = pivot
        for result in range(end - 1, wanted.first - 1, -1):
            window = window_at(a, s.is_gradient, result)
            add_cells(s, totals, sources, Range(window.first, summed))
            summed = window.first
            for line in range(sources.shape[1]):
                results[result, line] = <real>totals[line]
        memset(totals, 0, sizeof(totals))
        summed = pivot
        for result in range(wanted.first, end):
            window = window_at(a, s.is_gradient, result)
            add_cells(s, totals, sources, Range(summed, window.end))
            summed = window.end
            for line in range(sources.shape[1]):
                results[result, line] = <real>(results[result, line] + totals[line])
        wanted.first = end


cdef inline void sweep_as(
    stored *like, real *result_like, const Sweeping *s, const View *views, Range wanted
) noexcept nogil:
    cdef stored[:, :, :, :] sources = borrow_grid(like, &views[SOURCE])
    cdef real[:, :, :, :] results = borrow_grid(result_like, &views[RESULT])
    sweep_lines(s, sources[0, 0], results[0, 0], wanted)


cdef int sweep_box(const Call *call, const void *work, int64_t task, uint8_t[::1] _) noexcept nogil:
    cdef const Sweeping *s = <const Sweeping *>work
    cdef View views[2]
    cdef View parts[2]
    cdef Box box = take_task(views, &s.sweep.planes, call.tensors, task)
    cdef int at, other, part, axis = s.sweep.axis
    cdef Range wanted = Range(box.start[axis], box.start[axis] + box.size[axis])
    box.start[axis], box.size[axis] = 0, 1
    for at in range(2):  # the swept axis becomes Y, and the lines X
        crop_to_box(&views[at], &box, CHANNEL, X)
        swap_axes(&views[at], axis, Y)
        for other in range(CHANNEL, Y):
            if views[at].shape[other] > 1:
                swap_axes(&views[at], other, X)
    for part in range(1 + is_complex(views[SOURCE].dtype)):
        parts[SOURCE], parts[RESULT] = part_of(&views[SOURCE], part), part_of(&views[RESULT], part)
        if parts[SOURCE].dtype == GRADOPS_FLOAT32:
            sweep_as(<float *>NULL, <float *>NULL, s, parts, wanted)
        elif parts[SOURCE].dtype == GRADOPS_FLOAT16:
            sweep_as(<Half *>NULL, <float *>NULL, s, parts, wanted)
        elif parts[SOURCE].dtype == GRADOPS_BFLOAT16:
            sweep_as(<Bfloat *>NULL, <float *>NULL, s, parts, wanted)
        else:
            sweep_as(<double *>NULL, <double *>NULL, s, parts, wanted)
    return 0


cdef Tensor swept_tensor(const Call *call, int axis, char *data) noexcept nogil:
    """Returns what a sweep makes of the call's source."""
    cdef Tensor swept = call.tensors[SOURCE]
    cdef int at = swept.ndim - 1 - (X - axis)
    swept.shape[at] = call.tensors[RESULT].shape[at]
    return packed_tensor(swept, GRADOPS_FLOAT32 if is_half(swept.dtype) else swept.dtype, data)


cdef void cut_sweep(
    Sweep *sweep, const Tensor *tensors, int spatial_dims, int threads
) noexcept nogil:
    cdef Planes *planes = &sweep.planes
    read_planes(planes, spatial_dims, tensors, 2, RESULT)
    cdef View others = planes.views[RESULT]
    cdef int order[X + 1]
    cdef int64_t results = others.shape[sweep.axis]
    planes.boxes, others.shape[sweep.axis] = tiling_of(&others, CHANNEL), 1
    if sort_axes(order, others.shape, others.strides, X + 1):
        fit_axis(&planes.boxes, order[0], LINES)
    # Each task starts a pivot of its own, which costs a whole window.
    cdef double per_window = sweep.windows.width * results / sweep.windows.inputs
    fit_axis(&planes.boxes, sweep.axis, max(<int64_t>(2 * per_window), <int64_t>FEWEST_RESULTS))
    threads = threads_for(threads, 4.0 * (tensors[SOURCE].count + tensors[RESULT].count))
    planes.tasks = Tasks(planes.batches * count_boxes(&planes.boxes, CHANNEL), threads, 0, 0)


cdef void plan_sweeps(Resampler *r, Call *call) noexcept nogil:
    """Takes the axes that are worth it from the resampler, and gives the call its new source."""
    cdef Tensor pair[2]
    cdef Sweep *sweep
    cdef Axis *a
    cdef int64_t lines, size
    cdef int64_t sizes[2]
    cdef int axis, at
    r.sweep_count = sizes[0] = sizes[1] = 0
    for axis in range(Z, X + 1):
        a = &r.axes[axis]
        lines = clip(call.tensors[r.is_gradient].count // a.inputs, 1, MOST_LINES)
        if not a.kernel or min(a.width / a.scale, <double>a.outputs) <= OVERLAP_PER_LINE * lines:
            continue
        sweep, at = &r.sweeps[r.sweep_count], r.sweep_count % 2
        sweep.windows, sweep.axis, r.sweep_count = a[0], axis, r.sweep_count + 1
        pair[SOURCE], pair[RESULT] = call.tensors[SOURCE], swept_tensor(call, axis, NULL)
        cut_sweep(sweep, pair, r.spatial_dims, call.threads)
        size = round_up(pair[RESULT].count * itemsize_of(pair[RESULT].dtype), LINE)
        sizes[at] = max(sizes[at], size)
        call.tensors[SOURCE], a.mode = pair[RESULT], NULL
        if r.is_gradient:
            a.divisor = 1
    for at in range(r.sweep_count):  # two arrays take turns
        r.sweeps[at].offset = at % 2 * sizes[0]
    r.swept_bytes = sizes[0] + sizes[1]


cdef void run_sweeps(const Resampler *r, Call *call) noexcept nogil:
    """Leaves the call with its new source, and with the rest of its workspace."""
    cdef Call one = call[0]
    cdef Sweeping s
    cdef int at
    for at in range(r.sweep_count):
        s = Sweeping(&r.sweeps[at], r.is_gradient)
        one.tensors[SOURCE] = call.tensors[SOURCE]
        one.tensors[RESULT] = swept_tensor(call, s.sweep.axis, call.workspace + s.sweep.offset)
        run_tasks(sweep_box, &one, &s, s.sweep.planes.tasks)
        call.tensors[SOURCE] = one.tensors[RESULT]
    call.workspace += r.swept_bytes
