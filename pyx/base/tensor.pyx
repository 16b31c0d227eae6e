from libc.stdint cimport INT64_MIN
from libc.stdio cimport snprintf
from libc.string cimport memcmp, memcpy, memset

from gradops.capi cimport (
    GRADOPS_ERROR_OVERLAP, GRADOPS_ERROR_TYPE, GRADOPS_ERROR_VALUE, GRADOPS_INT32, GRADOPS_INT64,
    GRADOPS_OK, GRADOPS_VERSION,
)
from pyx.base.dtypes cimport (
    BFLOAT, BOOL, COMPLEX, FLOAT, SIGNED, UNSIGNED, is_complex, itemsize_of, part_dtype,
)
from pyx.base.numbers cimport KIB, add_overflows, magnitude, multiply_overflows
from pyx.base.view cimport sort_axes
from pyx.headers cimport fail


# The most bytes in a tensor, and from its first to its last. The rest of 64 bits is headroom for
# the engine's offsets.
cdef const int64_t MOST_BYTES = 0x1FFFFFFFFFFFFFF


cdef int check_struct(const void *given, size_t size, const char *name) noexcept nogil:
    if not given:
        return fail(GRADOPS_ERROR_VALUE, "%s is NULL", name)
    if sizeof(size_t) < (<const size_t *>given)[0] <= 4 * KIB:
        return GRADOPS_OK
    return fail(
        GRADOPS_ERROR_VALUE, "%s has struct_size %zu, expected its sizeof, %zu", name,
        (<const size_t *>given)[0], size,
    )


cdef int read_struct(void *copy, size_t size, const void *given, const char *name) noexcept nogil:
    """Copies a public struct from any release. What an older one lacks reads as zero."""
    if check_struct(given, size, name):
        return GRADOPS_ERROR_VALUE
    cdef size_t at, given_size = (<const size_t *>given)[0]
    for at in range(size, given_size):
        if (<const char *>given)[at]:
            return fail(
                GRADOPS_ERROR_VALUE,
                "%s has a field at byte %zu that gradops %s does not know, expected it to be zero",
                name, at, GRADOPS_VERSION,
            )
    memset(copy, 0, size)
    memcpy(copy, given, min(size, given_size))
    return GRADOPS_OK


cdef Text tuple_text(int count, const int64_t *values) noexcept nogil:
    cdef Text text
    cdef int at, length = snprintf(text.chars, 2, "(")
    for at in range(count):
        if length > <int>sizeof(text.chars) - 32:
            length += snprintf(&text.chars[length], 6, ", ...")
            break
        length += snprintf(&text.chars[length], 24, ", %jd" if at else "%jd", values[at])
    snprintf(&text.chars[length], 3, "%s)", "," if count == 1 else "")
    return text


cdef const char *kind_name(int dtype) noexcept nogil:
    """NumPy's name for a dtype without its bits, or NULL if there is no such dtype."""
    cdef int kind = dtype // 256, bits = dtype % 256
    if kind in (SIGNED, UNSIGNED) and bits in (8, 16, 32, 64):
        return "int" if kind == SIGNED else "uint"
    if kind == FLOAT and bits in (16, 32, 64):
        return "float"
    if kind == BFLOAT and bits == 16:
        return "bfloat"
    if kind == COMPLEX and bits in (64, 128):
        return "complex"
    if kind == BOOL and bits == 8:
        return "bool"
    return NULL


cdef Text dtype_text(int dtype) noexcept nogil:
    cdef Text text
    if kind_name(dtype):
        snprintf(text.chars, sizeof(text.chars), "%s%d", kind_name(dtype), dtype % 256)
    else:
        snprintf(text.chars, sizeof(text.chars), "code %d", dtype)
    return text


cdef int wrong_dtype(const Tensor *tensor, const char *expected) noexcept nogil:
    return fail(
        GRADOPS_ERROR_TYPE, "%s has dtype %s, expected %s",
        tensor.name, dtype_text(tensor.dtype).chars, expected,
    )


