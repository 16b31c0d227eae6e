# Chooses Winograd's tiles and every size.
#
# One of a correlation's i and j counts taps, and the other counts positions. The side with the taps
# is cut into a few tiles for many channels. The side with the positions is cut into many tiles.

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int64_t

from gradops.capi cimport GRADOPS_WINOGRAD
from pyx.base.boxes cimport Tiling, count_boxes, fit_boxes, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, clip, even_step, odd_lines, round_up
from pyx.base.view cimport AXES, COLUMN, ROW, SAMPLE, TERM, X, Y, Z, count_of
from pyx.conv.combs cimport Comb, count_tiles, period_of
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport (
    NO_PASS, Layout, Limits, Method, cut_columns, is_packed, limits_of, move_cycles, reserve,
    start_scratch, with_fetching,
)
from pyx.conv.methods.winograd cimport (
    POINTS, Operand, Winograd, WinogradState, count_all_tiles, count_points, filter_as_source,
    pack_winograd, sum_winograd, view_winograd, view_winograd_powers,
)
from pyx.conv.packing cimport count_packings, lay_out_filter
from pyx.conv.patch cimport shape_patch
from pyx.conv.product cimport LINES_BYTES, product_cycles
from pyx.headers cimport Costs, Kernels


cdef enum:
    MOST_INTERLEAVED = 256  # tiles; the product of the tiled axes' strides and dilations
    CHUNK_TILES = 128  # of a weight gradient
    BLOCK_TILES = 96  # of a forward pass or an input gradient
    CHUNK_CHANNELS = 64  # of those passes too
    CHANNEL_BYTES = 512  # of a block's columns, and of a weight gradient's rows
    FEW_CHANNEL_BYTES = 128
    SLAB_CHUNKS = 4  # of channels, which make up for transforming a slab's many sums back
    FEWEST_POINTS = 4
    TAP_TILES = 4
    PLAIN_TAPS = 9
    PLAIN_DEPTH = 8


cdef int64_t taps_per_tile(int64_t taps) noexcept nogil:
    """Up to five taps fit one tile. More are cut into threes or fours, whichever is cheaper."""
    if taps <= 5:
        return taps
    return 3 if 3 * ceil_div(taps, 3) <= 4 * ceil_div(taps, 4) else 4


cdef void cut_combs_to(Winograd *own, const Correlation *c, int64_t points) noexcept nogil:
    """Tiles those of the last two axes that can be, with at most so many points if the taps allow.

    A tile's source cells are evenly spaced. So with a dilation its positions lie that far apart,
    and with a stride its taps do.
    """
    cdef Comb taps, positions, fewer
    cdef int64_t kernel, size, stride, dilation
    cdef int64_t room = MOST_INTERLEAVED
    cdef int axis
    own.points = 1
    for axis in range(AXES - 1, -1, -1):
        kernel, size = c.filter.shape[axis], c.result.shape[axis]
        stride, dilation = c.result_step[axis], c.filter_step[axis]
        if c.results_are_taps:
            kernel, size, stride, dilation = size, kernel, dilation, stride
        taps = positions = Comb(1, 1)
        if axis in (Y, X) and kernel // stride > 1 and min(stride, dilation) == 1:
            if stride * dilation <= room:
                taps = Comb(taps_per_tile(ceil_div(kernel, stride)), stride)
                positions = Comb(max(points + 1 - taps.teeth, 2), dilation)
                fewer = Comb(max(positions.teeth - 1, 2), dilation)
                if points == POINTS and (
                    (POINTS - 1) * count_tiles(fewer, size) < POINTS * count_tiles(positions, size)
                ):
                    positions = fewer
                if is_packed(c):
                    positions.teeth = c.prepared.tile[axis]
                room //= stride * dilation
        own.results[axis] = taps if c.results_are_taps else positions
        own.filters[axis] = positions if c.results_are_taps else taps
        own.points *= count_points(own, axis)


