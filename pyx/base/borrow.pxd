# Typed memoryviews of memory that the caller owns. A fused extern function would get a mangled
# name, so each macro is declared once per element type.

from libc.stdint cimport int16_t, int32_t, int64_t, int8_t, uint16_t, uint32_t, uint64_t, uint8_t

from pyx.base.dtypes cimport Bfloat, Bits128, Half, real
from pyx.base.view cimport CHANNEL, View


ctypedef const int64_t *Sizes

cdef extern from "glue/memoryview.h" nogil:
    uint8_t[:, ::1] borrow_scratch "BORROW_ROWS"(uint8_t *, int64_t, int64_t)
    float[:, ::1] float_rows "BORROW_ROWS"(float *, int64_t, int64_t)
    double[:, ::1] double_rows "BORROW_ROWS"(double *, int64_t, int64_t)

    int8_t[:, :, :, :] int8_grid "BORROW_GRID"(char *, Sizes, Sizes)
    int16_t[:, :, :, :] int16_grid "BORROW_GRID"(char *, Sizes, Sizes)
    int32_t[:, :, :, :] int32_grid "BORROW_GRID"(char *, Sizes, Sizes)
    int64_t[:, :, :, :] int64_grid "BORROW_GRID"(char *, Sizes, Sizes)
    uint8_t[:, :, :, :] uint8_grid "BORROW_GRID"(char *, Sizes, Sizes)
    uint16_t[:, :, :, :] uint16_grid "BORROW_GRID"(char *, Sizes, Sizes)
    uint32_t[:, :, :, :] uint32_grid "BORROW_GRID"(char *, Sizes, Sizes)
    uint64_t[:, :, :, :] uint64_grid "BORROW_GRID"(char *, Sizes, Sizes)
    Bits128[:, :, :, :] bits128_grid "BORROW_GRID"(char *, Sizes, Sizes)
    Half[:, :, :, :] half_grid "BORROW_GRID"(char *, Sizes, Sizes)
    Bfloat[:, :, :, :] bfloat_grid "BORROW_GRID"(char *, Sizes, Sizes)
    float[:, :, :, :] float_grid "BORROW_GRID"(char *, Sizes, Sizes)
    double[:, :, :, :] double_grid "BORROW_GRID"(char *, Sizes, Sizes)

ctypedef fused element:
    int8_t
    int16_t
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


cdef inline real[:, ::1] borrow_rows(real *data, int64_t rows, int64_t length) noexcept nogil:
    if real is float:
        return float_rows(data, rows, length)
    else:
        return double_rows(data, rows, length)


cdef inline element[:, :, :, :] borrow_grid(element *like, const View *view) noexcept nogil:
    """The axes (CHANNEL, Z, Y, X) of a view. Only the type of `like` matters."""
    cdef Sizes shape = &view.shape[CHANNEL], strides = &view.strides[CHANNEL]
    if element is int8_t:
        return int8_grid(view.data, shape, strides)
    elif element is int16_t:
        return int16_grid(view.data, shape, strides)
    elif element is int32_t:
        return int32_grid(view.data, shape, strides)
    elif element is int64_t:
        return int64_grid(view.data, shape, strides)
    elif element is uint8_t:
        return uint8_grid(view.data, shape, strides)
    elif element is uint16_t:
        return uint16_grid(view.data, shape, strides)
    elif element is uint32_t:
        return uint32_grid(view.data, shape, strides)
    elif element is uint64_t:
        return uint64_grid(view.data, shape, strides)
    elif element is Bits128:
        return bits128_grid(view.data, shape, strides)
    elif element is Half:
        return half_grid(view.data, shape, strides)
    elif element is Bfloat:
        return bfloat_grid(view.data, shape, strides)
    elif element is float:
        return float_grid(view.data, shape, strides)
    else:
        return double_grid(view.data, shape, strides)
