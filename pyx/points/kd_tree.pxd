from libc.stdint cimport int32_t, int64_t


cdef struct Point:
    double at[3]
    int32_t index

cdef struct Node:
    double low[3]
    double high[3]
    int32_t lowest_index

# A balanced tree. Node 1 is the root, and node n has the children 2n and 2n + 1.
cdef struct Tree:
    Point *points
    Node *nodes
    int64_t count
    int depth  # of the leaves

# The three best so far, ascending.
cdef struct Nearest:
    double squared[3]
    int32_t index[3]


cdef extern int tree_depth(int64_t count) noexcept nogil
cdef extern void build_node(const Tree *tree, int level, int64_t position) noexcept nogil
cdef extern Nearest find_nearest(const Tree *tree, const double *target) noexcept nogil
