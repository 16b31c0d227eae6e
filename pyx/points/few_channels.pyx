# The scatter-add of up to three channels of float32 into a float64 table. With rows so short, any
# copy costs more than the sums, so the arrays are read where they lie.

from libc.stdint cimport int32_t, uint64_t

from gradops.capi cimport GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid, borrow_rows
from pyx.base.dtypes cimport index
from pyx.base.numbers cimport MIB, is_rare, prefetch
from pyx.base.view cimport View, Y, Z
from pyx.points.entries cimport FEW_CHANNELS, slots_of, values_of


cdef enum:
    POINTS_AHEAD = 16


cdef inline void add_points(
    double[:, ::1] table, float[:, :, :, :] gradient, index[:, :, :, :] idx,
    float[:, :, :, :] weights, int64_t fan, int64_t width, bint is_large,
) noexcept nogil:
    cdef Py_ssize_t z, y, slot, channel
    cdef uint64_t row, last = table.shape[0] - 1
    cdef double weight
    cdef double values[FEW_CHANNELS]
    for z in range(idx.shape[1]):
        for y in range(idx.shape[2]):
            for channel in range(width):
                values[channel] = gradient[0, z, y, channel]
            for slot in range(fan):
                if is_large and y + POINTS_AHEAD < idx.shape[2]:
                    prefetch(&table[min(<uint64_t>idx[0, z, y + POINTS_AHEAD, slot], last), 0])
                row = <uint64_t><int64_t>idx[0, z, y, slot]
                if is_rare(row > last):  # another thread has changed it since the check
                    continue
                weight = weights[0, z, y, slot] if fan > 1 else 1
                for channel in range(width):
                    table[row, channel] += weight * values[channel]


cdef inline void add_singles(
    double[:, ::1] table, float[:, :, :, :] gradient, index[:, :, :, :] idx,
    float[:, :, :, :] weights, int64_t fan, int64_t width,
) noexcept nogil:
    """Restates as constants what is known of arrays without gaps."""
    cdef bint is_large = table.shape[0] * width > MIB // 8
    if is_large or gradient.strides[2] != 4 or idx.strides[2] != fan * sizeof(index) or (
        fan > 1
        and (idx.strides[3] != sizeof(index) or weights.strides[2] != 12 or weights.strides[3] != 4)
    ):
        add_points(table, gradient, idx, weights, fan, width, is_large)
        return
    gradient.strides[2], weights.strides[2], weights.strides[3] = 4, 12, 4
    idx.strides[2], idx.strides[3] = fan * sizeof(index), sizeof(index)
    add_points(table, gradient, idx, weights, fan, width, False)


cdef inline void add_by_width(
    const Rows *rows, int64_t sources, const View *views, index *like, int64_t fan
) noexcept nogil:
    """Constant sizes make the loops tight."""
    cdef float[:, :, :, :] gradient = borrow_grid(<float *>NULL, &views[0])
    cdef index[:, :, :, :] idx = borrow_grid(like, &views[1])
    cdef float[:, :, :, :] weights = borrow_grid(<float *>NULL, &views[2])
    if rows.width == 1:
        add_singles(borrow_rows(<double *>rows.table, sources, 1), gradient, idx, weights, fan, 1)
    elif rows.width == 2:
        add_singles(borrow_rows(<double *>rows.table, sources, 2), gradient, idx, weights, fan, 2)
    else:
        add_singles(borrow_rows(<double *>rows.table, sources, 3), gradient, idx, weights, fan, 3)


cdef inline void add_by_fan(
    const Interpolation *sizes, const Rows *rows, const View *views, index *like
) noexcept nogil:
    if sizes.fan == 1:
        add_by_width(rows, sizes.sources, views, like, 1)
    else:
        add_by_width(rows, sizes.sources, views, like, 3)


cdef void scatter_singles(
    const Call *call, const Interpolation *sizes, const Rows *rows, int64_t first, int64_t end
) noexcept nogil:
    cdef View views[3]
    while first < end:
        views[0] = values_of(&call.tensors[sizes.values], rows, first, end - first)
        views[1] = slots_of(&call.tensors[sizes.idx], sizes.fan, rows.batch, first, end - first)
        views[2] = views[0]
        if sizes.fan > 1:
            views[2] = slots_of(&call.tensors[sizes.weights], 3, rows.batch, first, end - first)
        if views[1].dtype == GRADOPS_INT32:
            add_by_fan(sizes, rows, views, <int32_t *>NULL)
        else:
            add_by_fan(sizes, rows, views, <int64_t *>NULL)
        first += views[1].shape[Z] * views[1].shape[Y]
