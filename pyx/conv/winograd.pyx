# Winograd's algorithm for the weight gradient, where the "filter" is the output's gradient.
#
# Along a tiled axis, 4 filter cells and 6 source cells give 3 taps with 6 products instead of 12;
# other tap counts r take 7 - r filter cells. Both operands are transformed a chunk of tiles at a
# time, straight into packed panels. Each of the 6 or 36 points is then a matrix product of its
# own, summed over the tiles. The sums stay transformed until the end of the span.
#
# The depth axis, and any other that cannot be tiled, is plain: its taps become rows of the
# products, as in the direct algorithm, and share the transformed source.
#
# winograd_plan.pyx chooses the sizes.

from pyx.base.borrow cimport borrow_offsets
from pyx.base.boxes cimport Box, box_at, pack_box, volume
from pyx.base.kernels cimport Strip, Tiles
from pyx.base.numbers cimport ceil_div, round_up
from pyx.base.view cimport INNER, OUTER, View, Z, crop, scalar_view
from pyx.conv.correlation cimport Share, store_share, take_share
from pyx.conv.patch cimport PatchAxis, PatchState, Window, cells_used, load_patch
from pyx.conv.product cimport fill_offsets, multiply


cdef struct State:
    PatchState source, filter

# One operand's part of a chunk.
cdef struct Side:
    View array
    Window windows[3]  # rounded up to whole tiles
    int64_t tiles[4]  # along the terms, z, y and x


cdef void take_chunk(
    Side *source, Side *filter, const Winograd *plan, const Share *share, int64_t number
) noexcept nogil:
    cdef const Correlation *part = &share.part
    cdef Box box = box_at(&plan.chunks, number)
    cdef int64_t start, cells
    cdef int axis
    source.array, filter.array = part.source, part.filter
    crop(&source.array, INNER, box.start[0], box.size[0])
    crop(&filter.array, INNER, box.start[0], box.size[0])
    source.tiles[0] = filter.tiles[0] = box.size[0]
    for axis in range(3):
        start = box.start[1 + axis]
        cells = round_up(box.size[1 + axis], plan.tile[axis] * interleave(plan, axis))
        filter.windows[axis] = Window(start, 1, 1, cells, 1)
        source.windows[axis] = Window(
            origin=part.origin[axis] + start * part.filter_step[axis],
            results=max(share.rows.size[1 + axis], plan.results[axis]),
            result_step=part.result_step[axis], filters=cells, filter_step=part.filter_step[axis],
        )
        filter.tiles[1 + axis] = count_tiles(plan, axis, box.size[1 + axis])
        source.tiles[1 + axis] = (
            filter.tiles[1 + axis] if plan.tile[axis] > 1
            else cells_used(&plan.source.patch.axes[axis], &source.windows[axis])
        )