cdef int check_dtype(const Tensor *tensor, Dtypes dtypes) noexcept nogil:
    if not kind_name(tensor.dtype):
        return wrong_dtype(tensor, "a gradops_dtype")
    if dtypes == INDICES and tensor.dtype != GRADOPS_INT32 and tensor.dtype != GRADOPS_INT64:
        return wrong_dtype(tensor, "int32 or int64")
    if dtypes in (ORDERED, REAL_FLOATS) and is_complex(tensor.dtype):
        return wrong_dtype(tensor, "a real dtype")
    if dtypes in (FLOATS, REAL_FLOATS) and tensor.dtype // 256 not in (FLOAT, BFLOAT, COMPLEX):
        return wrong_dtype(tensor, "a float dtype")
    return GRADOPS_OK


cdef int expect_dtype(const Tensor *tensor, int dtype) noexcept nogil:
    return GRADOPS_OK if tensor.dtype == dtype else wrong_dtype(tensor, dtype_text(dtype).chars)


cdef int wrong_shape(
    const char *name, int ndim, const int64_t *shape, const char *expected
) noexcept nogil:
    return fail(
        GRADOPS_ERROR_VALUE, "%s has shape %s, expected %s",
        name, tuple_text(ndim, shape).chars, expected,
    )


cdef int expect_shape(const Tensor *tensor, int ndim, const int64_t *shape) noexcept nogil:
    cdef bint same = tensor.ndim == ndim
    cdef int axis
    for axis in range(ndim):
        same = same and tensor.shape[axis] == shape[axis]
    if same:
        return GRADOPS_OK
    return wrong_shape(tensor.name, tensor.ndim, tensor.shape, tuple_text(ndim, shape).chars)


cdef int expect_like(const Tensor *tensor, const Tensor *like) noexcept nogil:
    """Checks the shape and the dtype, unless the tensor is absent."""
    if not tensor.dtype:
        return GRADOPS_OK
    return expect_shape(tensor, like.ndim, like.shape) or expect_dtype(tensor, like.dtype)


cdef int expect_axes(const Tensor *tensor, int fewest, int most, const char *axes) noexcept nogil:
    if fewest <= tensor.ndim <= most:
        return GRADOPS_OK
    return wrong_shape(tensor.name, tensor.ndim, tensor.shape, axes)


cdef int check_spatial_dims(int64_t spatial_dims) noexcept nogil:
    if 1 <= spatial_dims <= 3:
        return GRADOPS_OK
    return fail(GRADOPS_ERROR_VALUE, "spatial_dims is %jd, expected 1, 2 or 3", spatial_dims)


cdef int check_positive(
    const char *name, int count, const int64_t *values, const char *hint
) noexcept nogil:
    cdef int axis
    for axis in range(count):
        if values[axis] < 1:
            return fail(
                GRADOPS_ERROR_VALUE, "%s is %s, expected 1 or more on each axis%s",
                name, tuple_text(count, values).chars,
                hint if values[axis] == 0 else <const char *>"",
            )
    return GRADOPS_OK


cdef int check_size(const char *name, int dtype, int ndim, const int64_t *shape) noexcept nogil:
    """Empty axes count as 1, so that no product of some of the sizes can overflow."""
    cdef int64_t size = itemsize_of(dtype)
    cdef int axis
    for axis in range(ndim):
        if shape[axis] < 0:
            return wrong_shape(name, ndim, shape, "no negative size")
        if multiply_overflows(size, max(shape[axis], 1), &size) or size > MOST_BYTES:
            return wrong_shape(name, ndim, shape, "fewer than 2**57 bytes in all")
    return GRADOPS_OK


cdef bint may_overlap_itself(const Tensor *tensor) noexcept nogil:
    """False if each axis steps over all that the axes with smaller strides span."""
    cdef int64_t span, stride
    cdef int axis, other
    for axis in range(tensor.ndim):
        span, stride = itemsize_of(tensor.dtype), magnitude(tensor.strides[axis])
        for other in range(tensor.ndim):
            if other != axis and magnitude(tensor.strides[other]) <= stride:
                span += magnitude(tensor.strides[other]) * (tensor.shape[other] - 1)
        if tensor.shape[axis] > 1 and stride < span:
            return True
    return False


