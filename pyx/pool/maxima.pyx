# One task of a max pool. A vector of neighbouring windows meets one tap at a time. That has no
# branch, so random data costs no mispredictions.
#
# Padding gives the windows near a border fewer taps. So a task cuts its box into regions, whose
# windows all have the same taps. For each region it picks the axis that fills the lanes best. Wide
# windows may be scanned instead, one at a time and with their taps in the lanes.

from libc.stdint cimport uint64_t

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, pack_box
from pyx.base.copy cimport Order, outer_boxes, side_at
from pyx.base.dtypes cimport BFLOAT, FLOAT, SIGNED, itemsize_of
from pyx.base.numbers cimport KIB, LINE, ceil_div, round_up
from pyx.base.planes cimport take_task
from pyx.base.view cimport (
    CHANNEL, ROW, SAMPLE, SPARE, View, X, Z, crop, scalar_view, sort_axes, subsample,
)
from pyx.headers cimport AS_INTEGERS, AS_NARROW_FLOATS, AS_REALS, Maxima
from pyx.pool.pool_windows cimport Taps, taps_inside


cdef enum:
    CELLS = 3  # a fourth view, whose addresses are the numbers of the input's cells
    BYTES_AHEAD = 4 * KIB

# Each cell of the views is one window. In the input and the cells, it is the window's first tap.
cdef struct Region:
    View views[4]
    Maxima maxima  # with the windows' taps


