# Cuts the axes of a view into boxes.

from libc.stdint cimport int64_t

from pyx.base.numbers cimport ceil_div, even_step
from pyx.base.view cimport AXES, View, X, Z, crop


cdef struct Box:
    int64_t start[AXES]
    int64_t size[AXES]

cdef struct Tiling:
    int64_t size[AXES]
    int64_t step[AXES]


cdef inline int64_t volume(const int64_t *sizes, int first) noexcept nogil:
    """Of the axes from `first` to X."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(first, X + 1):
        count *= sizes[axis]
    return count


cdef inline Tiling tiling_of(const View *view, int first) noexcept nogil:
    """Cuts the axes from `first` on into single cells, and leaves those before it out."""
    cdef Tiling tiling
    cdef int axis
    for axis in range(AXES):
        tiling.size[axis], tiling.step[axis] = view.shape[axis] if axis >= first else 1, 1
    return tiling


cdef inline int64_t fit_axis(Tiling *tiling, int axis, int64_t most) noexcept nogil:
    """Cuts even steps of at most `most`. Returns how many such axes fit, if it is left whole."""
    tiling.step[axis] = even_step(tiling.size[axis], max(most, 1))
    return most // tiling.step[axis] if tiling.step[axis] == tiling.size[axis] else 1


cdef inline void fit_boxes(Tiling *tiling, int first, int64_t most) noexcept nogil:
    """Chooses even boxes of at most `most` elements, filling the axes from X back to `first`."""
    cdef int axis
    for axis in range(X, first - 1, -1):
        most = fit_axis(tiling, axis, most)


cdef inline int64_t count_boxes(const Tiling *tiling, int first) noexcept nogil:
    """Along the axes from `first` to X."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(first, X + 1):
        if tiling.step[axis] != tiling.size[axis]:
            count *= ceil_div(tiling.size[axis], tiling.step[axis])
    return count


cdef inline Box box_at(const Tiling *tiling, int64_t number) noexcept nogil:
    """Boxes are numbered in C order, and start again after the last."""
    cdef Box box
    cdef int64_t count
    cdef int axis
    for axis in range(AXES - 1, -1, -1):
        box.start[axis] = 0
        if tiling.step[axis] < tiling.size[axis]:
            count = ceil_div(tiling.size[axis], tiling.step[axis])
            box.start[axis] = number % count * tiling.step[axis]
            number //= count
        box.size[axis] = min(tiling.step[axis], tiling.size[axis] - box.start[axis])
    return box


cdef inline void crop_to_box(View *view, const Box *box, int first, int last) noexcept nogil:
    cdef int axis
    for axis in range(first, last + 1):
        crop(view, axis, box.start[axis], box.size[axis])


cdef inline int64_t pack_box(
    View *view, const int64_t *sizes, int channel_axis, int64_t stride
) noexcept nogil:
    """Gives a channel axis, Z, Y and X C-order strides from `stride` up. Returns the bytes."""
    cdef int axis
    for axis in range(X, Z - 1, -1):
        view.strides[axis] = stride
        stride *= sizes[axis]
    view.strides[channel_axis] = stride
    return stride * sizes[channel_axis]
