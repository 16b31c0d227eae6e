from libc.stdint cimport int64_t, uint16_t

from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation


cdef enum:
    MOST_PLANE_VECTORS = 16  # on larger planes the stencil's own slides are faster
    PLANE_MASKS_BYTES = 6 * 2 * MOST_PLANE_VECTORS


cdef extern bint has_whole_planes(const Correlation *, const int64_t *chunk) noexcept nogil
cdef extern void sum_whole_planes(
    const Correlation *, int64_t first, int64_t end, const View *taps, uint16_t *masks
) noexcept nogil
