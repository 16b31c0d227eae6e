# Reads the cells that indices name in their planes. It only moves bits, so it takes any dtype.

from cython.parallel cimport prange
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t, uint8_t

from gradops.capi cimport GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport Box, box_at, count_boxes, crop_to_box
from pyx.base.dtypes cimport Bits128, bits, index, itemsize_of
from pyx.base.indices cimport cell_offset, cells_in, check_early, check_indices
from pyx.base.numbers cimport KIB, is_rare, prefetch
from pyx.base.planes cimport batch_view, order_for_loops, tile_planes
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport team_for
from pyx.base.view cimport CHANNEL, View, X, Y, Z, swap_axes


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


cdef inline bint gather_as(bits *like, const View *views, const Gather *own) noexcept nogil:
    cdef bits[:, :, :, :] values = borrow_grid(like, &views[VALUES])
    cdef bits[:, :, :, :] starts = borrow_grid(like, &views[PLANES])
    cdef const View *indices = &views[INDEX]
    if indices.dtype == GRADOPS_INT32:
        return gather(values, borrow_grid(<int32_t *>NULL, indices), starts, own.cells, own.streams)
    return gather(values, borrow_grid(<int64_t *>NULL, indices), starts, own.cells, own.streams)


cdef bint gather_box(const Call *call, const Gather *own, int64_t task) noexcept nogil:
    """True if it met a bad index."""
    cdef Box box = box_at(&own.tiling, task)
    cdef int64_t batch = task // count_boxes(&own.tiling, CHANNEL)
    cdef View views[3]
    cdef int axis, operand
    for operand in range(3):
        views[operand] = batch_view(&own.planes, call.tensors, operand, batch)
        if operand == PLANES:  # each element of this view is cell 0 of its plane
            for axis in range(Z, X + 1):
                views[PLANES].strides[axis] = 0
        crop_to_box(&views[operand], &box, CHANNEL, X)
    order_for_loops(views, 3, own.planes.channels_first)
    if views[VALUES].shape[Z] == views[VALUES].shape[Y] == 1:  # short runs then share one loop
        for operand in range(3):
            swap_axes(&views[operand], CHANNEL, Y)

    cdef int64_t itemsize = itemsize_of(views[VALUES].dtype)
    if itemsize == 1:
        return gather_as(<uint8_t *>NULL, views, own)
    if itemsize == 2:
        return gather_as(<uint16_t *>NULL, views, own)
    if itemsize == 4:
        return gather_as(<uint32_t *>NULL, views, own)
    if itemsize == 8:
        return gather_as(<uint64_t *>NULL, views, own)
    return gather_as(<Bits128 *>NULL, views, own)


cdef int run_gather(const Call *call, const Gather *own) noexcept nogil:
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef int status = check_early(call, indices, own.cells.count)
    if status:
        return status
    cdef int64_t task, bad = 0
    if team_for(own.threads) == 1:
        for task in range(own.tasks):
            bad += gather_box(call, own, task)
    else:
        for task in prange(own.tasks, num_threads=own.threads, schedule="static"):
            bad += gather_box(call, own, task)
    return check_indices(indices, own.cells.count, call.threads) if bad or not own.tasks else status


cdef Gather plan_gather(const Planes *planes, int64_t count, int threads) noexcept nogil:
    """For so many values."""
    cdef Gather own
    own.planes, own.cells, own.threads, own.tasks = planes[0], cells_in(planes.views), threads, 0
    cdef const View *indices = &planes.views[INDEX]
    own.streams = own.cells.count > 64 and (
        indices.strides[CHANNEL] != 0 or indices.shape[CHANNEL] == 1
    )
    if count:
        own.tiling = tile_planes(
            &planes.views[VALUES], planes.channels_first, min(
                <int64_t>TASK_VALUES, count // threads
            )
        )
        own.tasks = planes.batches * count_boxes(&own.tiling, CHANNEL)
    return own
