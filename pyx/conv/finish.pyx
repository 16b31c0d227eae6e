# From sums to results. The addends are added at the precision of the sums, so a result is rounded
# once. Where the result has the sums' dtype and innermost axis, the last pass stores it too.

from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, fit_boxes, tiling_of
from pyx.base.copy cimport load_view, store_view
from pyx.base.view cimport SAMPLE, SPARE, X, Z, count_of, crop, scalar_view, set_axis
from pyx.conv.correlation cimport crop_results, trim_results
from pyx.headers cimport Finish, Kernels, MoveSide


cdef enum:
    ZEROS = 512  # that are finished at a time

# The axes of a kernel's planes, rows and columns. SPARE has one cell, and stands for none.
cdef struct Order:
    int axes[3]


cdef Order order_of(const View *sums, int64_t itemsize) noexcept nogil:
    """The three innermost axes. Columns have to be adjacent."""
    cdef Order order
    cdef int64_t inner = 0, stride
    cdef int place, axis, best
    for place in range(2, -1, -1):
        best = SPARE
        for axis in range(SPARE):
            stride = sums.strides[axis]
            if sums.shape[axis] > 1 and stride > inner and (place < 2 or stride == itemsize):
                best = axis if best == SPARE or stride < sums.strides[best] else best
        order.axes[place] = best
        inner = inner if best == SPARE else sums.strides[best]
    return order


cdef inline void take_side(
    MoveSide *side, const View *view, const Box *box, Order order
) noexcept nogil:
    cdef int axis
    side.data = view.data
    for axis in range(SPARE):
        side.data += box.start[axis] * view.strides[axis]
    for axis in range(3):
        side.strides[axis] = view.strides[order.axes[axis]]


cdef void run_pass(
    const Kernels *kernels, Finish finish, const View *target, const View *sums,
    const View *addend, char *spare,
) noexcept nogil:
    """`addend` may be NULL. One that the kernel cannot read is copied to `spare` first."""
    cdef Order order = order_of(sums, kernels.itemsize)
    cdef View copied = sums[0]
    if addend and not (
        addend.dtype == kernels.dtype and addend.strides[order.axes[2]] in (0, kernels.itemsize)
    ):
        copied.data = spare
        load_view(kernels, &copied, addend)
        addend = &copied
    cdef Tiling outer = tiling_of(sums, SAMPLE)
    cdef Box box
    cdef int64_t number
    for number in range(3):
        finish.shape[number] = outer.step[order.axes[number]] = sums.shape[order.axes[number]]
    finish.addend.data = NULL
    for number in range(count_boxes(&outer, SAMPLE)):
        box = box_at(&outer, number)
        take_side(&finish.to, target, &box, order)
        take_side(&finish.sums, sums, &box, order)
        if addend:
            take_side(&finish.addend, addend, &box, order)
        kernels.finish(&finish)


cdef void finish_sums(const Correlation *c, const View *sums, char *spare) noexcept nogil:
    """`sums` has the result's shape, and may be overwritten. `spare` is as large as its buffer."""
    cdef const Kernels *kernels = c.kernels
    cdef const View *addend = &c.addend if c.adds else NULL
    cdef const View *target = sums
    cdef Finish finish
    finish.sign, finish.bounds = -1 if c.subtracts else 1, NULL
    if c.accumulates:
        run_pass(kernels, finish, sums, sums, addend, spare)
        finish.sign, addend = 1, &c.result
    if addend or c.bounds:
        finish.bounds = c.bounds
        if c.result.dtype == kernels.dtype and (
            c.result.strides[order_of(sums, kernels.itemsize).axes[2]] == kernels.itemsize
        ):
            target = &c.result
        run_pass(kernels, finish, target, sums, addend, spare)
    if target == sums:
        store_view(kernels, &c.result, sums)


cdef void finish_zeros(const Correlation *c, int along, int64_t first, int64_t end) noexcept nogil:
    """Finishes these results along an axis as sums of nothing."""
    cdef double buffers[2][ZEROS]
    cdef Correlation part, whole = c[0]
    crop(&whole.result, along, first, end - first)
    crop(&whole.addend, along, first, end - first)
    cdef Tiling boxes = tiling_of(&whole.result, SAMPLE)
    fit_boxes(&boxes, SAMPLE, ZEROS)
    cdef View zeros = scalar_view(buffers[0], c.kernels.dtype)
    cdef Box box
    cdef int64_t number, size
    cdef int axis
    for number in range(count_boxes(&boxes, SAMPLE) if count_of(&whole.result) else 0):
        part, box, size = whole, box_at(&boxes, number), c.kernels.itemsize
        crop_results(&part, &box)
        for axis in range(X, -1, -1):
            set_axis(&zeros, axis, box.size[axis], size)
            size *= box.size[axis]
        memset(zeros.data, 0, size)
        finish_sums(&part, &zeros, <char *>buffers[1])


cdef void store_addends(const Correlation *c) noexcept nogil:
    """For a method that then adds its sums to the result where it lies, and clips them."""
    cdef Correlation unclipped = c[0]
    unclipped.bounds = NULL
    if c.accumulates:
        finish_zeros(&unclipped, X, 0, c.result.shape[X])
    else:
        store_view(c.kernels, &c.result, &c.addend)


cdef void finish_padding(const Correlation *c, bint is_all) noexcept nogil:
    """Finishes the results of a real correlation that no job writes, and leaves the others."""
    cdef Correlation kept = c[0], before
    cdef int64_t first
    cdef int axis
    if is_all:
        finish_zeros(c, X, 0, c.result.shape[X])
        return
    for axis in range(Z, X + 1):
        before = kept
        first = trim_results(&kept, axis)
        finish_zeros(&before, axis, 0, first)
        finish_zeros(&before, axis, first + kept.result.shape[axis], before.result.shape[axis])
