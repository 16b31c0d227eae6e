# The forms of the direct algorithm, their estimates, and every size.
#
# Blocks are as large as the cache allows while each thread still gets a few. Of the strides, all
# that counts is whether the source is interleaved.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling, count_boxes, fit_axis, fit_boxes, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.isa cimport piece_lanes, tuning
from pyx.base.numbers cimport LINE, MIB, ceil_div, claim, clip, even_step, odd_lines, round_up
from pyx.base.reduction cimport choose_slabs
from pyx.base.view cimport (
    AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, X, Y, Z, cells_of, count_of, set_axis, subsample,
    swap_axes,
)
from pyx.conv.method cimport between_panels, count_tasks, move_cycles, uncut_layout, with_fetching
from pyx.conv.methods.direct cimport Direct, DirectState
from pyx.conv.patch cimport Patch, Windows, lies_inside, shape_patch, windows_of
from pyx.conv.product cimport Lookahead, product_cycles
from pyx.conv.sparse cimport sparse_scratch_bytes
from pyx.headers cimport SPARSE_VECTORS, Budgets, Kernels


cdef enum:
    COLUMN_BYTES = 512  # in a block
    FEWEST_COLUMN_BYTES = 256
    MOST_ROWS = 512
    FEWEST_ROWS = 96  # below this, packing the filter shows
    WIDE_COLUMN_BYTES = 2048
    WIDE_ROWS = 224
    FEWEST_TERMS = 128
    FEWEST_HIDDEN_CHANNELS = 16
    CHUNK_TERMS = 512  # also the most that are summed in registers
    PACKED_TERMS = 576  # 64 channels of a 3x3 filter

    # Lanewise, a planar source is best read as one vector of long planes, and an interleaved one
    # as a few cells of many groups.
    LANEWISE_ROWS = 1024
    LANEWISE_COLUMNS = 8
    PLANAR_TERMS = 2048
    INTERLEAVED_GROUP_BYTES = 1024
    INTERLEAVED_PASS_TERMS = 64

    LARGEST_PATCH_BYTES = 2 * MIB
    KEPT_FILTER_BYTES = 8 * MIB
    SLAB_TERMS = 1024  # the fewest that are worth sums of their own
    SPAN_PASSES = 64
    TASKS_PER_THREAD = 4


cdef bint takes_any(Correlation *c) noexcept nogil:
    return True


cdef bint takes_sparse(Correlation *c) noexcept nogil:
    """A row's tile needs enough vectors to hide the latency. A first layer follows no ReLU."""
    return 2 * c.result.shape[COLUMN] >= SPARSE_VECTORS * c.kernels.lanes and (
        c.source.shape[ROW if c.results_are_taps else TERM] >= FEWEST_HIDDEN_CHANNELS
    )


cdef bint takes_exchanged(Correlation *c) noexcept nogil:
    """Makes the source the filter and the reverse, if the correlation is a plain product."""
    cdef Windows windows = windows_of(c)
    cdef int axis
    if cells_of(&c.result) != 1 or not lies_inside(&c.source, &windows):
        return False
    for axis in range(Z, X + 1):
        subsample(&c.source, axis, c.origin[axis], c.filter.shape[axis], c.filter_step[axis])
        c.origin[axis], c.filter_step[axis] = 0, 1
    c.source, c.filter = c.filter, c.source
    swap_in_all(c, COLUMN, ROW)
    return True


cdef bint takes_rows_as_groups(Correlation *c) noexcept nogil:
    """Treats the rows as groups that share one filter, so that they can fill the lanes."""
    if c.result.shape[GROUP] > 1:
        if c.result.shape[SAMPLE] > 1:
            return False
        swap_in_all(c, SAMPLE, GROUP)
    swap_in_all(c, GROUP, ROW)
    set_axis(&c.filter, GROUP, c.result.shape[GROUP], 0)
    return True


cdef void swap_in_all(Correlation *c, int a, int b) noexcept nogil:
    swap_axes(&c.source, a, b)
    swap_axes(&c.filter, a, b)
    swap_axes(&c.result, a, b)
    swap_axes(&c.addend, a, b)


cdef inline int64_t uncrowded(int64_t stride) noexcept nogil:
    """Pads a stride that is long enough to crowd a few sets of the cache."""
    return odd_lines(stride) if stride >= 4 * LINE else stride


