from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation


cdef extern void finish_sums(const Correlation *, const View *sums, char *spare) noexcept nogil
cdef extern void store_addends(const Correlation *) noexcept nogil
cdef extern void finish_padding(const Correlation *, bint is_all) noexcept nogil
