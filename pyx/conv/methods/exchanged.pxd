from pyx.conv.correlation cimport Correlation


cdef extern void exchange_operands(Correlation *) noexcept nogil
