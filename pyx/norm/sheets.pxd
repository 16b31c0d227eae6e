from libc.stdint cimport int64_t

from pyx.base.tensor cimport Tensor
from pyx.headers cimport Kernels, MoveSide


# Some rows of a sheet, and some of their columns.
cdef struct Area:
    int64_t row, rows, column, columns

cdef enum Direction:
    LOAD
    STORE
    ADD  # to what the tensor holds

cdef extern MoveSide area_in_place(const Tensor *, int row_axes, Area) noexcept nogil
cdef extern void move_area(
    const Kernels *, const Tensor *, int row_axes, Area, Direction, char *stage, char *spare
) noexcept nogil
