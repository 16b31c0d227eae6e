# Max unpooling, a scatter, and its gradient, a gather. Both only move bits.
#
# The loops skip a bad index and report that they met one. So indices need a pass of their own
# only where the output has to survive a failure.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST, GRADOPS_ERROR_VALUE, GRADOPS_INT32, GRADOPS_OK,
)
from pyx.base.borrow cimport borrow_grid, borrow_scratch
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box
from pyx.base.call cimport fail, refuse_accumulate, reserve
from pyx.base.copy cimport clear_view
from pyx.base.dtypes cimport Bits128, bits, index, itemsize_of
from pyx.base.numbers cimport KIB, LINE, MIB, ceil_div, prefetch, round_up
from pyx.base.tensor cimport ANY_DTYPE
from pyx.base.threads cimport team_for
from pyx.base.view cimport INNER, crop
from pyx.planes.indices cimport Cells, cell_offset, cells_in, check_indices, plane_starts
from pyx.planes.lookup cimport (
    INDEX, POOLED, UNPOOLED, Band, Bands, Lookup, cut_bands, read_lookup, take_band,
)
from pyx.planes.planes cimport batch_view, order_for_loops, tile_planes


cdef enum:
    BYTES_AHEAD = 4 * KIB

cdef enum Stage:
    SCATTER
    GATHER
    DROP_REPEATS  # zeroes what was gathered through all but the last repeat of an index

cdef struct Job:
    Lookup lookup
    Stage stage
    Cells cells
    Tiling boxes  # of a gather
    Bands bands  # of the other stages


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


cdef bint follow(
    bits *like, index *index_like, const Job *job, const Band *band, uint8_t *seen
) noexcept nogil:
    cdef bits[:, :, :, :] pooled = borrow_grid(like, &band.views[POOLED])
    cdef bits[:, :, :, :] starts = borrow_grid(like, &band.views[UNPOOLED])
    cdef index[:, :, :, :] indices = borrow_grid(index_like, &band.views[INDEX])
    if job.stage == GATHER:
        return gather(pooled, indices, starts, job.cells)
    if job.stage == SCATTER:
        return scatter(pooled, indices, starts, job.cells, band.first, band.count)
    drop_repeats(pooled, indices, band.first, band.count, seen)
    return False


cdef inline bint follow_as(
    bits *like, const Job *job, const Band *band, uint8_t *seen
) noexcept nogil:
    if job.lookup.indices.dtype == GRADOPS_INT32:
        return follow(like, <int32_t *>NULL, job, band, seen)
    return follow(like, <int64_t *>NULL, job, band, seen)


cdef void take_box(Band *band, const Job *job, int64_t task) noexcept nogil:
    cdef int64_t boxes = count_boxes(&job.boxes)
    cdef Box box = box_at(&job.boxes, task % boxes)
    cdef int operand
    for operand in range(3):
        band.views[operand] = batch_view(&job.lookup.planes, operand, task // boxes)
    crop_to_box(&band.views[POOLED], INNER, &box)
    crop_to_box(&band.views[INDEX], INNER, &box)
    crop(&band.views[UNPOOLED], INNER, box.start[0], box.size[0])


cdef bint run_task(const Job *job, int64_t task, uint8_t *seen) noexcept nogil:
    """True if it met a bad index."""
    cdef Band band
    if job.stage == GATHER:
        take_box(&band, job, task)
    else:
        take_band(&band, &job.lookup, &job.bands, task)
    if job.stage == SCATTER:
        clear_view(&band.owned)
    band.views[UNPOOLED] = plane_starts(&band.views[UNPOOLED], &band.views[INDEX])
    order_for_loops(band.views, 3, job.lookup.planes.channels_first or job.stage == DROP_REPEATS)

    cdef int64_t itemsize = itemsize_of(job.lookup.pooled.dtype)
    if itemsize == 1:
        return follow_as(<uint8_t *>NULL, job, &band, seen)
    if itemsize == 2:
        return follow_as(<uint16_t *>NULL, job, &band, seen)
    if itemsize == 4:
        return follow_as(<uint32_t *>NULL, job, &band, seen)
    if itemsize == 8:
        return follow_as(<uint64_t *>NULL, job, &band, seen)
    return follow_as(<Bits128 *>NULL, job, &band, seen)


cdef inline int64_t seen_bytes(const Lookup *lookup) noexcept nogil:
    return round_up(ceil_div(lookup.cells, 8), LINE) if lookup.pooled.count else 0


cdef int run_stage(const Call *call, Job *job, Stage stage) noexcept nogil:
    cdef const Lookup *lookup = &job.lookup
    cdef int status = GRADOPS_OK, threads = team_for(lookup.threads)
    if not lookup.cells or stage != DROP_REPEATS and not call.disposable_output:
        status = check_indices(&lookup.indices, lookup.cells, call.threads)
    if status or not (lookup.unpooled.count if stage == SCATTER else lookup.pooled.count):
        return status

    cdef int64_t task, tasks, bad = 0
    job.stage, job.cells = stage, cells_in(&lookup.planes.views[UNPOOLED])
    if stage == GATHER:
        job.boxes = tile_planes(
            &lookup.planes, POOLED, min(32 * KIB, lookup.pooled.count // threads)
        )
        tasks = lookup.planes.batches * count_boxes(&job.boxes)
    else:
        job.bands = cut_bands(lookup, 32 * KIB if lookup.planes.channels_first else 4 * MIB)
        tasks = job.bands.tasks
    cdef uint8_t[:, ::1] seen = borrow_scratch(
        <uint8_t *>call.workspace, threads, seen_bytes(lookup) if stage == DROP_REPEATS else 0
    )
    if threads == 1:
        for task in range(tasks):
            bad += run_task(job, task, &seen[0, 0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            bad += run_task(job, task, &seen[threadid(), 0])
    return check_indices(&lookup.indices, lookup.cells, call.threads) if bad else GRADOPS_OK


cdef int max_unpool(
    Call *call, int32_t spatial_dims, const gradops_tensor *input, const gradops_tensor *indices,
    const gradops_tensor *output,
) noexcept nogil:
    cdef Job job
    return (
        refuse_accumulate(call)
        or read_lookup(
            call, &job.lookup, spatial_dims, input, "input", indices, output, "output", False,
            ANY_DTYPE
        )
        or reserve(call, 0)
        or run_stage(call, &job, SCATTER)
    )


cdef int max_unpool_backward(
    Call *call, int32_t spatial_dims, int32_t duplicates, const gradops_tensor *grad_output,
    const gradops_tensor *indices, const gradops_tensor *grad_input,
) noexcept nogil:
    cdef Job job
    cdef bint last_only = duplicates == GRADOPS_DUPLICATES_LAST
    if not last_only and duplicates != GRADOPS_DUPLICATES_ALL:
        return fail(
            GRADOPS_ERROR_VALUE, "duplicates is %d, expected a gradops_duplicates", duplicates
        )
    return (
        refuse_accumulate(call)
        or read_lookup(
            call, &job.lookup, spatial_dims, grad_input, "grad_input", indices, grad_output,
            "grad_output", True, ANY_DTYPE,
        )
        or reserve(call, <double>last_only * job.lookup.threads * seen_bytes(&job.lookup))
        or run_stage(call, &job, GATHER)
        or last_only and run_stage(call, &job, DROP_REPEATS)
    )
