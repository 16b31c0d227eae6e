from libc.math cimport fabs
from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memcpy

from pyx.base.boxes cimport Box
from pyx.norm.norm cimport Norm


cdef extern void load_origins(const Norm *, const Box *block, uint8_t *scratch) noexcept nogil
cdef extern void join_sums(const Norm *, double[:, ::1] sums, double[:, ::1] more) noexcept nogil
cdef extern void sum_chunks(
    const Norm *, const Box *block, int64_t first, int64_t end, double[:, ::1] sums, uint8_t *
) noexcept nogil


cdef inline double unit_for(const Norm *norm, double inverse, double mean) noexcept nogil:
    """Returns a power of two near the inverse, unless that would take the mean out of range."""
    cdef double most = 2.0 ** (100 if norm.kernels.itemsize == 4 else 900)
    cdef double unit = min(max(inverse, 1 / most), most)
    cdef uint64_t bits
    if not 0 < inverse or not fabs(mean) * unit <= most:
        return 1
    memcpy(&bits, &unit, sizeof(bits))
    bits = bits >> 52 << 52
    memcpy(&unit, &bits, sizeof(bits))
    return unit


cdef inline double size_of(double unit) noexcept nogil:
    """Returns 1 / unit by negating its exponent, as a division would hold up every small set."""
    cdef uint64_t bits
    memcpy(&bits, &unit, sizeof(bits))
    bits = (<uint64_t>2046 << 52) - bits
    memcpy(&unit, &bits, sizeof(bits))
    return unit
