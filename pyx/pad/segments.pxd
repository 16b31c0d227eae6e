from libc.stdint cimport int64_t


cdef struct PadAxis:
    int64_t mode, size, padded
    int64_t low  # beyond a whole period or axis, all is the same
    int64_t period  # after which the padded cells repeat; 1 at an edge

# Source cells a period apart. For the next result cell they all move by `step`.
cdef struct Strand:
    int64_t first, step, terms

# Neighbouring result cells that are each the sum of two strands. The first is the last to be empty.
cdef struct Segment:
    int64_t length, period
    Strand strands[2]


cdef extern PadAxis pad_axis(int64_t mode, int64_t size, int64_t padded, int64_t low) noexcept nogil
cdef extern Segment copied_segment(const PadAxis *, int64_t cell) noexcept nogil
cdef extern Segment summed_segment(const PadAxis *, int64_t cell) noexcept nogil


cdef inline int64_t count_terms(const Segment *segment) noexcept nogil:
    return segment.strands[0].terms + segment.strands[1].terms


cdef inline int64_t term_at(const Segment *segment, int64_t term) noexcept nogil:
    """The source cell of one of the first result cell's terms."""
    if term < segment.strands[0].terms:
        return segment.strands[0].first + term * segment.period
    return segment.strands[1].first + (term - segment.strands[0].terms) * segment.period
