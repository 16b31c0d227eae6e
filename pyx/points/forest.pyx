# Builds the k-d trees of a batch of clouds, a level at a time and in double precision.

from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, uint8_t

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.copy cimport load_view
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, round_up
from pyx.base.tensor cimport expect_axes, expect_shape
from pyx.base.threads cimport Tasks, run_tasks, threads_for
from pyx.headers cimport fail
from pyx.points.kd_tree cimport Node, Point, build_node, is_extreme, tree_depth


cdef int expect_cloud(const Tensor *cloud, int64_t batches, const char *axes) noexcept nogil:
    cdef int status = expect_axes(cloud, 3, 3, axes)
    cdef int64_t shape[3]
    if status:
        return status
    shape[:] = [batches, cloud.shape[1], 3]
    return expect_shape(cloud, 3, shape)


cdef int plan_forest(Forest *forest, const Call *call, int tensor, double cycles) noexcept nogil:
    """`cycles` is what the searches will take."""
    cdef const Tensor *cloud = &call.tensors[tensor]
    if cloud.shape[1] > INT32_MAX:
        return fail(
            GRADOPS_ERROR_VALUE, "%s has %jd points, expected at most 2**31 - 1", cloud.name,
            cloud.shape[1],
        )
    forest.tensor, forest.depth, forest.trees_at = tensor, tree_depth(cloud.shape[1]), 0
    forest.batches = cloud.shape[0] if cycles else 0
    forest.tree_bytes = round_up(
        LINE + (sizeof(Node) << forest.depth + 1) + cloud.shape[1] * sizeof(Point), LINE
    )
    forest.threads = threads_for(call.threads, cycles + 100.0 * cloud.count)
    return GRADOPS_OK


cdef void load_points(
    double *to, int64_t stride, const Tensor *cloud, int64_t batch, int64_t first, int64_t count
) noexcept nogil:
    cdef View target = scalar_view(to, GRADOPS_FLOAT64), source = rows_of(
        cloud, batch, first, count
    )
    target.strides[Y], target.strides[X] = stride, sizeof(double)
    if count:
        load_view(kernels_for(GRADOPS_FLOAT64), &target, &source)


cdef void load_tree(const Call *call, const Forest *forest, int64_t batch) noexcept nogil:
    """A tree is followed by its nodes and its points. Only finite points are kept."""
    cdef Tree *tree = tree_of(call, forest, batch)
    cdef Node *nodes = <Node *>(<char *>tree + LINE)
    cdef Point *points = <Point *>(nodes + (<int64_t>2 << forest.depth))
    cdef int64_t at, count = 0, given = call.tensors[forest.tensor].shape[1]
    cdef bint has_extremes = False
    load_points(<double *>points, sizeof(Point), &call.tensors[forest.tensor], batch, 0, given)
    for at in range(given):
        if isfinite(points[at].at[0]) and isfinite(points[at].at[1]) and isfinite(points[at].at[2]):
            points[count] = points[at]
            points[count].index = <int32_t>at
            has_extremes |= is_extreme(points[at].at)
            count += 1
    tree[0] = Tree(points, nodes, count, tree_depth(count), has_extremes)


cdef int grow_node(const Call *call, const void *work, int64_t task, uint8_t[::1] _) noexcept nogil:
    cdef const Forest *forest = <const Forest *>work
    cdef Tree *tree = tree_of(call, forest, task >> forest.level)
    if forest.level == 0:
        load_tree(call, forest, task)
    if forest.level <= tree.depth:
        build_node(tree, forest.level, task % (<int64_t>1 << forest.level))
    return 0


cdef void grow_forest(const Call *call, Forest forest) noexcept nogil:
    cdef int level
    for level in range(forest.depth + 1):
        forest.level = level
        run_tasks(grow_node, call, &forest, Tasks(forest.batches << level, forest.threads, 0, 0))
