# Winograd's algorithm. Along a tiled axis, r filter cells and 6 source cells give 7 - r results
# with 6 products. With 3 taps, a weight gradient has 3 results from 4 filter cells in a tile.
#
# Both operands are transformed a chunk at a time, straight into packed panels. Each of the up to
# 36 points is then a matrix product of its own, whose rows are tiles of results and whose terms are
# tiles of the filter. The sums stay transformed until the end of the span.
#
# The depth axis, and any other that cannot be tiled, is plain: its cells become rows and terms of
# the products, as in the direct algorithm, and share the transformed source.
#
# winograd_plan.pyx chooses the sizes.

from pyx.base.boxes cimport pack_box
from pyx.base.numbers cimport ceil_div, round_up
from pyx.base.view cimport COLUMN, TERM, Y, Z, crop, scalar_view
from pyx.conv.method cimport take_chunk
from pyx.conv.methods.empty_windows cimport clear_empty_results, list_taps, list_windows
from pyx.conv.patch cimport PatchAxis, Window, Windows, cells_used, load_patch, windows_of
from pyx.conv.product cimport (
    Lookahead, count_strips, look_ahead_to_panels, multiply, new_strip, pace_lookahead,
    repeat_evenly, repeat_offsets, reset_lookahead,
)
from pyx.headers cimport EmptyWindows, Kernels, Strip, Tiles


cdef inline int64_t repeat_comb(
    int64_t *offsets, int64_t filled, Comb comb, int64_t cells, int64_t stride
) noexcept nogil:
    """Repeats a list for each tile that starts within so many cells."""
    return repeat_offsets(
        offsets, filled, count_tiles(comb, cells), comb.gap, stride, period_of(comb) * stride
    )


cdef void transform(
    const Kernels *kernels, const Operand *operand, Tiles *tiles, const View *array,
    const Windows *windows, PatchState *state, EmptyWindows *empty, char *points, char *scratch,
) noexcept nogil:
    """Takes a cache line of channels at a time through a patch and on to its panels.

    Unless `empty` is NULL, each patch also rules out the windows in which it has a value.
    """
    cdef int axis = operand.patch.lane_axis
    cdef int64_t channel = 0
    cdef View some
    tiles.cells, tiles.origins = scratch + operand.patch_at, <int64_t *>(
        scratch + operand.origins_at
    )
    tiles.tile_stride = operand.block_lanes * kernels.itemsize
    tiles.point_stride = operand.point_stride
    while channel < array.shape[axis]:
        some = array[0]
        crop(&some, axis, channel, min(operand.patch.lanes, array.shape[axis] - channel))
        load_patch(kernels, &operand.patch, state, tiles.cells, &some, windows)
        if empty and empty.remaining:
            kernels.rule_out_windows(empty, tiles.cells, some.shape[axis])
        tiles.vectors = ceil_div(some.shape[axis], kernels.lanes)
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
    cdef Windows windows
    cdef Tiles tiles
    cdef int axis
    origins[0], tiles.count = 0, 1
    for axis in range(X, TERM - 1, -1):
        windows.along[axis] = Window(
            0, 1, 1, round_up(chunk.filter.shape[axis], period_of(own.filters[axis])), 1
        )
        tiles.count = repeat_comb(
            origins, tiles.count, own.filters[axis], chunk.filter.shape[axis], strides[axis]
        )
    for axis in range(Y, X + 1):
        tiles.size[axis - Y] = own.filters[axis].teeth
        tiles.point_counts[axis - Y] = count_points(own, axis)
        tiles.cell_strides[axis - Y] = own.filters[axis].gap * strides[axis]
    transform(
        chunk.kernels, &own.filter, &tiles, &chunk.filter, &windows,
        &(<WinogradState *>scratch).filter, NULL, points, scratch,
    )


