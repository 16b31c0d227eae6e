# A lookup has an index for each value, which names a cell of that value's own plane.
#
# A task that writes to planes owns some whole ones, or a band of large ones. Any number of indices
# may name one cell. So a sum counts them as it adds, and if a cell gets so many that float32 would
# drift, it starts again with tables of float64.
#
# The loops report a bad index when they meet one. So indices need a pass of their own only where
# the output has to survive a failure.

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t, uint8_t
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_ERROR_INDEX, GRADOPS_FLOAT64, GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport (
    Box, box_at, count_boxes, crop_to_box, fit_axis, fit_boxes, tiling_of, volume,
)
from pyx.base.copy cimport clear_view, load_view, store_view
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport index, is_complex, is_half, itemsize_of
from pyx.base.indices cimport cells_in, check_indices
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, MIB, clip, part_start, round_up
from pyx.base.planes cimport cut_planes, read_planes, take_task
from pyx.base.threads cimport Tasks, run_tasks, threads_for
from pyx.base.view cimport (
    CHANNEL, X, Y, Z, View, c_order, cells_of, count_of, join_cells, packed, part_of, swap_axes,
)
from pyx.headers cimport Kernels
from pyx.scatter.bands cimport Bands, Reach, cut_bands, reaches_into
from pyx.scatter.follow cimport (
    ADD, ADD_IN_PLACE, ADD_SINGLES, CROWDED_CELL, DROP_REPEATS, GATHER, INDEX, PLANES, STORE,
    VALUES, Band, follow_views,
)


cdef enum:
    UNIT_CELLS = 8 * KIB  # of small planes together
    BAND_CELLS = 32 * KIB  # and as many values in a task that gathers
    CHUNK_INDICES = 1024
    TABLE_BYTES = 2 * MIB  # of a task that has whole planes
    FEW_TERMS = 255  # what a counter holds


cdef inline int word_bytes(const Pass *p) noexcept nogil:
    return 8 if p.action in (ADD, DROP_REPEATS) else 4 if p.action == ADD_SINGLES else 0


cdef inline Reach *reaches_of(const Call *call, const Pass *p, int64_t task) noexcept nogil:
    cdef int64_t unit = task // count_boxes(&p.planes.boxes, Z)
    return <Reach *>(call.workspace + p.room) + unit * count_boxes(&p.chunks, Z)


cdef Box take_unit(View *views, const Call *call, const Pass *p, int64_t task) noexcept nogil:
    cdef Box box = take_task(views, &p.planes, call.tensors, task)
    cdef int operand
    for operand in range(3):
        crop_to_box(&views[operand], &box, CHANNEL, CHANNEL)
    return box


cdef inline Reach reach_of(index[:, :, :, :] indices, uint64_t cells) noexcept nogil:
    """A chunk with a negative or bad index reaches every band."""
    cdef uint64_t cell, lowest = cells, highest = 0
    cdef Py_ssize_t a, b, c, d
    for a in range(indices.shape[0]):
        for b in range(indices.shape[1]):
            for c in range(indices.shape[2]):
                for d in range(indices.shape[3]):
                    cell = <uint64_t><int64_t>indices[a, b, c, d]
                    lowest, highest = min(lowest, cell), max(highest, cell)
    return Reach(lowest, highest) if highest < cells else Reach(0, cells - 1)


cdef int survey(const Call *call, const void *work, int64_t task, uint8_t[::1] _) noexcept nogil:
    """Finds the reaches. Each band of a unit does its share of the chunks."""
    cdef const Pass *p = <const Pass *>work
    cdef int64_t number, bands = count_boxes(&p.planes.boxes, Z), chunks = count_boxes(&p.chunks, Z)
    cdef Reach *reaches = reaches_of(call, p, task)
    cdef View views[3]
    cdef View some
    cdef Box chunk
    take_unit(views, call, p, task)
    cdef int64_t cells = cells_of(&views[PLANES])
    for number in range(
        part_start(chunks, bands, task % bands), part_start(chunks, bands, task % bands + 1)
    ):
        some, chunk = views[INDEX], box_at(&p.chunks, number)
        crop_to_box(&some, &chunk, Z, X)
        if not p.planes.channels_first:
            swap_axes(&some, CHANNEL, X)
        if some.dtype == GRADOPS_INT32:
            reaches[number] = reach_of(borrow_grid(<int32_t *>NULL, &some), cells)
        else:
            reaches[number] = reach_of(borrow_grid(<int64_t *>NULL, &some), cells)
    return 0


