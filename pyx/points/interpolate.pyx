# Three-point interpolation, and its gradient with respect to the weights. Both transpose a cache
# line of channels of the features into a table, and then read three of its rows for each point.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64
from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.call cimport refuse_accumulate, reserve
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport is_complex, real
from pyx.base.isa cimport kernels_for
from pyx.base.kernels cimport ROW_BYTES, Kernels, Triples
from pyx.base.numbers cimport LINE, ceil_div, clip, part_start, round_up
from pyx.base.threads cimport team_for
from pyx.base.view cimport View, part_of
from pyx.planes.indices cimport check_indices
from pyx.points.cloud cimport (
    CHUNK, CHUNK_BYTES, VALUES, WEIGHTS, Cloud, Result, load_weights, read_cloud, rows_view,
    slice_of, take_triples, triples_view,
)


cdef struct Job:
    Cloud cloud
    const Kernels *kernels
    Result result
    int64_t lanes
    int64_t channel_tasks, point_tasks  # for each cloud

cdef struct Task:
    int64_t batch, first, end  # its points
    char *chunk
    char *table
    double *totals  # of the weights' gradient, three for each point


cdef void add_products(double *totals, real[:, ::1] products) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(products.shape[1]):
        totals[at] += products[0, at]


cdef void visit_channels(
    const Job *job, const Task *task, int64_t channel, int part
) noexcept nogil:
    cdef const Cloud *cloud = &job.cloud
    cdef const Kernels *kernels = job.kernels
    cdef int64_t count, first = task.first, channels = min(job.lanes, cloud.channels - channel)
    if channels < job.lanes:
        memset(task.table, 0, cloud.sources * ROW_BYTES)
        memset(task.chunk, 0, CHUNK * ROW_BYTES)
    cdef View rows = rows_view(kernels, task.table)
    cdef View array = slice_of(&cloud.features, task.batch, channel, channels, 0, cloud.sources)
    array = part_of(&array, part)
    load_view(kernels, &rows, &array)

    cdef Triples triples
    cdef double *totals
    rows.data = task.chunk
    while first < task.end:
        count = min(task.end - first, <int64_t>CHUNK)
        triples = take_triples(cloud, task.batch, first, count, task.table, task.chunk)
        array = slice_of(&cloud.values, task.batch, channel, channels, first, count)
        array = part_of(&array, part)
        if job.result == VALUES:
            load_weights(kernels, cloud, task.batch, first, &triples)
            kernels.gather_triples(&triples)
            store_view(kernels, &array, &rows)
        else:
            load_view(kernels, &rows, &array)
            kernels.dot_triples(&triples)
            totals = task.totals + 3 * (first - task.first)
            if kernels.itemsize == 4:
                add_products(totals, borrow_rows(<float *>triples.weights, 1, 3 * count))
            else:
                add_products(totals, borrow_rows(<double *>triples.weights, 1, 3 * count))
        first += count


cdef void sum_weights(const Job *job, const Task *task) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef View totals = triples_view(doubles, <char *>task.totals)
    cdef View result = slice_of(
        &job.cloud.weights, task.batch, task.first, task.end - task.first, 0, 3
    )
    cdef int64_t block
    cdef int part
    if job.cloud.accumulate:
        load_view(doubles, &totals, &result)
    else:
        memset(task.totals, 0, 3 * (task.end - task.first) * sizeof(double))
    for block in range(ceil_div(job.cloud.channels, job.lanes)):
        for part in range(1 + is_complex(job.cloud.values.dtype)):
            visit_channels(job, task, block * job.lanes, part)
    store_view(doubles, &result, &totals)


cdef inline int64_t table_bytes(const Cloud *cloud) noexcept nogil:
    return cloud.sources * ROW_BYTES if cloud.channels else 0


cdef void run_task(const Job *job, int64_t number, uint8_t *scratch) noexcept nogil:
    cdef int64_t share = number % job.point_tasks, block = number // job.point_tasks
    cdef Task task = Task(
        batch=block // job.channel_tasks,
        first=part_start(job.cloud.points, job.point_tasks, share),
        end=part_start(job.cloud.points, job.point_tasks, share + 1),
        chunk=<char *>scratch, table=<char *>scratch + CHUNK_BYTES,
        totals=<double *>(scratch + CHUNK_BYTES + table_bytes(&job.cloud)),
    )
    cdef int part
    if job.result == WEIGHTS:
        sum_weights(job, &task)
        return
    for part in range(1 + is_complex(job.cloud.values.dtype)):
        visit_channels(job, &task, block % job.channel_tasks * job.lanes, part)


cdef int run(Call *call, Job *job, Result result) noexcept nogil:
    cdef const Cloud *cloud = &job.cloud
    cdef bint empty = not (cloud.values.count if result == VALUES else cloud.weights.count)
    cdef int64_t scratch_bytes = 0 if empty else CHUNK_BYTES + table_bytes(cloud) + (
        round_up(3 * cloud.points * sizeof(double), LINE) if result == WEIGHTS else 0
    )
    cdef int status = (
        reserve(call, <double>cloud.threads * scratch_bytes)
        or check_indices(&cloud.idx, cloud.sources, call.threads)
    )
    if status or empty:
        return status

    # Each task makes its own table, so the points are shared out only to feed idle threads.
    cdef int threads = team_for(cloud.threads)
    job.result, job.kernels = result, kernels_for(cloud.values.dtype)
    job.lanes = ROW_BYTES // job.kernels.itemsize
    job.channel_tasks = ceil_div(cloud.channels, job.lanes) if result == VALUES else 1
    job.point_tasks = clip(ceil_div(threads, cloud.batches * job.channel_tasks), 1, cloud.points)
    cdef int64_t task, tasks = cloud.batches * job.channel_tasks * job.point_tasks
    cdef uint8_t[:, ::1] scratch = borrow_scratch(<uint8_t *>call.workspace, threads, scratch_bytes)
    if threads == 1:
        for task in range(tasks):
            run_task(job, task, &scratch[0, 0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            run_task(job, task, &scratch[threadid(), 0])
    return status


cdef int three_interpolate(
    Call *call, const gradops_tensor *features, const gradops_tensor *idx,
    const gradops_tensor *weight, const gradops_tensor *output,
) noexcept nogil:
    cdef Job job
    return (
        refuse_accumulate(call)
        or read_cloud(call, &job.cloud, VALUES, output, features, idx, weight)
        or run(call, &job, VALUES)
    )


cdef int three_interpolate_backward_weight(
    Call *call, const gradops_tensor *grad_output, const gradops_tensor *features,
    const gradops_tensor *idx, const gradops_tensor *grad_weight,
) noexcept nogil:
    cdef Job job
    return (
        read_cloud(call, &job.cloud, WEIGHTS, grad_output, features, idx, grad_weight)
        or run(call, &job, WEIGHTS)
    )
