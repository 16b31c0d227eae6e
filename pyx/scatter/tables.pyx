# The scatter-add that streams through the values, for planes and for narrow rows.
#
# It is a reduction. A block is a cache line of channels of one batch, and its sums are a table
# with a row for each source. Chunks of the values are transposed, and each point adds its whole
# row to the rows that it names, in order. Where those are few, the result is the table.
#
# Such a sum cannot be blocked cheaply, since any point may name any row. So the indices are
# counted first, and if one repeats so often that float32 would drift, the table is float64. For a
# few channels that is cheaper than the count.

from libc.stdint cimport int64_t, uint16_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT32, GRADOPS_FLOAT64
from pyx.base.call cimport Call
from pyx.base.copy cimport load_view, store_sums
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport part_dtype
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, clip, log2_of, part_start, round_up
from pyx.base.reduction cimport (
    Reducer, Reduction, Slab, choose_slabs, cut_of, reduction_bytes, run_reduction, slab_at,
)
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport X, Y, View, c_order, packed
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.scatter.entries cimport (
    CHUNK, CHUNK_BYTES, FEW_CHANNELS, MOST_FLOAT_TERMS, Rows, chunk_of, cut_channels, is_thin,
    lanes_in_place, rows_at, take_entries, use_planes,
)
from pyx.scatter.follow cimport PLANES, VALUES, WEIGHTS
from pyx.scatter.narrow cimport add_narrow_rows


cdef enum:
    MOST_COUNTERS = 512 * KIB
    TERMS_PER_COUNTER = 16  # on average, where rows share one

cdef struct Scatter:
    const Call *call
    const Indexing *sizes
    Tables *tables
    double room  # for all the threads' tables
    bint has_bad_index

cdef struct Counting:
    const Indexing *sizes
    const TablesPlan *plan


