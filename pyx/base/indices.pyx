# Checks a caller's indices, and turns them into cells or rows.

from libc.stdint cimport int32_t, uint32_t, uint8_t

from gradops.capi cimport GRADOPS_ERROR_INDEX, GRADOPS_INT32, GRADOPS_MAX_DIMS, GRADOPS_OK
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport Box, crop_to_box
from pyx.base.dtypes cimport index
from pyx.base.numbers cimport KIB, is_rare, prefetch
from pyx.base.planes cimport Planes, cut_planes, read_planes, take_task
from pyx.base.tensor cimport tuple_text
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport CHANNEL, X, Y, Z, cells_of, join_axes, swap_axes
from pyx.headers cimport fail


cdef struct Check:
    const Tensor *indices
    Planes planes
    int64_t lowest, bound


cdef Cells cells_in(const View *view) noexcept nogil:
    cdef View merged = view[0]
    cdef Cells cells
    cells.count, cells.width = cells_of(view), view.shape[X]
    cells.area = view.shape[Y] * view.shape[X]
    cells.flat = join_axes(&merged, Z)
    cells.strides[:] = [view.strides[Z], view.strides[Y], merged.strides[X]]
    return cells


cdef bint any_outside(index[:, :, :, :] indices, int64_t lowest, int64_t last) noexcept nogil:
    """An index is outside if its distance from either end is negative. Or-ing those distances
    together needs no branch."""
    cdef uint64_t value, signs = 0
    cdef uint32_t word, words = 0
    cdef Py_ssize_t a, b, c, d
    for a in range(indices.shape[0]):
        for b in range(indices.shape[1]):
            for c in range(indices.shape[2]):
                if sizeof(index) == indices.strides[3] == 4 and last < 1 << 30:  # it vectorizes
                    for d in range(indices.shape[3]):
                        word = <uint32_t>(&indices[a, b, c, 0])[d]
                        words |= (word - <uint32_t>lowest) | (<uint32_t>last - word)
                    continue
                for d in range(indices.shape[3]):
                    value = <uint64_t><int64_t>indices[a, b, c, d]
                    signs |= (value - <uint64_t>lowest) | (<uint64_t>last - value)
    return signs >> 63 | words >> 31


cdef int box_is_bad(
    const Call *call, const void *work, int64_t task, uint8_t[::1] _
) noexcept nogil:
    cdef const Check *check = <const Check *>work
    cdef View view
    cdef Box box = take_task(&view, &check.planes, check.indices, task)
    crop_to_box(&view, &box, CHANNEL, X)
    join_axes(&view, Z)
    if view.shape[X] == 1 or not check.planes.channels_first:
        swap_axes(&view, CHANNEL, X)
    if view.dtype == GRADOPS_INT32:
        return any_outside(borrow_grid(<int32_t *>NULL, &view), check.lowest, check.bound - 1)
    return any_outside(borrow_grid(<int64_t *>NULL, &view), check.lowest, check.bound - 1)


cdef int report_first(const Tensor *indices, int64_t lowest, int64_t bound) noexcept nogil:
    cdef int64_t position[GRADOPS_MAX_DIMS]
    cdef int64_t number, rest, value
    cdef const char *at
    cdef int axis
    for number in range(indices.count):
        at, rest = indices.data, number
        for axis in reversed(range(indices.ndim)):
            position[axis], rest = rest % indices.shape[axis], rest // indices.shape[axis]
            at += position[axis] * indices.strides[axis]
        value = (
            (<const int32_t *>at)[0] if indices.dtype == GRADOPS_INT32 else (<const int64_t *>at)[0]
        )
        if not lowest <= value < bound:
            return fail(
                GRADOPS_ERROR_INDEX,
                "%s at position %s is %jd, expected at least %jd and less than %jd",
                indices.name, tuple_text(indices.ndim, position).chars, value, lowest, bound,
            )
    return fail(GRADOPS_ERROR_INDEX, "%s changed during the call", indices.name)


cdef int check_indices(const Call *call, Tensor indices, int64_t bound, bint wraps) noexcept nogil:
    """If they wrap, negative indices count from the end."""
    cdef Check check
    cdef int axis
    for axis in range(indices.ndim if indices.count else 0):  # a repeated index is read once
        if not indices.strides[axis]:
            indices.count, indices.shape[axis] = indices.count // indices.shape[axis], 1
    check.indices, check.lowest, check.bound = &indices, -bound * wraps, bound
    read_planes(&check.planes, min(indices.ndim, 3), &indices, 1, 0)
    cut_planes(&check.planes, 0, 32 * KIB, call.threads, indices.count)
    if run_tasks(box_is_bad, call, &check, check.planes.tasks):
        return report_first(&indices, check.lowest, bound)
    return GRADOPS_OK


cdef inline void list_rows_of(
    int64_t *rows, index[:, :, :, :] indices, uint64_t last
) noexcept nogil:
    cdef Py_ssize_t b, c, d
    cdef uint64_t row
    cdef const uint32_t *run
    for b in range(indices.shape[1]):
        for c in range(indices.shape[2]):
            run = <const uint32_t *>&indices[0, b, c, 0]
            if sizeof(index) == indices.strides[3] == 4 and not last >> 31:
                for d in range(indices.shape[3]):  # in 32 bits, this loop vectorizes
                    rows[d] = min(run[d] + (<uint32_t>last + 1 & -(run[d] >> 31)), <uint32_t>last)
            else:
                for d in range(indices.shape[3]):
                    row = <uint64_t><int64_t>indices[0, b, c, d]
                    rows[d] = min(row + last + 1, last) if is_rare(row > last) else row
                    prefetch(<const char *>&indices[0, b, c, d] + 4 * KIB)
            rows += indices.shape[3]


cdef void list_rows(int64_t *rows, const View *indices, uint64_t last) noexcept nogil:
    """Lists one channel's indices, of which negative ones count from the end. One that is out of
    range names some valid row, in case another thread has changed it since the check."""
    if indices.dtype == GRADOPS_INT32:
        list_rows_of(rows, borrow_grid(<int32_t *>NULL, indices), last)
    else:
        list_rows_of(rows, borrow_grid(<int64_t *>NULL, indices), last)
