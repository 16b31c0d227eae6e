# The sizes and the estimate of the product, and what the lanewise product shares of them.

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_DIRECT
from pyx.base.boxes cimport count_boxes, fit_boxes, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.dtypes cimport itemsize_of
from pyx.base.isa cimport kernels_for_pairs, piece_lanes, tuning
from pyx.base.numbers cimport ceil_div, clip, round_up
from pyx.base.view cimport AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, View, X, Z, count_of
from pyx.conv.method cimport (
    EVERY_PASS, USUAL_SPAN, Method, count_all_chunks, cut_columns, move_cycles, reserve,
    start_scratch, with_fetching,
)
from pyx.conv.methods.direct cimport (
    Direct, DirectState, pack_direct, reads_source_in_place, stride_in_place, sum_product,
    view_direct,
)
from pyx.conv.packing cimport count_packings, lay_out_filter
from pyx.conv.patch cimport Patch, keep_inside, shape_patch
from pyx.conv.product cimport LINES_BYTES, panel_lanes, product_cycles
from pyx.conv.sparse cimport may_skip_zeros, sparse_scratch_bytes
from pyx.headers cimport TILE_ROWS, Budgets, Kernels


cdef enum:
    COLUMN_BYTES = 512  # in a block
    FEWEST_COLUMN_BYTES = 256
    MOST_ROWS = 512
    WIDE_COLUMN_BYTES = 2048
    WIDE_ROWS = 224
    FEWEST_TERMS = 128
    PREPARED_TERMS = 576  # 64 channels of a 3x3 filter
    THIN_WEIGHTS = 3 * 1024
    SLAB_TERMS = 1024  # the fewest that are worth sums of their own
    WIDENED_PAIR = 8  # its cost without an instruction for it, which is enough never to be chosen


cdef double share_multiplied(const Correlation *c) noexcept nogil:
    """Returns the share of the products that is not padding, if that is small enough to be worth
    taking one tap at a time, and else 1. A weight gradient has to multiply its padding, so that a
    NaN anywhere in the output's gradient shows in every tap."""
    cdef double share = 1, inside
    cdef int64_t tap
    cdef View cells
    cdef int axis
    cdef bint is_small = 1 < cells_of(&c.filter) <= 49 and cells_of(&c.result) <= 128
    if c.results_are_taps or c.prepared or not is_small:
        return 1
    for axis in range(Z, X + 1):
        inside = 0
        for tap in range(c.filter.shape[axis]):
            cells = c.source
            keep_inside(
                &cells, axis, c.origin[axis] + tap * c.filter_step[axis], c.result.shape[axis],
                c.result_step[axis],
            )
            inside += cells.shape[axis]
        share *= inside / c.filter.shape[axis] / c.result.shape[axis]
    cdef bint fills_tiles = share * volume(c.result.shape, ROW) >= 12 and c.filter.shape[TERM] >= 32
    return share if share < 0.85 and fills_tiles else 1


cdef inline bint has_adjacent_rows(const Correlation *c) noexcept nogil:
    """That is so in the weight gradient of channels-last memory."""
    return 0 < c.source.strides[ROW] <= c.kernels.itemsize and not c.prepared


