from libc.stdint cimport int64_t

from pyx.conv.correlation cimport Correlation


cdef enum:
    MOST_LONE_SUMS = 128

cdef struct LoneSum:
    char *target
    const char *source  # at its first product
    const char *filter
    int64_t first[4]  # its products that are not padding, on the axes from TERM to X
    int64_t end[4]
    double total

cdef struct LoneSums:
    const Correlation *part
    int count
    LoneSum sums[MOST_LONE_SUMS]


cdef extern void add_lone_sum(LoneSums *, const int64_t *place, char *target) noexcept nogil
cdef extern void redo_lone_sums(LoneSums *) noexcept nogil
