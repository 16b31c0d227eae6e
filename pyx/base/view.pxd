# A strided array as the engine passes it around. A typed memoryview cannot sit in a struct or
# change its dtype at run time, so one is borrowed from a View where a loop reads elements.

from libc.stdint cimport int64_t

from pyx.base.dtypes cimport itemsize_of, part_dtype
from pyx.base.numbers cimport magnitude


# Every view has these axes; those it does not use have size 1. conv/correlation.pxd has the
# meaning of the first five.
cdef enum:
    SAMPLE
    GROUP
    COLUMN
    ROW
    TERM
    Z
    Y
    X
    SPARE  # for the lanes of a blocked layout, or the parts of a complex number
    AXES
    CHANNEL = TERM  # outside the convolution

cdef struct View:
    char *data
    int dtype
    int64_t shape[AXES]
    int64_t strides[AXES]  # bytes
    int64_t partner  # from an element of BFLOAT16_PAIR to its second half

# A memory order: every axis, the innermost first.
cdef struct Nesting:
    int axes[AXES]


cdef inline View scalar_view(const void *data, int dtype) noexcept nogil:
    cdef View view
    cdef int axis
    view.data, view.dtype, view.partner = <char *>data, dtype, 0
    for axis in range(AXES):
        view.shape[axis] = 1
        view.strides[axis] = 0
    return view


cdef inline int64_t count_of(const View *view) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(AXES):
        count *= view.shape[axis]
    return count


cdef inline int64_t cells_of(const View *view) noexcept nogil:
    return view.shape[Z] * view.shape[Y] * view.shape[X]


cdef inline void set_axis(View *view, int axis, int64_t size, int64_t stride) noexcept nogil:
    view.shape[axis] = size
    view.strides[axis] = stride


cdef inline void crop(View *view, int axis, int64_t start, int64_t size) noexcept nogil:
    view.data += start * view.strides[axis]
    view.shape[axis] = size


cdef inline void subsample(
    View *view, int axis, int64_t start, int64_t size, int64_t step
) noexcept nogil:
    crop(view, axis, start, size)
    view.strides[axis] = view.strides[axis] * step if size > 1 else 0  # a lone step may be huge


cdef inline void swap_axes(View *view, int a, int b) noexcept nogil:
    view.shape[a], view.shape[b] = view.shape[b], view.shape[a]
    view.strides[a], view.strides[b] = view.strides[b], view.strides[a]


cdef inline void split_axis(View *view, int axis, int inner, int64_t outer_size) noexcept nogil:
    """Spreads `inner` over (axis, inner), where `axis` was unused."""
    view.shape[inner] //= outer_size
    set_axis(view, axis, outer_size, view.strides[inner] * view.shape[inner])


cdef inline bint join_axes(View *view, int first) noexcept nogil:
    """Makes the axes from `first` on one axis X. Returns False instead if they lie unevenly."""
    cdef View run = view[0]
    cdef int axis
    for axis in range(X - 1, first - 1, -1):
        if run.shape[X] == 1:
            swap_axes(&run, axis, X)
        if run.shape[axis] != 1 and run.strides[axis] != run.shape[X] * run.strides[X]:
            return False
        run.shape[X] *= run.shape[axis]
        set_axis(&run, axis, 1, 0)
    view[0] = run
    return True


cdef inline void join_cells(View *views, int count) noexcept nogil:
    """Joins the spatial axes of all these views, or else of none."""
    cdef View trial
    cdef int at
    for at in range(count):
        trial = views[at]
        if not join_axes(&trial, Z):
            return
    for at in range(count):
        join_axes(&views[at], Z)


cdef inline int sort_axes(
    int *order, const int64_t *shape, const int64_t *strides, int axes
) noexcept nogil:
    """Lists the axes that do not have one cell, innermost first. Returns their number."""
    cdef int axis, at, count = 0
    for axis in reversed(range(axes)):
        if shape[axis] != 1:
            at, count = count, count + 1
            while at and magnitude(strides[order[at - 1]]) > magnitude(strides[axis]):
                order[at], at = order[at - 1], at - 1
            order[at] = axis
    return count


cdef inline View part_of(const View *view, int part) noexcept nogil:
    """The real (0) or imaginary (1) part. A real view is its own part 0."""
    cdef View result = view[0]
    result.dtype = part_dtype(view.dtype)
    if part:
        result.data += itemsize_of(result.dtype)
    return result


cdef inline View as_reals(View view) noexcept nogil:
    """The parts of complex numbers become the axis SPARE."""
    cdef View reals = part_of(&view, 0)
    if reals.dtype != view.dtype:
        set_axis(&reals, SPARE, 2, itemsize_of(reals.dtype))
    return reals


cdef inline Nesting c_order(int innermost) noexcept nogil:
    """Returns C order, except that one axis is moved inward."""
    cdef Nesting order
    cdef int at
    order.axes[0] = innermost
    for at in range(1, AXES):
        order.axes[at] = AXES - at - (AXES - at <= innermost)
    return order


cdef inline View packed(View view, Nesting order, int dtype, char *memory) noexcept nogil:
    """Returns a view of the same shape that lies in this memory, without gaps."""
    cdef int64_t stride = itemsize_of(dtype)
    cdef int at
    view.data, view.dtype = memory, dtype
    for at in range(AXES):
        view.strides[order.axes[at]] = stride
        stride *= view.shape[order.axes[at]]
    return view
