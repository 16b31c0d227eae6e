# All that padding knows of its modes: along one axis, which cells each result cell comes from.
#
# But at an edge, the padded cells repeat with a period. In each period an input cell appears once
# going forward, and in the two mirroring modes once more going back.

from libc.stdint cimport INT64_MAX

from gradops.capi cimport (
    GRADOPS_PAD_EDGE, GRADOPS_PAD_REFLECT, GRADOPS_PAD_SYMMETRIC, GRADOPS_PAD_WRAP,
)
from pyx.base.numbers cimport ceil_div, clip


cdef inline int64_t modulo(int64_t value, int64_t period) noexcept nogil:
    return value % period + (period if value % period < 0 else 0)


cdef PadAxis pad_axis(int64_t mode, int64_t size, int64_t padded, int64_t low) noexcept nogil:
    if mode == GRADOPS_PAD_EDGE or size <= 1 or low == 0 and padded == size:
        return PadAxis(GRADOPS_PAD_EDGE, size, padded, clip(low, -size, padded), 1)
    cdef int64_t period = 2 * (size - (mode == GRADOPS_PAD_REFLECT))
    period = size if mode == GRADOPS_PAD_WRAP else period
    return PadAxis(mode, size, padded, low if 0 <= low <= padded else low % period, period)


cdef inline Segment one_strand(int64_t length, Strand strand) noexcept nogil:
    cdef Segment segment
    segment.length, segment.period = length, 1
    segment.strands[:] = [strand, Strand(0, 0, 0)]
    return segment


cdef Segment copied_segment(const PadAxis *axis, int64_t cell) noexcept nogil:
    """From a padded cell on. It may run past the axis."""
    cdef int64_t at = cell - axis.low
    if axis.mode != GRADOPS_PAD_EDGE:
        at = modulo(at, axis.period)
    if 0 <= at < axis.size:
        return one_strand(axis.size - at, Strand(at, 1, 1))
    if axis.mode == GRADOPS_PAD_EDGE:
        return one_strand(-at if at < 0 else axis.padded, Strand(clip(at, 0, axis.size - 1), 0, 1))
    at = axis.period - at
    return one_strand(at, Strand(at - (axis.mode == GRADOPS_PAD_SYMMETRIC), -1, 1))


cdef Segment summed_at_edge(const PadAxis *axis, int64_t cell) noexcept nogil:
    cdef int64_t at = cell + axis.low, first = max(at, 0) if cell else 0
    cdef int64_t end = min(at + 1, axis.padded) if cell < axis.size - 1 else axis.padded
    cdef int64_t length = axis.size - cell - (axis.low + axis.size < axis.padded)
    if first < at:
        length = 1
    elif at < axis.padded:
        length = min(length, -at if at < 0 else axis.padded - at)
    return one_strand(max(length, 1), Strand(first, 1, max(end - first, 0)))


cdef Strand strand_from(
    const PadAxis *axis, int64_t at, int64_t step, int64_t *length
) noexcept nogil:
    """Shortens the length to where a term enters or leaves the padded axis."""
    cdef int64_t first = modulo(at, axis.period), terms = ceil_div(axis.padded - first, axis.period)
    cdef int64_t beyond = first + terms * axis.period - axis.padded
    if step < 0:
        length[0] = min(length[0], first + 1 if terms else INT64_MAX, beyond + 1)
    else:
        length[0] = min(length[0], axis.period - (max(first, beyond) if terms else first))
    return Strand(first, step, terms)


cdef Segment summed_segment(const PadAxis *axis, int64_t cell) noexcept nogil:
    """From an input cell on."""
    if axis.mode == GRADOPS_PAD_EDGE:
        return summed_at_edge(axis, cell)
    cdef bint reflects = axis.mode == GRADOPS_PAD_REFLECT
    cdef Segment segment = one_strand(axis.size - cell - reflects, Strand(0, 0, 0))
    segment.period = axis.period
    segment.strands[0] = strand_from(axis, axis.low + cell, 1, &segment.length)
    if reflects and cell in (0, axis.size - 1):  # it is its own mirror image
        segment.length = 1
    elif axis.mode != GRADOPS_PAD_WRAP:
        segment.strands[segment.strands[0].terms > 0] = strand_from(
            axis, axis.low - cell - (not reflects), -1, &segment.length
        )
    return segment
