# The gradient of interpolation, and of grouping, with respect to the features.
#
# It is a reduction. A block is a cache line of channels of one cloud, and its sums are a table
# with a row for each source point. Chunks of the gradient are transposed, and each point adds its
# whole row to the rows that it names, in order. Where those are few, the result is the table.
#
# Such a sum cannot be blocked cheaply, since any point may name any row. So the indices are
# counted first, and if one repeats so often that float32 would drift, the table is float64. For a
# few channels that is cheaper than the count.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint16_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.copy cimport clear_in_parallel, load_view, store_view
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for, piece_lanes
from pyx.base.numbers cimport KIB, LINE, MIB, clip, log2_of, round_up
from pyx.base.reduction cimport (
    Reducer, Reduction, Slab, choose_slabs, reduction_bytes, run_reduction, slab_at,
)
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport run_tasks, team_for
from pyx.base.view cimport View, X, Y, Z, count_of, scalar_view, set_axis
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.points.entries cimport (
    CHUNK, CHUNK_BYTES, FEW_CHANNELS, ChannelCut, Interpolation, Rows, cut_channels,
    is_thin, lanes_in_place, packed_like, read_interpolation, rows_at, take_entries, use_features,
    values_of,
)
from pyx.points.few_channels cimport scatter_singles


cdef enum:
    GRADIENT  # the first tensors
    IDX

cdef enum:
    MOST_FLOAT_TERMS = 1024
    MOST_COUNTERS = 512 * KIB
    TERMS_PER_COUNTER = 16  # on average, where rows share one
    WIDE_TABLE_BYTES = 4 * MIB

# The tables, in one precision.
cdef struct Tables:
    ChannelCut blocks
    Reduction reduction  # with no bytes of sums if they are the result
    bint reads_in_place  # few channels of float32, for which no copy pays

cdef struct ScatterPlan:
    Interpolation sizes
    Tables plain, wide
    int64_t counters  # a power of two, or 0 if the indices need no count

cdef struct Scatter:
    const Call *call
    const Interpolation *sizes
    const Tables *tables