cdef void size_patch(Direct *own, const Layout *layout, const Correlation *c) noexcept nogil:
    cdef Patch *patch = &own.patch
    cdef const int64_t *rows = &layout.blocks.step[0]
    cdef const int64_t *terms = &layout.chunks.step[0]
    cdef int64_t sizes[AXES]
    shape_patch(patch, c, rows, terms, sizes)

    # Innermost is what lets the rows of a strip, or else its terms, share cache lines.
    cdef int64_t cell = c.kernels.itemsize
    if own.lanewise:
        patch.view.strides[GROUP] = cell
        cell = uncrowded(cell * rows[GROUP])
    if own.interleaved and not own.lanewise and volume(rows, Z) == 1:
        patch.view.strides[ROW] = cell
        patch.size = pack_box(&patch.view, sizes, TERM, uncrowded(cell * rows[ROW]))
    elif terms[TERM] > max(terms[X], 2 * piece_lanes(c.kernels) - 1) and not own.lanewise:
        patch.view.strides[TERM] = cell
        patch.size = pack_box(&patch.view, sizes, ROW, uncrowded(cell * terms[TERM]))
    else:
        patch.view.strides[ROW] = odd_lines(pack_box(&patch.view, sizes, TERM, cell))
        patch.size = rows[ROW] * patch.view.strides[ROW]


cdef void size_blocks(
    Direct *own, Layout *layout, const Correlation *c, int64_t rows, int64_t lanes
) noexcept nogil:
    """Cuts even blocks of at most so many rows and lanes."""
    cdef const Kernels *kernels = c.kernels
    cdef Tiling *blocks = &layout.blocks
    cdef int64_t panel = min(kernels.lanes * kernels.tile_vectors, round_up(lanes, kernels.lanes))
    fit_boxes(blocks, ROW, rows)
    if own.lanewise:
        blocks.step[GROUP] = round_up(even_step(blocks.size[GROUP], lanes), kernels.lanes)
        fit_axis(blocks, COLUMN, LANEWISE_COLUMNS)
        lanes = blocks.step[GROUP] * blocks.step[COLUMN]
    else:
        if c.is_packed and lanes < blocks.size[COLUMN] and panel & (panel - 1):
            lanes = panel = kernels.lanes  # so that no block straddles two panels
        lanes = min(round_up(even_step(blocks.size[COLUMN], lanes), panel), blocks.size[COLUMN])
        blocks.step[COLUMN] = lanes
    own.sums_stride = uncrowded(round_up(lanes, kernels.lanes) * kernels.itemsize)
    layout.reduction.sums_bytes = round_up(volume(blocks.step, ROW) * own.sums_stride, LINE)


cdef inline bint is_wide(const Correlation *c) noexcept nogil:
    """Where the rows are positions, the source is costly to load and the filter stays packed.
    Blocks of many columns then load it less often."""
    return cells_of(&c.result) > cells_of(&c.filter)


cdef inline int64_t column_bytes(const Correlation *c) noexcept nogil:
    """A source that is read with a stride is costly to load too. A prepared filter is best in
    long, narrow chunks."""
    if c.is_packed:
        return COLUMN_BYTES
    return WIDE_COLUMN_BYTES if is_wide(c) or c.filter_step[X] > 1 else COLUMN_BYTES


cdef inline int64_t cells_per_step(const int64_t *steps) noexcept nogil:
    """About how much strides enlarge a patch. Unless it shrinks again, blocks get few groups, and
    each reads only a part of an interleaved cell."""
    return min(steps[Y], 2) * min(steps[X], 2)