cdef void fit_bands(Pass *p, const Call *call) noexcept nogil:
    """Cuts the planes anew, now that it can be seen how scattered the indices are."""
    cdef Planes *planes = &p.planes
    run_tasks(survey, call, p, Tasks(planes.tasks.count, planes.tasks.threads, 0, 0))
    cdef int64_t units = planes.tasks.count // count_boxes(&planes.boxes, Z)
    cdef int64_t channels = planes.boxes.step[CHANNEL]
    cdef Bands bands = Bands(
        units, cells_of(&planes.views[PLANES]), 1, channels * (word_bytes(p) + p.counts),
        channels * cells_of(&planes.views[INDEX]), 1, p.room, volume(planes.boxes.step, Z), 1, 0,
        planes.tasks,
    )
    cut_bands(
        &bands, reaches_of(call, p, 0), units * count_boxes(&p.chunks, Z), planes.tasks.threads
    )
    fit_boxes(&planes.boxes, Z, bands.height)
    planes.tasks = bands.tasks
    planes.tasks.count = units * count_boxes(&planes.boxes, Z)


cdef int visit(const Band *band, const View *views, const Pass *p, Reach *reaches) noexcept nogil:
    """Follows the indices that may name a band."""
    if not p.is_banded:
        return follow_views(band, views)
    cdef View some[3]
    cdef Box chunk
    cdef int64_t number
    cdef int met = 0
    for number in range(count_boxes(&p.chunks, Z)):
        if not met and reaches_into(reaches[number], band.first, band.first + band.count):
            memcpy(some, views, sizeof(some))
            chunk = box_at(&p.chunks, number)
            crop_to_box(&some[VALUES], &chunk, Z, X)
            crop_to_box(&some[INDEX], &chunk, Z, X)
            met = follow_views(band, some)
    return met


cdef int run_box(const Call *call, const void *work, int64_t task, uint8_t[::1] own) noexcept nogil:
    cdef const Pass *p = <const Pass *>work
    cdef View views[3]
    cdef Box box = take_unit(views, call, p, task)
    cdef View values = views[VALUES], cells = views[PLANES]
    cdef int64_t first = 0, ahead = 16 * KIB
    if p.action == GATHER:
        # A pool's indices move through a large plane steadily, but too unevenly for the hardware.
        ahead = 4 * KIB * (cells_of(&cells) > 64 and not is_shared(&p.planes.views[INDEX]))
        crop_to_box(&views[VALUES], &box, Z, X)
        crop_to_box(&views[INDEX], &box, Z, X)
    else:
        first = (box.start[Z] * cells.shape[Y] + box.start[Y]) * cells.shape[X] + box.start[X]
        crop_to_box(&cells, &box, Z, X)
    cdef bint is_planar = p.planes.channels_first
    cdef int64_t table_bytes = count_of(&cells) * word_bytes(p)
    cdef Band band = Band(
        first, cells_of(&cells), p.action, is_planar, p.counts, p.wraps, cells_in(&views[PLANES]),
        views[PLANES].data, cells.strides[CHANNEL], ahead, <double *>&own[0],
        &own[table_bytes], channel_words=cells_of(&cells) if is_planar else 1,
        cell_words=1 if is_planar else cells.shape[CHANNEL],
    )
    cdef Reach *reaches = reaches_of(call, p, task) if p.is_banded else NULL
    if table_bytes or p.counts:
        memset(band.table, 0, table_bytes + count_of(&cells) * p.counts)
    if p.action in (ADD_IN_PLACE, STORE) and not call.accumulate:
        clear_view(&cells)
    if p.action not in (ADD, ADD_SINGLES):
        return visit(&band, views, p, reaches)
    cdef const Kernels *kernels = kernels_for(GRADOPS_FLOAT64 if p.action == ADD else cells.dtype)
    cdef View part, sums = packed(
        cells, c_order(X if is_planar else CHANNEL), kernels.dtype, <char *>band.table
    )
    cdef int at, met
    for at in range(1 + is_complex(cells.dtype)):
        views[VALUES], part = part_of(&values, at), part_of(&cells, at)
        if call.accumulate:
            load_view(kernels, &sums, &part)
        elif at:
            memset(band.table, 0, table_bytes)
        met = visit(&band, views, p, reaches)
        if met:
            return met
        store_view(kernels, &part, &sums)
    return 0


cdef inline bint is_shared(const View *indices) noexcept nogil:
    return indices.shape[CHANNEL] > 1 and indices.strides[CHANNEL] == 0


cdef int run_pass(const Call *call, const Pass *planned) noexcept nogil:
    cdef Pass p
    if planned.is_banded:
        p, planned = planned[0], &p
        fit_bands(&p, call)
    return run_tasks(run_box, call, planned, planned.planes.tasks)


cdef int follow_indices(const Call *call, const Lookup *lookup) noexcept nogil:
    cdef int64_t cells = cells_of(&lookup.first.planes.views[PLANES])
    if not (cells and call.disposable_output):
        if check_indices(call, call.tensors[INDEX], cells, lookup.first.wraps):
            return GRADOPS_ERROR_INDEX
    cdef int met = run_pass(call, &lookup.first)
    if met == CROWDED_CELL or not met and lookup.second.action == DROP_REPEATS:
        met = run_pass(call, &lookup.second)
    return check_indices(call, call.tensors[INDEX], cells, lookup.first.wraps) if met else 0