cdef int64_t most_terms(const Direct *own, const Correlation *c) noexcept nogil:
    """A chunk's panels have to fit the second cache, and a strip of its source the first."""
    cdef Budgets budget = tuning().bytes
    cdef int64_t itemsize = c.kernels.itemsize
    if own.skips_padding:
        return FEWEST_TERMS * cells_of(&c.filter)
    if c.prepared:
        return PREPARED_TERMS
    if has_adjacent_rows(c) and cells_of(&c.result) == 1:
        # A strip touches a cache line for each term. Thin layers need long chunks even more.
        return budget.strip // LINE * (3 if volume(c.result.shape, COLUMN) <= THIN_WEIGHTS else 1)
    cdef int64_t width = WIDE_COLUMN_BYTES if is_wide(c) else COLUMN_BYTES
    cdef int64_t terms = clip(
        budget.panel // min(c.result.shape[COLUMN] * itemsize, width), FEWEST_TERMS, CHUNK_TERMS
    )
    if c.filter.shape[X] >= 8:  # the terms may lie far apart, as a patch embedding's do
        return min(terms, budget.strip // itemsize // min(c.filter_step[X], LINE // itemsize))
    return terms


cdef Sides largest_block(const Direct *own, const Correlation *c, int64_t terms) noexcept nogil:
    """A block of many columns loads its source less often, so it is as wide as the second cache
    allows for a chunk of so many terms. A large prepared filter is read fastest in narrow runs."""
    cdef int64_t itemsize = c.kernels.itemsize
    if own.skips_padding:
        return Sides(MOST_ROWS, FEWEST_COLUMN_BYTES // itemsize, 1, 1)
    if c.prepared != NULL and count_of(&c.filter) * itemsize > tuning().bytes.patch:
        return Sides(MOST_ROWS, COLUMN_BYTES // itemsize, 1, 1)
    cdef int64_t width = clip(tuning().bytes.patch // terms, COLUMN_BYTES, WIDE_COLUMN_BYTES)
    cdef int64_t rows = WIDE_ROWS if is_wide(c) else MOST_ROWS
    # A thin layer that stores its own results needs more rows to pay for starting a block.
    cdef int64_t fitting = tuning().bytes.panel // ((terms + c.result.shape[COLUMN]) * itemsize)
    if is_wide(c) and c.result.strides[COLUMN] == itemsize and terms >= c.kernels.lanes:
        if c.prepared or cells_of(&c.filter) == 1:
            rows = clip(fitting, rows, 2 * MOST_ROWS)
    return Sides(rows, width // itemsize, 1, 1)


cdef void size_blocks(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef Direct *own = <Direct *>layout.room
    cdef const Kernels *kernels = c.kernels
    cdef int64_t *block = &layout.blocks.step[0]
    cdef const int64_t *chunk = &layout.chunks.step[0]
    cdef int64_t itemsize = kernels.itemsize
    fit_boxes(&layout.blocks, ROW, size.rows)
    size.rows, size.columns = volume(block, ROW), cut_columns(layout, c, size.columns)
    own.sums_stride = uncrowded(round_up(block[COLUMN], kernels.lanes) * itemsize)
    layout.reduction.sums_bytes = round_up(volume(block, ROW) * own.sums_stride, LINE)

    # The patch's innermost axis lets the rows of a strip, or else its terms, share cache lines.
    cdef Patch *patch = &own.patch
    cdef int64_t cells[AXES]
    shape_patch(patch, c, block, chunk, cells)
    if has_adjacent_rows(c) and volume(block, Z) == 1:
        patch.view.strides[ROW] = itemsize
        patch.size = pack_box(&patch.view, cells, TERM, uncrowded(itemsize * block[ROW]))
    elif chunk[TERM] > max(chunk[X], 2 * piece_lanes(kernels) - 1):
        patch.view.strides[TERM] = itemsize
        patch.size = pack_box(&patch.view, cells, ROW, uncrowded(itemsize * chunk[TERM]))
    else:
        patch.view.strides[ROW] = odd_lines(pack_box(&patch.view, cells, TERM, itemsize))
        patch.size = block[ROW] * patch.view.strides[ROW]


cdef Limits direct_limits(const Layout *layout, Sides most, Sides small, Sides unit) noexcept nogil:
    cdef int64_t terms = volume(layout.chunks.step, TERM)
    cdef int64_t span = USUAL_SPAN // ceil_div(terms, (<const Direct *>layout.room).pass_terms)
    return Limits(most, unit, small, ceil_div(SLAB_TERMS, terms), span)


cdef void lay_out_scratch(
    Layout *layout, const Correlation *c, int64_t columns, int64_t terms
) noexcept nogil:
    """Completes a layout whose blocks are cut. A panel has so many columns and terms."""
    cdef Direct *own = <Direct *>layout.room
    cdef int64_t rows = volume(layout.blocks.step, ROW)
    # A patch should fit the second cache, but not at the price of a block of few rows.
    cdef Budgets budget = tuning().bytes
    cdef bint is_copied = own.lane_axis == GROUP or not reads_source_in_place(own, c)
    cdef bint can_shrink = rows > FEWEST_ROWS or layout.blocks.step[GROUP] > c.kernels.lanes
    layout.excess = own.patch.size / <double>(
        budget.patch if is_copied and can_shrink else budget.largest_patch
    )
    start_scratch(layout, sizeof(DirectState))
    own.rows_at = reserve(layout, rows * sizeof(int64_t))
    own.terms_at = reserve(layout, terms * sizeof(int64_t))
    own.ahead_at = reserve(layout, 2 * LINES_BYTES)
    own.patch_at = reserve(layout, own.patch.size)
    cdef int64_t kept = 0 if own.filter_stride else budget.kept
    lay_out_filter(layout, c, columns, odd_lines(terms * own.term_stride), kept)
    layout.filter.has_spare_lanes = c.result.shape[own.lane_axis] % c.kernels.lanes != 0


cdef inline bint has_bias_for_rows(const Correlation *c) noexcept nogil:
    """An exchanged product has that, and the kernel adds only a bias for each column."""
    return c.adds and c.addend.strides[COLUMN] == 0 and c.addend.strides[ROW] != 0


cdef Limits cut_product_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    cdef Direct *own = <Direct *>room_for(layout.room, sizeof(Direct))
    own.lane_axis, own.column_stride, own.pass_terms = COLUMN, c.kernels.itemsize, CHUNK_TERMS
    own.share_multiplied = share_multiplied(c)
    own.skips_padding = own.share_multiplied < 1
    own.skips_zeros = may_skip_zeros(c) and not own.skips_padding
    fit_boxes(&layout.chunks, TERM, most_terms(own, c))
    cdef Sides small = Sides(FEWEST_ROWS, FEWEST_COLUMN_BYTES // c.kernels.itemsize, 1, 1)
    if c.prepared:  # its filter costs nothing to pack, so its blocks may be as small as a tile
        small = Sides(2 * TILE_ROWS, c.kernels.lanes, 1, 1)
    cdef Sides most = largest_block(own, c, volume(layout.chunks.step, TERM))
    return direct_limits(layout, most, small, Sides(1, c.kernels.lanes, 1, 1))


cdef double lay_out_product(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef Direct *own = <Direct *>layout.room
    cdef const Kernels *kernels = c.kernels
    size_blocks(layout, c, size)
    cdef int64_t rows = size.rows, terms = volume(layout.chunks.step, TERM)
    cdef int64_t columns = c.result.shape[COLUMN] if c.prepared else size.columns
    own.panel_lanes = min(panel_lanes(kernels), round_up(columns, kernels.lanes))
    own.term_stride = own.panel_lanes * kernels.itemsize
    own.filter_stride = stride_in_place(own, c, rows)
    lay_out_scratch(layout, c, own.panel_lanes, terms)
    own.targets_at = reserve(layout, rows * sizeof(int64_t))
    own.bias_at = reserve(layout, layout.blocks.step[COLUMN] * kernels.itemsize)
    if own.skips_zeros:
        own.sparse_at = reserve(layout, sparse_scratch_bytes(kernels, rows, terms))
    # The kernel can store a channels-last result itself, if its sums take only one go.
    layout.sums_in_place = (
        (c.result.dtype == kernels.dtype or c.result.dtype == GRADOPS_BFLOAT16 and not c.activation)
        and not own.skips_padding
        and c.result.strides[COLUMN] == itemsize_of(c.result.dtype)
        and c.result.shape[COLUMN] % kernels.lanes == 0 and not has_bias_for_rows(c)
        and layout.reduction.slabs == 1
    )
    return estimate_product(layout, c)


cdef double overhead_cycles(const Layout *layout, const Correlation *c) noexcept nogil:
    """Estimates the setting up of the chunks, the packing and the storing."""
    cdef int axis = (<const Direct *>layout.room).lane_axis
    cdef double packed = count_of(&c.filter) * count_packings(layout, c)
    return (
        tuning().cycles.chunk * count_all_chunks(layout)
        + move_cycles(c, &c.filter, packed, axis, c.result.shape[axis])
        + move_cycles(c, &c.result, count_of(&c.result), axis, c.result.shape[axis])
    )


cdef double estimate_product(const Layout *layout, const Correlation *c) noexcept nogil:
    """It is for data without zeros."""
    cdef const Direct *own = <const Direct *>layout.room
    cdef int64_t down = count_boxes(&layout.blocks, ROW), lanes = c.kernels.lanes
    cdef int64_t columns = c.result.shape[COLUMN], width = layout.blocks.step[COLUMN]
    cdef int64_t rows = ceil_div(volume(c.result.shape, ROW), down)
    cdef int64_t chunks = layout.reduction.chunks
    cdef double terms = volume(c.filter.shape, TERM)
    cdef double products = own.share_multiplied * c.result.shape[SAMPLE] * c.result.shape[GROUP] * (
        columns // width * product_cycles(c.kernels, rows, ceil_div(width, lanes), terms, chunks)
        + product_cycles(c.kernels, rows, ceil_div(columns % width, lanes), terms, chunks)
    ) * down
    if c.kernels == kernels_for_pairs():
        products *= tuning().cycles.pair_product if c.kernels.dots_pairs else WIDENED_PAIR
    return with_fetching(c, products, count_of(&c.filter)) + overhead_cycles(layout, c) + (
        count_all_chunks(layout) * own.patch.size * tuning().cycles.copied_byte
    )


cdef public Method product_row() noexcept nogil:
    return Method(
        name="product", algorithm=GRADOPS_DIRECT, takes_phases=True, takes_prepared=True,
        restate=NULL, applies=NULL, cut_chunks=cut_product_chunks, lay_out=lay_out_product,
        pack=pack_direct, sum_chunks=sum_product, view_sums=view_direct, view_powers=NULL,
        mends=EVERY_PASS,
    )