cdef void store_table(
    const void *work, int64_t block, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """It stores a chunk at a time, so that an old result needs only the scratch."""
    cdef const Scatter *s = <const Scatter *>work
    cdef Rows rows = rows_at(s.sizes, &s.tables.blocks, block)
    cdef View result, table
    cdef int64_t first = part_start(s.sizes.sources, s.tables.reduction.parts, piece)
    cdef int64_t most, end = part_start(s.sizes.sources, s.tables.reduction.parts, piece + 1)
    while sums.shape[0] != 0 and first < end and not s.has_bad_index:
        most = min(end - first, <int64_t>CHUNK) if s.call.accumulate else end - first
        result = chunk_of(s.call, s.sizes, PLANES, &rows, first, most)
        table = packed(result, c_order(X), rows.kernels.dtype, <char *>&sums[0])
        table.data += first * table.strides[Y]
        store_sums(rows.kernels, &result, &table, s.call.accumulate, <char *>&scratch[0])
        first += most


cdef void scatter_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef Scatter *s = <Scatter *>work
    cdef Rows rows = rows_at(s.sizes, &s.tables.blocks, slab.block)
    if sums.shape[0]:
        rows.table = <char *>memset(&sums[0], 0, sums.shape[0])
    else:
        use_planes(&rows, s.call, s.sizes)
    if s.tables.are_narrow:
        if add_narrow_rows(s.call, s.sizes, &rows, slab):
            s.has_bad_index = True
        return
    cdef View gradient, copy
    cdef Entries entries
    while slab.first < slab.end:
        entries = take_entries(
            s.call, s.sizes, &rows, slab.first, slab.end, <char *>&scratch[0], True
        )
        gradient = chunk_of(s.call, s.sizes, VALUES, &rows, slab.first, entries.count)
        copy = packed(gradient, c_order(X), rows.kernels.dtype, entries.values)
        load_view(rows.kernels, &copy, &gradient)
        slab.first += entries.count
        if slab.first < slab.end and gradient.strides[Y] < gradient.strides[X]:
            entries.next = gradient.data + entries.count * gradient.strides[Y]
            entries.next_stride = gradient.strides[X]
        rows.kernels.scatter_add(&entries)


cdef int is_crowded(
    const Call *call, const void *work, int64_t task, uint8_t[::1] memory
) noexcept nogil:
    """Returns whether any index repeats too often in one slab of one batch. Several rows may share
    a counter. That can give a false yes, which only costs time, but never a false no."""
    cdef const Indexing *sizes = (<const Counting *>work).sizes
    cdef const TablesPlan *own = (<const Counting *>work).plan
    cdef char *scratch = <char *>&memory[0]
    cdef uint16_t *repeats = <uint16_t *>&scratch[CHUNK_BYTES]
    cdef int64_t at, counter, slabs = own.plain.reduction.slabs
    cdef Rows rows = rows_at(sizes, &own.plain.blocks, task // slabs * own.plain.blocks.per_batch)
    cdef Slab slab = slab_at(&own.plain.reduction, 0, task % slabs)
    cdef Entries entries
    memset(repeats, 0, own.counters * sizeof(uint16_t))
    while slab.first < slab.end:
        entries = take_entries(call, sizes, &rows, slab.first, slab.end, scratch, False)
        slab.first += entries.count
        for at in range(entries.fan * entries.count):
            counter = entries.rows[at] & own.counters - 1
            repeats[counter] += 1
            if repeats[counter] > MOST_FLOAT_TERMS:
                return True
    return False


cdef bint has_crowded_rows(
    const Call *call, const Indexing *sizes, const TablesPlan *plan
) noexcept nogil:
    cdef Counting counting = Counting(sizes, plan)
    return run_tasks(is_crowded, call, &counting, plan.counting)


cdef bint run_tables(const Call *call, const Indexing *sizes, const Tables *tables) noexcept nogil:
    """Returns whether it has met a bad index. If the tables are the result, that is cleared."""
    cdef Scatter scatter = Scatter(call, sizes, <Tables *>tables, 0, False)
    cdef Reducer reducer = Reducer(&scatter, tables.blocks.kernels, scatter_slab, NULL, store_table)
    run_reduction(&tables.reduction, reducer, call)
    return scatter.has_bad_index


cdef Cut try_tables(void *work, Sides *size, int threads) noexcept nogil:
    """The columns are a table's channels. Each table reads all the indices again."""
    cdef Scatter *s = <Scatter *>work
    cdef Reduction *r = &s.tables.reduction
    cdef const Kernels *kernels = s.tables.blocks.kernels
    s.tables.blocks = cut_channels(s.call, s.sizes, kernels, size.columns)
    r.blocks = s.tables.blocks.count
    r.sums_bytes = round_up(s.sizes.sources * s.tables.blocks.lanes * kernels.itemsize, LINE)
    cdef double cycles = s.sizes.cycles + 4.0 * r.blocks * s.sizes.points * s.sizes.fan
    cdef Cut cut = cut_of(r, size, threads, cycles)
    if r.parts == 1 and reduction_bytes(r) > s.room:  # fewer threads need fewer tables
        r.threads = cut.threads = max(<int>(r.threads * s.room / reduction_bytes(r)), 1)
    cut.excess = reduction_bytes(r) / s.room
    return cut


cdef double cut_tables(
    Tables *own, const Call *call, const Indexing *sizes, const Kernels *kernels, double room
) noexcept nogil:
    """Returns the workspace."""
    cdef int64_t lanes = min(ROW_BYTES // kernels.itemsize, sizes.channels)
    own.blocks = cut_channels(call, sizes, kernels, lanes)
    own.are_narrow = sizes.channels <= FEW_CHANNELS and kernels.itemsize == 8 and (
        part_dtype(call.tensors[VALUES].dtype) == GRADOPS_FLOAT32
        and call.tensors[WEIGHTS].dtype in (0, GRADOPS_FLOAT32)
    )
    cdef int64_t most = most_slabs(sizes, lanes, own.blocks.count)
    cdef int64_t slabs = choose_slabs(sizes.cycles, own.blocks.count, most)
    own.reduction = Reduction(0, sizes.points, slabs, 1, 1, 0, CHUNK_BYTES, 0)
    cdef Scatter s = Scatter(call, sizes, own, room, False)
    cdef Sides size = Sides(1, lanes, 1, slabs)
    cut_work(try_tables, &s, &size, Sides(1, 1, 1, 1), sizes.threads)
    return reduction_bytes(&own.reduction)


cdef double plan_tables(
    TablesPlan *own, const Call *call, const Indexing *sizes, double room, bint has_wide
) noexcept nogil:
    """Returns the workspace. Without wide tables, the caller has another way for crowded rows."""
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef const Kernels *kernels = kernels_for(call.tensors[VALUES].dtype)
    if sizes.channels <= FEW_CHANNELS and not is_thin(sizes):
        kernels = doubles
    cdef int64_t lanes = lanes_in_place(call, sizes, kernels) if is_thin(sizes) else 0
    cdef double size = sizes.threads * CHUNK_BYTES
    if lanes:
        own.plain.blocks, own.plain.are_narrow = cut_channels(call, sizes, kernels, lanes), False
        own.plain.reduction = Reduction(
            own.plain.blocks.count, sizes.points, 1, 1, sizes.threads, 0, CHUNK_BYTES, 0
        )
    else:
        size = cut_tables(&own.plain, call, sizes, kernels, room)
    own.counting = Tasks(0, sizes.threads, 0, 0)
    if kernels != doubles and sizes.points > MOST_FLOAT_TERMS // sizes.fan:
        own.counters = <int64_t>1 << log2_of(clip(
            min(sizes.points // TERMS_PER_COUNTER * sizes.fan, sizes.sources), LINE, MOST_COUNTERS
        ))
        own.counting.count = sizes.batches * own.plain.reduction.slabs
        own.counting.scratch_bytes = CHUNK_BYTES + own.counters * sizeof(uint16_t)
        size = max(size, cut_tables(&own.wide, call, sizes, doubles, room) if has_wide else 0)
    return max(size, <double>sizes.threads * own.counting.scratch_bytes)
