# The k-d tree behind every search of a cloud.
#
# Each node knows its bounding box and its lowest index, so a search can skip a node on a tie too,
# and repeated points do not make it quadratic.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport INT32_MAX
from libc.string cimport memcpy

from pyx.base.numbers cimport next_random


cdef enum:
    LEAF_POINTS = 40  # at most, on average


cdef int tree_depth(int64_t count) noexcept nogil:
    cdef int depth = 0
    while count >> depth > LEAF_POINTS:
        depth += 1
    return depth


cdef double scaled_distance(const double *a, const double *b) noexcept nogil:
    """A power of two brings the squares into range, and changes none of their digits."""
    cdef double x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2]
    cdef double largest = max(fabs(x), fabs(y), fabs(z))
    cdef double scale = 2.0 ** -600 if largest > 1e150 else 2.0 ** 600 if largest < 1e-130 else 1
    x, y, z = x * scale, y * scale, z * scale
    return sqrt(x * x + y * y + z * z) / scale


cdef uint64_t measure_twig(
    const Kernels *kernels, const Distances *twig, bint extreme
) noexcept nogil:
    """Measures each point, and returns a bit for each one that is within its bound."""
    if not extreme:
        return kernels.measure_points(twig)
    cdef double point[3]
    cdef uint64_t near = 0
    cdef int64_t at, axis
    for at in range(twig.count):
        for axis in range(3):
            point[axis] = twig.points[axis * twig.count + at]
        twig.measures[at] = scaled_distance(point, twig.target)
        if twig.measures[at] <= (twig.bounds[at] if twig.bounds else twig.bound):
            near |= <uint64_t>1 << at
    return near


cdef int64_t partition(Point *points, int64_t count, int64_t pivot_at, int axis) noexcept nogil:
    """Returns where the pivot ends up."""
    cdef Point point, pivot = points[pivot_at]
    cdef double key = pivot.at[axis]
    cdef int64_t at, smaller = 0
    cdef bint is_smaller
    points[pivot_at] = points[count - 1]
    for at in range(count - 1):  # always swaps, to have no branch
        is_smaller = precedes(points[at].at[axis], points[at].index, key, pivot.index)
        point = points[at]
        points[at] = points[smaller]
        points[smaller] = point
        smaller += is_smaller
    points[count - 1] = points[smaller]
    points[smaller] = pivot
    return smaller


cdef int64_t split(Point *points, int64_t count, int axis) noexcept nogil:
    """Near the median, which it takes from a sample. That is pseudo-random, so sorted input is no
    worse than any other."""
    cdef int64_t at, other, samples = <int64_t>sqrt(count) | 1
    cdef uint64_t state = count
    if count < 9:
        return partition(points, count, count // 2, axis) if count else 0
    for at in range(samples):
        other = at + <int64_t>(<uint64_t>next_random(&state) * (count - at) >> 32)
        points[at], points[other] = points[other], points[at]
    cdef int64_t first = 0, end = samples
    while end - first > 1:  # quickselect
        at = first + partition(&points[first], end - first, (end - first) // 2, axis)
        first, end = at + 1 if at <= samples // 2 else first, at if at >= samples // 2 else end
    return partition(points, count, samples // 2, axis)


cdef void make_twigs(const Tree *tree, int64_t first, int64_t end) noexcept nogil:
    cdef Point points[MOST_DISTANCES]
    cdef Twig twig
    cdef int64_t at
    cdef int axis
    while first < end:
        twig = twig_at(tree, first, end)
        memcpy(points, twig.coordinates, twig.count * sizeof(Point))
        for at in range(twig.count):
            twig.indices[at] = points[at].index
            for axis in range(3):
                twig.coordinates[axis * twig.count + at] = points[at].at[axis]
        first += twig.count


cdef void build_node(const Tree *tree, int level, int64_t position) noexcept nogil:
    """Bounds a node whose parent is built, and shares its points out between its children."""
    cdef int64_t at, number = (<int64_t>1 << level) + position
    cdef Node node
    cdef int axis, widest = 0
    node.first = tree.nodes[number].first if level else 0
    node.end = tree.nodes[number].end if level else <int32_t>tree.count
    node.lowest_index = INT32_MAX
    for axis in range(3):
        node.low[axis], node.high[axis] = INFINITY, -INFINITY
    for at in range(node.first, node.end):
        node.lowest_index = min(node.lowest_index, tree.points[at].index)
        for axis in range(3):
            node.low[axis] = min(node.low[axis], tree.points[at].at[axis])
            node.high[axis] = max(node.high[axis], tree.points[at].at[axis])
    tree.nodes[number] = node
    if level == tree.depth:
        make_twigs(tree, node.first, node.end)
        return
    for axis in range(1, 3):
        if node.high[axis] - node.low[axis] > node.high[widest] - node.low[widest]:
            widest = axis
    cdef Node *children = &tree.nodes[2 * number]
    children[0].first, children[1].end = node.first, node.end
    children[0].end = children[1].first = node.first + <int32_t>split(
        &tree.points[node.first], node.end - node.first, widest
    )