cdef void list_origins(
    int64_t[::1] origins, const Winograd *plan, const View *patch, const int64_t *tiles
) noexcept nogil:
    """Lists where each tile starts in a patch, in C order."""
    cdef int64_t tile, at, offset, apart, filled = 1
    cdef int axis
    origins[0] = 0
    for axis in range(2, -2, -1):
        for tile in range(1, tiles[1 + axis]):
            if axis < 0:
                offset = tile * patch.strides[INNER]
            else:
                apart = interleave(plan, axis)
                offset = (
                    (tile // apart * apart * plan.tile[axis] + tile % apart)
                    * patch.strides[Z + axis]
                )
            for at in range(filled):
                origins[tile * filled + at] = origins[at] + offset
        filled *= tiles[1 + axis]


cdef void transform(
    const Winograd *plan, const Side *side, bint is_source, char *scratch
) noexcept nogil:
    """Takes a cache line of channels at a time through a patch and on to its panels."""
    cdef const Kernels *kernels = plan.kernels
    cdef const Operand *operand = &plan.source if is_source else &plan.filter
    cdef PatchState *state = &(<State *>scratch).source if is_source else &(<State *>scratch).filter
    cdef int64_t *origins = <int64_t *>(scratch + operand.origins_at)
    cdef Tiles tiles
    cdef int axis
    tiles.cells, tiles.origins, tiles.count = (
        scratch + operand.patch_at, origins, volume(side.tiles)
    )
    tiles.tile_stride, tiles.point_stride = (
        operand.block_lanes * kernels.itemsize, operand.point_stride
    )
    for axis in range(1, 3):
        tiles.size[axis - 1] = POINTS if is_source and plan.tile[axis] > 1 else plan.tile[axis]
        tiles.cell_strides[axis - 1] = interleave(plan, axis) * operand.patch.view.strides[Z + axis]
    list_origins(borrow_offsets(origins, tiles.count), plan, &operand.patch.view, side.tiles)

    cdef View some
    cdef int64_t channel = 0, channels = side.array.shape[OUTER]
    while channel < channels:
        some = side.array
        crop(&some, OUTER, channel, min(operand.patch.lanes, channels - channel))
        load_patch(kernels, &operand.patch, state, tiles.cells, &some, side.windows)
        tiles.vectors = ceil_div(some.shape[OUTER], kernels.lanes)
        tiles.points = (
            scratch + operand.points_at + channel // operand.block_lanes * operand.block_stride
            + channel % operand.block_lanes * kernels.itemsize
        )
        if is_source:
            kernels.transform_source(&tiles)
        else:
            kernels.transform_filter(&tiles)
        channel += operand.patch.lanes


cdef inline void count_rows(int64_t *rows, const Winograd *plan, const Share *share) noexcept nogil:
    """The rows of the products: channels, by the taps of the plain axes."""
    cdef int axis
    rows[0] = share.rows.size[0]
    for axis in range(3):
        rows[1 + axis] = 1 if plan.tile[axis] > 1 else share.rows.size[1 + axis]


cdef void list_products(
    Strip *product, const Winograd *plan, const Share *share, const Side *source,
    const Side *filter, char *scratch,
) noexcept nogil:
    """Fills the tables of offsets into the transformed source."""
    cdef const Operand *operand = &plan.source
    cdef int64_t itemsize = plan.kernels.itemsize
    cdef int64_t sizes[4]
    cdef int64_t row_strides[4]
    cdef int64_t term_strides[4]
    cdef View tiles
    cdef const PatchAxis *along
    cdef int axis
    pack_box(&tiles, INNER, source.tiles, operand.block_lanes * itemsize)
    row_strides[0], term_strides[0] = 0, tiles.strides[INNER]
    for axis in range(3):
        along = &operand.patch.axes[axis]
        row_strides[1 + axis] = along.result_pitch * tiles.strides[Z + axis]
        term_strides[1 + axis] = along.filter_pitch * tiles.strides[Z + axis]
    count_rows(sizes, plan, share)
    product.row_count, product.term_count = volume(sizes), volume(filter.tiles)

    cdef int64_t[::1] rows = borrow_offsets(<int64_t *>(scratch + plan.rows_at), product.row_count)
    cdef int64_t row, channel, taps = product.row_count // sizes[0]
    fill_offsets(&rows[0], sizes, row_strides)
    for channel in range(sizes[0]):
        for row in range(channel * taps, (channel + 1) * taps):
            rows[row] += (
                channel // operand.block_lanes * operand.block_stride
                + channel % operand.block_lanes * itemsize
            )
    fill_offsets(<int64_t *>(scratch + plan.terms_at), filter.tiles, term_strides)
    product.rows, product.terms = &rows[0], <int64_t *>(scratch + plan.terms_at)


cdef View sums_view(const Winograd *plan, const Share *share, char *sums) noexcept nogil:
    """Sums are [channel][tap][column], with all the taps of a tile."""
    cdef View view = scalar_view(sums, plan.kernels.dtype)
    cdef Box taps = share.rows
    cdef int axis
    for axis in range(3):
        taps.size[1 + axis] = max(taps.size[1 + axis], plan.results[axis])
    pack_box(&view, OUTER, taps.size, plan.sums_stride)
    view.strides[INNER] = plan.kernels.itemsize
    return view


cdef void transform_back(
    const Winograd *plan, const Share *share, char *sums, char *scratch
) noexcept nogil:
    cdef View view = sums_view(plan, share, sums)
    cdef int64_t sizes[4]
    cdef int64_t strides[4]
    cdef Tiles tiles
    cdef int axis
    count_rows(sizes, plan, share)
    strides[:] = [view.strides[OUTER], view.strides[Z], view.strides[Z + 1], view.strides[Z + 2]]
    fill_offsets(<int64_t *>(scratch + plan.rows_at), sizes, strides)
    tiles.cells, tiles.origins, tiles.count = sums, <int64_t *>(
        scratch + plan.rows_at
    ), volume(sizes)
    tiles.vectors = ceil_div(share.part.result.shape[INNER], plan.kernels.lanes)
    for axis in range(2):
        tiles.size[axis], tiles.cell_strides[axis] = plan.results[1 + axis], strides[2 + axis]
    tiles.points = scratch + plan.products_at
    tiles.tile_stride, tiles.point_stride = plan.sums_stride, plan.products_stride
    plan.kernels.transform_sums(&tiles)


cdef void sum_winograd_chunks(
    const void *opaque, int64_t block, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil:
    cdef const Winograd *plan = <const Winograd *>opaque
    cdef const Kernels *kernels = plan.kernels
    cdef Share share
    cdef Side source, filter
    cdef int64_t number, point
    take_share(&share, &plan.whole, &plan.blocking, block)

    cdef Strip product
    product.vectors = ceil_div(share.part.result.shape[INNER], kernels.lanes)
    product.term_stride = plan.filter.block_lanes * kernels.itemsize
    product.panel_stride, product.sums_stride = plan.filter.block_stride, plan.sums_stride

    for number in range(first, last):
        take_chunk(&source, &filter, plan, &share, number)
        transform(plan, &source, True, scratch)
        transform(plan, &filter, False, scratch)
        list_products(&product, plan, &share, &source, &filter, scratch)
        product.overwrite = number == first
        for point in range(plan.points):
            product.source = scratch + plan.source.points_at + point * plan.source.point_stride
            product.filter = scratch + plan.filter.points_at + point * plan.filter.point_stride
            product.sums = scratch + plan.products_at + point * plan.products_stride
            multiply(kernels, False, &product, NULL)
    transform_back(plan, &share, sums, scratch)


cdef void store_winograd_block(
    const void *opaque, int64_t block, char *sums, char *spare
) noexcept nogil:
    cdef const Winograd *plan = <const Winograd *>opaque
    cdef Share share
    take_share(&share, &plan.whole, &plan.blocking, block)
    cdef View view = sums_view(plan, &share, sums)
    store_share(plan.kernels, &share, &view, share.rows.size[0] * view.strides[OUTER], spare)
