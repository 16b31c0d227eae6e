# Element types: their codes, and the fused types that loops over caller's arrays are written for.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32


cdef extern from "kernels/half.h" nogil:
    float widen_float16(uint16_t half)
    float widen_bfloat16(uint16_t half)
    uint16_t narrow_float16(float value)
    uint16_t narrow_bfloat16(float value)
    float narrow_to_odd(double value)

# A dtype code is one of these times 256, plus its bits.
cdef enum:
    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2
    BFLOAT = 4
    COMPLEX = 5
    BOOL = 6

cdef struct Half:
    uint16_t bits

cdef struct Bfloat:
    uint16_t bits

cdef struct Bits128:
    uint64_t low
    uint64_t high

# What sums are kept in.
ctypedef fused real:
    float
    double

# What floats are stored as. Complex numbers are two of these.
ctypedef fused stored:
    Half
    Bfloat
    float
    double

ctypedef fused index:
    int32_t
    int64_t


cdef inline int64_t itemsize_of(int dtype) noexcept nogil:
    return dtype % 256 // 8


cdef inline bint is_complex(int dtype) noexcept nogil:
    return dtype // 256 == COMPLEX


cdef inline bint is_half(int dtype) noexcept nogil:
    return dtype == GRADOPS_FLOAT16 or dtype == GRADOPS_BFLOAT16


cdef inline int part_dtype(int dtype) noexcept nogil:
    """The dtype of the real part."""
    return FLOAT * 256 + dtype % 256 // 2 if is_complex(dtype) else dtype


cdef inline int sum_dtype(int dtype) noexcept nogil:
    return GRADOPS_FLOAT32 if is_half(dtype) else part_dtype(dtype)


cdef inline double widen(stored value) noexcept nogil:
    if stored is Half:
        return widen_float16(value.bits)
    elif stored is Bfloat:
        return widen_bfloat16(value.bits)
    else:
        return value


cdef inline double value_of(const char *cell, int dtype) noexcept nogil:
    """Reads an element of any real float dtype."""
    if dtype == GRADOPS_FLOAT32:
        return (<const float *>cell)[0]
    if dtype == GRADOPS_BFLOAT16:
        return widen((<const Bfloat *>cell)[0])
    return widen((<const Half *>cell)[0]) if dtype == GRADOPS_FLOAT16 else (<const double *>cell)[0]


cdef inline void narrow(stored *target, real value) noexcept nogil:
    """Stores value, rounded once."""
    if stored is Half:
        target.bits = narrow_float16(value if real is float else narrow_to_odd(value))
    elif stored is Bfloat:
        target.bits = narrow_bfloat16(value if real is float else narrow_to_odd(value))
    else:
        target[0] = <stored>value


cdef inline void store_value(char *cells, int64_t at, int dtype, double value) noexcept nogil:
    """Writes an element of any real float dtype."""
    if dtype == GRADOPS_FLOAT32:
        narrow(<float *>cells + at, value)
    elif dtype == GRADOPS_BFLOAT16:
        narrow(<Bfloat *>cells + at, value)
    elif dtype == GRADOPS_FLOAT16:
        narrow(<Half *>cells + at, value)
    else:
        narrow(<double *>cells + at, value)
