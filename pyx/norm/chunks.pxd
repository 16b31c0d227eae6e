from libc.stdint cimport int64_t, uint8_t

from pyx.base.boxes cimport Box
from pyx.headers cimport Channels
from pyx.norm.norm cimport Norm


cdef extern bint find_chunk(Box *, const Norm *, const Box *block, int64_t number) noexcept nogil
cdef extern Channels open_chunk(const Norm *, const Box *, uint8_t *scratch) noexcept nogil
cdef extern void map_chunk(const Norm *, const Box *block, const Box *, uint8_t *) noexcept nogil


cdef inline char *factor_at(
    const Norm *norm, uint8_t *scratch, int row, int64_t slot
) noexcept nogil:
    return <char *>scratch + norm.layout.factors_at + (
        row * norm.layout.factors_bytes + slot * norm.kernels.itemsize
    )
