# The gradient of interpolation, and of grouping, with respect to the features.
#
# It is a reduction. A block is a cache line of channels of one cloud, and its sums are a table
# with a row for each source point. Chunks of the gradient are transposed, and each point adds its
# whole row to the rows that it names, in order. Where those are few, the result is the table.
#
# Such a sum cannot be blocked cheaply, since any point may name any row. So the indices are
# counted first, and if one repeats so often that float32 would drift, the table is float64. For a
# few channels that is cheaper than the count.

from libc.stdint cimport int64_t, uint16_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.copy cimport copy_in_parallel, load_view, store_sums
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport itemsize_of
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, MIB, clip, log2_of, part_start, round_up
from pyx.base.reduction cimport (
    Reducer, Reduction, Slab, choose_slabs, cut_of, reduction_bytes, run_reduction, slab_at,
)
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport X, Y, Z, View, c_order, packed, scalar_view, set_axis
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.points.entries cimport (
    CHUNK, CHUNK_BYTES, FEW_CHANNELS, ChannelCut, Interpolation, Rows, cut_channels, is_thin,
    lanes_in_place, read_interpolation, rows_at, take_entries, use_features, values_of,
)
from pyx.scatter.follow cimport INDEX, PLANES, VALUES


cdef enum:
    MOST_FLOAT_TERMS = 1024
    MOST_COUNTERS = 512 * KIB
    TERMS_PER_COUNTER = 16  # on average, where rows share one
    THREAD_BYTES = 4 * MIB

# The tables, in one precision.
cdef struct Tables:
    ChannelCut blocks
    Reduction reduction  # with no bytes of sums if they are the result

cdef struct ScatterPlan:
    Interpolation sizes
    Tables plain, wide
    Tasks counting
    int64_t counters  # a power of two

cdef struct Scatter:
    const Call *call
    const Interpolation *sizes
    Tables *tables
    double room  # for all the threads' tables