cdef int run_lookup(const Call *call, const Plan *plan) noexcept nogil:
    return follow_indices(call, <const Lookup *>plan.room)


cdef Cut try_units(void *work, Sides *size, int threads) noexcept nogil:
    """The columns are a unit's channels. Two rows stand for whole planes, and one for bands."""
    cdef Pass *p = <Pass *>work
    cdef Tiling *boxes = &p.planes.boxes
    fit_axis(boxes, CHANNEL, size.columns)
    cdef int64_t channels = boxes.step[CHANNEL]
    p.is_banded = size.rows == 1 and channels * volume(boxes.size, Z) > 2 * BAND_CELLS
    fit_boxes(boxes, Z, BAND_CELLS // channels if p.is_banded else INT64_MAX)
    cdef double cycles = p.cycles * (1.8 if p.is_banded else 1)
    if not p.planes.channels_first and channels < boxes.size[CHANNEL]:  # it has parts of the cells
        cycles *= 1 + 128.0 / channels
    cdef int64_t cells = volume(boxes.step, CHANNEL), cell_bytes = word_bytes(p) + p.counts
    cdef int64_t tasks = p.planes.batches * count_boxes(boxes, CHANNEL)
    p.planes.tasks = Tasks(tasks, threads, round_up(cells * cell_bytes, LINE), 0)
    return Cut(tasks, threads, cycles, <double>cells * max(cell_bytes, 1) / TABLE_BYTES)


cdef double cut_pass(Pass *p, const Call *call, const Tensor *tensors) noexcept nogil:
    """Returns the workspace. For any strides it is a bound, in which a reach has few indices."""
    cdef Planes *planes = &p.planes
    cdef int64_t values = tensors[VALUES].count, cells = tensors[PLANES].count
    p.cycles, p.is_banded = 3.0 * values + 0.5 * cells, False
    if p.action == GATHER or not cells:
        cut_planes(planes, VALUES, BAND_CELLS, call.threads, 3.0 * values)
        return 0
    cdef int threads = threads_for(call.threads, p.cycles)
    cdef int64_t channels = planes.views[PLANES].shape[CHANNEL]
    cdef Sides size = Sides(2, channels, 1, 1), unit = Sides(1, 16, 1, 1)
    if planes.channels_first:
        size.columns = clip(UNIT_CELLS // cells_of(&planes.views[PLANES]), 1, channels)
        unit.columns = 1
    planes.boxes = tiling_of(&planes.views[PLANES], CHANNEL)
    cut_work(try_units, p, &size, unit, threads)
    p.chunks = tiling_of(&planes.views[INDEX], Z)
    fit_boxes(&p.chunks, Z, CHUNK_INDICES // planes.boxes.step[CHANNEL])
    cdef int64_t tables = cells * (word_bytes(p) + p.counts)
    p.room = threads * round_up(min(tables, <int64_t>TABLE_BYTES), LINE)
    if not p.is_banded and not (call.reusable and cells > 2 * BAND_CELLS):
        return p.room
    p.room += round_up(min(tables, cells * itemsize_of(tensors[PLANES].dtype)), LINE)
    return p.room + sizeof(Reach) * (8.0 * values / CHUNK_INDICES + 4.0 * cells / BAND_CELLS)


cdef double plan_lookup(
    Lookup *lookup, const Call *call, const Tensor *tensors, int spatial_dims, Action action,
    int64_t most_repeats, bint wraps,
) noexcept nogil:
    """Takes checked tensors, and returns the workspace. For ADD it picks the cheapest way to add.
    `most_repeats` is how often an index can stand in a plane, or 0 if that is not known."""
    cdef Pass *first = &lookup.first
    cdef int dtype = tensors[VALUES].dtype
    read_planes(&first.planes, spatial_dims, tensors, 3, VALUES)
    join_cells(&first.planes.views[VALUES], 2)
    join_cells(&first.planes.views[PLANES], 1)
    most_repeats = min(cells_of(&first.planes.views[INDEX]), most_repeats or INT64_MAX)
    first.action = GATHER if action == DROP_REPEATS else action
    first.counts, first.wraps = False, wraps
    lookup.second = first[0]
    lookup.second.action = action
    # What has been added to the caller's numbers cannot be started again.
    cdef bint is_safe = not call.accumulate or most_repeats <= (1 if is_half(dtype) else FEW_TERMS)
    if action == ADD and is_safe and not is_complex(dtype):
        # The sum of two halves is still rounded only once.
        first.action = ADD_SINGLES if is_half(dtype) and most_repeats > 2 else ADD_IN_PLACE
        first.counts = most_repeats > FEW_TERMS and dtype != GRADOPS_FLOAT64
    cdef double size = cut_pass(first, call, tensors)
    if first.counts or action == DROP_REPEATS:
        return max(size, cut_pass(&lookup.second, call, tensors))
    return size
