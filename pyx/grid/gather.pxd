from pyx.grid.grid cimport Grid


cdef extern void gather_points(const Grid *) noexcept nogil
