# Chooses Winograd's tiles and every size. As in direct_plan.pyx, only the blocks depend on the
# threads.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling, count_boxes, fit_boxes, pack_box, tiling_of, volume
from pyx.base.kernels cimport piece_lanes
from pyx.base.numbers cimport LINE, MIB, ceil_div, claim, even_step, odd_lines, round_up
from pyx.base.reduction cimport STATE_BYTES, Reduction, choose_slabs
from pyx.base.view cimport INNER, OUTER, Z, count_of, scalar_view
from pyx.conv.correlation cimport count_blocks
from pyx.conv.patch cimport PatchAxis, Window, plan_patch_axis
from pyx.conv.product cimport product_cycles
from pyx.conv.winograd cimport (
    POINTS, Operand, count_tiles, interleave, store_winograd_block, sum_winograd_chunks,
)


cdef enum:
    CHUNK_TILES = 128  # with 36 points; three times as many with 6
    CHANNEL_BYTES = 512  # of rows, and of columns, in a block
    FEWEST_CHANNEL_BYTES = 128
    PLAIN_TAPS = 9  # in a block
    SCRATCH_BYTES = 16 * MIB
    SPAN = 64
    TASKS_PER_THREAD = 2


cdef int64_t results_per_tile(int64_t taps) noexcept nogil:
    """Up to five taps fit one tile. More are cut into threes or fours, whichever is cheaper."""
    if taps <= 5:
        return taps
    return 3 if 3 * ceil_div(taps, 3) <= 4 * ceil_div(taps, 4) else 4


