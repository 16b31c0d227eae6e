from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

from pyx.headers cimport MOST_DISTANCES, Distances, Kernels


cdef struct Point:
    double at[3]
    int32_t index

cdef struct Node:
    double low[3]
    double high[3]
    int32_t lowest_index
    int32_t first, end  # of its points

# A nearly balanced tree. Node 1 is the root, and node n has the children 2n and 2n + 1.
cdef struct Tree:
    Point *points
    Node *nodes
    int64_t count
    int depth  # of the leaves
    bint has_extremes  # one of its points is_extreme

# Up to MOST_DISTANCES points of a leaf. In their place it has all their x's, y's, z's and indices.
cdef struct Twig:
    int64_t count
    double *coordinates
    int32_t *indices


cdef extern int tree_depth(int64_t count) noexcept nogil
cdef extern void build_node(const Tree *tree, int level, int64_t position) noexcept nogil
cdef extern double scaled_distance(const double *a, const double *b) noexcept nogil
cdef extern uint64_t measure_twig(const Kernels *, const Distances *, bint extreme) noexcept nogil


cdef inline Twig twig_at(const Tree *tree, int64_t first, int64_t end) noexcept nogil:
    cdef int64_t count = min(end - first, <int64_t>MOST_DISTANCES)
    cdef double *start = <double *>&tree.points[first]
    return Twig(count, start, <int32_t *>(start + 3 * count))


cdef inline bint is_leaf(const Tree *tree, int64_t node) noexcept nogil:
    return node >> tree.depth != 0


cdef inline bint precedes(
    double value, int32_t index, double other, int32_t other_index
) noexcept nogil:
    return (value < other) | (value == other) & (index < other_index)


cdef inline bint is_extreme(const double *point) noexcept nogil:
    """Whether the square of a distance to this point could overflow or underflow."""
    cdef int axis
    for axis in range(3):
        if fabs(point[axis]) > 1e150 or 0 < fabs(point[axis]) < 1e-130:
            return True
    return False


cdef inline double measure(const double *a, const double *b, bint extreme) noexcept nogil:
    """What points are ranked by: the squared distance, or among extreme points the distance."""
    if extreme:
        return scaled_distance(a, b)
    cdef double x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2]
    return x * x + y * y + z * z


cdef inline double measure_gap(const Node *node, const double *target, bint extreme) noexcept nogil:
    """No point of the node is nearer, even after rounding."""
    cdef double closest[3]
    cdef int axis
    for axis in range(3):
        closest[axis] = min(max(target[axis], node.low[axis]), node.high[axis])
    return measure(closest, target, extreme)
