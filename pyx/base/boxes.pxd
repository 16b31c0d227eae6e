# Cuts four axes, a channel axis and then z, y and x, into boxes.

from libc.stdint cimport int64_t

from pyx.base.numbers cimport ceil_div, even_step
from pyx.base.view cimport View, Z, crop


cdef struct Box:
    int64_t start[4]
    int64_t size[4]

cdef struct Tiling:
    int64_t size[4]
    int64_t step[4]


cdef inline int64_t volume(const int64_t *sizes) noexcept nogil:
    return sizes[0] * sizes[1] * sizes[2] * sizes[3]


cdef inline void fit_boxes(Tiling *tiling, int64_t most, bint channels_first) noexcept nogil:
    """Chooses even boxes of at most `most` elements that fill the innermost axes first."""
    cdef int turn, axis
    for turn in range(4):
        axis = 3 - turn if channels_first else (4 - turn) % 4
        tiling.step[axis] = even_step(tiling.size[axis], max(most, 1))
        most = most // tiling.step[axis] if tiling.step[axis] == tiling.size[axis] else 1


cdef inline Tiling tiling_of(const View *view, int channel_axis, int64_t most) noexcept nogil:
    cdef Tiling tiling
    cdef int axis
    tiling.size[0] = view.shape[channel_axis]
    for axis in range(3):
        tiling.size[1 + axis] = view.shape[Z + axis]
    fit_boxes(&tiling, most, True)
    return tiling


cdef inline int64_t count_boxes(const Tiling *tiling) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(4):
        count *= ceil_div(tiling.size[axis], tiling.step[axis])
    return count


cdef inline Box box_at(const Tiling *tiling, int64_t number) noexcept nogil:
    cdef Box box
    cdef int64_t count
    cdef int axis
    for axis in range(3, -1, -1):
        box.start[axis] = 0
        if tiling.step[axis] < tiling.size[axis]:
            count = ceil_div(tiling.size[axis], tiling.step[axis])
            box.start[axis] = number % count * tiling.step[axis]
            number //= count
        box.size[axis] = min(tiling.step[axis], tiling.size[axis] - box.start[axis])
    return box


cdef inline void crop_to_box(View *view, int channel_axis, const Box *box) noexcept nogil:
    cdef int axis
    crop(view, channel_axis, box.start[0], box.size[0])
    for axis in range(3):
        crop(view, Z + axis, box.start[1 + axis], box.size[1 + axis])


cdef inline int64_t pack_box(
    View *view, int channel_axis, const int64_t *sizes, int64_t stride
) noexcept nogil:
    """Gives the four axes C-order strides over `sizes`, from `stride` up. Returns the bytes."""
    cdef int axis
    for axis in range(2, -1, -1):
        view.strides[Z + axis] = stride
        stride *= sizes[1 + axis]
    view.strides[channel_axis] = stride
    return stride * sizes[0]