cdef int read_memory(Tensor *tensor, const gradops_tensor *given) noexcept nogil:
    """Takes the data and strides of a tensor that is not empty."""
    cdef int64_t itemsize = itemsize_of(tensor.dtype), packed = itemsize
    cdef int64_t alignment = itemsize_of(part_dtype(tensor.dtype))
    cdef int64_t unit = 1 if given.strides_in_bytes else itemsize
    cdef int64_t stride, reach, below = 0, span = itemsize
    cdef uintptr_t address = <uintptr_t>given.data, low_bits = address
    cdef int axis
    if not address:
        return fail(GRADOPS_ERROR_VALUE, "%s has NULL data", tensor.name)
    for axis in range(tensor.ndim - 1, -1, -1):
        if tensor.shape[axis] == 1:
            continue
        stride = packed
        packed *= tensor.shape[axis]
        if (
            given.strides and multiply_overflows(given.strides[axis], unit, &stride)
            or stride == INT64_MIN
            or multiply_overflows(magnitude(stride), tensor.shape[axis] - 1, &reach)
            or add_overflows(span, reach, &span)
            or span > MOST_BYTES
        ):
            return fail(
                GRADOPS_ERROR_VALUE, "%s has strides %s, expected them to span under 2**57 bytes",
                tensor.name, tuple_text(tensor.ndim, given.strides).chars,
            )
        tensor.strides[axis] = stride
        below += reach if stride < 0 else 0
        low_bits |= <uintptr_t>stride
    if low_bits % alignment:
        return fail(
            GRADOPS_ERROR_VALUE, "%s is misaligned, expected elements at multiples of %jd bytes",
            tensor.name, alignment,
        )
    if <uintptr_t>below >= address or address - below + span < address:
        return fail(GRADOPS_ERROR_VALUE, "%s has strides that leave the address space", tensor.name)
    if tensor.is_written and may_overlap_itself(tensor):
        return fail(
            GRADOPS_ERROR_OVERLAP, "%s has strides that overlap it with itself", tensor.name
        )
    tensor.data = <char *>given.data
    tensor.start, tensor.end = address - below, address - below + span
    return GRADOPS_OK


cdef int read_tensor(
    Tensor *tensor, const gradops_tensor *callers, Argument argument, bint with_memory
) noexcept nogil:
    cdef gradops_tensor given
    cdef const char *name = argument.name
    make_absent(tensor)
    tensor.name, tensor.is_written = name, argument.role & WRITTEN
    if not callers and argument.role & OPTIONAL:
        return GRADOPS_OK
    if read_struct(&given, sizeof(given), callers, name):
        return GRADOPS_ERROR_VALUE
    if not 0 <= given.ndim <= GRADOPS_MAX_DIMS:
        return fail(
            GRADOPS_ERROR_VALUE, "%s has ndim %d, expected 0 to %d",
            name, given.ndim, <int>GRADOPS_MAX_DIMS,
        )
    if given.ndim and not given.shape:
        return fail(GRADOPS_ERROR_VALUE, "%s has a NULL shape", name)
    tensor.dtype, tensor.ndim, tensor.count = given.dtype, given.ndim, 1
    cdef int axis, status = check_dtype(tensor, argument.dtypes) or check_size(
        name, given.dtype, given.ndim, given.shape
    )
    if status:
        return status
    for axis in range(given.ndim - 1, -1, -1):  # without memory, it is planned for in C order
        tensor.shape[axis], tensor.strides[axis] = given.shape[axis], 0
        if not with_memory and given.shape[axis] > 1:
            tensor.strides[axis] = tensor.count * itemsize_of(given.dtype)
        tensor.count *= given.shape[axis]
    if not with_memory or not tensor.count:
        return GRADOPS_OK
    return read_memory(tensor, &given)


cdef bint have_one_layout(const Tensor *a, const Tensor *b) noexcept nogil:
    cdef size_t size = a.ndim * sizeof(int64_t)
    return a.dtype == b.dtype and a.ndim == b.ndim and (
        memcmp(a.shape, b.shape, size) == memcmp(a.strides, b.strides, size) == 0
    )


cdef Tensor packed_tensor(Tensor like, int dtype, char *data) noexcept nogil:
    """Returns a tensor without gaps that has the shape and the memory order of another."""
    cdef int order[GRADOPS_MAX_DIMS]
    cdef int at, axes = sort_axes(order, like.shape, like.strides, like.ndim)
    like.data, like.dtype, like.count = data, dtype, 1
    memset(like.strides, 0, sizeof(like.strides))
    for at in range(axes):
        like.strides[order[at]] = like.count * itemsize_of(dtype)
        like.count *= like.shape[order[at]]
    return like
