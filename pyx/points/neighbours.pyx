# The three nearest neighbours: a k-d tree for each cloud, built a level at a time and then
# searched, all in double precision.

from cython.parallel cimport prange
from libc.math cimport NAN, isfinite, isnan, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_INT32, GRADOPS_OK
from pyx.base.borrow cimport borrow_grid
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view, store_view
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, clip, round_up
from pyx.base.tensor cimport Tensor, expect_axes, expect_dtype, expect_shape
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport View, Y
from pyx.headers cimport Kernels, fail
from pyx.points.kd_tree cimport Nearest, Node, Point, Tree, build_node, find_nearest, tree_depth
from pyx.points.triples cimport slice_of, triples_view


cdef enum:
    TARGET  # the tensors
    SOURCE
    DISTANCE
    IDX

cdef enum:
    QUERIES = 64  # in a task

# A stage is one of these, or else the level of the trees to build.
cdef enum:
    LOAD = -1
    SEARCH = -2

cdef struct Forest:
    int64_t batches, tree_bytes
    int depth, threads


cdef inline Tree *tree_of(const Call *call, const Forest *forest, int64_t batch) noexcept nogil:
    return <Tree *>(call.workspace + batch * forest.tree_bytes)


cdef void load_tree(const Call *call, const Forest *forest, int64_t batch) noexcept nogil:
    """A tree is followed by its nodes and its points. Only finite points are kept."""
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef Tree *tree = tree_of(call, forest, batch)
    cdef Node *nodes = <Node *>(tree + 1)
    cdef Point *points = <Point *>(nodes + (<int64_t>2 << forest.depth))
    cdef int64_t at, count = 0, sources = call.tensors[SOURCE].shape[1]
    cdef View target = triples_view(doubles, <char *>points)
    cdef View source = slice_of(&call.tensors[SOURCE], batch, 0, sources, 0, 3)
    target.strides[Y] = sizeof(Point)
    if sources:
        load_view(doubles, &target, &source)
    for at in range(sources):
        if isfinite(points[at].at[0]) and isfinite(points[at].at[1]) and isfinite(points[at].at[2]):
            points[count] = points[at]
            points[count].index = <int32_t>at
            count += 1
    tree[0] = Tree(points, nodes, count, tree_depth(count))


cdef void search_tree(const Call *call, const Forest *forest, int64_t task) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef int64_t tasks = ceil_div(call.tensors[TARGET].shape[1], QUERIES)
    cdef int64_t batch = task // tasks, first = task % tasks * QUERIES
    cdef int64_t query, count = min(call.tensors[TARGET].shape[1] - first, <int64_t>QUERIES)
    cdef double triples[QUERIES][3]  # the targets, and then their distances
    cdef View scratch = triples_view(doubles, <char *>triples)
    cdef View array = slice_of(&call.tensors[TARGET], batch, first, count, 0, 3)
    load_view(doubles, &scratch, &array)
    array = slice_of(&call.tensors[IDX], batch, first, count, 0, 3)
    cdef int32_t[:, :, :, :] idx = borrow_grid(<int32_t *>NULL, &array)
    cdef Nearest nearest
    cdef bint unknown
    cdef int slot
    for query in range(count):
        unknown = isnan(triples[query][0]) or isnan(triples[query][1]) or isnan(triples[query][2])
        nearest = find_nearest(tree_of(call, forest, batch), triples[query])
        for slot in range(3):
            triples[query][slot] = NAN if unknown else sqrt(nearest.squared[slot])
            idx[0, 0, query, slot] = nearest.index[slot] if nearest.index[slot] < INT32_MAX else 0
    array = slice_of(&call.tensors[DISTANCE], batch, first, count, 0, 3)
    store_view(doubles, &array, &scratch)


cdef void run_task(const Call *call, const Forest *forest, int stage, int64_t task) noexcept nogil:
    if stage == LOAD:
        load_tree(call, forest, task)
    elif stage == SEARCH:
        search_tree(call, forest, task)
    elif stage <= tree_of(call, forest, task >> stage).depth:
        build_node(tree_of(call, forest, task >> stage), stage, task % (<int64_t>1 << stage))


cdef void run_stage(const Call *call, const Forest *forest, int stage, int64_t each) noexcept nogil:
    """Runs so many tasks for each cloud."""
    cdef int64_t task, tasks = forest.batches * each
    cdef int64_t neighbours = clip(tasks // (16 * forest.threads), 1, 256)
    if team_for(forest.threads) == 1 or tasks <= 1:
        for task in range(tasks):
            run_task(call, forest, stage, task)
        return
    for task in prange(tasks, num_threads=forest.threads, schedule="dynamic", chunksize=neighbours):
        run_task(call, forest, stage, task)


cdef int run_three_nn(const Call *call, const Plan *plan) noexcept nogil:
    cdef const Forest *forest = <const Forest *>plan.room
    cdef int level
    run_stage(call, forest, LOAD, 1)
    for level in range(forest.depth + 1):
        run_stage(call, forest, level, <int64_t>1 << level)
    run_stage(call, forest, SEARCH, ceil_div(call.tensors[TARGET].shape[1], QUERIES))
    return GRADOPS_OK


cdef int check_shapes(const Tensor *tensors) noexcept nogil:
    cdef int64_t batches = tensors[TARGET].shape[0], sources = tensors[SOURCE].shape[1]
    cdef int64_t shapes[6]
    shapes[:] = [batches, tensors[TARGET].shape[1], 3, batches, sources, 3]
    if sources > INT32_MAX:
        return fail(
            GRADOPS_ERROR_VALUE, "source has %jd points, expected at most 2**31 - 1", sources
        )
    return (
        expect_shape(&tensors[TARGET], 3, shapes)
        or expect_shape(&tensors[SOURCE], 3, &shapes[3])
        or expect_shape(&tensors[DISTANCE], 3, shapes)
        or expect_shape(&tensors[IDX], 3, shapes)
        or expect_dtype(&tensors[SOURCE], tensors[TARGET].dtype)
        or expect_dtype(&tensors[DISTANCE], tensors[TARGET].dtype)
        or expect_dtype(&tensors[IDX], GRADOPS_INT32)
    )


cdef int plan_three_nn(const Call *call, Plan *plan) noexcept nogil:
    cdef Forest *forest = <Forest *>room_for(plan.room, sizeof(Forest))
    cdef const Tensor *target = &call.tensors[TARGET]
    cdef const Tensor *source = &call.tensors[SOURCE]
    cdef int status = (
        expect_axes(target, 3, 3, "(B, N, 3)") or expect_axes(source, 3, 3, "(B, M, 3)")
        or check_shapes(call.tensors)
    )
    if status:
        return status
    forest.batches = target.shape[0] if target.count else 0
    forest.depth = tree_depth(source.shape[1])
    forest.tree_bytes = round_up(
        sizeof(Tree) + (sizeof(Node) << forest.depth + 1) + source.shape[1] * sizeof(Point), LINE
    )
    forest.threads = threads_for(call.threads, 100.0 * (target.count + source.count))
    plan.workspace_bytes = <double>forest.batches * forest.tree_bytes
    return GRADOPS_OK
