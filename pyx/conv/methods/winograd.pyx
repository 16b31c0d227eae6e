# Winograd's algorithm. Along a tiled axis, r filter cells and 6 source cells give 7 - r results
# with 6 products. With 3 taps, a weight gradient has 3 results from 4 filter cells in a tile.
#
# Both operands are transformed a chunk at a time, straight into packed panels. Each of the up to
# 36 points is then a matrix product of its own, whose rows are tiles of results and whose terms are
# tiles of the filter. The sums stay transformed until the end of the slab.
#
# The depth axis, and any other that cannot be tiled, is plain: its cells become rows and terms of
# the products, as in the direct algorithm, and share the transformed source.
#
# winograd_plan.pyx chooses the sizes.

from libc.string cimport memcpy

from pyx.base.boxes cimport pack_box
from pyx.base.numbers cimport ceil_div, round_up
from pyx.base.view cimport COLUMN, TERM, Y, Z, crop, scalar_view
from pyx.conv.combs cimport period_of
from pyx.conv.method cimport chunk_of, state_in
from pyx.conv.packing cimport panels_for
from pyx.conv.patch cimport PatchAxis, cells_used, load_patch
from pyx.conv.product cimport (
    count_strips, look_ahead_to_panels, multiply, new_strip, pace_lookahead, repeat_evenly,
    repeat_offsets,
)
from pyx.headers cimport Kernels, Strip, Tiles


cdef enum:
    ROUNDINGS = 1280  # the noise stays under 12 of them


cdef inline WinogradState *state_of(char *scratch) noexcept nogil:
    return <WinogradState *>state_in(scratch)


cdef inline int64_t in_periods(Comb comb, int64_t cells) noexcept nogil:
    return round_up(cells, period_of(comb))


cdef inline int64_t repeat_comb(
    int64_t *offsets, int64_t filled, Comb comb, int64_t cells, int64_t stride
) noexcept nogil:
    """Repeats a list for each tile that starts within so many cells."""
    return repeat_offsets(
        offsets, filled, count_tiles(comb, cells), comb.gap, stride, period_of(comb) * stride
    )


cdef void transform(
    const Operand *operand, Tiles *tiles, Correlation *c, PatchState *state, char *points,
    char *scratch,
) noexcept nogil:
    """Takes the source, a cache line of channels at a time, through a patch and to its panels."""
    cdef int axis = operand.patch.lane_axis
    cdef int64_t channel = 0
    cdef const Kernels *kernels = c.kernels
    cdef View array = c.source
    tiles.cells, tiles.origins = scratch + operand.patch_at, <int64_t *>(
        scratch + operand.origins_at
    )
    tiles.tile_stride = operand.block_lanes * kernels.itemsize
    tiles.point_stride = operand.point_stride
    while channel < array.shape[axis]:
        c.source = array
        crop(&c.source, axis, channel, min(operand.patch.lanes, array.shape[axis] - channel))
        load_patch(&operand.patch, state, tiles.cells, c)
        tiles.vectors = ceil_div(c.source.shape[axis], kernels.lanes)
        tiles.points = (
            points + channel // operand.block_lanes * operand.block_stride
            + channel % operand.block_lanes * kernels.itemsize
        )
        if axis == COLUMN:
            kernels.transform_filter(tiles)
        else:
            kernels.transform_source(tiles)
        channel += operand.patch.lanes


cdef void pack_winograd(
    const Job *job, const Correlation *chunk, char *points, char *scratch
) noexcept nogil:
    """Transforms a chunk's filter."""
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef const int64_t *strides = &own.filter.patch.view.strides[0]
    cdef int64_t *origins = <int64_t *>(scratch + own.filter.origins_at)
    cdef Correlation cells = filter_as_source(chunk)
    cdef Tiles tiles
    cdef int axis
    origins[0], tiles.count = 0, 1
    for axis in range(X, TERM - 1, -1):
        cells.filter.shape[axis] = in_periods(own.filters[axis], chunk.filter.shape[axis])
        tiles.count = repeat_comb(
            origins, tiles.count, own.filters[axis], chunk.filter.shape[axis], strides[axis]
        )
    for axis in range(Y, X + 1):
        tiles.size[axis - Y] = own.filters[axis].teeth
        tiles.point_counts[axis - Y] = count_points(own, axis)
        tiles.cell_strides[axis - Y] = own.filters[axis].gap * strides[axis]
    transform(&own.filter, &tiles, &cells, &state_of(scratch).filter, points, scratch)


