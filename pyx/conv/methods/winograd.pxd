from libc.stdint cimport int64_t

from pyx.base.view cimport AXES, ROW, View, X
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job
from pyx.conv.patch cimport Patch, PatchState


cdef enum:
    POINTS = 6  # along a tiled axis, or up to two fewer

# The results or the filter cells that one tile has along an axis: so many teeth, `gap` apart.
# `gap` tiles interleave to fill a period. A plain axis has one tooth on both sides.
cdef struct Comb:
    int64_t teeth, gap

# One operand on its way from an array, through a patch, to [point][block][tile][lane].
cdef struct Operand:
    Patch patch  # of `patch.lanes` channels at a time
    int other_axis  # of channels, which is not in the lanes
    int64_t block_lanes, block_stride, point_stride
    int64_t patch_at, origins_at, points_at  # in a thread's scratch

cdef struct Winograd:
    Comb results[AXES]
    Comb filters[AXES]
    int64_t points
    Operand source, filter
    bint keeps_filter  # all its chunks stay transformed, for the thread's next block
    int64_t sums_stride, products_stride  # between rows, and between points
    int64_t products_at, rows_at, terms_at, ahead_at, windows_at

cdef struct WinogradState:
    PatchState source, filter
    bint started
    int64_t kept_filter  # its filter_number plus one, once all its chunks are transformed


cdef extern void sum_winograd(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern void pack_winograd(const Job *, const Correlation *, char *, char *) noexcept nogil
cdef extern View view_winograd(const Job *, const Block *, char *sums) noexcept nogil


cdef inline int64_t period_of(Comb comb) noexcept nogil:
    return comb.teeth * comb.gap


cdef inline int64_t count_tiles(Comb comb, int64_t cells) noexcept nogil:
    """The tiles that start within so many cells."""
    return cells // period_of(comb) * comb.gap + min(cells % period_of(comb), comb.gap)


cdef inline int64_t count_all_tiles(const Comb *combs, const int64_t *sizes) noexcept nogil:
    """Of a block's rows or a chunk's terms."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(ROW, X + 1):
        count *= count_tiles(combs[axis], sizes[axis])
    return count


cdef inline int64_t count_points(const Winograd *own, int axis) noexcept nogil:
    return own.results[axis].teeth + own.filters[axis].teeth - 1