cdef uint64_t special_bits(int dtype) noexcept nogil:
    """Returns a float's infinity, or the bit that has to flip for an integer to be signed."""
    cdef int bits = dtype % 256
    cdef int exponent = 8 if dtype // 256 == BFLOAT or bits == 32 else 5 if bits == 16 else 11
    if dtype // 256 in (FLOAT, BFLOAT):
        return (<uint64_t>1 << exponent) - 1 << bits - 1 - exponent
    return <uint64_t>(dtype // 256 != SIGNED) << bits - 1


cdef int vector_step(const Kernels *kernels, const View *input, int axis) noexcept nogil:
    """Returns 1 or 2 if vectors can load this axis, whose elements lie that far apart. Else 0."""
    cdef int64_t size = itemsize_of(input.dtype)
    if input.shape[axis] < kernels.lanes and size < kernels.itemsize:  # masks cover whole lanes
        return 0
    return input.strides[axis] // size if input.strides[axis] in (size, 2 * size) else 0


cdef double window_cycles(const Kernels *kernels, const Region *r, int axis) noexcept nogil:
    """Estimates one window, if the lanes lie along this axis."""
    cdef int64_t count = r.views[INPUT].shape[axis]
    cdef double taps = r.maxima.taps[0] * r.maxima.taps[1] * r.maxima.taps[2]
    cdef double tap = 3 if vector_step(kernels, &r.views[INPUT], axis) else 3 + kernels.lanes
    cdef bint stores_vectors = count >= kernels.lanes and (
        r.views[OUTPUT].strides[axis] == r.maxima.itemsize and r.views[INDICES].strides[axis] <= 8
    )
    return taps * tap * ceil_div(count, kernels.lanes) / count + (0 if stores_vectors else 3)


cdef void pool_region(const Kernels *kernels, Region *r) noexcept nogil:
    """The kernel takes two axes of windows: one in the lanes, and the densest of the others."""
    cdef const View *input = &r.views[INPUT]
    cdef Maxima m = r.maxima
    cdef int axis, lanes = X, rows = SPARE  # which has one cell, and stands for no axis
    for axis in range(CHANNEL, X):
        if window_cycles(kernels, r, axis) < window_cycles(kernels, r, lanes):
            lanes = axis
    if m.tap_strides[1] == m.taps[2] * m.tap_strides[2]:
        if m.tap_cells[1] == m.taps[2] * m.tap_cells[2]:  # the rows of a window are one run
            m.taps[1], m.taps[2] = 1, m.taps[1] * m.taps[2]
    cdef double scan = 3.0 * m.taps[0] * m.taps[1] * ceil_div(m.taps[2], kernels.lanes) + 30
    m.scans = m.taps[2] >= kernels.lanes and m.tap_strides[2] == m.itemsize and (
        scan < window_cycles(kernels, r, lanes)
    )
    m.step = vector_step(kernels, input, lanes)
    if m.scans:
        lanes, m.step = SPARE, 1
    cdef int axes[AXES]
    for axis in reversed(range(sort_axes(axes, input.shape, input.strides, AXES))):
        rows = rows if axes[axis] == lanes else axes[axis]
    cdef Order order = Order(SPARE, rows, lanes)
    cdef Tiling calls = outer_boxes(input, order)
    cdef int64_t number
    cdef Box box
    m.rows, m.columns = input.shape[rows], input.shape[lanes]
    m.ahead = round_up(BYTES_AHEAD, max(input.strides[rows], 1))
    if m.rows == 1 and not m.scans and m.tap_strides[2] > 2 * LINE:  # no row follows, so go along
        m.ahead = 2 * LINE
    for number in range(count_boxes(&calls, SAMPLE)):
        box = box_at(&calls, number)
        m.input, m.cells = side_at(input, &box, order), side_at(&r.views[CELLS], &box, order)
        m.output = side_at(&r.views[OUTPUT], &box, order)
        m.indices = side_at(&r.views[INDICES], &box, order)
        kernels.find_maxima(&m)


cdef void cut_regions(const Pool *pool, const Box *box, Region *whole, int axis) noexcept nogil:
    """Cuts this axis and the following ones into runs of windows that have the same taps."""
    if axis > X:
        pool_region(pool.kernels, whole)
        return
    cdef const PoolAxis *along = &pool.axes[axis]
    cdef int64_t count, gap, window = box.start[axis], end = window + box.size[axis]
    cdef Region r
    cdef Taps taps
    while window < end:
        r, taps, count = whole[0], taps_inside(along, window), 1
        gap = along.dilation if taps.count > 1 else 0
        if taps.count == along.kernel:  # as it is for the next windows, up to the far border
            count = ceil_div(along.size - taps.first_cell - (taps.count - 1) * gap, along.stride)
            count = min(count, end - window)
        r.maxima.taps[axis - Z] = taps.count
        r.maxima.tap_strides[axis - Z] = r.views[INPUT].strides[axis] * gap
        r.maxima.tap_cells[axis - Z] = r.views[CELLS].strides[axis] * gap
        subsample(&r.views[INPUT], axis, taps.first_cell, count, along.stride)
        subsample(&r.views[CELLS], axis, taps.first_cell, count, along.stride)
        crop(&r.views[OUTPUT], axis, window, count)
        crop(&r.views[INDICES], axis, window, count)
        cut_regions(pool, box, &r, axis + 1)
        window += count


cdef int pool_box(const Call *call, const void *plan, int64_t task, uint8_t[::1] _) noexcept nogil:
    cdef const Pool *pool = <const Pool *>plan
    cdef Region r
    cdef Box box = take_task(r.views, &pool.planes, call.tensors, task)
    cdef int operand, dtype = r.views[INPUT].dtype
    r.views[CELLS] = scalar_view(NULL, 0)
    pack_box(&r.views[CELLS], r.views[INPUT].shape, ROW, 1)
    if pool.has_batches_in_depth:
        r.views[CELLS].strides[Z] = 0
    for operand in range(4):
        crop_to_box(&r.views[operand], &box, CHANNEL, CHANNEL)
    r.maxima.itemsize, r.maxima.special = itemsize_of(dtype), special_bits(dtype)
    r.maxima.order = AS_NARROW_FLOATS if dtype // 256 in (FLOAT, BFLOAT) else AS_INTEGERS
    if dtype == pool.kernels.dtype or dtype // 256 == BFLOAT and pool.kernels.itemsize == 4:
        r.maxima.order = AS_REALS
    cut_regions(pool, &box, &r, Z)
    return 0
