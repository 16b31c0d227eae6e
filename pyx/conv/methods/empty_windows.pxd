from libc.stdint cimport int64_t

from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation
from pyx.conv.patch cimport Patch
from pyx.headers cimport EmptyWindows


cdef extern int64_t empty_windows_bytes(int64_t results, int64_t taps) noexcept nogil
cdef extern EmptyWindows list_windows(
    const Correlation *block, const Patch *, char *memory
) noexcept nogil
cdef extern void list_taps(EmptyWindows *, const Correlation *chunk, const Patch *) noexcept nogil
cdef extern void clear_empty_results(
    const EmptyWindows *, const Correlation *block, const View *sums
) noexcept nogil
