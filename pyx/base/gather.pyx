# Reads the cells that indices name in their planes. It only moves bits, so it takes any dtype.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t

from gradops.capi cimport GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport Box, crop_to_box
from pyx.base.dtypes cimport Bits128, bits, index, itemsize_of
from pyx.base.indices cimport Cells, cell_offset, cells_in, check_early, check_indices
from pyx.base.numbers cimport KIB, is_rare, prefetch
from pyx.base.planes cimport cut_planes, order_for_loops, take_task
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport CHANNEL, View, X, Y, Z, cells_of, count_of, swap_axes


cdef enum:
    PLANES  # the operands
    INDEX
    VALUES

cdef enum:
    BYTES_AHEAD = 4 * KIB
    TASK_VALUES = 32 * KIB


cdef inline bint gather_run(
    bits *values, const index *indices, const bits *plane, Py_ssize_t count, uint64_t cells,
    bint prefetches,
) noexcept nogil:
    """The usual case, where everything is contiguous. A pool's indices move steadily through
    their plane, but too unevenly for the hardware's prefetching."""
    cdef Py_ssize_t at
    cdef uint64_t cell
    for at in range(count):
        cell = <uint64_t><int64_t>indices[at]
        if is_rare(cell >= cells):
            return True
        if prefetches:
            prefetch(<const char *>&plane[cell] + BYTES_AHEAD)
        values[at] = plane[cell]
    return False


cdef bint gather(
    bits[:, :, :, :] values, index[:, :, :, :] indices, bits[:, :, :, :] starts, Cells cells,
    bint prefetches,
) noexcept nogil:
    cdef Py_ssize_t a, b, c, d
    cdef int64_t cell
    cdef bint contiguous = (
        cells.flat and cells.strides[2] == values.strides[3] == sizeof(bits)
        and indices.strides[3] == sizeof(index) and starts.strides[3] == 0
    )
    for a in range(indices.shape[0]):
        for b in range(indices.shape[1]):
            for c in range(indices.shape[2]):
                if contiguous:
                    if gather_run(
                        &values[a, b, c, 0], &indices[a, b, c, 0], &starts[a, b, c, 0],
                        indices.shape[3], cells.count, prefetches,
                    ):
                        return True
                    continue
                for d in range(indices.shape[3]):
                    cell = indices[a, b, c, d]
                    if <uint64_t>cell >= <uint64_t>cells.count:
                        return True
                    values[a, b, c, d] = (
                        <bits *>(<char *>&starts[a, b, c, d] + cell_offset(&cells, cell))
                    )[0]
    return False


cdef inline bint gather_as(
    bits *like, const View *views, Cells cells, bint prefetches
) noexcept nogil:
    cdef bits[:, :, :, :] values = borrow_grid(like, &views[VALUES])
    cdef bits[:, :, :, :] starts = borrow_grid(like, &views[PLANES])
    cdef const View *indices = &views[INDEX]
    if indices.dtype == GRADOPS_INT32:
        return gather(values, borrow_grid(<int32_t *>NULL, indices), starts, cells, prefetches)
    return gather(values, borrow_grid(<int64_t *>NULL, indices), starts, cells, prefetches)


cdef int gather_box(
    const Call *call, const void *work, int64_t task, uint8_t[::1] _
) noexcept nogil:
    """Returns whether it met a bad index."""
    cdef const Planes *planes = <const Planes *>work
    cdef View views[3]
    cdef Box box = take_task(views, planes, call.tensors, task)
    cdef Cells cells = cells_in(&views[PLANES])
    # Only large planes that each have their own indices are read in order, and worth prefetching.
    cdef bint prefetches = cells.count > 64 and (
        views[INDEX].strides[CHANNEL] != 0 or views[INDEX].shape[CHANNEL] == 1
    )
    cdef int axis, operand
    for axis in range(Z, X + 1):  # each element of this view is then cell 0 of its plane
        views[PLANES].strides[axis] = 0
    for operand in range(3):
        crop_to_box(&views[operand], &box, CHANNEL, X)
    order_for_loops(views, 3, planes.channels_first)
    if views[VALUES].shape[Z] == views[VALUES].shape[Y] == 1:  # short runs then share one loop
        for operand in range(3):
            swap_axes(&views[operand], CHANNEL, Y)

    cdef int64_t itemsize = itemsize_of(views[VALUES].dtype)
    if itemsize == 1:
        return gather_as(<uint8_t *>NULL, views, cells, prefetches)
    if itemsize == 2:
        return gather_as(<uint16_t *>NULL, views, cells, prefetches)
    if itemsize == 4:
        return gather_as(<uint32_t *>NULL, views, cells, prefetches)
    if itemsize == 8:
        return gather_as(<uint64_t *>NULL, views, cells, prefetches)
    return gather_as(<Bits128 *>NULL, views, cells, prefetches)


cdef int run_gather(const Call *call, const Planes *planes) noexcept nogil:
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef int64_t cells = cells_of(&planes.views[PLANES])
    cdef int status = check_early(call, indices, cells)
    if status or planes.tasks.count and not run_tasks(gather_box, call, planes, planes.tasks):
        return status
    return check_indices(call, indices, cells)


cdef void plan_gather(Planes *planes, int threads) noexcept nogil:
    cdef double values = <double>planes.batches * count_of(&planes.views[VALUES])
    cut_planes(planes, VALUES, TASK_VALUES, threads, 3 * values)
