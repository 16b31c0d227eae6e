from libc.stdint cimport int64_t

from pyx.base.view cimport View
from pyx.headers cimport MOST_FOLD_ENDS, FoldEnd
from pyx.pad.segments cimport PadAxis, Segment


# How a dense row of the gradient is summed in one pass, if it `folds`.
cdef struct RowFold:
    bint folds
    int64_t low, count, most_terms
    FoldEnd ends[MOST_FOLD_ENDS]


cdef extern void copy_region(const View *target, const View *source) noexcept nogil
cdef extern void sum_region(const View *, const View *, const Segment *, bint) noexcept nogil
cdef extern void list_ends(RowFold *, const PadAxis *, int dtype) noexcept nogil
cdef extern bint sum_whole_rows(
    const View *target, const View *source, const Segment *, const RowFold *, bint accumulate
) noexcept nogil
