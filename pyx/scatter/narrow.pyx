# The scatter-add of a few channels of float32 into a float64 table. With rows so short, any copy
# costs more than the sums, and so does a pass that only checks the indices.

from libc.stdint cimport int32_t, int64_t, uint64_t

from gradops.capi cimport GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid, borrow_rows
from pyx.base.dtypes cimport index
from pyx.base.numbers cimport KIB, is_rare, prefetch
from pyx.base.view cimport X, Y, Z, View
from pyx.scatter.entries cimport FEW_CHANNELS, chunk_of
from pyx.scatter.follow cimport INDEX, VALUES, WEIGHTS


cdef enum:
    POINTS_AHEAD = 16
    CACHED_DOUBLES = 128 * KIB


cdef inline bint add_points(
    double[:, ::1] table, const View *views, index *like, uint64_t wrap, int64_t fan, int64_t width
) noexcept nogil:
    """`wrap` is added to a negative index."""
    cdef float[:, :, :, :] values = borrow_grid(<float *>NULL, &views[VALUES])
    cdef float[:, :, :, :] weights = borrow_grid(<float *>NULL, &views[WEIGHTS])
    cdef index[:, :, :, :] indices = borrow_grid(like, &views[INDEX])
    cdef Py_ssize_t z, y, slot, channel
    cdef uint64_t row, count = table.shape[0]
    cdef Py_ssize_t prefetched = indices.shape[2] - POINTS_AHEAD
    cdef double weight
    cdef double point[FEW_CHANNELS]
    prefetched *= table.shape[0] * width > CACHED_DOUBLES
    for z in range(indices.shape[1]):
        for y in range(indices.shape[2]):
            for channel in range(width):
                point[channel] = values[0, z, y, channel]
            for slot in range(fan):
                if y < prefetched:
                    row = min(<uint64_t>indices[0, z, y + POINTS_AHEAD, slot], count)
                    prefetch(&table[0, 0] + row * width)
                row = <uint64_t><int64_t>indices[0, z, y, slot]
                row += wrap & -(row >> 63) if fan == 1 else 0
                if is_rare(row >= count):
                    return True
                weight = weights[0, z, y, slot] if fan > 1 else 1
                for channel in range(width):
                    (&table[0, 0])[row * width + channel] += weight * point[channel]
    return False


cdef inline bint add_by_width(
    double[:, ::1] table, const View *views, index *like, uint64_t wrap, int64_t fan
) noexcept nogil:
    """Constant sizes make the loops tight."""
    if table.shape[1] == 1:
        return add_points(table, views, like, wrap, fan, 1)
    if table.shape[1] == 2:
        return add_points(table, views, like, wrap, fan, 2)
    if table.shape[1] == 3:
        return add_points(table, views, like, wrap, fan, 3)
    return add_points(table, views, like, wrap, fan, FEW_CHANNELS)


cdef inline bint add_by_fan(
    double[:, ::1] table, const View *views, index *like, uint64_t wrap
) noexcept nogil:
    if views[INDEX].shape[X] == 1:
        return add_by_width(table, views, like, wrap, 1)
    return add_by_width(table, views, like, wrap, 3)


cdef bint add_narrow_rows(
    const Call *call, const Indexing *sizes, const Rows *rows, Slab slab
) noexcept nogil:
    """Returns whether it has stopped at a bad index."""
    cdef double[:, ::1] table = borrow_rows(<double *>rows.table, sizes.sources, rows.width)
    cdef View views[WEIGHTS + 1]
    cdef bint is_bad = False
    cdef int operand
    while slab.first < slab.end and not is_bad:
        for operand in range(WEIGHTS + 1):
            views[operand] = chunk_of(call, sizes, operand, rows, slab.first, slab.end - slab.first)
        if views[INDEX].dtype == GRADOPS_INT32:
            is_bad = add_by_fan(table, views, <int32_t *>NULL, sizes.sources * sizes.wraps)
        else:
            is_bad = add_by_fan(table, views, <int64_t *>NULL, sizes.sources * sizes.wraps)
        slab.first += views[INDEX].shape[Z] * views[INDEX].shape[Y]
    return is_bad
