# The gradient of three-point interpolation with respect to the features.
#
# It is a reduction. A block is a cache line of channels of one cloud, and its sums are a table
# with a row for each source point. Chunks of the gradient are transposed, and each point adds its
# whole row to three rows of the table, in order.
#
# Such a sum cannot be blocked cheaply, since any point may name any row. So the indices are
# counted first, and if one repeats so often that float32 would drift, the table is float64.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t, uint16_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_scratch
from pyx.base.call cimport reserve
from pyx.base.copy cimport clear_in_parallel, load_view, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.isa cimport kernels_for
from pyx.base.kernels cimport ROW_BYTES, Kernels, Triples, piece_lanes
from pyx.base.numbers cimport LINE, ceil_div, round_up
from pyx.base.reduction cimport (
    STATE_BYTES, Reduction, add_sums, choose_slabs, reduction_bytes, run_reduction,
)
from pyx.base.threads cimport team_for
from pyx.base.view cimport View, X, Y, Z, part_of, set_axis
from pyx.planes.indices cimport check_indices
from pyx.points.cloud cimport (
    CHUNK, CHUNK_BYTES, FEATURES, Cloud, load_weights, read_cloud, rows_view, slice_of,
    take_triples,
)


cdef enum:
    MOST_FLOAT_TERMS = 1024
    POINTS_PER_ROW = 8  # in a slab, so that clearing and adding its table does not show

cdef struct Plan:
    const Cloud *cloud
    const Kernels *kernels
    int64_t lanes, channel_blocks
    Reduction reduction

cdef struct Block:
    int64_t batch, channel, channels
    int part


cdef Block block_at(const Plan *plan, int64_t number) noexcept nogil:
    cdef int parts = 1 + is_complex(plan.cloud.values.dtype)
    cdef int64_t channel = number // parts % plan.channel_blocks * plan.lanes
    return Block(
        number // parts // plan.channel_blocks, channel,
        min(plan.lanes, plan.cloud.channels - channel), number % parts,
    )


