from pyx.base.call cimport Call
from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation
from pyx.headers cimport Epilogue


cdef extern void finish_sums(const Correlation *, const View *sums, char *spare) noexcept nogil
cdef extern void activate_in_place(const Correlation *) noexcept nogil
cdef extern Epilogue epilogue_in_place(const Correlation *, int lane_axis) noexcept nogil
cdef extern void finish_gaps(const Correlation *, bint is_all, const Call *) noexcept nogil


cdef inline Epilogue part_of_epilogue(Epilogue e, bint is_first, bint is_last) noexcept nogil:
    """When results are summed in several goes, the first adds the bias and the last clips."""
    if not is_first:
        e.bias, e.overwrite = NULL, False
    if not is_last:
        e.bounds = NULL
    return e
