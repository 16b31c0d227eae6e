from libc.stdint cimport int64_t, uint64_t

from pyx.base.call cimport Call
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View


# Turns an index into the offset of a cell in a plane.
cdef struct Cells:
    int64_t count
    bint flat  # the cells are evenly spaced, strides[2] apart
    int64_t width, area
    int64_t strides[3]


cdef extern int check_indices(
    const Call *, Tensor indices, int64_t bound, bint wraps
) noexcept nogil
cdef extern int report_first(const Tensor *, int64_t lowest, int64_t bound) noexcept nogil
cdef extern void list_rows(int64_t *rows, const View *indices, uint64_t last) noexcept nogil
cdef extern Cells cells_in(const View *view) noexcept nogil


cdef inline int64_t cell_offset(const Cells *cells, int64_t cell) noexcept nogil:
    if cells.flat:
        return cell * cells.strides[2]
    return (
        cell // cells.area * cells.strides[0]
        + cell % cells.area // cells.width * cells.strides[1]
        + cell % cells.width * cells.strides[2]
    )
