from libc.stdint cimport int64_t

from pyx.base.view cimport AXES, View
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job
from pyx.conv.patch cimport Patch, PatchState


cdef struct Direct:
    bint lanewise  # the lanes hold groups, where otherwise they hold columns
    bint skips_zeros  # where a chunk has enough of them
    bint interleaved  # the source's channels are adjacent in memory
    Patch patch
    int64_t panel_lanes, term_stride, panel_stride, panels_size  # of one chunk of the filter
    int64_t pass_terms  # the most to sum in registers
    bint keeps_filter  # all its chunks stay packed, for the thread's next block
    int64_t sums_stride  # between rows
    int64_t patch_at, panels_at, rows_at, terms_at, targets_at, ahead_at, sparse_at  # in scratch

# The box that a table of offsets lists.
cdef struct Listed:
    int64_t sizes[AXES]
    int64_t strides[AXES]

cdef struct DirectState:
    PatchState patch
    Listed listed_rows, listed_terms, listed_targets
    int64_t kept_filter  # its filter_number plus one, once all its chunks are packed
    bint started, panels_used


cdef extern void sum_direct(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern void pack_direct(const Job *, const Correlation *, char *, char *) noexcept nogil
cdef extern View view_direct(const Job *, const Block *, char *sums) noexcept nogil