cdef void transform_source(
    const Winograd *own, const Correlation *chunk, Strip *product, char *scratch
) noexcept nogil:
    """Transforms a chunk's source, and fills in the product's tables of offsets into it.

    Along a tiled axis there is a source tile for each pair of a tile of results and a tile of the
    filter. Along a plain axis there is one for each cell.
    """
    cdef const Operand *operand = &own.source
    cdef const int64_t *strides = &operand.patch.view.strides[0]
    cdef int64_t *origins = <int64_t *>(scratch + operand.origins_at)
    cdef int64_t *rows = <int64_t *>(scratch + own.rows_at)
    cdef int64_t *terms = <int64_t *>(scratch + own.terms_at)
    cdef int64_t results, filters, row_stride, term_stride, step, itemsize = chunk.kernels.itemsize
    cdef Correlation padded = chunk[0]
    cdef PatchAxis along
    cdef Tiles tiles
    cdef int axis
    origins[0] = rows[0] = terms[0] = 0
    tiles.count = product.row_count = product.term_count = 1
    for axis in range(X, Z - 1, -1):
        along = operand.patch.axes[axis]
        results = count_tiles(own.results[axis], chunk.result.shape[axis])
        filters = count_tiles(own.filters[axis], chunk.filter.shape[axis])
        step = tiles.count * operand.block_lanes * itemsize
        if own.results[axis].teeth > 1:
            row_stride, term_stride = filters * step, step
            tiles.count = repeat_comb(
                origins, tiles.count, own.filters[axis], chunk.filter.shape[axis],
                along.filter_pitch * strides[axis],
            )
            tiles.count = repeat_comb(
                origins, tiles.count, own.results[axis], chunk.result.shape[axis],
                along.result_pitch * strides[axis],
            )
            padded.result.shape[axis] = in_periods(own.results[axis], chunk.result.shape[axis])
            padded.filter.shape[axis] = in_periods(own.filters[axis], chunk.filter.shape[axis])
        else:
            row_stride, term_stride = along.result_pitch * step, along.filter_pitch * step
            tiles.count = repeat_evenly(
                origins, tiles.count, cells_used(&operand.patch, chunk, axis), strides[axis]
            )
        product.row_count = repeat_evenly(rows, product.row_count, results, row_stride)
        product.term_count = repeat_evenly(terms, product.term_count, filters, term_stride)
        if axis > Z:
            tiles.size[axis - Y] = tiles.point_counts[axis - Y] = count_points(own, axis)
            tiles.cell_strides[axis - Y] = (
                own.results[axis].gap * along.result_pitch * strides[axis]
            )

    step = tiles.count * operand.block_lanes * itemsize
    axis = operand.other_axis
    tiles.count = repeat_evenly(origins, tiles.count, chunk.source.shape[axis], strides[axis])
    product.row_count = repeat_channels(rows, product.row_count, chunk, operand, ROW, step)
    product.term_count = repeat_channels(terms, product.term_count, chunk, operand, TERM, step)
    product.rows, product.terms = rows, terms
    transform(operand, &tiles, &padded, &state_of(scratch).source, scratch + own.points_at, scratch)


cdef int64_t repeat_channels(
    int64_t *offsets, int64_t filled, const Correlation *chunk, const Operand *operand, int axis,
    int64_t stride,
) noexcept nogil:
    """Repeats a list for each row or each term of the source. One of those two axes is in the
    lanes, and `stride` is the other's."""
    if axis == operand.other_axis:
        return repeat_evenly(offsets, filled, chunk.source.shape[axis], stride)
    return repeat_offsets(
        offsets, filled, chunk.source.shape[axis], operand.block_lanes, chunk.kernels.itemsize,
        operand.block_stride,
    )


