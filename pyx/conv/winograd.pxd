from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling
from pyx.base.kernels cimport Kernels
from pyx.base.reduction cimport Reduction
from pyx.conv.correlation cimport Blocking, Correlation
from pyx.conv.patch cimport Patch


cdef enum:
    POINTS = 6  # along a tiled axis

# One operand on its way from an array, through a patch, to [point][block][tile][lane].
cdef struct Operand:
    Patch patch  # of `patch.lanes` channels at a time
    int64_t block_lanes, block_stride, point_stride
    int64_t patch_at, origins_at, points_at  # in a thread's scratch

cdef struct Winograd:
    const Kernels *kernels
    Correlation whole
    double cycles
    # Along z, y and x: the filter cells in a tile, and the results. Both are 1 on a plain axis.
    int64_t tile[3]
    int64_t results[3]
    int64_t points
    Tiling chunks
    Blocking blocking
    Operand source, filter
    int64_t sums_stride, products_stride  # between rows, and between points
    int64_t products_at, rows_at, terms_at
    Reduction reduction


cdef extern void sum_winograd_chunks(
    const void *plan, int64_t block, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil
cdef extern void store_winograd_block(
    const void *plan, int64_t block, char *sums, char *spare
) noexcept nogil


cdef inline int64_t interleave(const Winograd *plan, int axis) noexcept nogil:
    """A dilated axis holds this many tiles between one another, each with cells so far apart."""
    return plan.whole.result_step[axis] if plan.tile[axis] > 1 else 1


cdef inline int64_t count_tiles(const Winograd *plan, int axis, int64_t cells) noexcept nogil:
    """The tiles that start within so many filter cells."""
    cdef int64_t period = plan.tile[axis] * interleave(plan, axis)
    return cells // period * interleave(plan, axis) + min(cells % period, interleave(plan, axis))