cdef bint cut_combs(Winograd *own, const Correlation *c) noexcept nogil:
    """Returns False if no axis can be tiled. A prepared layer may take fewer points: that costs
    products but shrinks its filter, whose fetching takes the most time on a small plane."""
    cdef int64_t points, best = POINTS
    cdef double cycles, fewest = INFINITY
    if c.prepared:
        for points in range(POINTS, FEWEST_POINTS - 1, -1):
            cut_combs_to(own, c, points)
            cycles = own.points * count_all_tiles(own.filters, c.filter.shape) * with_fetching(
                c, count_all_tiles(own.results, c.result.shape) * tuning().cycles.multiply_add,
                c.kernels.lanes,
            )
            if cycles < 0.95 * fewest:
                best, fewest = points, cycles
    cut_combs_to(own, c, best)
    return own.points > 1


cdef bint takes_winograd(const Correlation *c) noexcept nogil:
    cdef Winograd own
    return cut_combs(&own, c)


cdef void cut_taps(
    Tiling *tiling, const Comb *combs, int channel_axis, int64_t channels, int64_t lanes
) noexcept nogil:
    """Cuts the side that has the taps. The more tiles of taps a box has, the fewer channels."""
    cdef int64_t periods, taps = PLAIN_TAPS, tiles = 1
    cdef int axis
    for axis in range(X, Z - 1, -1):
        if combs[axis].teeth > 1:
            periods = ceil_div(tiling.size[axis], period_of(combs[axis]))
            periods = even_step(periods, max(TAP_TILES // tiles // combs[axis].gap, 1))
            tiling.step[axis] = periods * period_of(combs[axis])
            tiles *= periods * combs[axis].gap
        else:
            tiling.step[axis] = even_step(tiling.size[axis], taps)
            taps //= tiling.step[axis]
    lanes = min(lanes, channels)
    channels = even_step(tiling.size[channel_axis], max(channels // tiles, lanes))
    tiling.step[channel_axis] = min(round_up(channels, lanes), tiling.size[channel_axis])


cdef void cut_positions(
    Tiling *tiling, const Comb *combs, int sample_axis, int64_t tiles, bint deep
) noexcept nogil:
    """Cuts the side that has the positions, in whole periods. Where the filter is `deep`, so are
    the boxes, because neighbouring depths then share their transformed source."""
    cdef Tiling periods = tiling[0]
    cdef int axis
    for axis in range(Z, X + 1):
        periods.size[axis] = ceil_div(tiling.size[axis], period_of(combs[axis]))
        tiles //= combs[axis].gap
    cdef int64_t depth = even_step(periods.size[Z], clip(tiles, 1, PLAIN_DEPTH)) if deep else 1
    if depth > 1 and periods.size[Y] * periods.size[X] * depth > tiles:
        fit_boxes(&periods, Y, tiles // depth)
        periods.step[sample_axis], periods.step[Z] = 1, depth
    else:
        fit_boxes(&periods, sample_axis, tiles)
    for axis in range(sample_axis, X + 1):
        tiling.step[axis] = periods.step[axis] * period_of(combs[axis])


cdef inline int64_t scaled(const Winograd *own, int64_t count) noexcept nogil:
    """Triples a count if only one axis is tiled: with so few points, more tiles fit the cache."""
    return count if own.points > POINTS else 3 * count


cdef Limits cut_winograd_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    """A block's rows are channels in a weight gradient, and else tiles."""
    cdef Winograd *own = <Winograd *>room_for(layout.room, sizeof(Winograd))
    cdef int64_t many = CHANNEL_BYTES // c.kernels.itemsize, lanes = c.kernels.lanes
    cdef int64_t few = FEW_CHANNEL_BYTES // c.kernels.itemsize
    cut_combs(own, c)
    if c.results_are_taps:
        cut_positions(
            &layout.chunks, own.filters, TERM, scaled(own, CHUNK_TILES), c.result.shape[Z] > 1
        )
        return limits_of(Sides(many, many, 1, 1), Sides(few, few, 1, 1), Sides(lanes, lanes, 1, 1))
    cdef int64_t channels = scaled(own, CHUNK_CHANNELS)
    if c.prepared:  # only the source takes room, so few tiles can have more channels
        channels *= clip(BLOCK_TILES // count_all_tiles(own.results, c.result.shape), 1, 4)
    cut_taps(&layout.chunks, own.filters, TERM, channels, lanes)
    if is_packed(c):
        layout.chunks.step[TERM] = c.prepared.chunk[TERM]
    layout.filter.tile[Y], layout.filter.tile[X] = own.results[Y].teeth, own.results[X].teeth
    cdef Limits limits = limits_of(
        Sides(scaled(own, BLOCK_TILES), many, 1, 1), Sides(BLOCK_TILES // 2, few, 1, 1),
        Sides(1, lanes, 1, 1),
    )
    limits.slab_chunks = INT32_MAX if c.prepared else SLAB_CHUNKS
    return limits


cdef int64_t lay_out_operand(
    const Winograd *own, Operand *operand, Layout *layout, const Kernels *kernels,
    const int64_t *cells, int64_t tiles, int64_t widest,
) noexcept nogil:
    """Completes an operand whose patch has its axes. Returns the bytes of its points."""
    cdef int64_t channels = cells[operand.patch.lane_axis]
    operand.block_lanes = min(widest, round_up(channels, kernels.lanes))
    operand.block_stride = odd_lines(tiles * operand.block_lanes * kernels.itemsize)
    operand.point_stride = odd_lines(ceil_div(channels, operand.block_lanes) * operand.block_stride)
    operand.patch.lanes = min(operand.block_lanes, LINE // kernels.itemsize)
    operand.patch.size = pack_box(
        &operand.patch.view, cells, operand.other_axis, operand.patch.lanes * kernels.itemsize
    )
    operand.origins_at = reserve(layout, tiles * sizeof(int64_t))
    operand.patch_at = reserve(layout, operand.patch.size)
    return own.points * operand.point_stride


cdef int64_t cut_blocks(
    Winograd *own, Layout *layout, const Correlation *c, int64_t rows, int64_t columns
) noexcept nogil:
    """Lays out even blocks of at most so many rows and columns. Returns a chunk's source tiles."""
    cdef const Kernels *kernels = c.kernels
    cdef const int64_t *block = &layout.blocks.step[0]
    cdef const int64_t *chunk = &layout.chunks.step[0]
    cdef int64_t panel = kernels.lanes * kernels.tile_vectors, all_columns = c.result.shape[COLUMN]
    columns = cut_columns(layout, c, columns)
    if c.results_are_taps:
        cut_taps(&layout.blocks, own.results, ROW, rows, kernels.lanes)
    else:
        cut_positions(&layout.blocks, own.results, ROW, rows, c.filter.shape[Z] > 1)
    rows = count_all_tiles(own.results, block)

    cdef int64_t cells[AXES]
    cdef int axis
    shape_patch(&own.source.patch, c, block, chunk, cells)
    own.source.patch.lane_axis = ROW if c.results_are_taps else TERM
    own.source.other_axis = TERM if c.results_are_taps else ROW
    cdef int64_t tiles = cells[own.source.other_axis], terms = count_all_tiles(own.filters, chunk)
    for axis in range(Z, X + 1):
        tiles *= cells[axis] if own.results[axis].teeth == 1 else (
            block[axis] // own.results[axis].teeth * chunk[axis] // own.filters[axis].teeth
        )
    start_scratch(layout, sizeof(WinogradState))
    cdef int64_t size = lay_out_operand(
        own, &own.source, layout, kernels, cells, tiles, LINE // kernels.itemsize
    )
    own.points_at = reserve(layout, size + own.source.point_stride)

    cdef Correlation filter = filter_as_source(c)
    shape_patch(&own.filter.patch, &filter, filter.result.shape, chunk, cells)
    own.filter.patch.lane_axis, own.filter.other_axis = COLUMN, TERM
    # One panel has all the block's columns. A prepared filter serves any blocks, so its are narrow.
    cells[COLUMN] = min(all_columns, panel) if c.prepared else columns
    size = lay_out_operand(own, &own.filter, layout, kernels, cells, terms, panel)
    cdef int64_t panel_columns = own.filter.block_lanes if c.prepared else columns
    lay_out_filter(layout, c, panel_columns, size, 5 * tuning().bytes.kept // 8)
    if c.prepared:
        own.filter.block_stride = layout.filter.panel_stride
    own.ahead_at = reserve(layout, LINES_BYTES)

    own.sums_stride = round_up(columns, kernels.lanes) * kernels.itemsize
    own.products_stride = odd_lines(rows * own.sums_stride)
    own.products_at = reserve(layout, (own.points + 1) * own.products_stride)
    own.rows_at = reserve(layout, rows * sizeof(int64_t))
    own.terms_at = reserve(layout, terms * sizeof(int64_t))
    own.powers_at = volume(block, ROW) * own.sums_stride
    layout.reduction.sums_bytes = round_up(own.powers_at + rows * own.sums_stride, LINE)
    return tiles


cdef double lay_out_winograd(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef const Kernels *kernels = c.kernels
    cdef Costs cost = tuning().cycles
    cdef Winograd *own = <Winograd *>layout.room
    cdef double tiles = cut_blocks(own, layout, c, size.rows, size.columns)
    cdef double chunks = count_boxes(&layout.chunks, TERM), down = count_boxes(&layout.blocks, ROW)
    cdef int64_t rows = ceil_div(count_all_tiles(own.results, c.result.shape), <int64_t>down)
    cdef double terms = count_all_tiles(own.filters, c.filter.shape)
    cdef int64_t columns = layout.blocks.step[COLUMN], vectors = ceil_div(columns, kernels.lanes)
    cdef int64_t channels = (
        layout.blocks.step[ROW] if c.results_are_taps else layout.chunks.step[TERM]
    )
    if channels < kernels.lanes // 2:  # mostly empty vectors push the rest out of the cache
        tiles *= 2
    cdef double filter_turns = count_packings(layout, c) / down
    cdef double products = with_fetching(
        c, product_cycles(kernels, rows, vectors, terms, chunks), terms * columns
    )
    cdef double per_point = (
        cost.point_product * products
        + cost.point_vector * chunks * tiles * ceil_div(channels, kernels.lanes)
        + cost.point_vector * (filter_turns * terms + rows * layout.reduction.slabs) * vectors
    )
    cdef double cells = own.source.patch.size // own.source.patch.lanes // kernels.itemsize
    return count_boxes(&layout.blocks, SAMPLE) * (
        own.points * per_point + chunks * cost.chunk
        + move_cycles(c, &c.source, chunks * cells * channels, own.source.patch.lane_axis, channels)
        + move_cycles(
            c, &c.filter, filter_turns * volume(c.filter.shape, TERM) * columns, COLUMN, columns
        )
    ) + move_cycles(c, &c.result, count_of(&c.result), COLUMN, columns)


cdef public Method winograd_row() noexcept nogil:
    return Method(
        name="winograd", algorithm=GRADOPS_WINOGRAD, takes_phases=True, takes_prepared=True,
        restate=NULL, applies=takes_winograd, cut_chunks=cut_winograd_chunks,
        lay_out=lay_out_winograd,
        pack=pack_winograd, sum_chunks=sum_winograd, view_sums=view_winograd,
        view_powers=view_winograd_powers, mends=NO_PASS,
    )
