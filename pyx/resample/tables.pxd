from libc.stdint cimport int64_t

from pyx.headers cimport Window
from pyx.resample.modes cimport Range
from pyx.resample.resampler cimport Resampler


# The windows of some results along one axis, cut to some sources and counted from the first.
cdef struct Table:
    Range results, sources
    int64_t terms  # of all the windows
    Window *windows
    char *weights


cdef extern int64_t table_bytes(int64_t extent) noexcept nogil
cdef extern Range sources_of(const Resampler *, int axis, Range results) noexcept nogil
cdef extern void update_table(
    Table *, const Resampler *, int axis, Range results, Range sources, char *stages
) noexcept nogil
