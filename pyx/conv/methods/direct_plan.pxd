from libc.stdint cimport int64_t

from pyx.base.cutter cimport Sides
from pyx.base.numbers cimport LINE, odd_lines
from pyx.base.view cimport cells_of
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Layout, Limits


cdef enum:
    FEWEST_ROWS = 96  # in a block; below this, packing shows
    CHUNK_TERMS = 512  # also the most that are summed in registers


cdef extern Limits direct_limits(const Layout *, Sides most, Sides small, Sides unit) noexcept nogil
cdef extern void size_blocks(Layout *, const Correlation *, Sides *size) noexcept nogil
cdef extern void lay_out_scratch(
    Layout *, const Correlation *, int64_t columns, int64_t terms
) noexcept nogil
cdef extern double overhead_cycles(const Layout *, const Correlation *) noexcept nogil


cdef inline bint is_wide(const Correlation *c) noexcept nogil:
    """Whether i counts positions and j taps, as it does in all but a weight gradient."""
    return cells_of(&c.result) > cells_of(&c.filter)


cdef inline int64_t uncrowded(int64_t stride) noexcept nogil:
    """Pads a stride that is long enough to crowd a few sets of the cache."""
    return odd_lines(stride) if stride >= 4 * LINE else stride
