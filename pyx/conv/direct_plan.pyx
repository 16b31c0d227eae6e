# Chooses how the direct algorithm runs: what goes in the lanes, and every size.
#
# The form, the chunks and the slabs decide the order of the sums, and so do not depend on the
# threads. The blocks do: they are as large as the cache allows while each thread still gets a
# few. Of the strides, all that counts is whether the source is interleaved.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport count_boxes, pack_box, tiling_of, volume
from pyx.base.kernels cimport piece_lanes
from pyx.base.numbers cimport (
    KIB, LINE, MIB, ceil_div, claim, clip, even_step, odd_lines, round_up,
)
from pyx.base.reduction cimport STATE_BYTES, Reduction, choose_slabs
from pyx.base.view cimport (
    GROUP, INNER, OUTER, SAMPLE, View, X, Z, cells_of, count_of, scalar_view, set_axis, subsample,
    swap_axes,
)
from pyx.conv.correlation cimport count_blocks
from pyx.conv.direct cimport store_direct_block, sum_direct_chunks
from pyx.conv.patch cimport Patch, Window, lies_inside, plan_patch_axis
from pyx.conv.product cimport Lookahead, product_cycles


cdef enum:
    COLUMN_BYTES = 512  # in a block
    FEWEST_COLUMN_BYTES = 256
    MOST_ROWS = 512
    FEWEST_ROWS = 96  # below this, packing the filter shows
    WIDE_COLUMN_BYTES = 2048
    WIDE_ROWS = 224
    FEWEST_TERMS = 128
    CHUNK_TERMS = 512  # also the most that are summed in registers
    PANEL_BYTES = 128 * KIB  # a packed chunk of the filter
    PATCH_BYTES = 256 * KIB  # with the panels, most of a small L2 cache
    STRIP_LINES = 128  # of the source, which stay in L1 while the panels stream through it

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


cdef inline int64_t spread(int64_t stride) noexcept nogil:
    """Pads a stride that is long enough to crowd a few sets of the cache."""
    return odd_lines(stride) if stride >= 4 * LINE else stride


cdef inline double move_cycles(
    const Kernels *kernels, const View *view, int64_t lanes
) noexcept nogil:
    """To transpose a view into or out of so many adjacent lanes."""
    return count_of(view) * (0.09 * kernels.itemsize if lanes >= piece_lanes(kernels) else 1.3)


cdef double estimate(const Kernels *kernels, const Correlation *c, bint lanewise) noexcept nogil:
    cdef int64_t groups = c.result.shape[GROUP], columns = c.result.shape[INNER]
    cdef int64_t rows = c.result.shape[OUTER] * cells_of(&c.result)
    cdef int64_t terms = c.filter.shape[INNER] * cells_of(&c.filter)
    cdef double samples = c.result.shape[SAMPLE]
    cdef double read = min(  # strides and crops can skip most of the source
        <double>count_of(&c.source), samples * groups * rows * terms
    ) / max(count_of(&c.source), 1)
    if lanewise:
        return (
            samples * ceil_div(groups, kernels.lanes)
            * product_cycles(kernels, True, rows, columns, terms, ceil_div(terms, CHUNK_TERMS))
            + move_cycles(kernels, &c.source, groups) * read * ceil_div(columns, LANEWISE_COLUMNS)
            + move_cycles(kernels, &c.filter, groups)
            + move_cycles(kernels, &c.result, groups)
        )
    return (
        samples * groups * product_cycles(
            kernels, False, rows, ceil_div(columns, kernels.lanes), terms,
            ceil_div(terms, CHUNK_TERMS)
        )
        + 0.4 * move_cycles(kernels, &c.source, kernels.lanes) * read
        + move_cycles(kernels, &c.filter, columns)
        + move_cycles(kernels, &c.result, columns)
    )


