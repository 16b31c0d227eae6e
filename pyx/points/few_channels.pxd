from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.points.entries cimport Interpolation, Rows


cdef extern void scatter_singles(
    const Call *, const Interpolation *, const Rows *, int64_t first, int64_t end
) noexcept nogil
