# Nearest neighbours and ball queries. A task searches one tree for a few targets.

from libc.math cimport INFINITY, NAN, isnan, nextafter, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t

from gradops.capi cimport (
    GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_INT32, GRADOPS_OK, gradops_ball_desc,
)
from pyx.base.borrow cimport borrow_grid, borrow_rows
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.copy cimport store_view
from pyx.base.cutter cimport cut_range
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, clip, round_up
from pyx.base.tensor cimport Tensor, expect_axes, expect_dtype, expect_shape
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport X, Y, View, scalar_view
from pyx.headers cimport fail
from pyx.points.forest cimport (
    Forest, expect_cloud, grow_forest, load_points, plan_forest, rows_of, tree_of,
)
from pyx.points.kd_tree cimport is_extreme
from pyx.points.search cimport Found, Search, find_in_ball, find_nearest


cdef enum:
    TARGET  # the tensors
    SOURCE
    IDX
    DISTANCE

cdef enum:
    QUERIES = 64  # the most in a task
    TASK_SLOTS = 1024

cdef struct SearchPlan:
    Forest forest
    bint in_ball
    double inner[2]  # the ball's radii as measures: among ordinary points, then extreme ones
    double outer[2]
    int64_t slots, kept  # for a target, and how many of them the source could fill
    int64_t queries, pieces  # the targets in a task, and the tasks of a cloud
    Tasks tasks


cdef int search_piece(
    const Call *call, const void *plan, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    cdef const SearchPlan *own = <const SearchPlan *>plan
    cdef int64_t batch = task // own.pieces, first = task % own.pieces * own.queries
    cdef int64_t query, slot, count = min(call.tensors[TARGET].shape[1] - first, own.queries)
    cdef double targets[QUERIES][3]
    load_points(targets[0], sizeof(targets[0]), &call.tensors[TARGET], batch, first, count)
    cdef Search search
    search.kernels, search.tree = kernels_for(GRADOPS_FLOAT64), tree_of(call, &own.forest, batch)
    search.found, search.count = <Found *>&scratch[0], own.kept
    cdef View array = rows_of(&call.tensors[IDX], batch, first, count)
    cdef int32_t[:, :, :, :] idx = borrow_grid(<int32_t *>NULL, &array)
    cdef double[:, ::1] distances = borrow_rows(
        <double *>(search.found + own.kept), count, own.slots
    )
    cdef Found spare, point
    cdef bint unknown
    for query in range(count):
        search.target = targets[query]
        search.extreme = search.tree.has_extremes or is_extreme(search.target)
        search.inner, search.outer = own.inner[search.extreme], own.outer[search.extreme]
        unknown = isnan(search.target[0]) or isnan(search.target[1]) or isnan(search.target[2])
        spare = Found(NAN if unknown else INFINITY, 0)
        if not unknown:
            (find_in_ball if own.in_ball else find_nearest)(&search)
        for slot in range(own.slots):
            point = spare
            if not unknown and slot < own.kept and search.found[slot].index < INT32_MAX:
                point = search.found[slot]
            idx[0, 0, query, slot] = point.index
            if not own.in_ball:
                distances[query, slot] = point.measure if search.extreme else sqrt(point.measure)
            elif not slot:
                spare = point
    cdef View rows = scalar_view(&distances[0, 0], GRADOPS_FLOAT64)
    if not own.in_ball:
        rows.strides[Y], rows.strides[X] = distances.strides[0], sizeof(double)
        array = rows_of(&call.tensors[DISTANCE], batch, first, count)
        store_view(search.kernels, &array, &rows)
    return 0


cdef public int run_search(const Call *call, const Plan *plan) noexcept nogil:
    cdef const SearchPlan *own = <const SearchPlan *>plan.room
    grow_forest(call, own.forest)
    return run_tasks(search_piece, call, own, own.tasks)


cdef public int plan_search(const Call *call, Plan *plan) noexcept nogil:
    """The variant is the number of neighbours, or 0 if the indices' shape tells that."""
    cdef SearchPlan *own = <SearchPlan *>room_for(plan.room, sizeof(SearchPlan))
    own.in_ball = not call.tensors[DISTANCE].dtype
    cdef const Tensor *first = &call.tensors[IDX if own.in_ball else DISTANCE]
    cdef const Tensor *target = &call.tensors[TARGET]
    cdef const Tensor *idx = &call.tensors[IDX]
    cdef int status = (
        expect_cloud(target, target.shape[0], "(B, N, 3)")
        or expect_cloud(&call.tensors[SOURCE], target.shape[0], "(B, M, 3)")
        or expect_axes(idx, 3, 3, "(B, N, k)")
    )
    if status:
        return status
    own.slots = call.variant or idx.shape[2]
    cdef int64_t shape[3]
    shape[:] = [target.shape[0], target.shape[1], own.slots]
    status = (
        expect_shape(first, 3, shape) or expect_shape(idx, 3, shape)
        or expect_dtype(&call.tensors[SOURCE], target.dtype) or expect_dtype(idx, GRADOPS_INT32)
        or expect_dtype(first, GRADOPS_INT32 if own.in_ball else target.dtype)
        or plan_forest(&own.forest, call, SOURCE, 100.0 * idx.count)
    )
    own.tasks = Tasks(0, 1, 0, 0)
    if status or not idx.count:
        return status
    own.kept = clip(call.tensors[SOURCE].shape[1], 1, own.slots)
    cdef Forest *forest = &own.forest
    cdef int64_t most = clip(TASK_SLOTS // own.slots, 1, QUERIES)
    own.queries = cut_range(shape[1], shape[0], most, 1, forest.threads, 100.0 * idx.count)
    own.pieces = ceil_div(target.shape[1], own.queries)
    cdef double size = own.kept * sizeof(Found) + (0 if own.in_ball else 8.0 * most * own.slots)
    own.tasks = Tasks(shape[0] * own.pieces, forest.threads, round_up(<int64_t>size, LINE), 0)
    size = <double>min(forest.threads, shape[0] * shape[1]) * own.tasks.scratch_bytes
    forest.trees_at = <int64_t>min(size, 1e18)
    plan.workspace_bytes = size + <double>forest.batches * forest.tree_bytes
    return GRADOPS_OK


cdef double least_square(double radius) noexcept nogil:
    """The least number whose rounded root reaches the radius, as knn's distance would."""
    cdef double square = radius * radius
    while square and sqrt(nextafter(square, 0)) >= radius:
        square = nextafter(square, 0)
    return square if sqrt(square) >= radius else nextafter(square, INFINITY)


cdef public int plan_ball_query(const Call *call, Plan *plan) noexcept nogil:
    cdef const gradops_ball_desc *ball = <const gradops_ball_desc *>call.parameters
    cdef SearchPlan *own = <SearchPlan *>plan.room
    if not ball.radius >= 0:
        return fail(GRADOPS_ERROR_VALUE, "radius is %g, expected 0 or more", ball.radius)
    if not 0 <= ball.min_radius <= ball.radius:
        return fail(
            GRADOPS_ERROR_VALUE, "min_radius is %g, expected 0 up to the radius, %g",
            ball.min_radius, ball.radius,
        )
    cdef double least = nextafter(0, 1)  # a distance of 0 always counts
    own.inner[:] = [least_square(ball.min_radius), ball.min_radius]
    own.outer[:] = [max(least_square(ball.radius), least), max(ball.radius, least)]
    return plan_search(call, plan)