cdef void store_table(
    const void *work, int64_t block, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """It stores a chunk at a time, so that an old result needs only the scratch."""
    cdef const Scatter *s = <const Scatter *>work
    cdef Rows rows = rows_at(s.sizes, &s.tables.blocks, block)
    cdef View result, table
    cdef int64_t first = part_start(s.sizes.sources, s.tables.reduction.parts, piece)
    cdef int64_t most, end = part_start(s.sizes.sources, s.tables.reduction.parts, piece + 1)
    while sums.shape[0] and first < end:
        most = min(end - first, <int64_t>CHUNK) if s.call.accumulate else end - first
        result = values_of(&s.call.tensors[PLANES], &rows, first, most)
        table = packed(result, c_order(X), rows.kernels.dtype, <char *>&sums[0])
        table.data += first * table.strides[Y]
        store_sums(rows.kernels, &result, &table, s.call.accumulate, <char *>&scratch[0])
        first += most


cdef void scatter_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Scatter *s = <const Scatter *>work
    cdef Rows rows = rows_at(s.sizes, &s.tables.blocks, slab.block)
    if sums.shape[0]:
        rows.table = <char *>memset(&sums[0], 0, sums.shape[0])
    else:
        use_features(&rows, &s.call.tensors[PLANES])
    cdef View gradient, copy
    cdef Entries entries
    while slab.first < slab.end:
        entries = take_entries(
            s.call, s.sizes, &rows, slab.first, slab.end, <char *>&scratch[0], True
        )
        gradient = values_of(&s.call.tensors[VALUES], &rows, slab.first, entries.count)
        copy = packed(gradient, c_order(X), rows.kernels.dtype, entries.values)
        load_view(rows.kernels, &copy, &gradient)
        slab.first += entries.count
        if slab.first < slab.end and gradient.strides[Y] < gradient.strides[X]:
            entries.next = gradient.data + entries.count * gradient.strides[Y]
            entries.next_stride = gradient.strides[X]
        rows.kernels.scatter_add(&entries)


cdef int is_crowded(
    const Call *call, const void *plan, int64_t task, uint8_t[::1] memory
) noexcept nogil:
    """Returns whether any index repeats too often in one slab of one cloud. Several rows may share
    a counter. That can give a false yes, which only costs time, but never a false no."""
    cdef const ScatterPlan *own = <const ScatterPlan *>plan
    cdef char *scratch = <char *>&memory[0]
    cdef uint16_t *repeats = <uint16_t *>&scratch[CHUNK_BYTES]
    cdef int64_t at, counter, slabs = own.plain.reduction.slabs
    cdef Rows rows = rows_at(
        &own.sizes, &own.plain.blocks, task // slabs * own.plain.blocks.per_cloud
    )
    cdef Slab slab = slab_at(&own.plain.reduction, 0, task % slabs)
    cdef Entries entries
    memset(repeats, 0, own.counters * sizeof(uint16_t))
    while slab.first < slab.end:
        entries = take_entries(call, &own.sizes, &rows, slab.first, slab.end, scratch, False)
        slab.first += entries.count
        for at in range(entries.fan * entries.count):
            counter = entries.rows[at] & own.counters - 1
            repeats[counter] += 1
            if repeats[counter] > MOST_FLOAT_TERMS:
                return True
    return False


cdef public int run_scatter(const Call *call, const Plan *plan) noexcept nogil:
    cdef ScatterPlan *own = <ScatterPlan *>plan.room
    cdef const Tensor *features = &call.tensors[PLANES]
    cdef int axis, status = check_indices(call, &call.tensors[INDEX], own.sizes.sources)
    if status or not features.count:
        return status
    cdef Tables *tables = NULL
    if own.sizes.points:
        tables = &own.wide if run_tasks(is_crowded, call, own, own.counting) else &own.plain
    cdef View result = scalar_view(features.data, features.dtype)
    if not call.accumulate and not (tables and tables.reduction.sums_bytes):
        for axis in range(3):
            set_axis(&result, Z + axis, features.shape[axis], features.strides[axis])
        copy_in_parallel(&result, NULL, call)
    cdef Scatter scatter = Scatter(call, &own.sizes, tables, 0)
    if tables:
        run_reduction(
            &tables.reduction,
            Reducer(&scatter, tables.blocks.kernels, scatter_slab, NULL, store_table), call,
        )
    return GRADOPS_OK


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
    Tables *own, const Call *call, const Interpolation *sizes, const Kernels *kernels
) noexcept nogil:
    """Returns the workspace. A slab has terms enough to pay for clearing and adding its table."""
    cdef int64_t lanes = min(ROW_BYTES // kernels.itemsize, sizes.channels)
    own.blocks = cut_channels(call, sizes, kernels, lanes)
    cdef int64_t most_slabs = sizes.points // sizes.sources * sizes.fan // max(lanes, 2)
    if own.blocks.count == 1 and sizes.points >= sizes.sources:
        most_slabs = max(most_slabs, 2)
    cdef int64_t slabs = choose_slabs(sizes.cycles, own.blocks.count, most_slabs)
    own.reduction = Reduction(0, sizes.points, slabs, 1, 1, 0, CHUNK_BYTES, 0)
    # The room is never more than all the tables take, nor less than one thread's narrowest.
    cdef double column = round_up(sizes.sources * kernels.itemsize, LINE) + LINE
    cdef double every_table = column * slabs * sizes.batches * own.blocks.parts * sizes.channels
    cdef double arrays = itemsize_of(call.tensors[VALUES].dtype) * (
        <double>call.tensors[VALUES].count + call.tensors[PLANES].count
    )
    cdef Scatter s = Scatter(call, sizes, own, sizes.threads * CHUNK_BYTES + max(
        min(2 * every_table, arrays + sizes.threads * THREAD_BYTES), column * (1 + log2_of(slabs))
    ))
    cdef Sides size = Sides(1, lanes, 1, slabs)
    cut_work(try_tables, &s, &size, Sides(1, 1, 1, 1), sizes.threads)
    return max(s.room if call.reusable else 0, reduction_bytes(&own.reduction))


cdef public int plan_scatter(const Call *call, Plan *plan) noexcept nogil:
    cdef ScatterPlan *own = <ScatterPlan *>room_for(plan.room, sizeof(ScatterPlan))
    cdef Interpolation *sizes = &own.sizes
    cdef int status = read_interpolation(sizes, call)
    if status or not call.tensors[PLANES].count or not sizes.points:
        return status
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef const Kernels *kernels = kernels_for(call.tensors[VALUES].dtype)
    if sizes.channels <= FEW_CHANNELS and not is_thin(sizes):
        kernels = doubles
    cdef double size = cut_tables(&own.plain, call, sizes, kernels)
    cdef int64_t lanes = lanes_in_place(call, kernels) if is_thin(sizes) else 0
    if lanes:
        own.plain.blocks = cut_channels(call, sizes, kernels, lanes)
        own.plain.reduction = Reduction(
            own.plain.blocks.count, sizes.points, 1, 1, sizes.threads, 0, CHUNK_BYTES, 0
        )
        size = size if call.reusable else sizes.threads * CHUNK_BYTES
    own.counting = Tasks(0, sizes.threads, 0, 0)
    if kernels != doubles and sizes.points > MOST_FLOAT_TERMS // sizes.fan:
        own.counters = <int64_t>1 << log2_of(clip(
            min(sizes.points // TERMS_PER_COUNTER * sizes.fan, sizes.sources), LINE, MOST_COUNTERS
        ))
        own.counting.count = sizes.batches * own.plain.reduction.slabs
        own.counting.scratch_bytes = CHUNK_BYTES + own.counters * sizeof(uint16_t)
        size = max(size, cut_tables(&own.wide, call, sizes, doubles))
    plan.workspace_bytes = max(size, <double>sizes.threads * own.counting.scratch_bytes)
    return GRADOPS_OK
