from libc.stdint cimport uint8_t

from pyx.base.boxes cimport Box
from pyx.norm.norm cimport Norm


cdef extern void find_factors(
    const Norm *, const Box *block, double[:, ::1] sums, uint8_t *scratch, bint stores
) noexcept nogil
cdef extern void store_parameter_gradients(const Norm *) noexcept nogil
