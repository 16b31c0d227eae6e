# The output and the grid's gradient. A task is a chunk of points.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, box_at, count_boxes
from pyx.base.copy cimport copy_in_parallel, load_view, store_sums, store_view
from pyx.base.dtypes cimport itemsize_of, real, value_of
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, X, View, c_order, crop, packed
from pyx.grid.grid cimport (
    GRAD_GRID, INPUT, TABLE, VALUES, Lists, as_lists, as_rows, chunk_of, entries_of, locate_chunk,
    some_channels,
)
from pyx.headers cimport CORNER_PITCH, ROW_BYTES, Entries, GridPoints
from pyx.scatter.bands cimport Reach


cdef void stage_corners(
    const Grid *g, Entries *entries, const View *table, int64_t *corners, Lists *lists
) noexcept nogil:
    """Widens the corners of the entries into a table of their own, and points them at that."""
    cdef float *stage = <float *>lists.corners
    cdef int64_t *rows = <int64_t *>lists.spare
    cdef const char *cell
    cdef int64_t entry, corner, channel, width = entries.width
    for entry in range(entries.count):
        rows[entry] = entry * g.fan * width
        for corner in range(g.fan):
            corners[corner] = corner * width
            cell = entries.table + (entries.rows[entry] + entries.corners[corner]) * 2
            for channel in range(0 if entries.outside[entry] >> corner & 1 else width):
                stage[rows[entry] + corners[corner] + channel] = <float>value_of(
                    cell + channel * table.strides[CHANNEL], table.dtype
                )
    entries.table, entries.rows, entries.corners = <char *>stage, rows, corners


cdef void gather_channels(
    const Grid *g, const GridPoints *points, const View *table, const View *values, Lists *lists
) noexcept nogil:
    """At most ROW_BYTES of channels. For the gradient, it adds to each axis's slopes."""
    cdef View stage = (as_rows if g.has_rows else as_lists)(g.kernels, values[0], lists.values)
    cdef int64_t channel, width = values.shape[CHANNEL] if g.has_rows else 1
    cdef int64_t corners[8]
    cdef Entries entries
    if g.is_gradient:
        load_view(g.kernels, &stage, values)
    for channel in range(values.shape[CHANNEL] // width):
        entries = entries_of(g, points, width)
        entries.table = table.data + channel * table.strides[CHANNEL]
        entries.values = stage.data + channel * stage.strides[CHANNEL]
        if g.stages:
            stage_corners(g, &entries, table, corners, lists)
        (g.kernels.gather_slopes if g.is_gradient else g.kernels.gather_sum)(&entries)
    if not g.is_gradient:
        store_view(g.kernels, values, &stage)


cdef inline void scale_lists(real *result, const GridPoints *points) noexcept nogil:
    cdef real[:, ::1] weights = borrow_rows(<real *>points.weights, points.axes, CORNER_PITCH)
    cdef real[:, ::1] slopes = borrow_rows(<real *>points.slopes, points.axes, CORNER_PITCH)
    cdef int64_t axis, at
    for axis in range(points.axes):
        for at in range(points.count):
            result[axis * points.count + at] = weights[axis, at] * slopes[axis, at]


cdef void store_grid_gradient(
    const Grid *g, const GridPoints *points, Lists *lists, const Box *chunk
) noexcept nogil:
    """The weights hold the derivatives by each place, and the slopes take them to coordinates."""
    cdef View result = chunk_of(g, GRAD_GRID, chunk)
    cdef View found = packed(result, c_order(X), g.kernels.dtype, lists.values)
    if g.kernels.itemsize == 4:
        scale_lists(<float *>found.data, points)
    else:
        scale_lists(<double *>found.data, points)
    store_sums(g.kernels, &result, &found, g.accumulates, lists.spare)


cdef int gather_chunk(
    const Call *call, const void *work, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    """It also notes the chunk's reach for the scatter-add."""
    cdef const Grid *g = <const Grid *>work
    cdef Lists *lists = <Lists *>&scratch[0]
    cdef Box chunk = box_at(&g.chunks, task)
    cdef View some_table, some_values, values = chunk_of(g, VALUES, &chunk), table = g.views[TABLE]
    crop(&table, SAMPLE, chunk.start[SAMPLE], 1)
    cdef GridPoints points = locate_chunk(g, &chunk, lists, &table, itemsize_of(table.dtype), 0)
    if g.is_gradient:
        (<Reach *>(call.workspace + g.reaches_at))[task] = Reach(points.reach[0], points.reach[1])
        memset(points.weights, 0, points.axes * CORNER_PITCH * g.kernels.itemsize)
    cdef int64_t channel, most = ROW_BYTES // g.kernels.itemsize
    cdef int part
    for part in range(values.shape[SPARE] if g.gathers else 0):
        channel = 0
        while channel < values.shape[CHANNEL]:
            some_table = some_channels(table, part, channel, most)
            some_values = some_channels(values, part, channel, most)
            gather_channels(g, &points, &some_table, &some_values, lists)
            channel += most
    if g.views[GRAD_GRID].dtype:
        store_grid_gradient(g, &points, lists, &chunk)
    return 0


cdef void gather_points(const Grid *g, const Call *call) noexcept nogil:
    if g.copies:
        copy_in_parallel(&g.views[TABLE], &g.views[INPUT], call)
    run_tasks(
        gather_chunk, call, g, Tasks(count_boxes(&g.chunks, SAMPLE), g.threads, sizeof(Lists), 0)
    )
