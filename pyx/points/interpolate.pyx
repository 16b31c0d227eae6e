# Three-point interpolation, and its gradient with respect to the weights. Both read three rows of
# a table for each point, where a row is a cache line of channels.
#
# The tables are a transposed copy of the features, which all threads share. Features that are
# channels-last already, of few channels, or mostly never read are the tables themselves.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.call cimport FORWARD, Call, Plan, room_for
from pyx.base.copy cimport load_view, store_view
from pyx.base.cutter cimport cut_range
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, round_up
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport X, Y, View, c_order, packed
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.scatter.entries cimport (
    CHUNK, CHUNK_BYTES, FEW_CHANNELS, ChannelCut, Indexing, Rows, chunk_of, cut_channels, is_thin,
    lanes_in_place, rows_at, take_entries, use_planes,
)
from pyx.scatter.follow cimport INDEX, PLANES, VALUES, WEIGHTS
from pyx.scatter.operators cimport read_clouds


cdef enum:
    PIECE = 4096  # the most points in a task

cdef struct InterpolatePlan:
    Indexing sizes
    ChannelCut blocks
    int64_t source_piece, piece  # the points of a task that transposes, and of any other
    Tasks transposing, reading  # none transposes if the tables are the features


cdef Rows table_rows(const Call *call, const InterpolatePlan *own, int64_t block) noexcept nogil:
    cdef Rows rows = rows_at(&own.sizes, &own.blocks, block)
    cdef int64_t planes = (rows.batch * own.sizes.channels + rows.channel) * own.blocks.parts
    if own.transposing.count:
        rows.table = call.workspace + own.reading.threads * own.reading.scratch_bytes
        rows.table += (planes + rows.part * rows.width) * table_plane(&own.sizes, rows.kernels)
    else:
        use_planes(&rows, call, &own.sizes)
    return rows


cdef inline int64_t table_plane(const Indexing *sizes, const Kernels *kernels) noexcept nogil:
    return round_up(sizes.sources * kernels.itemsize, LINE)


cdef int transpose(const Call *call, const void *plan, int64_t task, uint8_t[::1] _) noexcept nogil:
    cdef const InterpolatePlan *own = <const InterpolatePlan *>plan
    cdef int64_t pieces = ceil_div(own.sizes.sources, own.source_piece)
    cdef int64_t first = task % pieces * own.source_piece
    cdef Rows rows = table_rows(call, own, task // pieces)
    cdef View features = chunk_of(call, &own.sizes, PLANES, &rows, first, own.source_piece)
    cdef View table = packed(features, c_order(X), rows.kernels.dtype, rows.table)
    table.data += first * table.strides[Y]
    load_view(rows.kernels, &table, &features)
    return 0


cdef void read_table(
    const Call *call, const InterpolatePlan *own, int64_t block, int64_t first, int64_t end,
    char *scratch, double *totals,
) noexcept nogil:
    """Interpolates, or else adds to the totals of the weights' gradient."""
    cdef Rows rows = table_rows(call, own, block)
    cdef const Kernels *kernels = rows.kernels
    cdef Entries entries
    cdef View values, copy
    cdef int64_t at
    while first < end:
        entries = take_entries(call, &own.sizes, &rows, first, end, scratch, not totals)
        values = chunk_of(call, &own.sizes, VALUES, &rows, first, entries.count)
        copy = packed(values, c_order(X), kernels.dtype, entries.values)
        first += entries.count
        if not totals:
            kernels.gather_sum(&entries)
            store_view(kernels, &values, &copy)
            continue
        load_view(kernels, &copy, &values)
        kernels.gather_dot(&entries)
        for at in range(3 * entries.count):
            totals[at] += (<float *>entries.weights)[at] if kernels.itemsize == 4 else (
                (<double *>entries.weights)[at]
            )
        totals += 3 * entries.count


cdef void sum_weights(
    const Call *call, const InterpolatePlan *own, int64_t batch, int64_t first, int64_t end,
    char *scratch,
) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef Rows rows = Rows(doubles, batch, 0, 0, 0, NULL, 0)
    cdef View result = chunk_of(call, &own.sizes, WEIGHTS, &rows, first, end - first)
    cdef View totals = packed(result, c_order(X), GRADOPS_FLOAT64, scratch + CHUNK_BYTES)
    cdef int64_t block
    if call.accumulate:
        load_view(doubles, &totals, &result)
    else:
        memset(totals.data, 0, 3 * (end - first) * sizeof(double))
    for block in range(batch * own.blocks.per_batch, (batch + 1) * own.blocks.per_batch):
        read_table(call, own, block, first, end, scratch, <double *>totals.data)
    store_view(doubles, &result, &totals)


cdef int read_piece(
    const Call *call, const void *plan, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    cdef const InterpolatePlan *own = <const InterpolatePlan *>plan
    cdef int64_t pieces = ceil_div(own.sizes.points, own.piece), first = task % pieces * own.piece
    cdef int64_t end = min(first + own.piece, own.sizes.points)
    if call.kind == FORWARD:
        read_table(call, own, task // pieces, first, end, <char *>&scratch[0], NULL)
    else:
        sum_weights(call, own, task // pieces, first, end, <char *>&scratch[0])
    return 0


cdef public int run_interpolate(const Call *call, const Plan *plan) noexcept nogil:
    cdef const InterpolatePlan *own = <const InterpolatePlan *>plan.room
    cdef int status = check_indices(call, call.tensors[INDEX], own.sizes.sources, False)
    if status or not plan.workspace_bytes:
        return status
    run_tasks(transpose, call, own, own.transposing)
    return run_tasks(read_piece, call, own, own.reading)


cdef public int plan_interpolate(const Call *call, Plan *plan) noexcept nogil:
    cdef InterpolatePlan *own = <InterpolatePlan *>room_for(plan.room, sizeof(InterpolatePlan))
    cdef Indexing *sizes = &own.sizes
    cdef const Tensor *result = &call.tensors[VALUES if call.kind == FORWARD else WEIGHTS]
    cdef int status = read_clouds(sizes, call)
    if status or not result.count:
        return status
    cdef const Kernels *kernels = kernels_for(
        result.dtype if result.dtype == GRADOPS_FLOAT64 else call.tensors[VALUES].dtype
    )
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
    cdef int64_t runs = own.blocks.count if call.kind == FORWARD else sizes.batches
    own.piece = cut_range(sizes.points, runs, PIECE, CHUNK, sizes.threads, sizes.cycles)
    own.source_piece = cut_range(sizes.sources, own.blocks.count, PIECE, CHUNK, sizes.threads, size)
    own.transposing = Tasks(
        copies * own.blocks.count * ceil_div(sizes.sources, own.source_piece), sizes.threads, 0, 0
    )
    own.reading = Tasks(runs * ceil_div(sizes.points, own.piece), sizes.threads, CHUNK_BYTES, 0)
    own.reading.scratch_bytes += 0 if call.kind == FORWARD else 3 * PIECE * sizeof(double)
    plan.workspace_bytes = sizes.threads * own.reading.scratch_bytes + (
        size if copies or call.reusable else 0
    )
    return GRADOPS_OK
