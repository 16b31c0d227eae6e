from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.base.reduction cimport Reduction
from pyx.base.threads cimport Tasks
from pyx.scatter.entries cimport ChannelCut, Indexing


# The tables, in one precision.
cdef struct Tables:
    ChannelCut blocks
    Reduction reduction  # with no bytes of sums if they are the result
    bint are_narrow  # then narrow.pyx fills them

cdef struct TablesPlan:
    Tables plain, wide
    Tasks counting
    int64_t counters  # a power of two

cdef extern double plan_tables(
    TablesPlan *, const Call *, const Indexing *, double room, bint has_wide
) noexcept nogil
cdef extern bint has_crowded_rows(const Call *, const Indexing *, const TablesPlan *) noexcept nogil
cdef extern bint run_tables(const Call *, const Indexing *, const Tables *) noexcept nogil


cdef inline int64_t most_slabs(const Indexing *sizes, int64_t lanes, int64_t blocks) noexcept nogil:
    """A slab has terms enough to pay for clearing and adding its table."""
    cdef int64_t terms = sizes.points // sizes.sources * sizes.fan  # of a row
    return max(terms // max(lanes, 4), 1 + (blocks == 1 and terms >= 3))