cdef bint exchange_operands(Correlation *c) noexcept nogil:
    """Makes the source the filter and the reverse, if the correlation is a plain product."""
    cdef Window windows[3]
    cdef int axis
    for axis in range(3):
        windows[axis] = Window(c.origin[axis], 1, 1, c.filter.shape[Z + axis], c.filter_step[axis])
    if cells_of(&c.result) > 1 or not lies_inside(&c.source, windows):
        return False
    for axis in range(3):
        subsample(&c.source, Z + axis, c.origin[axis], windows[axis].filters, c.filter_step[axis])
        c.origin[axis], c.filter_step[axis] = 0, 1
    c.source, c.filter = c.filter, c.source
    swap_axes(&c.result, OUTER, INNER)
    swap_axes(&c.addend, OUTER, INNER)
    return True


cdef bint make_rows_groups(Correlation *c) noexcept nogil:
    """Treats the rows as groups that share one filter, so that they can fill the lanes."""
    cdef View *views[4]
    views[:] = [&c.source, &c.result, &c.addend, &c.filter]
    cdef int at
    if c.result.shape[GROUP] > 1:
        if c.result.shape[SAMPLE] > 1:
            return False
        for at in range(4):
            swap_axes(views[at], SAMPLE, GROUP)
    for at in range(3):
        swap_axes(views[at], GROUP, OUTER)
    set_axis(&c.filter, GROUP, c.result.shape[GROUP], 0)
    return True


cdef void consider(Direct *plan, const Correlation *form, bint lanewise) noexcept nogil:
    cdef double cycles = estimate(plan.kernels, form, lanewise)
    if cycles < plan.cycles:
        plan.whole, plan.lanewise, plan.cycles = form[0], lanewise, cycles


cdef void choose_direct(
    Direct *plan, const Kernels *kernels, const Correlation *whole
) noexcept nogil:
    """Picks the cheapest form of a correlation that is not empty, and estimates its cycles."""
    plan.kernels, plan.whole, plan.lanewise = kernels, whole[0], False
    plan.cycles = estimate(kernels, whole, False)
    consider(plan, whole, True)
    cdef Correlation form = whole[0]
    if exchange_operands(&form):
        consider(plan, &form, False)
    form = whole[0]
    if make_rows_groups(&form):
        consider(plan, &form, True)


cdef void plan_patch(Direct *plan) noexcept nogil:
    cdef const Kernels *kernels = plan.kernels
    cdef Patch *patch = &plan.patch
    cdef const int64_t *rows = &plan.blocking.rows.step[0]
    cdef const int64_t *terms = &plan.chunks.step[0]
    cdef int64_t sizes[4]
    cdef int axis
    for axis in range(3):
        patch.axes[axis] = plan_patch_axis(Window(
            0, rows[1 + axis], plan.whole.result_step[axis], terms[1 + axis],
            plan.whole.filter_step[axis]
        ))
        sizes[1 + axis] = patch.axes[axis].cells
    patch.view = scalar_view(NULL, kernels.dtype)
    patch.lanes = 0

    # Innermost is what lets the rows of a strip, or else its terms, share cache lines.
    cdef int64_t cell = kernels.itemsize
    if plan.lanewise:
        patch.view.strides[GROUP] = cell
        cell = spread(cell * plan.blocking.groups)
    if plan.interleaved and not plan.lanewise and volume(rows) == rows[0]:
        sizes[0] = terms[0]
        patch.view.strides[OUTER] = cell
        patch.size = pack_box(&patch.view, INNER, sizes, spread(cell * rows[0]))
    elif terms[0] > terms[3] and terms[0] >= 2 * piece_lanes(kernels) and not plan.lanewise:
        sizes[0] = rows[0]
        patch.view.strides[INNER] = cell
        patch.size = pack_box(&patch.view, OUTER, sizes, spread(cell * terms[0]))
    else:
        sizes[0] = terms[0]
        patch.view.strides[OUTER] = odd_lines(pack_box(&patch.view, INNER, sizes, cell))
        patch.size = rows[0] * patch.view.strides[OUTER]


