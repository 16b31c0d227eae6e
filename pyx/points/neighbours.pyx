# The three nearest neighbours: a k-d tree for each cloud, built a level at a time and then
# searched, all in double precision.

from cython.parallel cimport prange
from libc.math cimport NAN, isfinite, isnan, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_INT32, GRADOPS_OK
from pyx.base.borrow cimport borrow_grid
from pyx.base.call cimport fail, refuse_accumulate, reserve
from pyx.base.copy cimport load_view, store_view
from pyx.base.isa cimport kernels_for
from pyx.base.kernels cimport Kernels
from pyx.base.numbers cimport LINE, ceil_div, clip, round_up
from pyx.base.tensor cimport (
    INDICES, READ, REAL_FLOATS, WRITTEN, Tensor, expect_axes, expect_dtype, expect_shape,
    read_tensor,
)
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport View, Y
from pyx.points.cloud cimport slice_of, triples_view
from pyx.points.kd_tree cimport Nearest, Node, Point, Tree, build_node, find_nearest, tree_depth


cdef enum:
    QUERIES = 64  # in a task

# A stage is one of these, or else the level of the trees to build.
cdef enum:
    LOAD = -1
    SEARCH = -2

cdef struct Job:
    Tensor target, source, distance, idx
    char *trees
    int64_t tree_bytes
    int depth, threads


cdef inline Tree *tree_of(const Job *job, int64_t batch) noexcept nogil:
    return <Tree *>(job.trees + batch * job.tree_bytes)


cdef void load_tree(const Job *job, int64_t batch) noexcept nogil:
    """A tree is followed by its nodes and its points. Only finite points are kept."""
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef Tree *tree = tree_of(job, batch)
    cdef Node *nodes = <Node *>(tree + 1)
    cdef Point *points = <Point *>(nodes + (<int64_t>2 << job.depth))
    cdef int64_t at, count = 0, sources = job.source.shape[1]
    cdef View target = triples_view(doubles, <char *>points)
    cdef View source = slice_of(&job.source, batch, 0, sources, 0, 3)
    target.strides[Y] = sizeof(Point)
    if sources:
        load_view(doubles, &target, &source)
    for at in range(sources):
        if isfinite(points[at].at[0]) and isfinite(points[at].at[1]) and isfinite(points[at].at[2]):
            points[count] = points[at]
            points[count].index = <int32_t>at
            count += 1
    tree[0] = Tree(points, nodes, count, tree_depth(count))


cdef void search_tree(const Job *job, int64_t task) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef int64_t tasks = ceil_div(job.target.shape[1], QUERIES)
    cdef int64_t batch = task // tasks, first = task % tasks * QUERIES
    cdef int64_t query, count = min(job.target.shape[1] - first, <int64_t>QUERIES)
    cdef double triples[QUERIES][3]  # the targets, and then their distances
    cdef View scratch = triples_view(doubles, <char *>triples)
    cdef View array = slice_of(&job.target, batch, first, count, 0, 3)
    load_view(doubles, &scratch, &array)
    array = slice_of(&job.idx, batch, first, count, 0, 3)
    cdef int32_t[:, :, :, :] idx = borrow_grid(<int32_t *>NULL, &array)
    cdef Nearest nearest
    cdef bint unknown
    cdef int slot
    for query in range(count):
        unknown = isnan(triples[query][0]) or isnan(triples[query][1]) or isnan(triples[query][2])
        nearest = find_nearest(tree_of(job, batch), triples[query])
        for slot in range(3):
            triples[query][slot] = NAN if unknown else sqrt(nearest.squared[slot])
            idx[0, 0, query, slot] = nearest.index[slot] if nearest.index[slot] < INT32_MAX else 0
    array = slice_of(&job.distance, batch, first, count, 0, 3)
    store_view(doubles, &array, &scratch)


cdef void run_task(const Job *job, int stage, int64_t task) noexcept nogil:
    if stage == LOAD:
        load_tree(job, task)
    elif stage == SEARCH:
        search_tree(job, task)
    elif stage <= tree_of(job, task >> stage).depth:
        build_node(tree_of(job, task >> stage), stage, task % (<int64_t>1 << stage))


cdef void run_stage(const Job *job, int stage, int64_t tasks) noexcept nogil:
    cdef int64_t task, neighbours = clip(tasks // (16 * job.threads), 1, 256)
    if job.threads == 1 or tasks == 1:
        for task in range(tasks):
            run_task(job, stage, task)
        return
    for task in prange(tasks, num_threads=job.threads, schedule="dynamic", chunksize=neighbours):
        run_task(job, stage, task)


cdef int check_shapes(const Job *job) noexcept nogil:
    cdef int64_t shapes[6]
    shapes[:] = [
        job.target.shape[0], job.target.shape[1], 3, job.target.shape[0], job.source.shape[1], 3
    ]
    if job.source.shape[1] > INT32_MAX:
        return fail(
            GRADOPS_ERROR_VALUE, "source has %ld points, expected at most 2**31 - 1",
            job.source.shape[1]
        )
    return (
        expect_shape(&job.target, 3, shapes)
        or expect_shape(&job.source, 3, &shapes[3])
        or expect_shape(&job.distance, 3, shapes)
        or expect_shape(&job.idx, 3, shapes)
        or expect_dtype(&job.source, job.target.dtype)
        or expect_dtype(&job.distance, job.target.dtype)
        or expect_dtype(&job.idx, GRADOPS_INT32)
    )


cdef int three_nn(
    Call *call, const gradops_tensor *target, const gradops_tensor *source,
    const gradops_tensor *distance, const gradops_tensor *idx,
) noexcept nogil:
    cdef Job job
    cdef int level, status = (
        refuse_accumulate(call)
        or read_tensor(call, &job.target, target, "target", READ, REAL_FLOATS)
        or read_tensor(call, &job.source, source, "source", READ, REAL_FLOATS)
        or read_tensor(call, &job.distance, distance, "distance", WRITTEN, REAL_FLOATS)
        or read_tensor(call, &job.idx, idx, "idx", WRITTEN, INDICES)
        or expect_axes(&job.target, 3, 3, "(B, N, 3)")
        or expect_axes(&job.source, 3, 3, "(B, M, 3)")
        or check_shapes(&job)
    )
    if status:
        return status
    cdef int64_t batches = job.target.shape[0] if job.target.count else 0
    job.depth = tree_depth(job.source.shape[1])
    job.tree_bytes = round_up(
        sizeof(Tree) + (
            <int64_t>2 << job.depth
        ) * sizeof(Node) + job.source.shape[1] * sizeof(Point), LINE
    )
    status = reserve(call, <double>batches * job.tree_bytes)
    if status or not batches:
        return status
    job.trees = call.workspace
    job.threads = team_for(threads_for(call.threads, 100.0 * (job.target.count + job.source.count)))
    run_stage(&job, LOAD, batches)
    for level in range(job.depth + 1):
        run_stage(&job, level, batches << level)
    run_stage(&job, SEARCH, batches * ceil_div(job.target.shape[1], QUERIES))
    return GRADOPS_OK
