# The loops that follow indices into a table: the scatter-add that interpolation, grouping and
# grid_sample share, and the two gathers. A row is adjacent reals, so one index moves many channels.
#
# This file is compiled once for each table of kernels, and is reached through that table.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from pyx.base.numbers cimport LINE, MIB, prefetch, prefetch_far
from pyx.headers cimport CORNER_PITCH, ROW_BYTES, Entries, Runs


cdef extern from "kernels/rows.h" nogil:
    """
    #pragma weak __pyx_module_is_main_pyx__base__scatter
    """
    const int64_t LINE_WIDTH "(ROW_BYTES / REAL_BYTES)"
    ctypedef float real  # or double
    void add_scaled(real *to, const real *from_, real weight, int64_t width)
    real dot(const real *first, const real *second, int64_t width)

cdef extern from "glue/memoryview.h" nogil:
    real[:, ::1] real_rows "BORROW_ROWS"(real *, int64_t, int64_t)

cdef enum:
    ENTRIES_AHEAD = 12


cdef inline Py_ssize_t weight_at(Py_ssize_t entry, Py_ssize_t slot, int64_t fan) noexcept nogil:
    return entry + slot * CORNER_PITCH if fan > 3 else entry * fan + slot


cdef inline int64_t row_of(
    const Entries *entries, Py_ssize_t entry, Py_ssize_t slot, int64_t fan
) noexcept nogil:
    if fan > 3:
        return entries.rows[entry] + entries.corners[slot]
    return entries.rows[entry * fan + slot]


cdef inline void scatter_rows(Entries entries, int64_t fan, int64_t width) noexcept nogil:
    cdef real[:, ::1] table = real_rows(<real *>entries.table, entries.table_rows, entries.pitch)
    cdef real[:, ::1] values = real_rows(<real *>entries.values, entries.count, width)
    cdef const real *weights = <const real *>entries.weights
    cdef bint large = entries.table_rows * entries.pitch > <int64_t>(MIB // sizeof(real))
    cdef Py_ssize_t entry, slot
    cdef int32_t outside
    for entry in range(entries.count):
        if width == LINE_WIDTH and entries.next:
            prefetch_far(entries.next + (
                <size_t>entry % width * entries.next_stride + <size_t>entry // width * LINE
            ))
        outside = entries.outside[entry] if fan > 3 else 0
        for slot in range(fan):
            if fan <= 3 and large and entry + ENTRIES_AHEAD < entries.count:
                prefetch(&table[row_of(&entries, entry + ENTRIES_AHEAD, slot, fan), 0])
            if not outside >> slot & 1:
                add_scaled(
                    &table[row_of(&entries, entry, slot, fan), 0], &values[entry, 0],
                    weights[weight_at(entry, slot, fan)] if fan > 1 else 1, width,
                )


cdef inline void scatter_by_width(Entries entries, int64_t fan) noexcept nogil:
    """Constant sizes make the usual loops tight."""
    if entries.width == LINE_WIDTH:
        scatter_rows(entries, fan, LINE_WIDTH)
    elif entries.width == 1:
        scatter_rows(entries, fan, 1)
    elif entries.width == 3:
        scatter_rows(entries, fan, 3)
    else:
        scatter_rows(entries, fan, entries.width)


cdef public void scatter_add "IN_TABLE(scatter_add)"(const Entries *entries) noexcept nogil:
    """Adds in the order of the entries."""
    if entries.fan == 1:
        scatter_by_width(entries[0], 1)
    elif entries.fan == 3:
        scatter_by_width(entries[0], 3)
    elif entries.fan == 4:
        scatter_by_width(entries[0], 4)
    else:
        scatter_by_width(entries[0], 8)


cdef public void add_runs "IN_TABLE(add_runs)"(const Runs *given) noexcept nogil:
    """The scatter-add of a convolution, whose rows overlap. Adds in the order of the entries."""
    cdef Runs runs = given[0]
    cdef real[:, ::1] values = real_rows(
        <real *>runs.values, runs.count, runs.values_stride // sizeof(real)
    )
    cdef Py_ssize_t entry, run
    for entry in range(runs.count):
        for run in range(runs.runs):
            add_scaled(
                <real *>(runs.sums + runs.starts[entry] + runs.offsets[run]),
                &values[entry, run * runs.width], 1, runs.width,
            )


cdef inline void gather_rows(
    Entries entries, bint to_weights, int64_t fan, int64_t width
) noexcept nogil:
    cdef real[:, ::1] table = real_rows(<real *>entries.table, entries.table_rows, entries.pitch)
    cdef real[:, ::1] values = real_rows(<real *>entries.values, entries.count, width)
    cdef real *weights = <real *>entries.weights
    cdef size_t size = sizeof(real) if width == 1 else <size_t>ROW_BYTES
    cdef real total[ROW_BYTES]  # of which a row is used
    cdef real product
    cdef const real *row
    cdef Py_ssize_t entry, slot, at
    cdef int32_t outside
    for entry in range(entries.count):
        memset(total, 0, size)
        outside = entries.outside[entry] if fan > 3 else 0
        for slot in range(fan):
            if outside >> slot & 1:
                continue
            row, at = &table[row_of(&entries, entry, slot, fan), 0], weight_at(entry, slot, fan)
            if to_weights:
                product = dot(row, &values[entry, 0], width)
                weights[at] = product if fan == 3 else weights[at] + product
            else:
                add_scaled(total, row, weights[at], width)
        if not to_weights:
            memcpy(&values[entry, 0], total, size)


cdef inline void gather_by_width(Entries entries, bint to_weights, int64_t fan) noexcept nogil:
    if entries.width == LINE_WIDTH:
        gather_rows(entries, to_weights, fan, LINE_WIDTH)
    elif entries.width == 1:
        gather_rows(entries, to_weights, fan, 1)
    else:
        gather_rows(entries, to_weights, fan, min(entries.width, LINE_WIDTH))


cdef inline void gather_by_fan(Entries entries, bint to_weights) noexcept nogil:
    if entries.fan == 3:
        gather_by_width(entries, to_weights, 3)
    elif entries.fan == 4:
        gather_by_width(entries, to_weights, 4)
    else:
        gather_by_width(entries, to_weights, 8)


cdef public void gather_sum "IN_TABLE(gather_sum)"(const Entries *entries) noexcept nogil:
    gather_by_fan(entries[0], False)


cdef public void gather_dot "IN_TABLE(gather_dot)"(const Entries *entries) noexcept nogil:
    gather_by_fan(entries[0], True)
