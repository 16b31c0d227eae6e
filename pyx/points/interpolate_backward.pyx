# The gradient of three-point interpolation with respect to the features.
#
# It is a reduction. A block is a cache line of channels of one cloud, and its sums are a table
# with a row for each source point. Chunks of the gradient are transposed, and each point adds its
# whole row to three rows of the table, in order.
#
# Such a sum cannot be blocked cheaply, since any point may name any row. So the indices are
# counted first, and if one repeats so often that float32 would drift, the table is float64.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint16_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_scratch
from pyx.base.call cimport room_for
from pyx.base.copy cimport clear_in_parallel, load_view, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for, piece_lanes
from pyx.base.numbers cimport ceil_div
from pyx.base.reduction cimport (
    Reduction, Slab, add_slabs, choose_slabs, count_sums, reduction_bytes, slab_at,
)
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport team_for
from pyx.base.view cimport View, X, Y, Z, part_of, set_axis
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.points.triples cimport (
    CHUNK, CHUNK_BYTES, Interpolation, read_interpolation, rows_view, slice_of, take_triples,
)


cdef enum:
    GRADIENT  # the tensors
    IDX
    WEIGHTS
    FEATURES

cdef enum:
    MOST_FLOAT_TERMS = 1024
    POINTS_PER_ROW = 8  # in a slab, so that clearing and adding its table does not show

# The tables, in one precision.
cdef struct Tables:
    Interpolation sizes
    const Kernels *kernels
    int64_t lanes, channel_blocks
    int parts
    Reduction reduction

cdef struct ScatterPlan:
    Tables plain, wide
    bint may_widen


cdef View block_of(
    const Tensor *tensor, const Tables *own, int64_t block, int64_t first, int64_t count
) noexcept nogil:
    """A block's channels of the gradient or the features, at some points."""
    cdef int64_t channel = block // own.parts % own.channel_blocks * own.lanes
    cdef View view = slice_of(
        tensor, block // own.parts // own.channel_blocks, channel,
        min(own.lanes, own.sizes.channels - channel), first, count,
    )
    return part_of(&view, block % own.parts)


cdef void store_table(
    const Call *call, const Tables *own, int64_t block, uint8_t *table, uint8_t *scratch
) noexcept nogil:
    cdef View result = block_of(&call.tensors[FEATURES], own, block, 0, own.sizes.sources)
    cdef View rows = rows_view(own.kernels, <char *>scratch + CHUNK_BYTES)
    if call.accumulate:
        load_view(own.kernels, &rows, &result)
        own.kernels.add(
            <char *>table, rows.data, own.reduction.sums_bytes // own.kernels.itemsize, 1
        )
    rows.data = <char *>table
    store_view(own.kernels, &result, &rows)


cdef void scatter_slab(
    const Call *call, const Tables *own, Slab slab, uint8_t[:, ::1] tables, uint8_t *scratch
) noexcept nogil:
    cdef View gradient, values = rows_view(own.kernels, <char *>scratch)
    cdef int64_t chunk, batch = slab.block // own.parts // own.channel_blocks
    cdef Entries triples
    memset(&tables[slab.row, 0], 0, tables.shape[1])
    for chunk in range(slab.first, slab.end):
        triples = take_triples(
            own.kernels, call, &own.sizes, batch, chunk * CHUNK, own.sizes.points, values.data, True
        )
        gradient = block_of(&call.tensors[GRADIENT], own, slab.block, chunk * CHUNK, triples.count)
        if chunk == slab.first and gradient.shape[Y] < triples.width:
            memset(values.data, 0, triples.count * ROW_BYTES)
        load_view(own.kernels, &values, &gradient)
        triples.table = <char *>&tables[slab.row, 0]
        if chunk + 1 < slab.end and gradient.strides[X] < gradient.strides[Y]:
            triples.next = gradient.data + CHUNK * gradient.strides[X]
            triples.next_stride = gradient.strides[Y]
        own.kernels.scatter_add(&triples)
    if own.reduction.slabs == 1:
        store_table(call, own, slab.block, &tables[slab.row, 0], scratch)


