# A patch is a copy of the source cells that one chunk of one block reads, with the zero border
# filled in. The kernels then need no bounds, and reach any cell as a row's offset plus a term's.
#
# Each cell is copied once, unlike in im2col. Only where the steps are so large that most cells
# between the first and the last are never read does an axis hold separate runs. So a patch is
# never larger than im2col's matrix, whatever the stride, dilation and padding.

from libc.string cimport memset

from pyx.base.copy cimport load_view
from pyx.base.numbers cimport ceil_div, gcd
from pyx.base.view cimport ROW, SPARE, TERM, X, Z, count_of, crop, scalar_view, set_axis, subsample
from pyx.conv.correlation cimport last_cell_read


cdef PatchAxis plan_axis(
    const Correlation *c, int axis, int64_t results, int64_t filters
) noexcept nogil:
    """Plans for at most so many values of i and of j."""
    cdef int64_t result_step = c.result_step[axis] if results > 1 else 0
    cdef int64_t filter_step = c.filter_step[axis] if filters > 1 else 0
    cdef int64_t step = max(gcd(result_step, filter_step), 1)
    cdef PatchAxis span = PatchAxis(EVERY_CELL, 0, step, result_step // step, filter_step // step)
    span.cells = (results - 1) * span.result_pitch + (filters - 1) * span.filter_pitch + 1
    if span.cells <= results * filters:
        return span
    if results <= filters:
        return PatchAxis(RUN_PER_RESULT, results * filters, filter_step, filters, 1)
    return PatchAxis(RUN_PER_FILTER, results * filters, result_step, 1, results)


cdef void shape_patch(
    Patch *patch, const Correlation *c, const int64_t *block, const int64_t *chunk, int64_t *cells
) noexcept nogil:
    """Plans the axes for blocks and chunks of these sizes, and fills in the patch's `cells` along
    each. The caller then chooses the strides."""
    cdef int axis
    patch.view, patch.lanes = scalar_view(NULL, c.kernels.dtype), 0
    cells[ROW], cells[TERM] = block[ROW], chunk[TERM]
    for axis in range(Z, X + 1):
        patch.axes[axis] = plan_axis(c, axis, block[axis], chunk[axis])
        cells[axis] = patch.axes[axis].cells


cdef bint lies_inside(const Correlation *c) noexcept nogil:
    """Whether it reads no padding."""
    cdef int axis
    for axis in range(Z, X + 1):
        if c.origin[axis] < 0 or last_cell_read(c, axis) >= c.source.shape[axis]:
            return False
    return True


cdef int64_t keep_inside(
    View *source, int axis, int64_t first, int64_t count, int64_t step
) noexcept nogil:
    """Of `count` cells from `first` on, keeps those in the source. Returns how many lie before."""
    cdef int64_t before = min(ceil_div(-first, step), count)
    cdef int64_t kept = min(ceil_div(source.shape[axis] - first, step), count) - before
    if kept > 0:
        subsample(source, axis, first + before * step, kept, step)
    else:
        source.shape[axis] = 0
    return before


cdef View source_span(const Correlation *c) noexcept nogil:
    """Returns the cells that it reads, or none if they lie too far apart to be one view."""
    cdef View span = c.source
    cdef PatchAxis along
    cdef int axis
    for axis in range(Z, X + 1):
        along = plan_axis(c, axis, c.result.shape[axis], c.filter.shape[axis])
        if along.packing == EVERY_CELL:
            keep_inside(&span, axis, c.origin[axis], along.cells, along.cell_step)
        else:
            span.shape[axis] = 0
    return span


cdef void load_in_blocks(
    const Kernels *kernels, const View *scratch, const View *array, int lane_axis, int64_t lanes
) noexcept nogil:
    """Loads an axis as blocks of adjacent lanes. Its stride in `scratch` is between blocks."""
    cdef View target = scratch[0], source = array[0]
    cdef int64_t size = array.shape[lane_axis], stride = array.strides[lane_axis]
    target.strides[SPARE] = kernels.itemsize
    if size >= lanes:
        set_axis(&source, lane_axis, size // lanes, stride * lanes)
        set_axis(&source, SPARE, lanes, stride)
        load_view(kernels, &target, &source)
    if size % lanes:
        source.strides[lane_axis] = stride * lanes
        crop(&source, lane_axis, size // lanes, 1)
        crop(&target, lane_axis, size // lanes, 1)
        set_axis(&source, SPARE, size % lanes, stride)
        load_view(kernels, &target, &source)


cdef void load_runs(
    const Patch *patch, const Correlation *c, const View *target, const View *source, int axis
) noexcept nogil:
    """Crops both views to each run of this axis and the following ones, and copies."""
    if axis > X:
        if patch.lanes:
            load_in_blocks(c.kernels, target, source, patch.lane_axis, patch.lanes)
        else:
            load_view(c.kernels, target, source)
        return
    cdef const PatchAxis *along = &patch.axes[axis]
    cdef int64_t runs = 1, run_step = 0, run_pitch = 0, length = cells_used(patch, c, axis)
    if along.packing == RUN_PER_RESULT:
        runs, run_step, run_pitch = c.result.shape[axis], c.result_step[axis], along.result_pitch
        length = c.filter.shape[axis]
    elif along.packing == RUN_PER_FILTER:
        runs, run_step, run_pitch = c.filter.shape[axis], c.filter_step[axis], along.filter_pitch
        length = c.result.shape[axis]
    cdef View run_target, run_source
    cdef int64_t run, before
    for run in range(runs):
        run_target, run_source = target[0], source[0]
        before = keep_inside(
            &run_source, axis, c.origin[axis] + run * run_step, length, along.cell_step
        )
        if run_source.shape[axis]:
            crop(&run_target, axis, run * run_pitch + before, 1)
            load_runs(patch, c, &run_target, &run_source, axis + 1)


cdef void clear_border(
    const Patch *patch, PatchState *state, char *memory, const Correlation *c
) noexcept nogil:
    """Zeroes the patch, unless it needs no border or still has this one from the last load."""
    if state.used and lies_inside(c):
        state.bordered = False
        return
    cdef View inside = c.source
    cdef bint spans = True, same = state.bordered
    cdef int64_t cells, before
    cdef int axis
    for axis in range(Z, X + 1):
        spans = spans and patch.axes[axis].packing == EVERY_CELL
        if spans:
            cells = cells_used(patch, c, axis)
            before = keep_inside(&inside, axis, c.origin[axis], cells, patch.axes[axis].cell_step)
            same &= state.loaded[axis][0] == before and state.loaded[axis][1] == inside.shape[axis]
            state.loaded[axis][0], state.loaded[axis][1] = before, inside.shape[axis]
    if not (spans and same):
        memset(memory, 0, patch.size)
    state.used, state.bordered = True, spans


cdef void load_patch(
    const Patch *patch, PatchState *state, char *memory, const Correlation *c
) noexcept nogil:
    """The correlation must be no larger than planned, and have only the patch's channels."""
    clear_border(patch, state, memory, c)
    cdef View target = patch.view
    target.data = memory
    if count_of(&c.source):
        load_runs(patch, c, &target, &c.source, Z)
