from libc.stdint cimport int32_t, int64_t

from pyx.headers cimport MOST_DISTANCES, Kernels
from pyx.points.kd_tree cimport Tree


cdef enum:
    FEW_FOUND = 96
    SPARE_LISTED = 16

cdef struct Found:
    double measure  # of its distance, as kd_tree.pxd defines it
    int32_t index

# The best points so far, by distance and then index.
cdef struct Search:
    const Kernels *kernels
    const Tree *tree
    const double *target
    bint extreme  # the target or a point of the tree is
    Found *found  # `count` of them. A slot that no point fills has the index INT32_MAX.
    int64_t count
    double inner, outer  # of a ball: the measures from one up to the other count
    Found worst
    int64_t filled
    int32_t listed[FEW_FOUND + SPARE_LISTED + MOST_DISTANCES + 1]


cdef extern void find_nearest(Search *) noexcept nogil
cdef extern void find_in_ball(Search *) noexcept nogil
