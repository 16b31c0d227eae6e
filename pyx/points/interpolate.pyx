# Three-point interpolation, and its gradient with respect to the weights. Both read three rows of
# a table for each point, where a row is a cache line of channels.
#
# The tables are a transposed copy of the features, which all threads share. Features that are
# channels-last already, of few channels, or mostly never read are the tables themselves.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_scratch
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport real_at
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, clip, round_up
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport team_for
from pyx.base.view cimport View, Y
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.points.entries cimport (
    CHUNK, CHUNK_BYTES, FEW_CHANNELS, ChannelCut, Interpolation, Rows, cut_channels, is_thin,
    lanes_in_place, packed_like, read_interpolation, rows_at, slots_of, take_entries, use_features,
    values_of,
)


cdef enum:
    PIECE = 4096  # the most points in a task

cdef enum Stage:
    TRANSPOSE
    INTERPOLATE
    SUM_WEIGHTS

cdef struct InterpolatePlan:
    Interpolation sizes
    ChannelCut blocks
    Stage stage
    int64_t piece, tables_bytes, scratch_bytes  # no bytes of tables if they are the features


cdef Rows table_rows(const Call *call, const InterpolatePlan *own, int64_t block) noexcept nogil:
    cdef Rows rows = rows_at(&own.sizes, &own.blocks, block)
    cdef int64_t planes = (rows.batch * own.sizes.channels + rows.channel) * own.blocks.parts
    if own.tables_bytes:
        planes += rows.part * rows.width
        rows.table = call.workspace + planes * table_plane(&own.sizes, rows.kernels)
    else:
        use_features(&rows, &call.tensors[own.sizes.features])
    return rows


cdef inline int64_t table_plane(const Interpolation *sizes, const Kernels *kernels) noexcept nogil:
    return round_up(sizes.sources * kernels.itemsize, LINE)


cdef void transpose(
    const Call *call, const InterpolatePlan *own, int64_t block, int64_t first, int64_t end
) noexcept nogil:
    cdef Rows rows = table_rows(call, own, block)
    cdef View features = values_of(&call.tensors[own.sizes.features], &rows, first, end - first)
    cdef View table = packed_like(rows.kernels, &features, rows.table)
    table.data += first * table.strides[Y]
    load_view(rows.kernels, &table, &features)


cdef void read_table(
    const Call *call, const InterpolatePlan *own, int64_t block, int64_t first, int64_t end,
    char *scratch, double *totals,
) noexcept nogil:
    """Interpolates, or else adds to the totals of the weights' gradient."""
    cdef Rows rows = table_rows(call, own, block)
    cdef const Kernels *kernels = rows.kernels
    cdef Entries entries
    cdef View values, packed
    cdef int64_t at
    while first < end:
        entries = take_entries(call, &own.sizes, &rows, first, end, scratch, not totals)
        values = values_of(&call.tensors[own.sizes.values], &rows, first, entries.count)
        packed = packed_like(kernels, &values, entries.values)
        first += entries.count
        if not totals:
            kernels.gather_sum(&entries)
            store_view(kernels, &values, &packed)
            continue
        load_view(kernels, &packed, &values)
        kernels.gather_dot(&entries)
        for at in range(3 * entries.count):
            totals[at] += real_at(entries.weights, at, kernels.itemsize)
        totals += 3 * entries.count


cdef void sum_weights(
    const Call *call, const InterpolatePlan *own, int64_t batch, int64_t first, int64_t end,
    char *scratch,
) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef View result = slots_of(&call.tensors[own.sizes.weights], 3, batch, first, end - first)
    cdef View totals = packed_like(doubles, &result, scratch + CHUNK_BYTES)
    cdef int64_t block
    if call.accumulate:
        load_view(doubles, &totals, &result)
    else:
        memset(totals.data, 0, 3 * (end - first) * sizeof(double))
    for block in range(batch * own.blocks.per_cloud, (batch + 1) * own.blocks.per_cloud):
        read_table(call, own, block, first, end, scratch, <double *>totals.data)
    store_view(doubles, &result, &totals)


cdef void run_task(
    const Call *call, const InterpolatePlan *own, Stage stage, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    cdef int64_t points = own.sizes.sources if stage == TRANSPOSE else own.sizes.points
    cdef int64_t pieces = ceil_div(points, own.piece), number = task // pieces
    cdef int64_t first = task % pieces * own.piece, end = min(first + own.piece, points)
    if stage == TRANSPOSE:
        transpose(call, own, number, first, end)
    elif stage == INTERPOLATE:
        read_table(call, own, number, first, end, <char *>&scratch[0], NULL)
    else:
        sum_weights(call, own, number, first, end, <char *>&scratch[0])


cdef void run_stage(const Call *call, const InterpolatePlan *own, Stage stage) noexcept nogil:
    cdef int threads = team_for(own.sizes.threads)
    cdef int64_t task, tasks = own.sizes.batches if stage == SUM_WEIGHTS else own.blocks.count
    tasks *= ceil_div(own.sizes.sources if stage == TRANSPOSE else own.sizes.points, own.piece)
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>call.workspace + own.tables_bytes, threads, own.scratch_bytes
    )
    if threads == 1:
        for task in range(tasks):
            run_task(call, own, stage, task, scratch[0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            run_task(call, own, stage, task, scratch[threadid()])


cdef public int run_interpolate(const Call *call, const Plan *plan) noexcept nogil:
    cdef const InterpolatePlan *own = <const InterpolatePlan *>plan.room
    cdef int status = check_indices(&call.tensors[own.sizes.idx], own.sizes.sources, call.threads)
    if status or not plan.workspace_bytes:
        return status
    if own.tables_bytes:
        run_stage(call, own, TRANSPOSE)
    run_stage(call, own, own.stage)
    return GRADOPS_OK


cdef public int plan_interpolate(const Call *call, Plan *plan) noexcept nogil:
    cdef InterpolatePlan *own = <InterpolatePlan *>room_for(plan.room, sizeof(InterpolatePlan))
    cdef Interpolation *sizes = &own.sizes
    cdef const Tensor *result = &call.tensors[call.count - 1]
    cdef int status = read_interpolation(sizes, call)
    if status or not result.count:
        return status
    cdef const Kernels *kernels = kernels_for(
        result.dtype if result.dtype == GRADOPS_FLOAT64 else call.tensors[0].dtype
    )
    cdef Stage stage = SUM_WEIGHTS if call.tensors[sizes.weights].is_written else INTERPOLATE
    cdef int64_t lanes = lanes_in_place(call, sizes, kernels)
    cdef bint copies = (
        not lanes or lanes == 1 and sizes.channels > FEW_CHANNELS and not is_thin(sizes)
    )
    own.blocks = cut_channels(
        call, sizes, kernels, ROW_BYTES // kernels.itemsize if copies else lanes
    )
    cdef double size = (
        <double>sizes.batches * sizes.channels * own.blocks.parts * table_plane(sizes, kernels)
    )
    own.stage, own.tables_bytes = stage, <int64_t>min(size, 1e18) if copies else 0
    own.piece = clip(sizes.batches * sizes.points // sizes.threads, CHUNK, PIECE)
    own.scratch_bytes = CHUNK_BYTES + (3 * PIECE * sizeof(double) if stage == SUM_WEIGHTS else 0)
    plan.workspace_bytes = sizes.threads * own.scratch_bytes + (
        size if copies or call.reusable else 0
    )
    return GRADOPS_OK