cdef void cut_chunks(Winograd *plan) noexcept nogil:
    """A chunk holds whole periods of interleaved tiles."""
    cdef Tiling periods = tiling_of(&plan.whole.filter, INNER, 1)
    cdef int64_t most = CHUNK_TILES * (1 if plan.points > POINTS else 3)
    cdef int axis
    plan.chunks = periods
    for axis in range(3):
        periods.size[1 + axis] = ceil_div(
            periods.size[1 + axis], plan.tile[axis] * interleave(plan, axis)
        )
        most //= interleave(plan, axis)
    # Rows of a plain axis share their source only if a chunk is deep along it.
    cdef int64_t depth = even_step(periods.size[1], 8) if plan.whole.result.shape[Z] > 1 else 1
    cdef int64_t slices = periods.size[1]
    if depth > 1 and periods.size[2] * periods.size[3] * depth > most:
        periods.size[1] = 1
        fit_boxes(&periods, most // depth, True)
        periods.step[0], periods.step[1], periods.size[1] = 1, depth, slices
    else:
        fit_boxes(&periods, most, True)
    plan.chunks.step[0] = periods.step[0]
    for axis in range(3):
        plan.chunks.step[1 + axis] = (
            periods.step[1 + axis] * plan.tile[axis] * interleave(plan, axis)
        )


cdef void size_blocks(Winograd *plan, int64_t rows, int64_t columns) noexcept nogil:
    """Cuts even blocks of at most so many channels each way."""
    cdef const Kernels *kernels = plan.kernels
    cdef const int64_t *shape = &plan.whole.result.shape[0]
    cdef Tiling *tiling = &plan.blocking.rows
    cdef int64_t taps = PLAIN_TAPS
    cdef int axis
    plan.blocking.groups = 1
    plan.blocking.columns = min(
        round_up(even_step(shape[INNER], columns), kernels.lanes * kernels.tile_vectors),
        shape[INNER]
    )
    tiling[0] = tiling_of(&plan.whole.result, OUTER, 1)
    tiling.step[0] = min(round_up(even_step(shape[OUTER], rows), kernels.lanes), shape[OUTER])
    for axis in range(2, -1, -1):
        if plan.tile[axis] > 1:
            tiling.step[1 + axis] = plan.results[axis]
        else:
            tiling.step[1 + axis] = even_step(shape[Z + axis], taps)
            taps //= tiling.step[1 + axis]


cdef inline int64_t product_rows(const Winograd *plan) noexcept nogil:
    return volume(plan.blocking.rows.step) // (plan.results[1] * plan.results[2])


cdef double estimate(Winograd *plan) noexcept nogil:
    cdef const Kernels *kernels = plan.kernels
    cdef int64_t most = CHANNEL_BYTES // kernels.itemsize
    size_blocks(plan, most, most)
    cdef double tiles = plan.chunks.size[0], cells = plan.chunks.size[0], halo = 1
    cdef int axis
    for axis in range(3):
        tiles *= count_tiles(plan, axis, plan.chunks.size[1 + axis])
        cells *= plan.chunks.size[1 + axis]
        if plan.tile[axis] == 1:
            halo *= <double>source_axis(plan, axis).cells / plan.chunks.step[1 + axis]
    cdef int64_t rows = plan.blocking.rows.step[0], columns = plan.blocking.columns
    cdef int64_t vectors = ceil_div(columns, kernels.lanes)
    cdef double chunks = count_boxes(&plan.chunks)
    cdef double per_point = (
        1.1 * product_cycles(kernels, False, product_rows(plan), vectors, tiles, chunks)
        + 4.5 * tiles * (halo * ceil_div(rows, kernels.lanes) + vectors)
        + 4.5 * product_rows(plan) * vectors
    )
    cdef double loading = cells * (
        1.2 * halo * rows * (0.09 * kernels.itemsize if rows >= piece_lanes(kernels) else 1.3)
        + columns * (0.09 * kernels.itemsize if columns >= piece_lanes(kernels) else 1.3)
    )
    return (
        count_blocks(&plan.whole, &plan.blocking) * (
            plan.points * per_point + loading + 3000 * chunks
        )
        + 0.09 * kernels.itemsize * count_of(&plan.whole.result)
    )


cdef bint choose_winograd(
    Winograd *plan, const Kernels *kernels, const Correlation *whole
) noexcept nogil:
    """Tiles those of the last two axes that can be, and estimates the cycles. False if none can."""
    cdef int64_t interleaved = 1, last
    cdef int axis
    plan.kernels, plan.whole, plan.points = kernels, whole[0], 1
    for axis in range(2, -1, -1):
        plan.tile[axis] = plan.results[axis] = 1
        if (
            axis > 0 and whole.result.shape[Z + axis] > 1 and whole.filter_step[axis] == 1
            and whole.result_step[axis] <= MOST_INTERLEAVED // interleaved
        ):
            plan.results[axis] = results_per_tile(whole.result.shape[Z + axis])
            plan.tile[axis] = POINTS + 1 - plan.results[axis]
            plan.points *= POINTS
            interleaved *= whole.result_step[axis]
            # The last tile reaches past the last window, to cells that must have no effect.
            last = whole.origin[axis] + whole.filter.shape[Z + axis] - 1 + (
                (whole.result.shape[Z + axis] - 1) * whole.result_step[axis]
            )
            plan.whole.source.shape[Z + axis] = min(whole.source.shape[Z + axis], max(last + 1, 0))
    if plan.points == 1:
        return False
    if count_of(&whole.result) and count_of(&whole.filter):
        cut_chunks(plan)
        plan.cycles = estimate(plan)
    else:
        plan.cycles = 0
    return True


cdef PatchAxis source_axis(const Winograd *plan, int axis) noexcept nogil:
    return plan_patch_axis(Window(
        0, plan.blocking.rows.step[1 + axis], plan.whole.result_step[axis],
        plan.chunks.step[1 + axis], plan.whole.filter_step[axis],
    ))


cdef int64_t lay_out_operand(
    const Winograd *plan, Operand *operand, int64_t channels, int64_t widest, int64_t *used
) noexcept nogil:
    """Completes an operand whose patch has its axes. Returns the most tiles in a chunk."""
    cdef const Kernels *kernels = plan.kernels
    cdef int64_t cells[4]
    cdef int64_t tiles = plan.chunks.step[0]
    cdef int axis
    cells[0] = tiles
    for axis in range(3):
        cells[1 + axis] = operand.patch.axes[axis].cells
        if plan.tile[axis] > 1:
            tiles *= plan.chunks.step[1 + axis] // plan.tile[axis]
        else:
            tiles *= cells[1 + axis]
    operand.block_lanes = min(widest, round_up(channels, kernels.lanes))
    operand.block_stride = odd_lines(tiles * operand.block_lanes * kernels.itemsize)
    operand.point_stride = odd_lines(ceil_div(channels, operand.block_lanes) * operand.block_stride)
    operand.patch.lane_axis = OUTER
    operand.patch.lanes = min(operand.block_lanes, LINE // kernels.itemsize)
    operand.patch.view = scalar_view(NULL, kernels.dtype)
    operand.patch.size = pack_box(
        &operand.patch.view, INNER, cells, operand.patch.lanes * kernels.itemsize
    )
    operand.origins_at = claim(used, tiles * sizeof(int64_t))
    operand.patch_at = claim(used, operand.patch.size)
    operand.points_at = claim(used, plan.points * operand.point_stride)
    return tiles


cdef void lay_out_scratch(Winograd *plan) noexcept nogil:
    cdef const Kernels *kernels = plan.kernels
    cdef int64_t used = STATE_BYTES, columns = plan.blocking.columns
    cdef int axis
    for axis in range(3):
        plan.source.patch.axes[axis] = source_axis(plan, axis)
        plan.filter.patch.axes[axis] = plan_patch_axis(
            Window(0, 1, 1, plan.chunks.step[1 + axis], 1)
        )
    lay_out_operand(plan, &plan.source, plan.blocking.rows.step[0], LINE // kernels.itemsize, &used)
    cdef int64_t tiles = lay_out_operand(
        plan, &plan.filter, columns, kernels.lanes * kernels.tile_vectors, &used
    )
    plan.sums_stride = round_up(columns, kernels.lanes) * kernels.itemsize
    plan.products_stride = odd_lines(product_rows(plan) * plan.sums_stride)
    plan.products_at = claim(&used, plan.points * plan.products_stride)
    plan.rows_at = claim(&used, product_rows(plan) * sizeof(int64_t))
    plan.terms_at = claim(&used, tiles * sizeof(int64_t))
    plan.reduction = Reduction(
        plan=plan, sum_chunks=sum_winograd_chunks, store_block=store_winograd_block,
        blocks=count_blocks(&plan.whole, &plan.blocking), chunks=count_boxes(&plan.chunks),
        slabs=1, span=SPAN,
        sums_bytes=round_up(volume(plan.blocking.rows.step) * plan.sums_stride, LINE),
        scratch_bytes=used, itemsize=kernels.itemsize,
    )


cdef void lay_out_winograd(Winograd *plan, int threads) noexcept nogil:
    """Completes a chosen plan, down to the layout of a thread's scratch."""
    cdef Reduction *reduction = &plan.reduction
    cdef int64_t fewest = FEWEST_CHANNEL_BYTES // plan.kernels.itemsize
    size_blocks(plan, fewest, fewest)
    lay_out_scratch(plan)
    cdef int64_t slabs = choose_slabs(
        plan.cycles, reduction.blocks, reduction.chunks,
        <double>reduction.blocks * reduction.sums_bytes
    )

    cdef int64_t rows = CHANNEL_BYTES // plan.kernels.itemsize, columns = rows
    while True:
        size_blocks(plan, rows, columns)
        lay_out_scratch(plan)
        if max(rows, columns) <= fewest or (
            reduction.scratch_bytes + 2 * reduction.sums_bytes <= SCRATCH_BYTES
            and (threads == 1 or reduction.blocks * slabs >= TASKS_PER_THREAD * threads)
        ):
            break
        if rows >= columns:
            rows //= 2
        else:
            columns //= 2
    reduction.slabs = slabs
