from libc.stdint cimport int64_t

from pyx.base.view cimport AXES, ROW, View, X, scalar_view
from pyx.conv.combs cimport Comb, count_tiles
from pyx.conv.correlation cimport Correlation, correlation_of
from pyx.conv.method cimport Block, Job, Powers
from pyx.conv.patch cimport Patch, PatchState
from pyx.conv.product cimport Lookahead


cdef enum:
    POINTS = 6  # along a tiled axis, or up to two fewer

# One operand on its way from an array, through a patch, to [point][block][tile][lane]. The source
# has its tiles' powers in the place of one more point, and so do the products.
cdef struct Operand:
    Patch patch  # of `patch.lanes` channels at a time
    int other_axis  # the one of its two channel axes that is not in the lanes
    int64_t block_lanes, block_stride, point_stride
    int64_t patch_at, origins_at  # in a thread's scratch

cdef struct Winograd:
    Comb results[AXES]
    Comb filters[AXES]
    int64_t points
    Operand source, filter
    int64_t sums_stride, products_stride  # between rows, and between points
    int64_t points_at, products_at, rows_at, terms_at, ahead_at
    int64_t powers_at  # in a block's sums

cdef struct WinogradState:
    PatchState source, filter
    Lookahead ahead


cdef extern void sum_winograd(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern void pack_winograd(const Job *, const Correlation *, char *, char *) noexcept nogil
cdef extern View view_winograd(const Job *, const Block *, char *sums) noexcept nogil
cdef extern Powers view_winograd_powers(const Job *, const Block *, char *sums) noexcept nogil


cdef inline Correlation filter_as_source(const Correlation *c) noexcept nogil:
    """Returns a correlation that reads each cell of the filter once, so that it can be a patch."""
    return correlation_of(c.filter, c.filter, scalar_view(NULL, 0))


cdef inline int64_t count_all_tiles(const Comb *combs, const int64_t *sizes) noexcept nogil:
    """Counts the rows of a block's products, or the terms of a chunk's."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(ROW, X + 1):
        count *= count_tiles(combs[axis], sizes[axis])
    return count


cdef inline int64_t count_points(const Winograd *own, int axis) noexcept nogil:
    return own.results[axis].teeth + own.filters[axis].teeth - 1
