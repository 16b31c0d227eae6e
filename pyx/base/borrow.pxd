# Typed memoryviews of memory that the caller owns.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t

from pyx.base.dtypes cimport Bfloat, Bits128, Half, real
from pyx.base.view cimport CHANNEL, View


ctypedef fused element:
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Bits128
    Half
    Bfloat
    float
    double

cdef extern from "glue/memoryview.h" nogil:
    uint8_t[:, ::1] borrow_scratch "BORROW_ROWS"(uint8_t *data, int64_t rows, int64_t length)
    real[:, ::1] borrow_rows "BORROW_ROWS"(real *data, int64_t rows, int64_t length)
    element[:, :, :, :] grid_at "BORROW_GRID"(element *, const int64_t *shape, const int64_t *)


cdef inline element[:, :, :, :] borrow_grid(element *like, const View *view) noexcept nogil:
    """The axes (CHANNEL, Z, Y, X) of a view. Only the type of `like` matters."""
    return grid_at(<element *>view.data, &view.shape[CHANNEL], &view.strides[CHANNEL])