cdef void transform_source(
    const Winograd *own, const Correlation *chunk, Strip *product, EmptyWindows *empty,
    char *scratch,
) noexcept nogil:
    """Also lists where the products find it. A tiled axis has a source tile for each pair of a
    tile of results and one of the filter, and a plain axis has one for each cell."""
    cdef const Operand *operand = &own.source
    cdef const int64_t *strides = &operand.patch.view.strides[0]
    cdef int64_t *origins = <int64_t *>(scratch + operand.origins_at)
    cdef int64_t *rows = <int64_t *>(scratch + own.rows_at)
    cdef int64_t *terms = <int64_t *>(scratch + own.terms_at)
    cdef int64_t results, filters, row_stride, term_stride, step, itemsize = chunk.kernels.itemsize
    cdef Windows windows = windows_of(chunk)
    cdef Window *window
    cdef PatchAxis along
    cdef Tiles tiles
    cdef int axis
    origins[0] = rows[0] = terms[0] = 0
    tiles.count = product.row_count = product.term_count = 1
    for axis in range(X, Z - 1, -1):
        window, along = &windows.along[axis], operand.patch.axes[axis]
        results = count_tiles(own.results[axis], window.results)
        filters = count_tiles(own.filters[axis], window.filters)
        step = tiles.count * operand.block_lanes * itemsize
        if own.results[axis].teeth > 1:
            row_stride, term_stride = filters * step, step
            tiles.count = repeat_comb(
                origins, tiles.count, own.filters[axis], window.filters,
                along.filter_pitch * strides[axis],
            )
            tiles.count = repeat_comb(
                origins, tiles.count, own.results[axis], window.results,
                along.result_pitch * strides[axis],
            )
            window.results = round_up(window.results, period_of(own.results[axis]))
            window.filters = round_up(window.filters, period_of(own.filters[axis]))
        else:
            row_stride, term_stride = along.result_pitch * step, along.filter_pitch * step
            tiles.count = repeat_evenly(
                origins, tiles.count, cells_used(&along, window), strides[axis]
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
    if empty.remaining:
        list_taps(empty, chunk, &operand.patch)
    transform(
        chunk.kernels, operand, &tiles, &chunk.source, &windows, &(<WinogradState *>scratch).source,
        empty, scratch + operand.points_at, scratch,
    )


cdef int64_t repeat_channels(
    int64_t *offsets, int64_t filled, const Correlation *chunk, const Operand *operand, int axis,
    int64_t stride,
) noexcept nogil:
    """Repeats a list for each row or term of the source. `stride` is that of its other axis."""
    if axis == operand.other_axis:
        return repeat_evenly(offsets, filled, chunk.source.shape[axis], stride)
    return repeat_offsets(
        offsets, filled, chunk.source.shape[axis], operand.block_lanes, chunk.kernels.itemsize,
        operand.block_stride,
    )


cdef View view_winograd(const Job *job, const Block *block, char *sums) noexcept nogil:
    """Sums are [row][i][column], with whole periods of tiles."""
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    cdef int axis
    for axis in range(ROW, X + 1):
        view.shape[axis] = round_up(block.part.result.shape[axis], period_of(own.results[axis]))
    pack_box(&view, view.shape, ROW, own.sums_stride)
    view.strides[COLUMN] = job.whole.kernels.itemsize
    return view


cdef void transform_back(
    const Job *job, const Block *block, const EmptyWindows *empty, char *sums, char *scratch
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
    tiles.vectors = ceil_div(shape[COLUMN], job.whole.kernels.lanes)
    tiles.tile_stride, tiles.point_stride = own.sums_stride, own.products_stride
    job.whole.kernels.transform_sums(&tiles)
    if empty.remaining:
        clear_empty_results(empty, &block.part, &view)


cdef void sum_winograd(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Winograd *own = <const Winograd *>job.layout.room
    cdef const Kernels *kernels = job.whole.kernels
    cdef WinogradState *state = <WinogradState *>scratch
    cdef Lookahead *ahead = <Lookahead *>(scratch + own.ahead_at) if block.packed else NULL
    if ahead and not state.started:
        reset_lookahead(ahead)
        state.started = True
    cdef Strip product = new_strip()
    product.vectors = ceil_div(block.part.result.shape[COLUMN], kernels.lanes)
    product.term_stride = own.filter.block_lanes * kernels.itemsize
    product.panel_stride, product.sums_stride = own.filter.block_stride, own.sums_stride

    cdef EmptyWindows empty
    empty.remaining = 0
    if not job.whole.results_are_taps:
        empty = list_windows(&block.part, &own.source.patch, scratch + own.windows_at)

    cdef Correlation chunk
    cdef char *filter = scratch + own.filter.points_at
    cdef int64_t number, point
    for number in range(first, end):
        take_chunk(&chunk, job, block, number)
        transform_source(own, &chunk, &product, &empty, scratch)
        if block.packed:
            filter = <char *>block.packed + number * job.layout.panel_bytes
        elif state.kept_filter != block.filter_number + 1:
            pack_winograd(job, &chunk, filter, scratch)
        product.overwrite = number == first
        for point in range(own.points):
            product.source = scratch + own.source.points_at + point * own.source.point_stride
            product.filter = filter + point * own.filter.point_stride
            product.sums = scratch + own.products_at + point * own.products_stride
            if ahead:  # it may well come from memory, and the next point follows this one
                look_ahead_to_panels(
                    &ahead.operands[1], job, block, product.filter + own.filter.point_stride,
                    own.filter.point_stride,
                )
                pace_lookahead(ahead, count_strips(kernels, product.row_count, product.vectors) + 1)
            multiply(kernels, False, &product, ahead)
        if own.keeps_filter:
            filter += own.points * own.filter.point_stride
    if own.keeps_filter:
        state.kept_filter = block.filter_number + 1
    transform_back(job, block, &empty, sums, scratch)
