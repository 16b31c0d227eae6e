from libc.stdint cimport int64_t, uint64_t

from pyx.base.dtypes cimport index
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View, X, Z


# Turns an index into the offset of a cell in a plane.
cdef struct Cells:
    int64_t count
    bint flat  # the cells are evenly spaced, strides[2] apart
    int64_t width, area
    int64_t strides[3]

# Index `first` names row 0 of its channel. One that is out of range names the last, so no index is
# unsafe, even if another thread changes it after the check.
cdef struct Numbering:
    int64_t first, last, per_channel


cdef extern int check_indices(const Tensor *indices, int64_t bound, int threads) noexcept nogil
cdef extern void list_rows(int64_t *, const View *, Numbering, bint channels_first) noexcept nogil
cdef extern Cells cells_in(const View *view) noexcept nogil


cdef inline int64_t cell_offset(const Cells *cells, int64_t cell) noexcept nogil:
    if cells.flat:
        return cell * cells.strides[2]
    return (
        cell // cells.area * cells.strides[0]
        + cell % cells.area // cells.width * cells.strides[1]
        + cell % cells.width * cells.strides[2]
    )


cdef inline View plane_starts(const View *planes, const View *like) noexcept nogil:
    """A view with the shape of `like`, each of whose elements is cell 0 of its channel."""
    cdef View starts = planes[0]
    cdef int axis
    for axis in range(Z, X + 1):
        starts.shape[axis], starts.strides[axis] = like.shape[axis], 0
    return starts


cdef inline uint64_t sign_if_outside(index value, uint64_t last) noexcept nogil:
    """The top bit is set unless 0 <= value <= last. Or-ing these together needs no branch."""
    return <uint64_t><int64_t>value | (last - <uint64_t><int64_t>value)
