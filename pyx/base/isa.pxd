from libc.stdint cimport int64_t

from pyx.headers cimport Kernels, Tuning


cdef extern void choose_instruction_set() noexcept nogil
cdef extern int check_instruction_set() noexcept nogil
cdef extern const Kernels *kernels_for(int dtype) noexcept nogil
cdef extern const Kernels *kernels_for_pairs() noexcept nogil
cdef extern Tuning *tuning "gradops_private_tuning"() noexcept nogil


cdef inline int64_t piece_lanes(const Kernels *kernels) noexcept nogil:
    """The shortest run that the data movers handle as a vector."""
    return 16 // kernels.itemsize
