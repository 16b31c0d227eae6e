from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling
from pyx.base.kernels cimport Kernels
from pyx.base.reduction cimport Reduction
from pyx.conv.correlation cimport Blocking, Correlation
from pyx.conv.patch cimport Patch


cdef struct Direct:
    const Kernels *kernels
    Correlation whole
    bint lanewise  # the lanes hold groups, where otherwise they hold columns
    bint interleaved  # the source's channels are adjacent in memory
    double cycles
    Tiling chunks
    Blocking blocking
    Patch patch
    int64_t panel_lanes, term_stride, panel_stride, panels_size  # of one chunk of the filter
    int64_t pass_terms  # the most to sum in registers
    bint keeps_filter  # all its chunks stay packed, for the thread's next block
    int64_t sums_stride  # between rows
    int64_t patch_at, panels_at, rows_at, terms_at, ahead_at  # in a thread's scratch
    Reduction reduction


cdef extern void sum_direct_chunks(
    const void *plan, int64_t block, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil
cdef extern void store_direct_block(
    const void *plan, int64_t block, char *sums, char *spare
) noexcept nogil
