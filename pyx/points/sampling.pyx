# Farthest point sampling, exactly.
#
# Each point knows its distance to the nearest sample, and each node of the k-d tree its farthest
# point. A new sample changes only the nodes that it is nearer to than that, which soon are few.
# Samples depend on each other, so once the trees are built a cloud is one task.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t, uint8_t

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_INT32, GRADOPS_OK
from pyx.base.borrow cimport borrow_grid
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.indices cimport check_indices, list_rows
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, round_up, trailing_zeros
from pyx.base.tensor cimport Tensor, expect_axes, expect_dtype, expect_shape
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport X, View, scalar_view, set_axis
from pyx.headers cimport MOST_DISTANCES, Distances, Kernels, fail
from pyx.points.forest cimport Forest, expect_cloud, grow_forest, load_points, plan_forest, tree_of
from pyx.points.kd_tree cimport Tree, Twig, is_leaf, measure_gap, measure_twig, precedes, twig_at


cdef enum:
    POINTS  # the tensors
    START
    IDX

cdef struct Farthest:
    double measure
    int32_t index
    int32_t apart  # from its x to its y
    const double *x

cdef struct Sampler:
    const Kernels *kernels
    const Tree *tree
    Farthest *farthest  # of each node
    double *nearest  # the measure of each point's distance
    double sample[3]

cdef struct SamplingPlan:
    Forest forest
    int64_t sampler_bytes


cdef inline bint is_farther(const Farthest *a, const Farthest *b) noexcept nogil:
    return precedes(b.measure, a.index, a.measure, b.index)


cdef void find_farthest(const Sampler *s, int64_t node) noexcept nogil:
    """In a leaf. An index and a place are one number, so that neither loop has a branch."""
    cdef Farthest best
    cdef int64_t at, key, place, first = s.tree.nodes[node].first
    cdef const double *nearest
    cdef Twig twig
    s.farthest[node] = Farthest(-1, 0, 0, &s.sample[0])
    while first < s.tree.nodes[node].end:
        twig, nearest = twig_at(s.tree, first, s.tree.nodes[node].end), &s.nearest[first]
        best.measure, key = 0, INT64_MAX
        for at in range(twig.count):
            best.measure = max(best.measure, nearest[at])
        for at in range(twig.count):
            place = <int64_t>twig.indices[at] << 8 | at
            key = min(key, place | <int64_t>(nearest[at] < best.measure) << 62)
        best.index, best.apart, best.x = key >> 8, twig.count, twig.coordinates + key % 256
        if is_farther(&best, &s.farthest[node]):
            s.farthest[node] = best
        first += twig.count


cdef void update_leaf(const Sampler *s, int64_t node) noexcept nogil:
    cdef double measures[MOST_DISTANCES]
    cdef Distances distances = Distances(NULL, &s.sample[0], 0, 0, NULL, &measures[0])
    cdef int64_t at, first = s.tree.nodes[node].first
    cdef bint is_stale = False
    cdef uint64_t nearer
    cdef Twig twig
    while first < s.tree.nodes[node].end:
        twig = twig_at(s.tree, first, s.tree.nodes[node].end)
        distances.points, distances.count = twig.coordinates, twig.count
        distances.bounds = &s.nearest[first]
        nearer = measure_twig(s.kernels, &distances, s.tree.has_extremes)
        while nearer:
            at, nearer = trailing_zeros(nearer), nearer & nearer - 1
            s.nearest[first + at] = measures[at]
            is_stale |= twig.indices[at] == s.farthest[node].index
        first += twig.count
    if is_stale:
        find_farthest(s, node)


cdef void visit(const Sampler *s, int64_t node, bint starts) noexcept nogil:
    """Adds the sample, or else starts with no sample at all."""
    if is_leaf(s.tree, node):
        (find_farthest if starts else update_leaf)(s, node)
        return
    cdef int64_t child
    for child in range(2 * node, 2 * node + 2):
        if starts or s.farthest[child].measure > measure_gap(
            &s.tree.nodes[child], s.sample, s.tree.has_extremes
        ):
            visit(s, child, starts)
    child = 2 * node + is_farther(&s.farthest[2 * node + 1], &s.farthest[2 * node])
    s.farthest[node] = s.farthest[child]


