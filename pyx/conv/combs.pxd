# A fast algorithm works on tiles. A comb is the cells that one tile has along an axis. They are
# its teeth, and lie `gap` apart, so `gap` tiles interleave to fill a period. A plain axis has one
# tooth.

from libc.stdint cimport int64_t


cdef struct Comb:
    int64_t teeth, gap


cdef inline int64_t period_of(Comb comb) noexcept nogil:
    return comb.teeth * comb.gap


cdef inline int64_t count_tiles(Comb comb, int64_t cells) noexcept nogil:
    """Counts the tiles that start within so many cells."""
    return cells // period_of(comb) * comb.gap + min(cells % period_of(comb), comb.gap)
