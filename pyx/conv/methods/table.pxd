from pyx.conv.method cimport Method


cdef enum:
    METHODS = 12

ctypedef int MethodSet  # a bit for each row of the table


cdef extern void list_methods() noexcept nogil
cdef extern const Method *method_at(int index) noexcept nogil
cdef extern MethodSet methods_of(int algorithm) noexcept nogil
cdef extern MethodSet forced_methods() noexcept nogil