cdef int64_t first_sample(const Call *call, int64_t batch) noexcept nogil:
    cdef const Tensor *start = &call.tensors[START]
    if not start.dtype:
        return 0
    cdef View entry = scalar_view(start.data + batch * start.strides[0], start.dtype)
    cdef int64_t first
    list_rows(&first, &entry, call.tensors[POINTS].shape[1] - 1)
    return first


cdef int sample_cloud(
    const Call *call, const void *plan, int64_t batch, uint8_t[::1] _
) noexcept nogil:
    cdef const SamplingPlan *own = <const SamplingPlan *>plan
    cdef const Forest *forest = &own.forest
    cdef const Tensor *samples = &call.tensors[IDX]
    cdef View view = scalar_view(samples.data + batch * samples.strides[0], GRADOPS_INT32)
    set_axis(&view, X, samples.shape[1], samples.strides[1])
    cdef int32_t[:] idx = borrow_grid(<int32_t *>NULL, &view)[0, 0, 0]
    cdef char *memory = <char *>tree_of(call, forest, forest.batches) + batch * own.sampler_bytes
    cdef Sampler s
    s.tree, s.farthest = tree_of(call, forest, batch), <Farthest *>memory
    s.nearest = <double *>(s.farthest + (<int64_t>2 << forest.depth))
    s.kernels = kernels_for(GRADOPS_FLOAT64)
    cdef int64_t number, axis
    for number in range(s.tree.count):
        s.nearest[number] = INFINITY
    visit(&s, 1, True)
    idx[0] = <int32_t>first_sample(call, batch)
    load_points(s.sample, 0, &call.tensors[POINTS], batch, idx[0], 1)
    for number in range(1, idx.shape[0]):
        if s.farthest[1].measure > 0:
            visit(&s, 1, False)
        idx[number] = s.farthest[1].index
        for axis in range(3):
            s.sample[axis] = s.farthest[1].x[axis * s.farthest[1].apart]
    return 0


cdef public int run_sampling(const Call *call, const Plan *plan) noexcept nogil:
    cdef const SamplingPlan *own = <const SamplingPlan *>plan.room
    cdef int status = GRADOPS_OK
    if call.tensors[START].dtype != 0 and own.forest.batches > 0:
        status = check_indices(call, call.tensors[START], call.tensors[POINTS].shape[1], False)
    if status:
        return status
    grow_forest(call, own.forest)
    return run_tasks(sample_cloud, call, own, Tasks(own.forest.batches, own.forest.threads, 0, 0))


cdef public int plan_sampling(const Call *call, Plan *plan) noexcept nogil:
    cdef SamplingPlan *own = <SamplingPlan *>room_for(plan.room, sizeof(SamplingPlan))
    cdef const Tensor *points = &call.tensors[POINTS]
    cdef const Tensor *idx = &call.tensors[IDX]
    cdef int status = (
        expect_cloud(points, points.shape[0], "(B, M, 3)") or expect_axes(idx, 2, 2, "(B, count)")
    )
    if status:
        return status
    cdef int64_t shape[2]
    shape[:] = [points.shape[0], idx.shape[1]]
    if idx.shape[1] > points.shape[1]:
        return fail(
            GRADOPS_ERROR_VALUE, "count is %jd, expected at most the %jd points of a cloud",
            idx.shape[1], points.shape[1],
        )
    status = (
        expect_shape(idx, 2, shape) or expect_dtype(idx, GRADOPS_INT32)
        or (expect_shape(&call.tensors[START], 1, shape) if call.tensors[START].dtype else 0)
        or plan_forest(&own.forest, call, POINTS, 1000.0 * idx.count)
    )
    if status:
        return status
    own.sampler_bytes = round_up(
        (sizeof(Farthest) << own.forest.depth + 1) + points.shape[1] * sizeof(double), LINE
    )
    plan.workspace_bytes = <double>own.forest.batches * (own.forest.tree_bytes + own.sampler_bytes)
    return GRADOPS_OK
