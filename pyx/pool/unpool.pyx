# Max unpooling, a scatter, and its gradient, a gather. Both only move bits.
#
# The loops skip a bad index and report that they met one. So indices need a pass of their own
# only where the output has to survive a failure.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST, GRADOPS_ERROR_VALUE, GRADOPS_INT32, GRADOPS_OK,
)
from pyx.base.borrow cimport borrow_grid, borrow_scratch
from pyx.base.boxes cimport Box, Tiling, count_boxes, crop_to_box
from pyx.base.call cimport room_for
from pyx.base.copy cimport clear_view
from pyx.base.dtypes cimport Bits128, bits, index, itemsize_of
from pyx.base.indices cimport Cells, cell_offset, cells_in, check_indices, plane_starts
from pyx.base.numbers cimport KIB, LINE, MIB, ceil_div, prefetch, round_up
from pyx.base.planes cimport order_for_loops, tile_planes
from pyx.base.threads cimport team_for
from pyx.base.view cimport CHANNEL, View, X, Z
from pyx.headers cimport fail
from pyx.pool.lookup cimport (
    INDEX, POOLED, UNPOOLED, Band, Lookup, LookupParameters, cut_bands, read_lookup, take_band,
)


cdef enum:
    BYTES_AHEAD = 4 * KIB

cdef enum Stage:
    SCATTER
    GATHER
    DROP_REPEATS  # zeroes what was gathered through all but the last repeat of an index

cdef struct UnpoolPlan:
    Lookup lookup
    Cells cells
    Tiling tilings[2]  # into bands, and for a gather into boxes of indices
    int64_t seen_bytes  # of a thread, where repeats are dropped


cdef inline bint gather_run(
    bits *pooled, const index *indices, const bits *plane, Py_ssize_t count, uint64_t cells
) noexcept nogil:
    """The usual case, where everything is contiguous. Real indices move steadily through their
    plane, but too unevenly for the hardware's prefetching."""
    cdef Py_ssize_t at
    cdef uint64_t cell
    for at in range(count):
        cell = <uint64_t><int64_t>indices[at]
        if cell >= cells:
            return True
        prefetch(<const char *>&plane[cell] + BYTES_AHEAD)
        pooled[at] = plane[cell]
    return False


cdef bint gather(
    bits[:, :, :, :] pooled, index[:, :, :, :] indices, bits[:, :, :, :] starts, Cells cells
) noexcept nogil:
    cdef Py_ssize_t a, b, c, d
    cdef int64_t cell
    cdef bint contiguous = (
        cells.flat and cells.strides[2] == pooled.strides[3] == sizeof(bits)
        and indices.strides[3] == sizeof(index) and starts.strides[3] == 0
    )
    for a in range(indices.shape[0]):
        for b in range(indices.shape[1]):
            for c in range(indices.shape[2]):
                if contiguous:
                    if gather_run(
                        &pooled[a, b, c, 0], &indices[a, b, c, 0], &starts[a, b, c, 0],
                        indices.shape[3], cells.count
                    ):
                        return True
                    continue
                for d in range(indices.shape[3]):
                    cell = indices[a, b, c, d]
                    if <uint64_t>cell >= <uint64_t>cells.count:
                        return True
                    pooled[a, b, c, d] = (
                        <bits *>(<char *>&starts[a, b, c, d] + cell_offset(&cells, cell))
                    )[0]
    return False


cdef bint scatter(
    bits[:, :, :, :] pooled, index[:, :, :, :] indices, bits[:, :, :, :] starts, Cells cells,
    uint64_t first, uint64_t count,
) noexcept nogil:
    cdef Py_ssize_t a, b, c, d
    cdef int64_t cell
    for a in range(indices.shape[0]):
        for b in range(indices.shape[1]):
            for c in range(indices.shape[2]):
                for d in range(indices.shape[3]):
                    cell = indices[a, b, c, d]
                    if <uint64_t>cell - first < count:
                        (
                            <bits *>(<char *>&starts[a, b, c, d] + cell_offset(&cells, cell))
                        )[0] = pooled[a, b, c, d]
                    elif <uint64_t>cell >= <uint64_t>cells.count:
                        return True
    return False