cdef void size_blocks(Direct *plan, int64_t rows, int64_t lanes) noexcept nogil:
    """Cuts even blocks of at most so many rows and lanes."""
    cdef const Kernels *kernels = plan.kernels
    cdef const int64_t *shape = &plan.whole.result.shape[0]
    cdef int64_t panel = kernels.lanes * kernels.tile_vectors
    if plan.lanewise:
        plan.blocking.groups = round_up(even_step(shape[GROUP], lanes), kernels.lanes)
        plan.blocking.columns = even_step(shape[INNER], LANEWISE_COLUMNS)
    else:
        plan.blocking.groups = 1
        plan.blocking.columns = min(round_up(even_step(shape[INNER], lanes), panel), shape[INNER])
    plan.blocking.rows = tiling_of(&plan.whole.result, OUTER, rows)


cdef int64_t sums_stride(const Direct *plan) noexcept nogil:
    cdef int64_t columns = plan.blocking.columns
    return spread(plan.kernels.itemsize * (
        plan.blocking.groups * columns if plan.lanewise else round_up(columns, plan.kernels.lanes)
    ))


cdef inline bint is_wide(const Direct *plan) noexcept nogil:
    """Where the rows are positions, the source is costly to load and the filter stays packed.
    Blocks of many columns then load it less often."""
    return cells_of(&plan.whole.result) > cells_of(&plan.whole.filter)


cdef inline int64_t column_bytes(const Direct *plan) noexcept nogil:
    return WIDE_COLUMN_BYTES if is_wide(plan) else COLUMN_BYTES


cdef inline int64_t cells_per_step(const int64_t *steps) noexcept nogil:
    """About how much strides enlarge a patch. Unless it shrinks again, blocks get few groups, and
    each reads only a part of an interleaved cell."""
    return min(steps[1], 2) * min(steps[2], 2)


