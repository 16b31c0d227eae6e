from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.scatter.entries cimport ChannelCut, Indexing


cdef struct Sorting:
    int shift  # a band has two to this power of sources
    int64_t bands  # of a batch
    int64_t parts  # of the points, each of which one task sorts
    ChannelCut blocks
    int64_t table_bytes  # of a band's block, in float64
    int64_t cursors_at, items_at, segments_at, partials_at  # in the workspace

cdef extern double plan_sorting(Sorting *, const Call *, const Indexing *) noexcept nogil
cdef extern int run_sorting(const Call *, const Indexing *, const Sorting *) noexcept nogil
