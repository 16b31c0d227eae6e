from libc.stdint cimport int64_t

from pyx.base.numbers cimport LINE, odd_lines
from pyx.base.view cimport cells_of
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Layout


cdef enum:
    FEWEST_ROWS = 96  # in a block, unless threads would be idle; below this, packing shows
    CHUNK_TERMS = 512  # also the most that are summed in registers

# The rows and the lanes of a block.
cdef struct BlockSize:
    int64_t rows, lanes

# Cuts even blocks of at most this size, and sizes their sums and their patch.
ctypedef void (*SizeBlocks)(Layout *layout, const Correlation *c, BlockSize most) noexcept nogil


cdef extern void size_blocks(Layout *, const Correlation *, BlockSize most) noexcept nogil
cdef extern void cut_blocks(
    Layout *, const Correlation *, SizeBlocks, BlockSize most, int64_t fewest_lanes, int threads
) noexcept nogil
cdef extern void cut_direct_slabs(Layout *, double cycles) noexcept nogil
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
