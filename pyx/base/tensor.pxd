# A caller's tensor, checked.

from libc.stdint cimport int64_t, uintptr_t

from gradops.capi cimport GRADOPS_MAX_DIMS, gradops_tensor


cdef enum Role:  # bits
    READ = 0
    WRITTEN = 1
    ACCUMULATED = 2  # if the caller asks
    OPTIONAL = 4
    IN_PLACE = 8  # it may be the very tensor that has the first place

# Which dtypes an argument takes.
cdef enum Dtypes:
    ANY_DTYPE
    ORDERED
    FLOATS
    REAL_FLOATS
    INDICES

cdef struct Argument:
    const char *name
    int role
    Dtypes dtypes
    int place  # among a Call's tensors

cdef struct Tensor:
    const char *name
    char *data
    int dtype, ndim  # the dtype of an absent tensor is 0
    bint is_written
    int64_t count
    int64_t shape[GRADOPS_MAX_DIMS]
    int64_t strides[GRADOPS_MAX_DIMS]  # bytes; zero if the axis has one cell or the tensor none
    uintptr_t start, end  # of the bytes that it spans

cdef struct Text:
    char chars[240]


cdef extern int check_struct(const void *given, size_t size, const char *name) noexcept nogil
cdef extern int read_struct(void *copy, size_t size, const void *given, const char *) noexcept nogil
cdef extern int read_tensor(Tensor *, const gradops_tensor *, Argument, bint) noexcept nogil
cdef extern bint have_one_layout(const Tensor *, const Tensor *) noexcept nogil
cdef extern Tensor packed_tensor(Tensor like, int dtype, char *data) noexcept nogil
cdef extern int check_size(const char *name, int dtype, int ndim, const int64_t *) noexcept nogil
cdef extern int check_spatial_dims(int64_t spatial_dims) noexcept nogil
cdef extern int check_positive(const char *, int, const int64_t *, const char *hint) noexcept nogil
cdef extern int expect_shape(const Tensor *, int ndim, const int64_t *shape) noexcept nogil
cdef extern int expect_like(const Tensor *, const Tensor *like) noexcept nogil
cdef extern int expect_axes(const Tensor *, int fewest, int most, const char *axes) noexcept nogil
cdef extern int expect_dtype(const Tensor *, int dtype) noexcept nogil
cdef extern Text tuple_text(int count, const int64_t *values) noexcept nogil


cdef inline void make_absent(Tensor *t) noexcept nogil:
    t.data, t.dtype, t.ndim, t.count, t.start, t.end, t.is_written = NULL, 0, 0, 0, 0, 0, False


cdef inline void move_axis(Tensor *t, int axis, int to) noexcept nogil:
    cdef int at, step = 1 if to > axis else -1
    while axis != to:
        at, axis = axis, axis + step
        t.shape[at], t.shape[axis] = t.shape[axis], t.shape[at]
        t.strides[at], t.strides[axis] = t.strides[axis], t.strides[at]


cdef inline void insert_axis(Tensor *t, int axis, int64_t size) noexcept nogil:
    """The tensor repeats along it."""
    t.shape[t.ndim], t.strides[t.ndim], t.ndim = size, 0, t.ndim + 1
    move_axis(t, t.ndim - 1, axis)
