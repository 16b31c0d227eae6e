from pyx.base.call cimport Call
from pyx.grid.grid cimport Grid


cdef extern double plan_bands(Grid *) noexcept nogil
cdef extern void scatter_points(Grid *, const Call *) noexcept nogil
