# A k-d tree that finds the three nearest points exactly.
#
# Points are ordered by distance and then by index. Each node knows its bounding box and its lowest
# index, so the search can skip a node on a tie too, and repeated points do not make it quadratic.

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, uint64_t


cdef enum:
    LEAF_POINTS = 12


cdef int tree_depth(int64_t count) noexcept nogil:
    cdef int depth = 0
    while count >> depth > LEAF_POINTS:
        depth += 1
    return depth


cdef inline bint precedes(
    double value, int32_t index, double other, int32_t other_index
) noexcept nogil:
    return value < other or value == other and index < other_index


cdef void split_at(Point *points, int64_t count, int64_t middle, int axis) noexcept nogil:
    """Quickselect. Pivots are pseudo-random, so sorted input is no worse than any other."""
    cdef int64_t at, smaller, first = 0, end = count
    cdef uint64_t state = count
    cdef Point pivot, point
    while end - first > 1:
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        at = first + <int64_t>(state >> 33) % (end - first)
        pivot = points[at]
        points[at] = points[end - 1]
        smaller = first
        for at in range(first, end - 1):  # always swaps, to have no branch
            point = points[at]
            points[at] = points[smaller]
            points[smaller] = point
            smaller += (point.at[axis] < pivot.at[axis]) | (
                (point.at[axis] == pivot.at[axis]) & (point.index < pivot.index)
            )
        points[end - 1] = points[smaller]
        points[smaller] = pivot
        if smaller == middle:
            return
        if smaller < middle:
            first = smaller + 1
        else:
            end = smaller


cdef void build_node(const Tree *tree, int level, int64_t position) noexcept nogil:
    """Bounds a node whose parent is built, and shares its points out between its children."""
    cdef int64_t at, first = tree.count * position >> level, end = tree.count * (
        position + 1
    ) >> level
    cdef Node node
    cdef int axis, widest = 0
    node.lowest_index = INT32_MAX
    for axis in range(3):
        node.low[axis], node.high[axis] = INFINITY, -INFINITY
    for at in range(first, end):
        node.lowest_index = min(node.lowest_index, tree.points[at].index)
        for axis in range(3):
            node.low[axis] = min(node.low[axis], tree.points[at].at[axis])
            node.high[axis] = max(node.high[axis], tree.points[at].at[axis])
    tree.nodes[(<int64_t>1 << level) + position] = node
    if level == tree.depth:
        return
    for axis in range(1, 3):
        if node.high[axis] - node.low[axis] > node.high[widest] - node.low[widest]:
            widest = axis
    split_at(
        &tree.points[first], end - first, (tree.count * (2 * position + 1) >> level + 1) - first,
        widest
    )


cdef inline double squared_distance(const double *a, const double *b) noexcept nogil:
    cdef double x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2]
    return x * x + y * y + z * z


cdef inline double squared_gap(const Node *node, const double *target) noexcept nogil:
    cdef double closest[3]
    cdef int axis
    for axis in range(3):
        closest[axis] = min(max(target[axis], node.low[axis]), node.high[axis])
    return squared_distance(closest, target)


cdef inline void offer(Nearest *nearest, double squared, int32_t index) noexcept nogil:
    cdef int slot = 2
    if not precedes(squared, index, nearest.squared[2], nearest.index[2]):
        return
    while slot and precedes(squared, index, nearest.squared[slot - 1], nearest.index[slot - 1]):
        nearest.squared[slot], nearest.index[slot] = (
            nearest.squared[slot - 1], nearest.index[slot - 1]
        )
        slot -= 1
    nearest.squared[slot], nearest.index[slot] = squared, index


cdef void search(
    const Tree *tree, const double *target, Nearest *nearest, int64_t node
) noexcept nogil:
    cdef int64_t at, leaf = node - (<int64_t>1 << tree.depth)
    if leaf >= 0:
        for at in range(tree.count * leaf >> tree.depth, tree.count * (leaf + 1) >> tree.depth):
            offer(nearest, squared_distance(tree.points[at].at, target), tree.points[at].index)
        return
    cdef const Node *children = &tree.nodes[2 * node]
    cdef double gaps[2]
    gaps[:] = [squared_gap(&children[0], target), squared_gap(&children[1], target)]
    cdef int turn, child, nearer = gaps[1] < gaps[0]
    for turn in range(2):
        child = nearer ^ turn
        if precedes(
            gaps[child], children[child].lowest_index, nearest.squared[2], nearest.index[2]
        ):
            search(tree, target, nearest, 2 * node + child)


cdef Nearest find_nearest(const Tree *tree, const double *target) noexcept nogil:
    """A slot that no point fills has the index INT32_MAX."""
    cdef Nearest nearest
    cdef int slot
    for slot in range(3):
        nearest.squared[slot], nearest.index[slot] = INFINITY, INT32_MAX
    search(tree, target, &nearest, 1)
    return nearest
