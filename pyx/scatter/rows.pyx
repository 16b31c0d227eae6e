# The loops that follow indices into a table: the scatter-add that interpolation, grouping and
# grid_sample share, and the gathers. A row is adjacent reals, so one index moves many channels.
#
# This file is compiled once for each table of kernels, and is reached through that table.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64
from pyx.base.dtypes cimport itemsize_of
from pyx.base.numbers cimport KIB, LINE, MIB, is_rare, log2_of, prefetch, prefetch_far
from pyx.headers cimport (
    BAND_ROWS, CORNER_PITCH, MOST_ITEMS_AHEAD, ROW_BYTES, Entries, Fetched, Runs,
)


cdef extern from "kernels/rows.h" nogil:
    """
    #pragma weak __pyx_module_is_main_pyx__scatter__rows
    """
    const int64_t LINE_WIDTH "(ROW_BYTES / REAL_BYTES)"
    ctypedef float real  # or double
    void add_scaled(real *to, const real *from_, real weight, int64_t width)
    void add_stored(real *to, const char *from_, const char *next, int dtype, int64_t width)
    void add_repeated(real *to, const char *from_, int dtype, int64_t width)
    void add_rise(real *to, const real *low, const real *high, real weight, int64_t width)
    real dot(const real *first, const real *second, int64_t width)

cdef extern from "glue/memoryview.h" nogil:
    real[:, ::1] real_rows "BORROW_ROWS"(real *, int64_t, int64_t)

cdef enum:
    ENTRIES_AHEAD = 12
    BYTES_AHEAD = 3 * KIB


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


cdef inline void add_items(Fetched f, int dtype) noexcept nogil:
    cdef real[:, ::1] table = real_rows(<real *>f.table, BAND_ROWS, f.pitch)
    cdef int64_t at, item, row_bytes = f.width * itemsize_of(dtype)
    cdef int64_t ahead = min(1 + BYTES_AHEAD // row_bytes, <int64_t>MOST_ITEMS_AHEAD)
    for at in range(f.count):
        item = f.items[at]
        if f.repeats:
            add_repeated(&table[item & BAND_ROWS - 1, 0], values_of(&f, item), dtype, f.width)
        else:
            add_stored(
                &table[item & BAND_ROWS - 1, 0], values_of(&f, item),
                values_of(&f, f.items[at + ahead]), dtype, f.width,
            )


cdef inline const char *values_of(const Fetched *f, int64_t item) noexcept nogil:
    return f.values + (item >> log2_of(BAND_ROWS))


cdef public void add_fetched "IN_TABLE(add_fetched)"(const Fetched *given) noexcept nogil:
    """Adds in the order of the items."""
    if given.dtype == GRADOPS_FLOAT32:
        add_items(given[0], GRADOPS_FLOAT32)
    elif given.dtype == GRADOPS_BFLOAT16:
        add_items(given[0], GRADOPS_BFLOAT16)
    elif given.dtype == GRADOPS_FLOAT16:
        add_items(given[0], GRADOPS_FLOAT16)
    elif sizeof(real) == 8:
        add_items(given[0], GRADOPS_FLOAT64)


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
                weights[at] = dot(row, &values[entry, 0], width)
            else:
                add_scaled(total, row, weights[at], width)
        if fan == 4 and is_rare(outside != 0) and weights[entry] != weights[entry]:
            memset(total, 0xff, size)  # a point without a place gives NaN, and has no corner
        if not to_weights:
            memcpy(&values[entry, 0], total, size)


cdef inline void gather_by_width(Entries entries, bint to_weights, int64_t fan) noexcept nogil:
    if entries.width == LINE_WIDTH:
        gather_rows(entries, to_weights, fan, LINE_WIDTH)
    elif entries.width == 1:
        gather_rows(entries, to_weights, fan, 1)
    else:
        gather_rows(entries, to_weights, fan, min(entries.width, LINE_WIDTH))


cdef public void gather_sum "IN_TABLE(gather_sum)"(const Entries *entries) noexcept nogil:
    if entries.fan == 3:
        gather_by_width(entries[0], False, 3)
    elif entries.fan == 4:
        gather_by_width(entries[0], False, 4)
    else:
        gather_by_width(entries[0], False, 8)


cdef public void gather_dot "IN_TABLE(gather_dot)"(const Entries *entries) noexcept nogil:
    gather_by_width(entries[0], True, 3)


cdef inline real slope_along(
    int axis, int axes, real **corners, const real *shares, const real *value, int64_t width
) noexcept nogil:
    """Neighbours are subtracted first, so that large values that differ little do not cancel."""
    cdef real rises[ROW_BYTES]  # of which a row is used
    cdef int second = (axis + 1) % axes, third = (axis + 2) % axes
    cdef real share = shares[second * CORNER_PITCH], layer = 1
    cdef int side, low
    memset(rises, 0, sizeof(real) if width == 1 else <size_t>ROW_BYTES)
    for side in range(axes - 1):
        low = side << third
        if axes == 3:
            layer = shares[third * CORNER_PITCH] if side else 1 - shares[third * CORNER_PITCH]
        add_rise(rises, corners[low], corners[low + (1 << axis)], layer * (1 - share), width)
        low += 1 << second
        add_rise(rises, corners[low], corners[low + (1 << axis)], layer * share, width)
    return dot(rises, value, width)


cdef inline void slope_rows(Entries entries, int axes, int64_t width) noexcept nogil:
    cdef real[:, ::1] values = real_rows(<real *>entries.values, entries.count, width)
    cdef real[:, ::1] slopes = real_rows(<real *>entries.weights, axes, CORNER_PITCH)
    cdef real zeros[ROW_BYTES]
    cdef real *corners[8]
    cdef const real *shares
    cdef Py_ssize_t entry, slot
    memset(zeros, 0, ROW_BYTES)
    for entry in range(entries.count):
        for slot in range(1 << axes):
            corners[slot] = <real *>entries.table + row_of(&entries, entry, slot, 1 << axes)
        if is_rare(entries.outside[entry] & (1 << (1 << axes)) - 1):
            for slot in range(1 << axes):
                corners[slot] = &zeros[0] if entries.outside[entry] >> slot & 1 else corners[slot]
        shares = <const real *>entries.shares + entry
        slopes[0, entry] += slope_along(0, axes, corners, shares, &values[entry, 0], width)
        slopes[1, entry] += slope_along(1, axes, corners, shares, &values[entry, 0], width)
        if axes == 3:
            slopes[2, entry] += slope_along(2, axes, corners, shares, &values[entry, 0], width)


cdef inline void slopes_by_width(Entries entries, int axes) noexcept nogil:
    if entries.width == LINE_WIDTH:
        slope_rows(entries, axes, LINE_WIDTH)
    elif entries.width == 1:
        slope_rows(entries, axes, 1)
    else:
        slope_rows(entries, axes, min(entries.width, LINE_WIDTH))


cdef public void gather_slopes "IN_TABLE(gather_slopes)"(const Entries *entries) noexcept nogil:
    if entries.fan == 4:
        slopes_by_width(entries[0], 2)
    else:
        slopes_by_width(entries[0], 3)
