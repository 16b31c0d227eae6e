from pyx.base.call cimport Call
from pyx.grid.grid cimport Grid


cdef extern void gather_points(const Grid *, const Call *) noexcept nogil