cdef void cut_chunks(Direct *plan) noexcept nogil:
    cdef const Correlation *whole = &plan.whole
    cdef int64_t itemsize = plan.kernels.itemsize, terms
    cdef int64_t columns = whole.result.shape[INNER] * itemsize
    cdef int64_t groups = round_up(
        whole.result.shape[GROUP] * whole.result.shape[INNER], plan.kernels.lanes
    ) * itemsize
    plan.pass_terms = CHUNK_TERMS
    if plan.lanewise and plan.interleaved:
        terms = clip(PANEL_BYTES // groups, 256, 1024) // cells_per_step(whole.filter_step)
        plan.pass_terms = INTERLEAVED_PASS_TERMS
    elif plan.lanewise:
        terms = PLANAR_TERMS
    elif plan.interleaved and cells_of(&whole.result) == 1:
        terms = STRIP_LINES
    else:
        terms = clip(PANEL_BYTES // min(columns, column_bytes(plan)), FEWEST_TERMS, CHUNK_TERMS)
        if whole.filter.shape[X] >= 8:  # far-apart terms, as a patch embedding has
            terms = min(
                terms,
                STRIP_LINES * LINE // (min(whole.filter_step[2], LINE // itemsize) * itemsize)
            )
    plan.chunks = tiling_of(&whole.filter, INNER, terms)


cdef void cut_slabs(Direct *plan, int64_t fewest_lanes) noexcept nogil:
    size_blocks(plan, FEWEST_ROWS, fewest_lanes)
    cdef int64_t finest = count_blocks(&plan.whole, &plan.blocking)
    plan.reduction.slabs = choose_slabs(
        plan.cycles, finest, min(count_boxes(&plan.chunks), volume(plan.chunks.size) // SLAB_TERMS),
        <double>finest * volume(plan.blocking.rows.step) * sums_stride(plan),
    )


cdef void cut_blocks(Direct *plan, int threads) noexcept nogil:
    """Halves the largest blocks until their patch fits the cache and there are enough tasks."""
    cdef const Kernels *kernels = plan.kernels
    cdef int64_t rows = WIDE_ROWS if is_wide(plan) else MOST_ROWS
    cdef int64_t lanes = column_bytes(plan) // kernels.itemsize
    cdef int64_t fewest_lanes = FEWEST_COLUMN_BYTES // kernels.itemsize
    if plan.lanewise:
        rows, fewest_lanes = LANEWISE_ROWS, kernels.lanes
        if plan.interleaved and is_wide(plan):
            rows //= cells_per_step(plan.whole.result_step) ** 2
        lanes = INTERLEAVED_GROUP_BYTES // kernels.itemsize if plan.interleaved else 0
        lanes = max(lanes // plan.whole.result.shape[INNER], fewest_lanes)
    # Blocks of few groups would each read a little of every interleaved cell, so slabs come first.
    cut_slabs(plan, lanes if plan.lanewise else fewest_lanes)

    cdef bint too_large, too_few
    while True:
        size_blocks(plan, rows, lanes)
        plan_patch(plan)
        rows = volume(plan.blocking.rows.step)
        lanes = plan.blocking.groups if plan.lanewise else plan.blocking.columns
        too_large = plan.patch.size > PATCH_BYTES
        too_few = threads > 1 and (
            count_blocks(
                &plan.whole, &plan.blocking
            ) * plan.reduction.slabs < TASKS_PER_THREAD * threads
        )
        if lanes > fewest_lanes and (
            too_large and plan.lanewise or too_few and (lanes >= rows or rows <= FEWEST_ROWS)
        ):
            lanes = max(round_up(lanes // 2, kernels.lanes), fewest_lanes)
        elif (
            rows > FEWEST_ROWS and (too_large or too_few)
            or rows > 1 and plan.patch.size > LARGEST_PATCH_BYTES
        ):
            rows = ceil_div(rows, 2)
        else:
            return


cdef bint is_interleaved(const Direct *plan) noexcept nogil:
    return plan.whole.source.strides[GROUP if plan.lanewise else OUTER] == plan.kernels.itemsize


cdef void lay_out_direct(Direct *plan, int threads, bint interleaved) noexcept nogil:
    """Completes a chosen plan, down to the layout of a thread's scratch."""
    cdef const Kernels *kernels = plan.kernels
    plan.interleaved = interleaved
    cut_chunks(plan)
    cut_blocks(plan, threads)

    cdef int64_t rows = volume(plan.blocking.rows.step), terms = volume(plan.chunks.step)
    cdef int64_t columns = plan.blocking.columns, chunks = count_boxes(&plan.chunks), panels
    cdef int64_t span = max(SPAN_PASSES // ceil_div(terms, plan.pass_terms), 1)
    if plan.lanewise:
        plan.panel_lanes, panels = plan.blocking.groups, columns
        plan.term_stride = spread(plan.panel_lanes * kernels.itemsize)
    else:
        plan.panel_lanes = min(
            kernels.lanes * kernels.tile_vectors, round_up(columns, kernels.lanes)
        )
        plan.term_stride, panels = plan.panel_lanes * kernels.itemsize, ceil_div(
            columns, plan.panel_lanes
        )
    plan.panel_stride = odd_lines(terms * plan.term_stride)
    plan.panels_size = panels * plan.panel_stride
    plan.sums_stride = sums_stride(plan)
    plan.keeps_filter = (
        plan.reduction.slabs == 1 and count_boxes(&plan.blocking.rows) > 1 and chunks <= span
        and chunks * plan.panels_size <= KEPT_FILTER_BYTES
    )

    cdef int64_t used = STATE_BYTES
    plan.rows_at = claim(&used, rows * sizeof(int64_t))
    plan.terms_at = claim(&used, terms * sizeof(int64_t))
    plan.patch_at = claim(&used, plan.patch.size)
    plan.panels_at = claim(&used, plan.panels_size * (chunks if plan.keeps_filter else 1))
    plan.ahead_at = claim(&used, sizeof(Lookahead))
    plan.reduction = Reduction(
        plan=plan, sum_chunks=sum_direct_chunks, store_block=store_direct_block,
        blocks=count_blocks(&plan.whole, &plan.blocking), chunks=chunks,
        slabs=plan.reduction.slabs, span=span,
        sums_bytes=round_up(rows * plan.sums_stride, LINE), scratch_bytes=used,
        itemsize=kernels.itemsize,
    )