cdef View view_winograd(const Job *job, const Block *block, char *sums) noexcept nogil:
    """The sums are [row][i][column], where i is rounded up to whole periods of tiles."""
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    cdef int axis
    for axis in range(ROW, X + 1):
        view.shape[axis] = in_periods(own.results[axis], block.part.result.shape[axis])
    pack_box(&view, view.shape, ROW, own.sums_stride)
    view.strides[COLUMN] = job.whole.kernels.itemsize
    return view


cdef Powers view_winograd_powers(const Job *job, const Block *block, char *sums) noexcept nogil:
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef Powers powers
    cdef int axis
    powers.view = scalar_view(sums + own.powers_at, job.whole.kernels.dtype)
    powers.lane_axis, powers.roundings = COLUMN, ROUNDINGS
    memcpy(powers.tiles, own.results, sizeof(powers.tiles))
    for axis in range(ROW, X + 1):
        powers.view.shape[axis] = count_tiles(own.results[axis], block.part.result.shape[axis])
    pack_box(&powers.view, powers.view.shape, ROW, own.sums_stride)
    powers.view.strides[COLUMN] = job.whole.kernels.itemsize
    return powers


cdef void transform_back(
    const Job *job, const Block *block, char *sums, char *scratch
) noexcept nogil:
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef const int64_t *shape = &block.part.result.shape[0]
    cdef View view = view_winograd(job, block, sums)
    cdef int64_t *origins = <int64_t *>(scratch + own.rows_at)
    cdef Tiles tiles
    cdef int axis
    origins[0], tiles.count = 0, 1
    for axis in range(X, ROW - 1, -1):
        tiles.count = repeat_comb(
            origins, tiles.count, own.results[axis], shape[axis], view.strides[axis]
        )
    for axis in range(Y, X + 1):
        tiles.size[axis - Y] = own.results[axis].teeth
        tiles.point_counts[axis - Y] = count_points(own, axis)
        tiles.cell_strides[axis - Y] = own.results[axis].gap * view.strides[axis]
    tiles.cells, tiles.origins, tiles.points = sums, origins, scratch + own.products_at
    tiles.powers = sums + own.powers_at
    tiles.vectors = ceil_div(shape[COLUMN], job.whole.kernels.lanes)
    tiles.tile_stride, tiles.point_stride = own.sums_stride, own.products_stride
    job.whole.kernels.transform_sums(&tiles)


cdef void sum_winograd(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef const Kernels *kernels = job.whole.kernels
    cdef Lookahead *ahead = NULL
    if job.whole.prepared or job.shared_filter:
        ahead = &state_of(scratch).ahead
        ahead.filter.offsets = <int64_t *>(scratch + own.ahead_at)
    cdef Strip product = new_strip()
    product.vectors = ceil_div(block.part.result.shape[COLUMN], kernels.lanes)
    product.term_stride = own.filter.block_lanes * kernels.itemsize
    product.panel_stride, product.sums_stride = own.filter.block_stride, own.sums_stride

    cdef Correlation chunk
    cdef const char *filter
    cdef int64_t number, point, stride = own.filter.point_stride
    cdef int64_t inner = stride * (1 if own.points <= POINTS else count_points(own, X) + 1)
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        transform_source(own, &chunk, &product, scratch)
        filter = panels_for(job, block, number, scratch)
        product.epilogue.overwrite = number == first
        for point in range(own.points):
            product.source = scratch + own.points_at + point * own.source.point_stride
            product.filter = filter + point * stride
            product.sums = scratch + own.products_at + point * own.products_stride
            if ahead:  # such a filter comes from afar, so the next point is prefetched
                look_ahead_to_panels(&ahead.filter, job, block, product.filter + stride, stride)
                pace_lookahead(ahead, count_strips(kernels, product.row_count, product.vectors) + 1)
            multiply(kernels, &product, ahead)
        product.source += own.source.point_stride
        product.sums += own.products_stride
        product.filter = filter
        kernels.multiply_powers(&product, [inner, inner + stride, 0, (own.points - 1) * stride])
    transform_back(job, block, sums, scratch)
