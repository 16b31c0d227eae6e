from libc.stdint cimport int64_t, uint8_t

from pyx.base.boxes cimport Box
from pyx.norm.norm cimport Norm


cdef extern void load_origins(const Norm *, const Box *block, uint8_t *scratch) noexcept nogil
cdef extern void sum_chunks(
    const Norm *, const Box *block, int64_t first, int64_t end, double[:, ::1] sums, uint8_t *
) noexcept nogil
