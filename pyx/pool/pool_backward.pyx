# The gradient of max pooling. Any number of indices may name one cell, so a task adds them up
# in double precision, in order, and rounds once.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.indices cimport Numbering, check_indices, list_rows
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, clip, round_up
from pyx.base.planes cimport order_for_loops, tile_planes
from pyx.base.threads cimport team_for
from pyx.base.view cimport CHANNEL, View, X, Z, part_of, scalar_view
from pyx.headers cimport Entries, Kernels
from pyx.pool.lookup cimport (
    INDEX, POOLED, UNPOOLED, Band, Lookup, cut_bands, read_lookup, take_band,
)


cdef enum:
    PLANAR_CELLS = 16 * KIB  # in a task
    INTERLEAVED_CELLS = 256 * KIB  # more, to use whole cache lines of channels
    ENTRIES = 1024  # that are scattered at a time

cdef struct PoolBackwardPlan:
    Lookup lookup
    Tiling bands
    int64_t table_size


cdef void add_up(const Band *band, int part, bint channels_first, double[::1] table) noexcept nogil:
    """Each channel has a row for each cell of the band, and one for all the other cells."""
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef double values[ENTRIES]
    cdef int64_t rows[ENTRIES]
    cdef Tiling tiling = tile_planes(&band.views[INDEX], channels_first, ENTRIES)
    cdef View packed = scalar_view(values, GRADOPS_FLOAT64)
    cdef View views[2]
    cdef Entries entries
    cdef Box box
    cdef int64_t number, skipped, per_channel = band.count + 1
    for number in range(count_boxes(&tiling, CHANNEL)):
        box = box_at(&tiling, number)
        views[POOLED], views[INDEX] = part_of(&band.views[POOLED], part), band.views[INDEX]
        crop_to_box(&views[POOLED], &box, CHANNEL, X)
        crop_to_box(&views[INDEX], &box, CHANNEL, X)
        order_for_loops(views, 2, channels_first)
        pack_box(&packed, views[POOLED].shape, CHANNEL, sizeof(double))
        load_view(doubles, &packed, &views[POOLED])
        list_rows(
            rows, &views[INDEX], Numbering(band.first, band.count, per_channel), channels_first
        )
        skipped = box.start[CHANNEL] * per_channel
        entries = Entries(
            <char *>&table[skipped], <char *>values, &rows[0], NULL, table.shape[0] - skipped,
            count=volume(box.size, CHANNEL), fan=1, width=1, next=NULL, next_stride=0,
        )
        doubles.scatter_add(&entries)


cdef void sum_band(
    const Call *call, const PoolBackwardPlan *own, int64_t task, double[:, ::1] tables, int thread
) noexcept nogil:
    cdef Band band
    cdef Box box = take_band(&band, call, &own.lookup, &own.bands, task)
    cdef View owned = band.views[UNPOOLED]
    crop_to_box(&owned, &box, Z, X)
    cdef double[::1] table = tables[thread, :owned.shape[CHANNEL] * (band.count + 1)]
    cdef View result, sums = scalar_view(&table[0], GRADOPS_FLOAT64)
    cdef int part
    pack_box(&sums, owned.shape, CHANNEL, sizeof(double))
    sums.strides[CHANNEL] += sizeof(double)
    for part in range(1 + is_complex(owned.dtype)):
        result = part_of(&owned, part)
        memset(&table[0], 0, table.shape[0] * sizeof(double))
        if call.accumulate:
            load_view(kernels_for(GRADOPS_FLOAT64), &sums, &result)
        add_up(&band, part, own.lookup.planes.channels_first, table)
        store_view(kernels_for(GRADOPS_FLOAT64), &result, &sums)


cdef int run_pool_backward(const Call *call, const Plan *plan) noexcept nogil:
    cdef const PoolBackwardPlan *own = <const PoolBackwardPlan *>plan.room
    cdef int status = check_indices(&call.tensors[INDEX], own.lookup.cells, call.threads)
    if status or not call.tensors[UNPOOLED].count:
        return status
    cdef int threads = team_for(own.lookup.threads)
    cdef double[:, ::1] tables = borrow_rows(<double *>call.workspace, threads, own.table_size)
    cdef int64_t task, tasks = own.lookup.planes.batches * count_boxes(&own.bands, CHANNEL)
    if threads == 1:
        for task in range(tasks):
            sum_band(call, own, task, tables, 0)
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            sum_band(call, own, task, tables, threadid())
    return GRADOPS_OK


cdef int plan_pool_backward(const Call *call, Plan *plan) noexcept nogil:
    cdef PoolBackwardPlan *own = <PoolBackwardPlan *>room_for(plan.room, sizeof(PoolBackwardPlan))
    cdef Lookup *lookup = &own.lookup
    cdef int status = read_lookup(lookup, call, False)
    cdef int64_t count = call.tensors[UNPOOLED].count
    if status or not count:
        return status
    own.bands = cut_bands(
        lookup, PLANAR_CELLS if lookup.planes.channels_first else INTERLEAVED_CELLS
    )
    cdef int64_t channels = clip(INTERLEAVED_CELLS // lookup.cells, 1, count // lookup.cells)
    own.table_size = round_up(channels * (lookup.cells + 1), LINE // sizeof(double))
    plan.workspace_bytes = <double>lookup.threads * own.table_size * sizeof(double)
    return GRADOPS_OK
