# A patch is a copy of the source cells that one chunk of one block reads, with the zero border
# filled in. The kernels then need no bounds, and reach any cell as a row's offset plus a term's.
#
# Each cell is copied once, unlike in im2col. Only where the steps are so large that most cells
# between the first and the last are never read does an axis hold separate runs. So a patch is
# never larger than im2col's, whatever the stride, dilation and padding.

from libc.string cimport memset

from pyx.base.copy cimport load_view
from pyx.base.numbers cimport ceil_div, gcd
from pyx.base.view cimport ROW, SPARE, TERM, X, Z, count_of, crop, scalar_view, set_axis, subsample


cdef Windows windows_of(const Correlation *c) noexcept nogil:
    cdef Windows windows
    cdef int axis
    for axis in range(Z, X + 1):
        windows.along[axis] = Window(
            c.origin[axis], c.result.shape[axis], c.result_step[axis], c.filter.shape[axis],
            c.filter_step[axis],
        )
    return windows


cdef PatchAxis plan_patch_axis(Window largest) noexcept nogil:
    cdef int64_t results = largest.results, filters = largest.filters
    cdef int64_t result_step = largest.result_step if results > 1 else 0
    cdef int64_t filter_step = largest.filter_step if filters > 1 else 0
    cdef int64_t step = max(gcd(result_step, filter_step), 1)
    cdef PatchAxis span = PatchAxis(EVERY_CELL, 0, step, result_step // step, filter_step // step)
    span.cells = cells_used(&span, &largest)
    if span.cells <= results * filters:
        return span
    if results <= filters:
        return PatchAxis(RUN_PER_RESULT, results * filters, filter_step, filters, 1)
    return PatchAxis(RUN_PER_FILTER, results * filters, result_step, 1, results)


cdef void shape_patch(
    Patch *patch, const Correlation *c, const int64_t *block, const int64_t *chunk, int64_t *cells
) noexcept nogil:
    """Plans the axes for blocks and chunks of these sizes. The caller then packs the `cells`."""
    cdef int axis
    patch.view, patch.lanes = scalar_view(NULL, c.kernels.dtype), 0
    cells[ROW], cells[TERM] = block[ROW], chunk[TERM]
    for axis in range(Z, X + 1):
        patch.axes[axis] = plan_patch_axis(
            Window(0, block[axis], c.result_step[axis], chunk[axis], c.filter_step[axis])
        )
        cells[axis] = patch.axes[axis].cells


cdef inline int64_t last_cell(const Window *window) noexcept nogil:
    return window.origin + (
        (window.results - 1) * window.result_step + (window.filters - 1) * window.filter_step
    )


cdef bint lies_inside(const View *source, const Windows *windows) noexcept nogil:
    cdef int axis
    for axis in range(Z, X + 1):
        if windows.along[axis].origin < 0 or last_cell(&windows.along[axis]) >= source.shape[axis]:
            return False
    return True


cdef int64_t keep_inside(
    View *source, int axis, int64_t first, int64_t count, int64_t step
) noexcept nogil:
    """Keeps those of `count` cells that exist. Returns how many lie before them."""
    cdef int64_t before = min(ceil_div(-first, step), count)
    cdef int64_t kept = min(ceil_div(source.shape[axis] - first, step), count) - before
    if kept > 0:
        subsample(source, axis, first + before * step, kept, step)
    else:
        source.shape[axis] = 0
    return before


cdef View source_span(const View *source, const Windows *windows) noexcept nogil:
    """The cells that the windows read. Empty if they are too scattered to be one view."""
    cdef View span = source[0]
    cdef PatchAxis along
    cdef int axis
    for axis in range(Z, X + 1):
        along = plan_patch_axis(windows.along[axis])
        if along.packing == EVERY_CELL:
            keep_inside(&span, axis, windows.along[axis].origin, along.cells, along.cell_step)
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
    const Kernels *kernels, const Patch *patch, const View *target, const View *source,
    const Windows *windows, int axis,
) noexcept nogil:
    """Crops both views to each run of this axis and the following ones, and copies."""
    if axis > X:
        if patch.lanes:
            load_in_blocks(kernels, target, source, patch.lane_axis, patch.lanes)
        else:
            load_view(kernels, target, source)
        return
    cdef const PatchAxis *along = &patch.axes[axis]
    cdef const Window *window = &windows.along[axis]
    cdef int64_t runs = 1, run_step = 0, run_pitch = 0, length = cells_used(along, window)
    if along.packing == RUN_PER_RESULT:
        runs, run_step, run_pitch = window.results, window.result_step, along.result_pitch
        length = window.filters
    elif along.packing == RUN_PER_FILTER:
        runs, run_step, run_pitch = window.filters, window.filter_step, along.filter_pitch
        length = window.results
    cdef View run_target, run_source
    cdef int64_t run, before
    for run in range(runs):
        run_target, run_source = target[0], source[0]
        before = keep_inside(
            &run_source, axis, window.origin + run * run_step, length, along.cell_step
        )
        if run_source.shape[axis]:
            crop(&run_target, axis, run * run_pitch + before, 1)
            load_runs(kernels, patch, &run_target, &run_source, windows, axis + 1)


cdef void clear_border(
    const Patch *patch, PatchState *state, char *memory, const View *source, const Windows *windows
) noexcept nogil:
    """Zeroes the patch, unless it needs no border or still has this one from the last load."""
    if state.used and lies_inside(source, windows):
        state.bordered = False
        return
    cdef View inside = source[0]
    cdef bint spans = True, same = state.bordered
    cdef int64_t before
    cdef int axis
    for axis in range(Z, X + 1):
        spans = spans and patch.axes[axis].packing == EVERY_CELL
        if spans:
            before = keep_inside(
                &inside, axis, windows.along[axis].origin,
                cells_used(&patch.axes[axis], &windows.along[axis]), patch.axes[axis].cell_step,
            )
            same &= state.loaded[axis][0] == before and state.loaded[axis][1] == inside.shape[axis]
            state.loaded[axis][0], state.loaded[axis][1] = before, inside.shape[axis]
    if not (spans and same):
        memset(memory, 0, patch.size)
    state.used, state.bordered = True, spans


cdef void load_patch(
    const Kernels *kernels, const Patch *patch, PatchState *state, char *memory,
    const View *source, const Windows *windows,
) noexcept nogil:
    """Loads windows no larger than planned from a source cropped to the patch's channels."""
    clear_border(patch, state, memory, source, windows)
    cdef View target = patch.view
    target.data = memory
    if count_of(source):
        load_runs(kernels, patch, &target, source, windows, Z)