cdef void store_table(
    const void *work, int64_t block, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """A chunk at a time, so that an old result needs only the scratch."""
    cdef const Scatter *s = <const Scatter *>work
    cdef Rows rows = rows_at(s.sizes, &s.tables.blocks, block)
    cdef View result, table, old
    cdef int64_t first = 0, most = CHUNK if s.call.accumulate else s.sizes.sources
    while sums.shape[0] and first < s.sizes.sources:
        result = values_of(&s.call.tensors[s.sizes.features], &rows, first, most)
        table = old = packed_like(rows.kernels, &result, <char *>&scratch[0])
        table.data = <char *>&sums[first * table.strides[Y]]
        if s.call.accumulate:
            load_view(rows.kernels, &old, &result)
            rows.kernels.add(table.data, old.data, count_of(&result))
        store_view(rows.kernels, &result, &table)
        first += most


cdef void scatter_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Scatter *s = <const Scatter *>work
    cdef Rows rows = rows_at(s.sizes, &s.tables.blocks, slab.block)
    if sums.shape[0]:
        rows.table = <char *>memset(&sums[0], 0, sums.shape[0])
    else:
        use_features(&rows, &s.call.tensors[s.sizes.features])
    if s.tables.reads_in_place:
        scatter_singles(s.call, s.sizes, &rows, slab.first, slab.end)
        return
    cdef View gradient, packed
    cdef Entries entries
    while slab.first < slab.end:
        entries = take_entries(
            s.call, s.sizes, &rows, slab.first, slab.end, <char *>&scratch[0], True
        )
        gradient = values_of(&s.call.tensors[GRADIENT], &rows, slab.first, entries.count)
        packed = packed_like(rows.kernels, &gradient, entries.values)
        load_view(rows.kernels, &packed, &gradient)
        slab.first += entries.count
        if slab.first < slab.end and gradient.strides[Y] < gradient.strides[X]:
            entries.next = gradient.data + entries.count * gradient.strides[Y]
            entries.next_stride = gradient.strides[X]
        rows.kernels.scatter_add(&entries)


cdef int is_crowded(const Call *call, const void *plan, int64_t task, int seat) noexcept nogil:
    """Counts one slab of one cloud. Rows that share a counter can only make it say yes."""
    cdef const ScatterPlan *own = <const ScatterPlan *>plan
    cdef char *scratch = call.workspace + seat * (CHUNK_BYTES + own.counters * sizeof(uint16_t))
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


cdef public int run_features_backward(const Call *call, const Plan *plan) noexcept nogil:
    cdef const ScatterPlan *own = <const ScatterPlan *>plan.room
    cdef const Tensor *features = &call.tensors[own.sizes.features]
    cdef int axis, status = check_indices(&call.tensors[IDX], own.sizes.sources, call.threads)
    if status or not features.count:
        return status
    cdef const Tables *tables = NULL
    if own.sizes.points:
        tables = &own.wide if own.counters != 0 and run_tasks(
            is_crowded, call, own, own.sizes.batches * own.plain.reduction.slabs, own.sizes.threads
        ) else &own.plain
    cdef View result = scalar_view(features.data, features.dtype)
    if not call.accumulate and not (tables and tables.reduction.sums_bytes):
        for axis in range(3):
            set_axis(&result, Z + axis, features.shape[axis], features.strides[axis])
        clear_in_parallel(&result, team_for(own.sizes.threads))
    cdef Scatter scatter = Scatter(call, &own.sizes, tables)
    if tables:
        run_reduction(
            &tables.reduction,
            Reducer(&scatter, tables.blocks.kernels.itemsize, 1, scatter_slab, store_table),
            call.workspace, own.sizes.threads,
        )
    return GRADOPS_OK


cdef double cut_tables(
    Tables *own, const Call *call, const Interpolation *sizes, const Kernels *kernels,
    double most_bytes,
) noexcept nogil:
    """Returns the workspace. A slab has terms enough to pay for clearing and adding its table."""
    cdef int64_t lanes = min(ROW_BYTES // kernels.itemsize, sizes.channels)
    cdef int64_t blocks = cut_channels(call, sizes, kernels, lanes).count
    cdef int64_t most_slabs = sizes.points // sizes.sources * sizes.fan // max(lanes, 2)
    if blocks == 1 and sizes.points >= sizes.sources:
        most_slabs = max(most_slabs, 2)
    cdef int64_t slabs = choose_slabs(sizes.cycles, blocks, most_slabs, 0)
    cdef int64_t fewest = 1 if sizes.channels <= FEW_CHANNELS else piece_lanes(kernels)
    # Threads that would be idle share the channels instead. That changes no sum.
    while lanes > 1 and (
        <double>sizes.sources * lanes * kernels.itemsize > most_bytes
        or blocks * slabs < sizes.threads and lanes > fewest
    ):
        lanes //= 2
        blocks = cut_channels(call, sizes, kernels, lanes).count
    cdef double size = <double>sizes.sources * lanes * kernels.itemsize
    own.blocks = cut_channels(call, sizes, kernels, lanes)
    own.reads_in_place = kernels.itemsize == 8 and lanes <= FEW_CHANNELS and (
        call.tensors[GRADIENT].dtype == call.tensors[max(sizes.weights, 0)].dtype == GRADOPS_FLOAT32
    )
    own.reduction = Reduction(
        blocks, sizes.points, slabs, round_up(<int64_t>min(size, 1e18), LINE), CHUNK_BYTES, 0
    )
    if slabs == 1:  # large tables are together no larger than the result
        own.reduction.owners = clip(blocks // 2 if size > most_bytes else blocks, 1, sizes.threads)
    return reduction_bytes(&own.reduction, sizes.threads)


cdef public int plan_features_backward(const Call *call, Plan *plan) noexcept nogil:
    cdef ScatterPlan *own = <ScatterPlan *>room_for(plan.room, sizeof(ScatterPlan))
    cdef Interpolation *sizes = &own.sizes
    cdef int status = read_interpolation(sizes, call)
    if status or not call.tensors[sizes.features].count or not sizes.points:
        return status
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef const Kernels *kernels = kernels_for(call.tensors[GRADIENT].dtype)
    if sizes.channels <= FEW_CHANNELS and not is_thin(sizes):
        kernels = doubles
    cdef double size = most_table_bytes(&own.plain, call, sizes, kernels, INFINITY)
    cdef int64_t lanes = lanes_in_place(call, sizes, kernels) if is_thin(sizes) else 0
    if lanes:
        own.plain.blocks = cut_channels(call, sizes, kernels, lanes)
        own.plain.reduction = Reduction(own.plain.blocks.count, sizes.points, 1, 0, CHUNK_BYTES, 0)
        own.plain.reads_in_place = False
        size = size if call.reusable else sizes.threads * CHUNK_BYTES
    own.counters = 0
    if kernels != doubles and sizes.points > MOST_FLOAT_TERMS // sizes.fan:
        own.counters = <int64_t>1 << log2_of(clip(
            min(sizes.points // TERMS_PER_COUNTER * sizes.fan, sizes.sources), LINE, MOST_COUNTERS
        ))
        size = max(
            size, most_table_bytes(&own.wide, call, sizes, doubles, WIDE_TABLE_BYTES),
            <double>sizes.threads * (CHUNK_BYTES + own.counters * sizeof(uint16_t)),
        )
    plan.workspace_bytes = size
    return GRADOPS_OK


cdef double most_table_bytes(
    Tables *own, const Call *call, const Interpolation *sizes, const Kernels *kernels,
    double most_bytes,
) noexcept nogil:
    """Cuts the tables. A caller's workspace has to do for the wider ones of fewer threads too."""
    cdef Interpolation fewer = sizes[0]
    cdef double size = 0
    cdef int threads
    for threads in range(1 if call.reusable else sizes.threads, sizes.threads + 1):
        fewer.threads = threads
        size = max(size, cut_tables(own, call, &fewer, kernels, most_bytes))
    return size
