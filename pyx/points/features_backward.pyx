# The gradient of interpolation, and of grouping, with respect to the features.
#
# It is a reduction. A block is a cache line of channels of one cloud, and its sums are a table
# with a row for each source point. Chunks of the gradient are transposed, and each point adds its
# whole row to the rows that it names, in order. Where those are few, the result is the table.
#
# Such a sum cannot be blocked cheaply, since any point may name any row. So the indices are
# counted first, and if one repeats so often that float32 would drift, the table is float64. For a
# few channels that is cheaper than the count.

from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint16_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_scratch
from pyx.base.call cimport room_for
from pyx.base.copy cimport clear_in_parallel, load_view, store_view
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for, piece_lanes
from pyx.base.numbers cimport KIB, LINE, MIB, clip, log2_of, part_start, round_up
from pyx.base.reduction cimport Reduction, Slab, add_slabs, choose_slabs, slab_at
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport team_for
from pyx.base.view cimport View, X, Y, Z, count_of, scalar_view, set_axis
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.points.entries cimport (
    CHUNK, CHUNK_BYTES, FEW_CHANNELS, NO_WEIGHTS, ChannelCut, Interpolation, Rows, cut_channels,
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
    int64_t tables
    bint reads_in_place  # few channels of float32, for which no copy pays

cdef struct ScatterPlan:
    Interpolation sizes
    Tables plain, wide
    int64_t counters  # a power of two, or 0 if the indices need no count


cdef void store_table(
    const Call *call, const Interpolation *sizes, const Rows *rows, char *scratch
) noexcept nogil:
    """A chunk at a time, so that an old result needs only the scratch."""
    cdef View result, table, old
    cdef int64_t first = 0, most = CHUNK if call.accumulate else sizes.sources
    while first < sizes.sources:
        result = values_of(&call.tensors[sizes.features], rows, first, most)
        table = old = packed_like(rows.kernels, &result, scratch)
        table.data = rows.table + first * table.strides[Y]
        if call.accumulate:
            load_view(rows.kernels, &old, &result)
            rows.kernels.add(table.data, old.data, count_of(&result))
        store_view(rows.kernels, &result, &table)
        first += most


cdef void scatter_slab(
    const Call *call, const Interpolation *sizes, const Tables *own, Slab slab,
    uint8_t[:, ::1] tables, char *scratch,
) noexcept nogil:
    cdef Rows rows = rows_at(sizes, &own.blocks, slab.block)
    if own.reduction.sums_bytes:
        rows.table = <char *>&tables[slab.row, 0]
        memset(rows.table, 0, tables.shape[1])
    else:
        use_features(&rows, &call.tensors[sizes.features])
    cdef View gradient, packed
    if own.reads_in_place:
        scatter_singles(call, sizes, &rows, slab.first, slab.end)
        slab.first = slab.end
    cdef Entries entries
    while slab.first < slab.end:
        entries = take_entries(call, sizes, &rows, slab.first, slab.end, scratch, True)
        gradient = values_of(&call.tensors[GRADIENT], &rows, slab.first, entries.count)
        packed = packed_like(rows.kernels, &gradient, entries.values)
        load_view(rows.kernels, &packed, &gradient)
        slab.first += entries.count
        if slab.first < slab.end and gradient.strides[Y] < gradient.strides[X]:
            entries.next = gradient.data + entries.count * gradient.strides[Y]
            entries.next_stride = gradient.strides[X]
        rows.kernels.scatter_add(&entries)
    if own.reduction.slabs == 1 and own.reduction.sums_bytes:
        store_table(call, sizes, &rows, scratch)


cdef void store_slabs(
    const Call *call, const Interpolation *sizes, const Tables *own, int64_t block,
    uint8_t[:, ::1] tables, char *scratch,
) noexcept nogil:
    cdef Rows rows = rows_at(sizes, &own.blocks, block)
    rows.table = <char *>&tables[block * own.reduction.slabs, 0]
    store_table(call, sizes, &rows, scratch)


cdef void scatter(const Call *call, const Interpolation *sizes, const Tables *own) noexcept nogil:
    cdef const Reduction *r = &own.reduction
    cdef int threads = team_for(sizes.threads)
    cdef char *scratch = call.workspace
    cdef uint8_t[:, ::1] tables = borrow_scratch(
        <uint8_t *>scratch + threads * CHUNK_BYTES, own.tables, r.sums_bytes
    )
    cdef int64_t task, block, tasks = r.blocks * r.slabs
    if threads == 1 or tasks == 1:
        for task in range(tasks):
            scatter_slab(call, sizes, own, slab_at(r, task, 0), tables, scratch)
    else:  # each table takes its blocks in turn
        for task in prange(own.tables, num_threads=threads, schedule="static"):
            for block in range(
                part_start(tasks, own.tables, task), part_start(tasks, own.tables, task + 1)
            ):
                scatter_slab(
                    call, sizes, own, slab_at(r, block, task), tables,
                    scratch + threadid() * CHUNK_BYTES,
                )
    if r.slabs == 1:
        return
    add_slabs(r, <char *>&tables[0, 0], own.blocks.kernels.itemsize, threads)
    if threads == 1 or r.blocks == 1:
        for task in range(r.blocks):
            store_slabs(call, sizes, own, task, tables, scratch)
    else:
        for task in prange(r.blocks, num_threads=threads, schedule="static"):
            store_slabs(call, sizes, own, task, tables, scratch + threadid() * CHUNK_BYTES)


cdef bint is_crowded(
    const Call *call, const ScatterPlan *own, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    """Of one slab of one cloud. Rows that share a counter can only make it say yes."""
    cdef uint16_t *repeats = <uint16_t *>&scratch[CHUNK_BYTES]
    cdef int64_t at, counter, slabs = own.plain.reduction.slabs
    cdef Rows rows = rows_at(
        &own.sizes, &own.plain.blocks, task // slabs * own.plain.blocks.per_cloud
    )
    cdef Slab slab = slab_at(&own.plain.reduction, task % slabs * own.plain.reduction.blocks, 0)
    cdef Entries entries
    memset(repeats, 0, own.counters * sizeof(uint16_t))
    while slab.first < slab.end:
        entries = take_entries(
            call, &own.sizes, &rows, slab.first, slab.end, <char *>&scratch[0], False
        )
        slab.first += entries.count
        for at in range(entries.fan * entries.count):
            counter = entries.rows[at] & own.counters - 1
            repeats[counter] += 1
            if repeats[counter] > MOST_FLOAT_TERMS:
                return True
    return False


cdef bint any_crowded(const Call *call, const ScatterPlan *own) noexcept nogil:
    cdef int64_t task, crowded = 0, tasks = own.sizes.batches * own.plain.reduction.slabs
    cdef int threads = team_for(own.sizes.threads) if tasks > 1 else 1
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>call.workspace, threads, CHUNK_BYTES + own.counters * sizeof(uint16_t)
    )
    if threads == 1:
        for task in range(tasks):
            crowded += is_crowded(call, own, task, scratch[0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            crowded += is_crowded(call, own, task, scratch[threadid()])
    return crowded > 0


cdef int run_features_backward(const Call *call, const Plan *plan) noexcept nogil:
    cdef const ScatterPlan *own = <const ScatterPlan *>plan.room
    cdef const Tensor *features = &call.tensors[own.sizes.features]
    cdef int axis, status = check_indices(&call.tensors[IDX], own.sizes.sources, call.threads)
    if status or not features.count:
        return status
    cdef const Tables *tables = NULL
    if own.sizes.points:
        tables = &own.wide if own.counters and any_crowded(call, own) else &own.plain
    cdef View result = scalar_view(features.data, features.dtype)
    if not call.accumulate and not (tables and tables.reduction.sums_bytes):
        for axis in range(3):
            set_axis(&result, Z + axis, features.shape[axis], features.strides[axis])
        clear_in_parallel(&result, team_for(own.sizes.threads))
    if tables:
        scatter(call, &own.sizes, tables)
    return GRADOPS_OK


cdef double cut_tables(
    Tables *own, const Call *call, const Interpolation *sizes, const Kernels *kernels,
    double most_bytes,
) noexcept nogil:
    """Returns their bytes. A slab has terms enough to pay for clearing and adding its table."""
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
        blocks, sizes.points, slabs, round_up(<int64_t>min(size, 1e18), LINE), CHUNK_BYTES
    )
    own.tables = blocks * slabs if slabs > 1 else min(blocks, sizes.threads)
    if slabs == 1 and size > most_bytes:  # together no larger than the result
        own.tables = min(own.tables, max(blocks // 2, 1))
    return <double>own.reduction.sums_bytes * own.tables


cdef int plan_scatter(const Call *call, Plan *plan, int weights, int features) noexcept nogil:
    cdef ScatterPlan *own = <ScatterPlan *>room_for(plan.room, sizeof(ScatterPlan))
    cdef Interpolation *sizes = &own.sizes
    cdef int status = read_interpolation(sizes, call, GRADIENT, features, IDX, weights)
    if status or not call.tensors[features].count or not sizes.points:
        return status
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef const Kernels *kernels = kernels_for(call.tensors[GRADIENT].dtype)
    if sizes.channels <= FEW_CHANNELS and not is_thin(sizes):
        kernels = doubles
    cdef double size = most_table_bytes(&own.plain, call, sizes, kernels, INFINITY)
    cdef int64_t lanes = lanes_in_place(call, sizes, kernels) if is_thin(sizes) else 0
    if lanes:
        own.plain.blocks = cut_channels(call, sizes, kernels, lanes)
        own.plain.reduction = Reduction(own.plain.blocks.count, sizes.points, 1, 0, CHUNK_BYTES)
        own.plain.tables, own.plain.reads_in_place = sizes.threads, False
        size *= call.reusable
    own.counters = 0
    if kernels != doubles and sizes.points > MOST_FLOAT_TERMS // sizes.fan:
        own.counters = <int64_t>1 << log2_of(clip(
            min(sizes.points // TERMS_PER_COUNTER * sizes.fan, sizes.sources), LINE, MOST_COUNTERS
        ))
        size = max(
            size, most_table_bytes(&own.wide, call, sizes, doubles, WIDE_TABLE_BYTES),
            <double>sizes.threads * own.counters * sizeof(uint16_t),
        )
    plan.workspace_bytes = size + sizes.threads * CHUNK_BYTES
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


cdef int plan_interpolate_backward(const Call *call, Plan *plan) noexcept nogil:
    return plan_scatter(call, plan, 2, 3)


cdef int plan_group_backward(const Call *call, Plan *plan) noexcept nogil:
    return plan_scatter(call, plan, NO_WEIGHTS, 2)
