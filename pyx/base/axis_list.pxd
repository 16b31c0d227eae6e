# Any number of axes that a few tensors share, counted through as if they were one.

from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_MAX_DIMS
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View, set_axis


cdef enum:
    MOST_LISTED = 4  # tensors

cdef struct AxisList:
    int count, operands
    int64_t cells
    int64_t shape[GRADOPS_MAX_DIMS]  # the innermost first
    int64_t strides[GRADOPS_MAX_DIMS][MOST_LISTED]


cdef inline void start_list(AxisList *axes, int operands) noexcept nogil:
    """An empty list still has a first entry, of one cell."""
    axes.count, axes.operands, axes.cells, axes.shape[0] = 0, operands, 1, 1
    axes.strides[0][:] = [0, 0, 0, 0]


cdef inline void append_axis(AxisList *axes, int64_t size, const int64_t *strides) noexcept nogil:
    """If it continues the last axis in every tensor, the two merge."""
    cdef int operand, last = axes.count - 1
    cdef bint merges = axes.count > 0
    for operand in range(axes.operands):
        axes.strides[axes.count][operand] = strides[operand]
        merges = merges and strides[operand] == axes.strides[last][operand] * axes.shape[last]
    axes.cells, axes.count = axes.cells * size, axes.count + (not merges)
    axes.shape[axes.count - 1] = size * (axes.shape[last] if merges else 1)


cdef inline void add_axis(AxisList *axes, const Tensor *tensors, int axis) noexcept nogil:
    """The first tensor gives its size."""
    cdef int64_t strides[MOST_LISTED]
    cdef int operand
    for operand in range(axes.operands):
        strides[operand] = tensors[operand].strides[axis]
    if tensors[0].shape[axis] != 1:
        append_axis(axes, tensors[0].shape[axis], strides)


cdef inline int64_t offset_at(const AxisList *axes, int operand, int64_t cell) noexcept nogil:
    cdef int64_t offset = 0
    cdef int axis
    for axis in range(axes.count - 1):
        offset += cell % axes.shape[axis] * axes.strides[axis][operand]
        cell //= axes.shape[axis]
    return offset + cell * axes.strides[max(axes.count - 1, 0)][operand]


cdef inline int64_t take_run(
    View *view, int inner, const AxisList *axes, int operand, int64_t first, int64_t most
) noexcept nogil:
    """Puts as many cells from `first` on as it can on the view's axis `inner` and the one before.
    They are the rest of a row of the list's innermost axis, or whole rows. Returns their number."""
    cdef int64_t row = axes.shape[0], at = first % row if axes.count > 1 else first
    view.data += offset_at(axes, operand, first)
    set_axis(view, inner, min(most, row - at), axes.strides[0][operand])
    if axes.count > 1 and not at and most > row:
        most = min(most // row, axes.shape[1] - first // row % axes.shape[1])
        set_axis(view, inner - 1, most, axes.strides[1][operand])
    return view.shape[inner - 1] * view.shape[inner]
