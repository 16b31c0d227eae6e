from pyx.base.kernels cimport Kernels


cdef extern int check_instruction_set() noexcept nogil
cdef extern const Kernels *kernels_for(int dtype) noexcept nogil
cdef extern void choose_instruction_set() noexcept nogil
