# Finds the nearest points of a k-d tree, or the lowest indices in a ball, exactly.
#
# The two are one search, in which all points of a ball tie. A node that cannot beat the worst of
# the best so far is skipped. Those are kept in order if they are few, and else as a heap. A few of
# a ball are only listed, and sorted when the list is full.

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, uint64_t

from pyx.base.numbers cimport trailing_zeros
from pyx.headers cimport Distances
from pyx.points.kd_tree cimport (
    Node, Twig, is_leaf, measure, measure_gap, measure_twig, precedes, twig_at,
)


cdef inline bint is_better(Found a, Found b) noexcept nogil:
    return precedes(a.measure, a.index, b.measure, b.index)


cdef inline void sift_down(Found *heap, int64_t count, Found point) noexcept nogil:
    cdef int64_t slot = 0, child = 1
    while child < count:
        child += (child + 1 < count) & is_better(heap[child], heap[min(child + 1, count - 1)])
        if not is_better(point, heap[child]):
            break
        heap[slot], slot, child = heap[child], child, 2 * child + 1
    heap[slot] = point


cdef inline void offer(Search *s, Found point) noexcept nogil:
    cdef Found *found = s.found
    cdef int64_t slot = min(s.filled, s.count - 1)
    if not is_better(point, s.worst):
        return
    if s.count > FEW_FOUND:
        sift_down(found, s.count, point)
        s.worst = found[0]
        return
    while slot and is_better(point, found[slot - 1]):
        found[slot] = found[slot - 1]
        slot -= 1
    found[slot] = point
    s.filled, s.worst = s.filled + 1, found[s.count - 1]


cdef void start_search(Search *s) noexcept nogil:
    cdef int64_t slot
    s.filled, s.worst = 0, Found(INFINITY, INT32_MAX)
    for slot in range(s.count):
        s.found[slot] = s.worst


cdef void sort_found(Search *s) noexcept nogil:
    cdef int64_t end
    cdef Found last
    if s.count <= FEW_FOUND:  # so few are kept in order
        return
    for end in range(s.count - 1, 0, -1):
        last, s.found[end] = s.found[end], s.found[0]
        sift_down(s.found, end, last)


cdef void sort_listed(Search *s) noexcept nogil:
    """Keeps the lowest. Counting the lower ones of each has no branch, and vectorizes."""
    cdef int32_t at, other, rank, index, filled = <int32_t>s.filled
    for at in range(filled):
        rank, index = 0, s.listed[at]
        for other in range(filled):
            rank += s.listed[other] < index
        if rank < s.count:
            s.found[rank].index = index
    s.filled, s.worst.index = min(s.filled, s.count), s.found[s.count - 1].index
    for at in range(s.filled):
        s.listed[at] = s.found[at].index


cdef inline void search_leaf(Search *s, const Node *leaf, bint in_ball) noexcept nogil:
    cdef double measures[MOST_DISTANCES]
    cdef Distances distances = Distances(NULL, s.target, 0, 0, NULL, &measures[0])
    cdef int64_t at, first = leaf.first
    cdef uint64_t near
    cdef Twig twig
    while first < leaf.end:
        twig = twig_at(s.tree, first, leaf.end)
        distances.points, distances.count = twig.coordinates, twig.count
        distances.bound = s.outer if in_ball else s.worst.measure
        near = measure_twig(s.kernels, &distances, s.extreme)
        while near:
            at, near = trailing_zeros(near), near & near - 1
            if not in_ball:
                offer(s, Found(measures[at], twig.indices[at]))
            elif not s.inner <= measures[at] < s.outer and measures[at]:
                continue
            elif s.count > FEW_FOUND:
                offer(s, Found(0, twig.indices[at]))
            else:
                s.listed[s.filled] = twig.indices[at]
                s.filled += twig.indices[at] < s.worst.index
        if in_ball and s.filled > s.count + SPARE_LISTED:
            sort_listed(s)
        first += twig.count


cdef void visit_nearest(Search *s, int64_t node) noexcept nogil:
    if is_leaf(s.tree, node):
        search_leaf(s, &s.tree.nodes[node], False)
        return
    cdef const Node *children = &s.tree.nodes[2 * node]
    cdef double gaps[2]
    gaps[0] = measure_gap(&children[0], s.target, s.extreme)
    gaps[1] = measure_gap(&children[1], s.target, s.extreme)
    cdef int turn, child, nearer = gaps[1] < gaps[0]
    for turn in range(2):
        child = nearer ^ turn
        if is_better(Found(gaps[child], children[child].lowest_index), s.worst):
            visit_nearest(s, 2 * node + child)


cdef void find_nearest(Search *s) noexcept nogil:
    start_search(s)
    visit_nearest(s, 1)
    sort_found(s)


cdef inline bint may_reach(const Search *s, const Node *node) noexcept nogil:
    """Whether a node can have a point that counts."""
    cdef double gap = measure_gap(node, s.target, s.extreme)
    if not s.inner or not gap:
        return gap < s.outer
    cdef double corner[3]
    cdef int axis
    for axis in range(3):
        corner[axis] = node.low[axis] if (
            s.target[axis] - node.low[axis] > node.high[axis] - s.target[axis]
        ) else node.high[axis]
    return gap < s.outer and measure(corner, s.target, s.extreme) >= s.inner


cdef void visit_ball(Search *s, int64_t node) noexcept nogil:
    if is_leaf(s.tree, node):
        search_leaf(s, &s.tree.nodes[node], True)
        return
    cdef const Node *children = &s.tree.nodes[2 * node]
    cdef int turn, child, lower = children[1].lowest_index < children[0].lowest_index
    for turn in range(2):
        child = lower ^ turn
        if children[child].lowest_index < s.worst.index and may_reach(s, &children[child]):
            visit_ball(s, 2 * node + child)


cdef void find_in_ball(Search *s) noexcept nogil:
    start_search(s)
    visit_ball(s, 1)
    if s.count <= FEW_FOUND:
        sort_listed(s)
    sort_found(s)