cdef void sum_chunks(
    const void *opaque, int64_t number, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil:
    cdef const Plan *plan = <const Plan *>opaque
    cdef const Cloud *cloud = plan.cloud
    cdef Block block = block_at(plan, number)
    cdef View gradient, values = rows_view(plan.kernels, scratch + STATE_BYTES)
    cdef Triples triples
    cdef int64_t chunk, count
    memset(sums, 0, plan.reduction.sums_bytes)
    if block.channels * plan.kernels.itemsize < ROW_BYTES:
        memset(values.data, 0, min(cloud.points, <int64_t>CHUNK) * ROW_BYTES)
    for chunk in range(first, last):
        count = min(cloud.points - chunk * CHUNK, <int64_t>CHUNK)
        triples = take_triples(cloud, block.batch, chunk * CHUNK, count, sums, values.data)
        load_weights(plan.kernels, cloud, block.batch, chunk * CHUNK, &triples)
        gradient = slice_of(
            &cloud.values, block.batch, block.channel, block.channels, chunk * CHUNK, count
        )
        gradient = part_of(&gradient, block.part)
        load_view(plan.kernels, &values, &gradient)
        if chunk + 1 < last and gradient.strides[X] < gradient.strides[Y]:
            triples.next = gradient.data + CHUNK * gradient.strides[X]
            triples.next_stride = gradient.strides[Y]
        plan.kernels.scatter_triples(&triples)


cdef void store_block(const void *opaque, int64_t number, char *sums, char *spare) noexcept nogil:
    cdef const Plan *plan = <const Plan *>opaque
    cdef Block block = block_at(plan, number)
    cdef View table = rows_view(plan.kernels, spare)
    cdef View result = slice_of(
        &plan.cloud.features, block.batch, block.channel, block.channels, 0, plan.cloud.sources
    )
    result = part_of(&result, block.part)
    if plan.cloud.accumulate:
        load_view(plan.kernels, &table, &result)
        add_sums(sums, spare, plan.reduction.sums_bytes, plan.kernels.itemsize, 1)
    table.data = sums
    store_view(plan.kernels, &result, &table)


cdef void make_plan(Plan *plan, const Cloud *cloud, const Kernels *kernels) noexcept nogil:
    cdef int64_t per_channel_block = cloud.batches * (1 + is_complex(cloud.values.dtype))
    cdef int64_t lanes = ROW_BYTES // kernels.itemsize, chunks = ceil_div(cloud.points, CHUNK)
    cdef int64_t blocks = per_channel_block * ceil_div(cloud.channels, lanes)
    cdef int64_t most_slabs = cloud.points // (POINTS_PER_ROW * cloud.sources)
    if blocks == 1 and cloud.points >= cloud.sources:
        most_slabs = max(most_slabs, 2)
    cdef int64_t slabs = choose_slabs(cloud.cycles, blocks, min(most_slabs, chunks), 0)
    # Threads that would be idle share the transposes instead. That changes no sum.
    while lanes > piece_lanes(kernels) and blocks * slabs < cloud.threads:
        lanes //= 2
        blocks = per_channel_block * ceil_div(cloud.channels, lanes)
    plan.cloud, plan.kernels = cloud, kernels
    plan.lanes, plan.channel_blocks = lanes, ceil_div(cloud.channels, lanes)
    plan.reduction = Reduction(
        plan=plan, sum_chunks=sum_chunks, store_block=store_block, blocks=blocks, chunks=chunks,
        slabs=slabs, span=chunks, sums_bytes=cloud.sources * ROW_BYTES,
        scratch_bytes=STATE_BYTES + CHUNK_BYTES, itemsize=kernels.itemsize,
    )


cdef bint is_crowded(const Cloud *cloud, int64_t batch, uint8_t *scratch) noexcept nogil:
    cdef uint16_t *repeats = <uint16_t *>(scratch + CHUNK_BYTES)
    cdef Triples triples
    cdef int64_t chunk, at, row
    memset(repeats, 0, cloud.sources * sizeof(uint16_t))
    for chunk in range(ceil_div(cloud.points, CHUNK)):
        triples = take_triples(
            cloud, batch, chunk * CHUNK, min(cloud.points - chunk * CHUNK, <int64_t>CHUNK), NULL,
            <char *>scratch
        )
        for at in range(3 * triples.count):
            row = <size_t>triples.rows[at] // ROW_BYTES
            repeats[row] += 1
            if repeats[row] > MOST_FLOAT_TERMS:
                return True
    return False


cdef bint any_crowded(const Cloud *cloud, char *workspace) noexcept nogil:
    """Takes less of the workspace than the reduction does."""
    cdef int threads = team_for(cloud.threads) if cloud.batches > 1 else 1
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>workspace, threads,
        CHUNK_BYTES + round_up(cloud.sources * sizeof(uint16_t), LINE)
    )
    cdef int64_t batch, crowded = 0
    if threads == 1:
        for batch in range(cloud.batches):
            crowded += is_crowded(cloud, batch, &scratch[0, 0])
    else:
        for batch in prange(cloud.batches, num_threads=threads, schedule="static"):
            crowded += is_crowded(cloud, batch, &scratch[threadid(), 0])
    return crowded > 0


cdef void clear_result(const Cloud *cloud) noexcept nogil:
    cdef View result = slice_of(&cloud.features, 0, 0, cloud.channels, 0, cloud.sources)
    set_axis(&result, Z, cloud.batches, cloud.features.strides[0])
    if not cloud.accumulate:
        clear_in_parallel(&result, team_for(cloud.threads))


cdef int three_interpolate_backward(
    Call *call, const gradops_tensor *grad_output, const gradops_tensor *idx,
    const gradops_tensor *weight, const gradops_tensor *grad_features,
) noexcept nogil:
    cdef Cloud cloud
    cdef int status = read_cloud(call, &cloud, FEATURES, grad_output, grad_features, idx, weight)
    if status:
        return status
    cdef Plan plain, wide
    cdef bint sums = cloud.features.count and cloud.points, may_widen = False
    cdef double size = 0
    if sums:
        make_plan(&plain, &cloud, kernels_for(cloud.values.dtype))
        make_plan(&wide, &cloud, kernels_for(GRADOPS_FLOAT64))
        may_widen = plain.kernels != wide.kernels and 3 * cloud.points > MOST_FLOAT_TERMS
        size = max(
            reduction_bytes(&plain.reduction, cloud.threads),
            may_widen * reduction_bytes(&wide.reduction, cloud.threads)
        )
    status = reserve(call, size) or check_indices(&cloud.idx, cloud.sources, call.threads)
    if status:
        return status
    if not sums:
        clear_result(&cloud)
    elif may_widen and any_crowded(&cloud, call.workspace):
        run_reduction(&wide.reduction, cloud.threads, call.workspace)
    else:
        run_reduction(&plain.reduction, cloud.threads, call.workspace)
    return GRADOPS_OK
