from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job, Layout


cdef extern void lay_out_filter(
    Layout *, const Correlation *, int64_t panel_columns, int64_t panel_bytes, int64_t most_kept
) noexcept nogil
cdef extern double count_packings(const Layout *, const Correlation *) noexcept nogil
cdef extern void pack_whole_filter(const Job *, const Call *) noexcept nogil
cdef extern char *packed_panels(const Job *, const Block *, int64_t, char *scratch) noexcept nogil
cdef extern char *panels_for(const Job *, const Block *, int64_t, char *scratch) noexcept nogil
cdef extern void forget_panels(char *scratch) noexcept nogil
