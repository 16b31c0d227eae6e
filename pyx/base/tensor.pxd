# A caller's tensor, checked.

from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_MAX_DIMS, gradops_tensor
from pyx.base.call cimport Call


cdef enum Role:
    DESCRIBED  # only its dtype and shape count
    READ
    WRITTEN

# Which dtypes an argument takes.
cdef enum Dtypes:
    ANY_DTYPE
    ORDERED
    FLOATS
    REAL_FLOATS
    INDICES

cdef struct Tensor:
    const char *name
    char *data
    int dtype, ndim
    int64_t count
    int64_t shape[GRADOPS_MAX_DIMS]
    int64_t strides[GRADOPS_MAX_DIMS]  # bytes; zero if the axis has one cell or the tensor none

cdef struct Text:
    char chars[240]


cdef extern int read_tensor(
    Call *call, Tensor *tensor, const gradops_tensor *given, const char *name, Role role,
    Dtypes dtypes,
) noexcept nogil
cdef extern int check_size(
    const char *name, int dtype, int ndim, const int64_t *shape
) noexcept nogil
cdef extern int expect_shape(const Tensor *tensor, int ndim, const int64_t *shape) noexcept nogil
cdef extern int expect_axes(
    const Tensor *tensor, int fewest, int most, const char *axes
) noexcept nogil
cdef extern int expect_dtype(const Tensor *tensor, int dtype) noexcept nogil
cdef extern Text tuple_text(int count, const int64_t *values) noexcept nogil
cdef extern int check_positive(
    const char *name, int count, const int64_t *values, const char *hint
) noexcept nogil