cdef void drop_repeats(
    bits[:, :, :, :] pooled, index[:, :, :, :] indices, uint64_t first, uint64_t count,
    uint8_t *seen
) noexcept nogil:
    """Goes backward through each plane, with a bit for each cell."""
    cdef Py_ssize_t channel, z, y, x
    cdef uint64_t cell
    for channel in range(indices.shape[0]):
        memset(seen, 0, ceil_div(count, 8))
        for z in range(indices.shape[1] - 1, -1, -1):
            for y in range(indices.shape[2] - 1, -1, -1):
                for x in range(indices.shape[3] - 1, -1, -1):
                    cell = <uint64_t><int64_t>indices[channel, z, y, x] - first
                    if cell < count:
                        if seen[cell // 8] >> cell % 8 & 1:
                            memset(&pooled[channel, z, y, x], 0, sizeof(bits))
                        seen[cell // 8] |= 1 << cell % 8


cdef bint move_by_index(
    bits *like, index *index_like, Stage stage, Cells cells, const Band *band, uint8_t *seen
) noexcept nogil:
    cdef bits[:, :, :, :] pooled = borrow_grid(like, &band.views[POOLED])
    cdef bits[:, :, :, :] starts = borrow_grid(like, &band.views[UNPOOLED])
    cdef index[:, :, :, :] indices = borrow_grid(index_like, &band.views[INDEX])
    if stage == GATHER:
        return gather(pooled, indices, starts, cells)
    if stage == SCATTER:
        return scatter(pooled, indices, starts, cells, band.first, band.count)
    drop_repeats(pooled, indices, band.first, band.count, seen)
    return False


cdef inline bint move_as(
    bits *like, Stage stage, Cells cells, const Band *band, uint8_t *seen
) noexcept nogil:
    if band.views[INDEX].dtype == GRADOPS_INT32:
        return move_by_index(like, <int32_t *>NULL, stage, cells, band, seen)
    return move_by_index(like, <int64_t *>NULL, stage, cells, band, seen)


cdef bint run_task(
    const Call *call, const UnpoolPlan *own, Stage stage, int64_t task, uint8_t *seen
) noexcept nogil:
    """True if it met a bad index."""
    cdef Band band
    cdef Box box = take_band(&band, call, &own.lookup, &own.tilings[stage == GATHER], task)
    cdef View owned = band.views[UNPOOLED]
    if stage == GATHER:
        crop_to_box(&band.views[POOLED], &box, Z, X)
        crop_to_box(&band.views[INDEX], &box, Z, X)
    elif stage == SCATTER:
        crop_to_box(&owned, &box, Z, X)
        clear_view(&owned)
    band.views[UNPOOLED] = plane_starts(&band.views[UNPOOLED], &band.views[INDEX])
    order_for_loops(band.views, 3, own.lookup.planes.channels_first or stage == DROP_REPEATS)

    cdef int64_t itemsize = itemsize_of(band.views[POOLED].dtype)
    if itemsize == 1:
        return move_as(<uint8_t *>NULL, stage, own.cells, &band, seen)
    if itemsize == 2:
        return move_as(<uint16_t *>NULL, stage, own.cells, &band, seen)
    if itemsize == 4:
        return move_as(<uint32_t *>NULL, stage, own.cells, &band, seen)
    if itemsize == 8:
        return move_as(<uint64_t *>NULL, stage, own.cells, &band, seen)
    return move_as(<Bits128 *>NULL, stage, own.cells, &band, seen)


cdef int run_stage(const Call *call, const UnpoolPlan *own, Stage stage) noexcept nogil:
    cdef const Lookup *lookup = &own.lookup
    cdef int status = GRADOPS_OK, threads = team_for(lookup.threads)
    if not lookup.cells or stage != DROP_REPEATS and not call.disposable_output:
        status = check_indices(&call.tensors[INDEX], lookup.cells, call.threads)
    if status or not call.tensors[lookup.unpooled if stage == SCATTER else lookup.pooled].count:
        return status

    cdef int64_t task, bad = 0
    cdef int64_t tasks = lookup.planes.batches * count_boxes(&own.tilings[stage == GATHER], CHANNEL)
    cdef uint8_t[:, ::1] seen = borrow_scratch(<uint8_t *>call.workspace, threads, own.seen_bytes)
    if threads == 1:
        for task in range(tasks):
            bad += run_task(call, own, stage, task, &seen[0, 0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            bad += run_task(call, own, stage, task, &seen[threadid(), 0])
    return check_indices(&call.tensors[INDEX], lookup.cells, call.threads) if bad else GRADOPS_OK


cdef int run_unpool(const Call *call, const Plan *plan) noexcept nogil:
    return run_stage(call, <const UnpoolPlan *>plan.room, SCATTER)


cdef int run_unpool_backward(const Call *call, const Plan *plan) noexcept nogil:
    cdef const UnpoolPlan *own = <const UnpoolPlan *>plan.room
    cdef int status = run_stage(call, own, GATHER)
    return status if status or not own.seen_bytes else run_stage(call, own, DROP_REPEATS)


cdef int plan_either(const Call *call, Plan *plan, bint gathers) noexcept nogil:
    cdef UnpoolPlan *own = <UnpoolPlan *>room_for(plan.room, sizeof(UnpoolPlan))
    cdef Lookup *lookup = &own.lookup
    cdef int64_t duplicates = (<const LookupParameters *>call.parameters).duplicates
    if duplicates not in (GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST):
        return fail(
            GRADOPS_ERROR_VALUE, "duplicates is %jd, expected a gradops_duplicates", duplicates
        )
    cdef int status = read_lookup(lookup, call, gathers)
    own.seen_bytes = 0
    if status or not call.tensors[lookup.unpooled].count:
        return status
    cdef bint channels_first = lookup.planes.channels_first
    cdef int64_t most = min(32 * KIB, call.tensors[INDEX].count // lookup.threads)
    own.cells = cells_in(&lookup.planes.views[lookup.unpooled])
    own.tilings[1] = tile_planes(&lookup.planes.views[INDEX], channels_first, most)
    own.tilings[0] = cut_bands(lookup, 32 * KIB if channels_first else 4 * MIB)
    if duplicates == GRADOPS_DUPLICATES_LAST and call.tensors[INDEX].count:
        own.seen_bytes = round_up(ceil_div(lookup.cells, 8), LINE)
    plan.workspace_bytes = <double>lookup.threads * own.seen_bytes
    return GRADOPS_OK


cdef int plan_unpool(const Call *call, Plan *plan) noexcept nogil:
    return plan_either(call, plan, False)


cdef int plan_unpool_backward(const Call *call, Plan *plan) noexcept nogil:
    return plan_either(call, plan, True)