cdef void scatter(const Call *call, const Tables *own) noexcept nogil:
    cdef const Reduction *r = &own.reduction
    cdef int threads = team_for(own.sizes.threads)
    cdef uint8_t *memory = <uint8_t *>call.workspace
    cdef uint8_t[:, ::1] scratch = borrow_scratch(memory, threads, r.scratch_bytes)
    cdef uint8_t[:, ::1] tables = borrow_scratch(
        memory + threads * r.scratch_bytes, count_sums(r, threads), r.sums_bytes
    )
    cdef int64_t task, tasks = r.blocks * r.slabs
    if threads == 1:
        for task in range(tasks):
            scatter_slab(call, own, slab_at(r, task, 0), tables, &scratch[0, 0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            scatter_slab(call, own, slab_at(r, task, threadid()), tables, &scratch[threadid(), 0])
    if r.slabs == 1:
        return
    add_slabs(r, <char *>&tables[0, 0], own.kernels.itemsize, threads)
    if threads == 1:
        for task in range(r.blocks):
            store_table(call, own, task, &tables[task * r.slabs, 0], &scratch[0, 0])
    else:
        for task in prange(r.blocks, num_threads=threads, schedule="static"):
            store_table(call, own, task, &tables[task * r.slabs, 0], &scratch[threadid(), 0])


cdef bint is_crowded(
    const Call *call, const Tables *own, int64_t batch, uint8_t *scratch
) noexcept nogil:
    cdef uint16_t *repeats = <uint16_t *>(scratch + CHUNK_BYTES)
    cdef Entries triples
    cdef int64_t chunk, at
    memset(repeats, 0, own.sizes.sources * sizeof(uint16_t))
    for chunk in range(own.reduction.chunks):
        triples = take_triples(
            own.kernels, call, &own.sizes, batch, chunk * CHUNK, own.sizes.points, <char *>scratch,
            False,
        )
        for at in range(3 * triples.count):
            repeats[triples.rows[at]] += 1
            if repeats[triples.rows[at]] > MOST_FLOAT_TERMS:
                return True
    return False


cdef bint any_crowded(const Call *call, const Tables *own) noexcept nogil:
    cdef int threads = team_for(own.sizes.threads) if own.sizes.batches > 1 else 1
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>call.workspace, threads, own.reduction.scratch_bytes
    )
    cdef int64_t batch, crowded = 0
    if threads == 1:
        for batch in range(own.sizes.batches):
            crowded += is_crowded(call, own, batch, &scratch[0, 0])
    else:
        for batch in prange(own.sizes.batches, num_threads=threads, schedule="static"):
            crowded += is_crowded(call, own, batch, &scratch[threadid(), 0])
    return crowded > 0


cdef int run_interpolate_backward(const Call *call, const Plan *plan) noexcept nogil:
    cdef const ScatterPlan *own = <const ScatterPlan *>plan.room
    cdef const Interpolation *sizes = &own.plain.sizes
    cdef View result = slice_of(&call.tensors[FEATURES], 0, 0, sizes.channels, 0, sizes.sources)
    cdef int status = check_indices(&call.tensors[IDX], sizes.sources, call.threads)
    if status:
        return status
    if plan.workspace_bytes:
        scatter(call, &own.wide if own.may_widen and any_crowded(call, &own.plain) else &own.plain)
    elif not call.accumulate:
        set_axis(&result, Z, sizes.batches, call.tensors[FEATURES].strides[0])
        clear_in_parallel(&result, team_for(sizes.threads))
    return GRADOPS_OK


cdef double cut_tables(Tables *own, const Kernels *kernels) noexcept nogil:
    """Returns the bytes of workspace. A thread's scratch is a chunk and a spare table."""
    cdef const Interpolation *sizes = &own.sizes
    cdef int64_t lanes = ROW_BYTES // kernels.itemsize, chunks = ceil_div(sizes.points, CHUNK)
    cdef int64_t blocks = sizes.batches * own.parts * ceil_div(sizes.channels, lanes)
    cdef int64_t most_slabs = sizes.points // (POINTS_PER_ROW * sizes.sources)
    if blocks == 1 and sizes.points >= sizes.sources:
        most_slabs = max(most_slabs, 2)
    cdef int64_t slabs = choose_slabs(sizes.cycles, blocks, min(most_slabs, chunks), 0)
    # Threads that would be idle share the transposes instead. That changes no sum.
    while lanes > piece_lanes(kernels) and blocks * slabs < sizes.threads:
        lanes //= 2
        blocks = sizes.batches * own.parts * ceil_div(sizes.channels, lanes)
    own.kernels, own.lanes, own.channel_blocks = kernels, lanes, ceil_div(sizes.channels, lanes)
    cdef int64_t table_bytes = sizes.sources * ROW_BYTES
    own.reduction = Reduction(blocks, chunks, slabs, table_bytes, CHUNK_BYTES + table_bytes)
    return reduction_bytes(&own.reduction, sizes.threads)


cdef int plan_interpolate_backward(const Call *call, Plan *plan) noexcept nogil:
    cdef ScatterPlan *own = <ScatterPlan *>room_for(plan.room, sizeof(ScatterPlan))
    cdef int status = read_interpolation(&own.plain.sizes, call, GRADIENT, FEATURES, IDX, WEIGHTS)
    if status or not call.tensors[FEATURES].count or not own.plain.sizes.points:
        return status
    cdef int dtype = call.tensors[GRADIENT].dtype
    own.plain.parts = 1 + is_complex(dtype)
    plan.workspace_bytes = cut_tables(&own.plain, kernels_for(dtype))
    own.wide = own.plain
    own.may_widen = own.plain.kernels.itemsize == 4 and 3 * own.wide.sizes.points > MOST_FLOAT_TERMS
    if own.may_widen:
        plan.workspace_bytes = max(
            plan.workspace_bytes, cut_tables(&own.wide, kernels_for(GRADOPS_FLOAT64))
        )
    return GRADOPS_OK
