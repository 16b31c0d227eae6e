# Three-point interpolation, and its gradient with respect to the weights. Both transpose a cache
# line of channels of the features into a table, and then read three of its rows for each point.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport is_complex, real
from pyx.base.indices cimport check_indices
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, clip, part_start, round_up
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport team_for
from pyx.base.view cimport View, part_of
from pyx.headers cimport ROW_BYTES, Entries, Kernels
from pyx.points.triples cimport (
    CHUNK, CHUNK_BYTES, Interpolation, read_interpolation, rows_view, slice_of, take_triples,
    triples_view,
)


cdef struct InterpolatePlan:
    Interpolation sizes
    const Kernels *kernels
    bint for_weights
    int64_t lanes, channel_tasks, point_tasks  # the tasks of each cloud
    int64_t table_bytes, scratch_bytes

cdef struct Points:
    int64_t batch, first, end
    char *chunk
    char *table
    double *totals  # of the weights' gradient, three for each point


cdef void add_products(double *totals, real[:, ::1] products) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(products.shape[1]):
        totals[at] += products[0, at]


cdef void visit_channels(
    const Call *call, const InterpolatePlan *own, const Points *task, int64_t channel, int part
) noexcept nogil:
    cdef const Interpolation *sizes = &own.sizes
    cdef const Kernels *kernels = own.kernels
    cdef int64_t first = task.first, channels = min(own.lanes, sizes.channels - channel)
    if channels < own.lanes:
        memset(task.table, 0, own.table_bytes)
        memset(task.chunk, 0, CHUNK * ROW_BYTES)
    cdef View rows = rows_view(kernels, task.table), array = slice_of(
        &call.tensors[sizes.features], task.batch, channel, channels, 0, sizes.sources
    )
    array = part_of(&array, part)
    load_view(kernels, &rows, &array)

    cdef Entries triples
    cdef double *totals
    rows.data = task.chunk
    while first < task.end:
        triples = take_triples(
            kernels, call, sizes, task.batch, first, task.end, task.chunk, not own.for_weights
        )
        triples.table = task.table
        array = slice_of(
            &call.tensors[sizes.values], task.batch, channel, channels, first, triples.count
        )
        array = part_of(&array, part)
        if own.for_weights:
            load_view(kernels, &rows, &array)
            kernels.gather_dot(&triples)
            totals = task.totals + 3 * (first - task.first)
            if kernels.itemsize == 4:
                add_products(totals, borrow_rows(<float *>triples.weights, 1, 3 * triples.count))
            else:
                add_products(totals, borrow_rows(<double *>triples.weights, 1, 3 * triples.count))
        else:
            kernels.gather_sum(&triples)
            store_view(kernels, &array, &rows)
        first += triples.count


cdef void sum_weights(
    const Call *call, const InterpolatePlan *own, const Points *task
) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef int64_t block, count = task.end - task.first
    cdef View totals = triples_view(doubles, <char *>task.totals)
    cdef View result = slice_of(
        &call.tensors[own.sizes.weights], task.batch, task.first, count, 0, 3
    )
    cdef int part
    if call.accumulate:
        load_view(doubles, &totals, &result)
    else:
        memset(task.totals, 0, 3 * count * sizeof(double))
    for block in range(ceil_div(own.sizes.channels, own.lanes)):
        for part in range(1 + is_complex(call.tensors[0].dtype)):
            visit_channels(call, own, task, block * own.lanes, part)
    store_view(doubles, &result, &totals)


cdef void run_task(
    const Call *call, const InterpolatePlan *own, int64_t number, uint8_t *scratch
) noexcept nogil:
    cdef int64_t piece = number % own.point_tasks, block = number // own.point_tasks
    cdef Points task = Points(
        batch=block // own.channel_tasks,
        first=part_start(own.sizes.points, own.point_tasks, piece),
        end=part_start(own.sizes.points, own.point_tasks, piece + 1),
        chunk=<char *>scratch, table=<char *>scratch + CHUNK_BYTES,
        totals=<double *>(scratch + CHUNK_BYTES + own.table_bytes),
    )
    cdef int part
    if own.for_weights:
        sum_weights(call, own, &task)
        return
    for part in range(1 + is_complex(call.tensors[0].dtype)):
        visit_channels(call, own, &task, block % own.channel_tasks * own.lanes, part)


cdef int run_interpolate(const Call *call, const Plan *plan) noexcept nogil:
    cdef const InterpolatePlan *own = <const InterpolatePlan *>plan.room
    cdef int status = check_indices(&call.tensors[own.sizes.idx], own.sizes.sources, call.threads)
    if status or not plan.workspace_bytes:
        return status
    cdef int threads = team_for(own.sizes.threads)
    cdef int64_t task, tasks = own.sizes.batches * own.channel_tasks * own.point_tasks
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>call.workspace, threads, own.scratch_bytes
    )
    if threads == 1:
        for task in range(tasks):
            run_task(call, own, task, &scratch[0, 0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            run_task(call, own, task, &scratch[threadid(), 0])
    return status


cdef int plan_either(const Call *call, Plan *plan, bint for_weights) noexcept nogil:
    cdef InterpolatePlan *own = <InterpolatePlan *>room_for(plan.room, sizeof(InterpolatePlan))
    cdef Interpolation *sizes = &own.sizes
    cdef const Tensor *result = &call.tensors[3]
    cdef int status = (
        read_interpolation(sizes, call, 0, 1, 2, 3) if for_weights
        else read_interpolation(sizes, call, 3, 0, 1, 2)
    )
    if status or not result.count:
        return status
    own.for_weights = for_weights
    own.kernels = kernels_for(
        result.dtype if result.dtype == GRADOPS_FLOAT64 else call.tensors[0].dtype
    )
    own.lanes = ROW_BYTES // own.kernels.itemsize
    own.channel_tasks = 1 if for_weights else ceil_div(sizes.channels, own.lanes)
    # Each task makes its own table, so the points are shared out only to feed idle threads.
    own.point_tasks = clip(
        ceil_div(sizes.threads, sizes.batches * own.channel_tasks), 1, sizes.points
    )
    own.table_bytes = sizes.sources * ROW_BYTES if sizes.channels else 0
    own.scratch_bytes = CHUNK_BYTES + own.table_bytes + (
        round_up(3 * sizes.points * sizeof(double), LINE) if for_weights else 0
    )
    plan.workspace_bytes = <double>sizes.threads * own.scratch_bytes
    return GRADOPS_OK


cdef int plan_interpolate(const Call *call, Plan *plan) noexcept nogil:
    return plan_either(call, plan, False)


cdef int plan_interpolate_weights(const Call *call, Plan *plan) noexcept nogil:
    return plan_either(call, plan, True)