cdef void cut_chunks(Direct *own, Layout *layout, const Correlation *c) noexcept nogil:
    cdef Budgets budget = tuning().bytes
    cdef int64_t itemsize = c.kernels.itemsize, columns = c.result.shape[COLUMN], terms
    cdef int64_t groups = round_up(c.result.shape[GROUP] * columns, c.kernels.lanes)
    own.pass_terms = CHUNK_TERMS
    if own.lanewise and own.interleaved:
        terms = clip(budget.panel // itemsize // groups, 256, 1024) // cells_per_step(c.filter_step)
        own.pass_terms = INTERLEAVED_PASS_TERMS
    elif own.lanewise:
        terms = PLANAR_TERMS
    elif c.is_packed:
        terms = PACKED_TERMS
    elif own.interleaved and cells_of(&c.result) == 1:
        terms = budget.strip // LINE
    else:
        terms = WIDE_COLUMN_BYTES if is_wide(c) else COLUMN_BYTES
        terms = budget.panel // min(columns * itemsize, terms)
        terms = clip(terms, FEWEST_TERMS, CHUNK_TERMS)
        if c.filter.shape[X] >= 8:  # far-apart terms, as a patch embedding has
            terms = min(terms, budget.strip // itemsize // min(c.filter_step[X], LINE // itemsize))
    fit_boxes(&layout.chunks, TERM, terms)


cdef void cut_blocks(
    Direct *own, Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    """Halves the largest blocks until their patch fits the cache and there are enough tasks."""
    cdef const Kernels *kernels = c.kernels
    cdef int64_t rows = WIDE_ROWS if is_wide(c) and not c.is_packed else MOST_ROWS
    cdef int64_t lanes = column_bytes(c) // kernels.itemsize
    cdef int64_t fewest_lanes = FEWEST_COLUMN_BYTES // kernels.itemsize
    if own.lanewise:
        rows, fewest_lanes = LANEWISE_ROWS, kernels.lanes
        if own.interleaved and is_wide(c):
            rows //= cells_per_step(c.result_step) ** 2
        lanes = INTERLEAVED_GROUP_BYTES // kernels.itemsize if own.interleaved else 0
        lanes = max(lanes // c.result.shape[COLUMN], fewest_lanes)
    # Blocks of few groups would each read a little of every interleaved cell, so slabs come first.
    if c.is_packed:
        size_blocks(own, layout, c, 2 * kernels.tile_rows, kernels.lanes)
    else:
        size_blocks(own, layout, c, FEWEST_ROWS, lanes if own.lanewise else fewest_lanes)
    cdef int64_t finest = count_boxes(&layout.blocks, SAMPLE), most_slabs = min(
        count_boxes(&layout.chunks, TERM), volume(layout.chunks.size, TERM) // SLAB_TERMS
    )
    layout.reduction.slabs = choose_slabs(
        cycles, finest, most_slabs, <double>finest * layout.reduction.sums_bytes
    )

    cdef bint too_large, too_few
    while True:
        size_blocks(own, layout, c, rows, lanes)
        size_patch(own, layout, c)
        rows = volume(layout.blocks.step, ROW)
        lanes = layout.blocks.step[GROUP if own.lanewise else COLUMN]
        too_large = own.patch.size > tuning().bytes.patch
        too_few = threads > 1 and count_tasks(layout) < TASKS_PER_THREAD * threads
        if lanes > fewest_lanes and (
            too_large and own.lanewise or too_few and (lanes >= rows or rows <= FEWEST_ROWS)
        ):
            lanes = max(round_up(lanes // 2, kernels.lanes), fewest_lanes)
        elif (
            rows > FEWEST_ROWS and (too_large or too_few)
            or rows > 1 and own.patch.size > LARGEST_PATCH_BYTES
        ):
            rows = ceil_div(rows, 2)
        elif count_tasks(layout) < threads and rows > 2 * kernels.tile_rows:  # a thread is idle
            rows = ceil_div(rows, 2)
        elif count_tasks(layout) < threads and lanes > kernels.lanes:
            lanes = max(lanes // 2 // kernels.lanes, 1) * kernels.lanes
        else:
            return


cdef void lay_out_direct(
    Layout *layout, const Correlation *c, double cycles, int threads, bint lanewise,
    bint interleaved,
) noexcept nogil:
    cdef const Kernels *kernels = c.kernels
    cdef Direct *own = <Direct *>room_for(layout.room, sizeof(Direct))
    own.lanewise, own.interleaved, own.skips_zeros = lanewise, interleaved, False
    cut_chunks(own, layout, c)
    cut_blocks(own, layout, c, cycles, threads)

    cdef int64_t rows = volume(layout.blocks.step, ROW), terms = volume(layout.chunks.step, TERM)
    cdef int64_t panels = layout.blocks.step[COLUMN], chunks = count_boxes(&layout.chunks, TERM)
    if lanewise:
        own.panel_lanes = layout.blocks.step[GROUP]
        own.term_stride = uncrowded(own.panel_lanes * kernels.itemsize)
    else:
        own.panel_lanes = min(kernels.lanes * kernels.tile_vectors, round_up(
            c.result.shape[COLUMN] if c.is_packed else panels, kernels.lanes
        ))
        own.term_stride = own.panel_lanes * kernels.itemsize
        panels = ceil_div(panels, own.panel_lanes)
    own.panel_stride = odd_lines(terms * own.term_stride)
    own.panels_size = panels * own.panel_stride
    layout.units[GROUP if lanewise else COLUMN] = kernels.lanes
    layout.units[ROW] = layout.units[Z] = layout.units[Y] = layout.units[X] = 1
    if c.is_packed:
        layout.panel_columns, layout.panel_bytes = own.panel_lanes, own.panel_stride
        own.panel_stride, own.panels_size = between_panels(layout), 0
    layout.span = max(SPAN_PASSES // ceil_div(terms, own.pass_terms), 1)
    own.keeps_filter = not c.is_packed and (
        layout.reduction.slabs == 1 and count_boxes(&layout.blocks, ROW) > 1
        and chunks <= layout.span and chunks * own.panels_size <= KEPT_FILTER_BYTES
    )

    cdef int64_t used = round_up(sizeof(DirectState), LINE)
    layout.state_bytes = used
    own.rows_at = claim(&used, rows * sizeof(int64_t))
    own.targets_at = claim(&used, rows * sizeof(int64_t))
    own.terms_at = claim(&used, terms * sizeof(int64_t))
    own.patch_at = claim(&used, own.patch.size)
    own.panels_at = claim(&used, own.panels_size * (chunks if own.keeps_filter else 1))
    own.ahead_at = claim(&used, sizeof(Lookahead))
    layout.reduction.scratch_bytes = used


cdef void lay_out_product(
    Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    cdef bint interleaved = c.source.strides[ROW] == c.kernels.itemsize and not c.is_packed
    lay_out_direct(layout, c, cycles, threads, False, interleaved)


cdef void lay_out_sparse(
    Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    cdef Direct *own = <Direct *>layout.room
    lay_out_product(layout, c, cycles, threads)
    own.skips_zeros = True
    own.sparse_at = claim(&layout.reduction.scratch_bytes, sparse_scratch_bytes(
        c.kernels, volume(layout.blocks.step, ROW), volume(layout.chunks.step, TERM)
    ))


cdef void lay_out_lanewise(
    Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    lay_out_direct(layout, c, cycles, threads, True, c.source.strides[GROUP] == c.kernels.itemsize)


cdef double estimate_direct(const Correlation *c, bint lanewise) noexcept nogil:
    cdef Layout layout = uncut_layout(c)
    lay_out_direct(&layout, c, 0, 1, lanewise, False)
    cdef const Direct *own = <const Direct *>layout.room
    cdef int axis, lane_axis = GROUP if lanewise else COLUMN
    cdef int64_t lanes = c.result.shape[lane_axis], vectors = ceil_div(lanes, c.kernels.lanes)
    cdef int64_t down = count_boxes(&layout.blocks, ROW), chunks = count_boxes(&layout.chunks, TERM)
    cdef double turns = <double>count_boxes(&layout.blocks, SAMPLE) * chunks
    cdef double products = <double>c.result.shape[SAMPLE] * down * product_cycles(
        c.kernels, lanewise, ceil_div(volume(c.result.shape, ROW), down),
        c.result.shape[COLUMN] if lanewise else vectors, volume(c.filter.shape, TERM), chunks,
    ) * (vectors if lanewise else c.result.shape[GROUP])

    cdef double cells = turns * layout.blocks.step[ROW] * layout.chunks.step[TERM]
    cdef double source = turns * own.patch.size * tuning().cycles.copied_byte
    if lanewise:
        for axis in range(Z, X + 1):
            cells *= min(own.patch.axes[axis].cells, c.source.shape[axis])
        source = source / 4 + move_cycles(
            c, &c.source, cells * min(lanes, layout.blocks.step[GROUP]), GROUP, lanes
        )
    cdef double packed = <double>count_of(&c.filter) * (1 if own.keeps_filter else down)
    if c.is_packed:
        products, packed = with_fetching(c, products, count_of(&c.filter)), 0
    return (
        products + turns * tuning().cycles.chunk + source
        + move_cycles(c, &c.filter, packed, lane_axis, lanes)
        + move_cycles(c, &c.result, count_of(&c.result), lane_axis, lanes)
    )


cdef double estimate_product(const Correlation *c) noexcept nogil:
    return estimate_direct(c, False)


cdef double estimate_sparse(const Correlation *c) noexcept nogil:
    """The data is not known yet. This gives up a little on dense data, for much on sparse."""
    return 0.93 * estimate_product(c)


cdef double estimate_lanewise(const Correlation *c) noexcept nogil:
    return estimate_direct(c, True)
