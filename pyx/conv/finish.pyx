# Turns sums into results. The addends are added at the precision of the sums, so each result is
# rounded once. If the result has the dtype and the innermost axis of the sums, the pass that adds
# and clips also stores it.

from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, fit_boxes, tiling_of
from pyx.base.copy cimport Order, copy_in_parallel, load_view, outer_boxes, side_at, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.view cimport AXES, SAMPLE, SPARE, X, Z, c_order, count_of, crop, packed, sort_axes
from pyx.conv.correlation cimport crop_results, take_real_product, trim_results
from pyx.headers cimport Finish, Kernels


cdef enum:
    ZEROS = 512  # that are finished at a time


cdef Order order_of(const View *sums, int64_t itemsize) noexcept nogil:
    """Returns the three innermost axes of the sums. The columns have to be adjacent reals."""
    cdef int axes[AXES + 3]
    cdef int at, count = sort_axes(axes, sums.shape, sums.strides, SPARE)
    for at in range(count, count + 3):
        axes[at] = SPARE
    if sums.strides[axes[0]] == itemsize:
        return Order(axes[2], axes[1], axes[0])
    return Order(axes[1], axes[0], SPARE)


cdef void run_pass(
    const Kernels *kernels, Finish finish, const View *target, const View *sums,
    const View *addend, char *spare,
) noexcept nogil:
    """`addend` may be NULL. If the kernel cannot read it in place, it is copied to `spare`."""
    cdef Order order = order_of(sums, kernels.itemsize)
    cdef View copied = sums[0]
    if addend and not (
        addend.dtype == kernels.dtype and addend.strides[order.columns] in (0, kernels.itemsize)
    ):
        copied.data = spare
        load_view(kernels, &copied, addend)
        addend = &copied
    cdef Tiling outer = outer_boxes(sums, order)
    cdef Box box
    cdef int64_t number
    finish.shape[:] = [sums.shape[order.planes], sums.shape[order.rows], sums.shape[order.columns]]
    finish.addend.data = NULL
    for number in range(count_boxes(&outer, SAMPLE)):
        box = box_at(&outer, number)
        finish.to, finish.sums = side_at(target, &box, order), side_at(sums, &box, order)
        if addend:
            finish.addend = side_at(addend, &box, order)
        kernels.finish(&finish)


cdef void finish_sums(const Correlation *c, const View *sums, char *spare) noexcept nogil:
    """`sums` has the result's shape, and may be overwritten. `spare` is as large as its buffer."""
    cdef const Kernels *kernels = c.kernels
    cdef const View *addend = &c.addend if c.adds else NULL
    cdef const View *target = sums
    cdef Finish finish
    finish.sign, finish.bounds, finish.activation = -1 if c.subtracts else 1, NULL, 0
    if c.accumulates:
        run_pass(kernels, finish, sums, sums, addend, spare)
        finish.sign, addend = 1, &c.result
    if addend or c.bounds or c.activation:
        finish.bounds, finish.activation, finish.slope = c.bounds, c.activation, c.slope
        if c.result.dtype == kernels.dtype and (
            c.result.strides[order_of(sums, kernels.itemsize).columns] == kernels.itemsize
        ):
            target = &c.result
        run_pass(kernels, finish, target, sums, addend, spare)
    if target == sums:
        store_view(kernels, &c.result, sums)


cdef void activate_in_place(const Correlation *c) noexcept nogil:
    """The register tiles only clip. Any other activation follows, while a block is in the cache."""
    cdef Finish finish
    finish.sign, finish.bounds, finish.activation, finish.slope = 1, NULL, c.activation, c.slope
    if c.activation:
        run_pass(c.kernels, finish, &c.result, &c.result, NULL, NULL)


cdef void finish_zeros(const Correlation *c, int along, int64_t first, int64_t end) noexcept nogil:
    """Finishes the results from `first` to `end` along an axis as if their sums were zero."""
    cdef double buffers[2][ZEROS]
    cdef Correlation part, whole = c[0]
    crop(&whole.result, along, first, end - first)
    crop(&whole.addend, along, first, end - first)
    if not count_of(&whole.result):
        return
    cdef Tiling boxes = tiling_of(&whole.result, SAMPLE)
    fit_boxes(&boxes, SAMPLE, ZEROS)
    cdef View zeros
    cdef Box box
    cdef int64_t number
    for number in range(count_boxes(&boxes, SAMPLE)):
        part, box = whole, box_at(&boxes, number)
        crop_results(&part, &box)
        zeros = packed(part.result, c_order(X), c.kernels.dtype, <char *>buffers[0])
        memset(zeros.data, 0, count_of(&zeros) * c.kernels.itemsize)
        finish_sums(&part, &zeros, <char *>buffers[1])


cdef Epilogue epilogue_in_place(const Correlation *c, int lane_axis) noexcept nogil:
    """Returns how a kernel that sums straight into the result has to finish it. A bias whose
    elements are not adjacent along the kernel's lanes is added to the result here instead."""
    cdef Epilogue epilogue = Epilogue(bias=NULL, bounds=c.bounds, overwrite=not c.adds)
    cdef Correlation unclipped
    if not c.adds or c.addend.data == c.result.data:
        return epilogue
    if lane_axis == X or c.addend.strides[lane_axis] == c.kernels.itemsize:
        epilogue.bias, epilogue.overwrite = c.addend.data, not c.accumulates
    elif c.accumulates:
        unclipped = c[0]
        unclipped.bounds, unclipped.activation = NULL, 0
        finish_zeros(&unclipped, X, 0, c.result.shape[X])
    else:
        store_view(c.kernels, &c.result, &c.addend)
    return epilogue


cdef void finish_border(Correlation c) noexcept nogil:
    """Finishes the results that trimming drops, and leaves the others as they are."""
    cdef Correlation before
    cdef int64_t first
    cdef int axis
    for axis in range(Z, X + 1):
        before = c
        first = trim_results(&c, axis)
        finish_zeros(&before, axis, 0, first)
        finish_zeros(&before, axis, first + c.result.shape[axis], before.result.shape[axis])


cdef void finish_gaps(const Correlation *whole, bint is_all, const Call *call) noexcept nogil:
    """Finishes the results that no job will write, which with `is_all` is every one.

    Mostly it is fastest to fill the whole result, and to let the jobs overwrite it. That would lose
    what a prepared layer accumulates, and would not clip or activate. Such a layer has no phases,
    so its gaps are all in the border.
    """
    cdef Correlation real
    cdef bint fills_all = not whole.accumulates and not whole.bounds and not whole.activation
    cdef int part
    if fills_all and not whole.adds:
        copy_in_parallel(&whole.result, NULL, call)
        return
    for part in range(1 + is_complex(whole.result.dtype)):
        real = whole[0]
        take_real_product(&real, part, 0)
        if not fills_all and is_all:
            finish_zeros(&real, X, 0, real.result.shape[X])
        elif not fills_all:
            finish_border(real)
        elif real.addend.data != real.result.data:
            copy_in_parallel(&real.result, &real.addend, call)
