from pyx.conv.method cimport Method


cdef extern void list_methods() noexcept nogil
cdef extern const Method *method_at(int index) noexcept nogil
cdef extern const Method *forced_method() noexcept nogil
