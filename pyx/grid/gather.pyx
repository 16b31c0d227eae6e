# The output and the grid's gradient. A task is a chunk of points.

from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, fit_boxes, tiling_of
from pyx.base.call cimport Call
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport itemsize_of, real, value_of
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, View, X, Z, crop
from pyx.grid.grid cimport (
    GRAD_GRID, INPUT, STAGE_BYTES, TABLE, VALUES, Lists, Reach, as_lists, as_rows,
    chunk_of, entries_of, lists_of, locate_chunk, some_channels,
)
from pyx.headers cimport CORNER_PITCH, ROW_BYTES, Entries, GridPoints


cdef enum:
    COPIED_CELLS = 16384  # by one task
    COPIED_CHANNELS = 64


cdef void stage_corners(
    const Grid *g, Entries *entries, const View *table, int64_t *rows, int64_t *corners, int seat
) noexcept nogil:
    """Widens the corners of the entries into a table of their own, and points them at that."""
    cdef float *stage = <float *>(g.workspace + g.stages_at + seat * STAGE_BYTES)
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
    const Grid *g, const GridPoints *points, const View *table, const View *values, int seat
) noexcept nogil:
    """At most ROW_BYTES of channels. For the gradient, it adds to each axis's slopes."""
    cdef Lists *lists = lists_of(g, seat)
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
            stage_corners(g, &entries, table, <int64_t *>lists.spare, corners, seat)
        (g.kernels.gather_slopes if g.is_gradient else g.kernels.gather_sum)(&entries)
    if not g.is_gradient:
        store_view(g.kernels, values, &stage)


cdef inline void scale_lists(real[:, ::1] lists, real[:, ::1] by, int64_t count) noexcept nogil:
    cdef int64_t row, at
    for row in range(lists.shape[0]):
        for at in range(count):
            lists[row, at] *= by[row, at]


cdef void store_grid_gradient(
    const Grid *g, const GridPoints *points, Lists *lists, const Box *chunk
) noexcept nogil:
    """The weights hold the derivatives by each place, and the slopes take them to coordinates."""
    cdef View result = chunk_of(g, GRAD_GRID, chunk)
    cdef View found = as_lists(g.kernels, result, points.weights)
    cdef View old = as_lists(g.kernels, result, lists.values)
    cdef int axis
    if g.kernels.itemsize == 4:
        scale_lists(
            borrow_rows(<float *>points.weights, points.axes, CORNER_PITCH),
            borrow_rows(<float *>points.slopes, points.axes, CORNER_PITCH), points.count,
        )
    else:
        scale_lists(
            borrow_rows(<double *>points.weights, points.axes, CORNER_PITCH),
            borrow_rows(<double *>points.slopes, points.axes, CORNER_PITCH), points.count,
        )
    if g.accumulates:
        load_view(g.kernels, &old, &result)
        for axis in range(points.axes):
            g.kernels.add(
                found.data + axis * old.strides[CHANNEL], old.data + axis * old.strides[CHANNEL],
                points.count,
            )
    store_view(g.kernels, &result, &found)


cdef int gather_chunk(const Call *call, const void *work, int64_t task, int seat) noexcept nogil:
    """It also notes the chunk's reach for the scatter-add."""
    cdef const Grid *g = <const Grid *>work
    cdef Lists *lists = lists_of(g, seat)
    cdef Box chunk = box_at(&g.chunks, task)
    cdef View some_table, some_values, values = chunk_of(g, VALUES, &chunk), table = g.views[TABLE]
    crop(&table, SAMPLE, chunk.start[SAMPLE], 1)
    cdef GridPoints points = locate_chunk(g, &chunk, lists, &table, itemsize_of(table.dtype), 0)
    if g.is_gradient:
        (<Reach *>(g.workspace + g.reaches_at))[task] = Reach(points.reach[0], points.reach[1])
        memset(points.weights, 0, points.axes * CORNER_PITCH * g.kernels.itemsize)
    cdef int64_t channel, most = ROW_BYTES // g.kernels.itemsize
    cdef int part
    for part in range(values.shape[SPARE] if g.gathers else 0):
        channel = 0
        while channel < values.shape[CHANNEL]:
            some_table = some_channels(table, part, channel, most)
            some_values = some_channels(values, part, channel, most)
            gather_channels(g, &points, &some_table, &some_values, seat)
            channel += most
    if g.views[GRAD_GRID].dtype:
        store_grid_gradient(g, &points, lists, &chunk)
    return 0


cdef Tiling copied_boxes(const Grid *g) noexcept nogil:
    cdef Tiling boxes = tiling_of(&g.views[INPUT], SAMPLE)
    boxes.step[SPARE] = boxes.size[SPARE]
    boxes.step[CHANNEL] = min(boxes.size[CHANNEL], <int64_t>COPIED_CHANNELS)
    fit_boxes(&boxes, Z, COPIED_CELLS // boxes.step[CHANNEL])
    return boxes


cdef int copy_box(const Call *call, const void *work, int64_t task, int seat) noexcept nogil:
    cdef const Grid *g = <const Grid *>work
    cdef Tiling boxes = copied_boxes(g)
    cdef Box box = box_at(&boxes, task)
    cdef View input = g.views[INPUT], table = g.views[TABLE]
    crop_to_box(&input, &box, SAMPLE, X)
    crop_to_box(&table, &box, SAMPLE, X)
    load_view(g.kernels, &table, &input)
    return 0


cdef void gather_points(const Grid *g) noexcept nogil:
    cdef Tiling boxes
    if g.copies:
        boxes = copied_boxes(g)
        run_tasks(copy_box, NULL, g, count_boxes(&boxes, SAMPLE), g.threads)
    run_tasks(gather_chunk, NULL, g, count_boxes(&g.chunks, SAMPLE), g.threads)
