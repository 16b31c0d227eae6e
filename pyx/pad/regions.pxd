from libc.stdint cimport int64_t

from pyx.base.view cimport View


cdef extern void copy_region(const View *target, const View *source) noexcept nogil
cdef extern void sum_region(const View *, const View *, const int64_t *, bint) noexcept nogil
cdef extern bint sum_whole_rows(
    const View *target, const View *source, const int64_t *sizes, int64_t low, bint accumulate
) noexcept nogil
