# The operators that follow pooling indices: the pool's gradient, unpooling, and its gradient.
#
# A task owns a band of unpooled cells, and visits the indices that may name it, in order. Any
# number of them may name one cell. So the gradient counts them as it adds, and if a cell gets so
# many that float32 would drift, it starts again with tables of float64. A caller who knows the
# pool's windows can say how often an index may repeat, which saves the counting.
#
# The loops report a bad index when they meet one. So indices need a pass of their own only where
# the output has to survive a failure.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST, GRADOPS_ERROR_VALUE, GRADOPS_FLOAT16,
    GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_INT32, GRADOPS_OK,
)
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport box_from, pack_box
from pyx.base.call cimport Call, LookupParameters, Plan, room_for
from pyx.base.copy cimport clear_view, load_view, store_view
from pyx.base.dtypes cimport (
    Bfloat, Bits128, Half, index, is_complex, is_half, itemsize_of, narrow, stored, widen,
)
from pyx.base.gather cimport plan_gather, run_gather
from pyx.base.indices cimport Cells, cell_offset, cells_in, check_early, check_indices
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, MIB, clip, is_rare, prefetch, prefetch_far, round_up
from pyx.base.planes cimport expect_planes, read_planes
from pyx.base.tensor cimport Tensor, expect_dtype, expect_shape
from pyx.base.threads cimport Tasks, run_tasks, threads_for
from pyx.base.view cimport CHANNEL, View, X, cells_of, part_of, scalar_view
from pyx.headers cimport Kernels, fail
from pyx.pool.bands cimport (
    INDEX, POOLED, UNPOOLED, Bands, Visit, cut_bands, next_run, sort_positions,
    start_visit, take_unit,
)


ctypedef fused pooled_value:
    Half  # that are added
    Bfloat
    float
    double
    uint8_t  # that are only moved
    uint16_t
    uint32_t
    uint64_t
    Bits128

cdef enum Action:
    ADD_IN_PLACE
    ADD_SINGLES  # halves, in a table of float32
    ADD  # in a table of float64
    STORE
    DROP_REPEATS  # zeroes what was gathered through all but the last repeat of an index
    NOTHING

# What a task can meet, as bits.
cdef enum:
    BAD_INDEX = 1
    CROWDED_CELL = 2

cdef enum:
    INDICES_AT_ONCE = 4  # that are read ahead of their stores
    ITEMS_AHEAD = 12
    FEW_TERMS = 255  # what a counter holds
    BYTES_AHEAD = 16 * KIB
    TABLE_BYTES = 2 * MIB  # of a thread

# One way to follow all the indices.
cdef struct Pass:
    Action action
    bint counts
    Bands bands

cdef struct UnpoolPlan:
    Pass first, wide  # the second is for starting again
    int64_t table_bytes  # of a thread

# A task's cells, and a table with a word for each: its count, its sum or its last value.
cdef struct Band:
    uint64_t first, count
    Action action
    bint is_planar, counts
    Cells cells
    char *data
    int64_t channel_stride
    double *table
    uint8_t *counters
    int64_t channel_words, cell_words


cdef inline int follow(
    Band band, pooled_value *value, int64_t number, int64_t channel
) noexcept nogil:
    cdef uint64_t cell = <uint64_t>number - band.first
    if is_rare(cell >= band.count):
        return BAD_INDEX * (<uint64_t>number >= <uint64_t>band.cells.count)
    cdef int64_t word = channel * band.channel_words + cell * band.cell_words
    cdef pooled_value **named = <pooled_value **>band.table
    cdef pooled_value *target = <pooled_value *>(
        band.data + channel * band.channel_stride + cell_offset(&band.cells, number)
    )
    if pooled_value in stored:
        if band.action == ADD:
            band.table[word] += widen(value[0])
            return 0
        if band.action == ADD_SINGLES:
            (<float *>band.table)[word] += <float>widen(value[0])
        elif pooled_value is Half or pooled_value is Bfloat:
            narrow(target, <float>widen(target[0]) + <float>widen(value[0]))
        else:
            prefetch_far(<char *>target + BYTES_AHEAD)
            target[0] += value[0]
        if band.counts:
            band.counters[word] += 1
            if is_rare(not band.counters[word]):
                return CROWDED_CELL
    elif band.action == STORE:
        prefetch_far(<char *>target + BYTES_AHEAD)
        target[0] = value[0]
    else:
        if named[word]:
            memset(named[word], 0, sizeof(pooled_value))
        named[word] = value
    return 0


cdef inline int follow_line(
    Band band, pooled_value[:] values, index[:] indices, int64_t at, int64_t end, int64_t channel,
    bint along_channels,
) noexcept nogil:
    cdef int64_t numbers[INDICES_AT_ONCE]
    cdef int64_t slot
    cdef int met
    while at + INDICES_AT_ONCE <= end:
        for slot in range(INDICES_AT_ONCE):
            numbers[slot] = indices[at + slot]
        for slot in range(INDICES_AT_ONCE):
            met = follow(band, &values[at], numbers[slot], at if along_channels else channel)
            if is_rare(met):
                return met
            at += 1
    for at in range(at, end):
        met = follow(band, &values[at], indices[at], at if along_channels else channel)
        if is_rare(met):
            return met
    return 0


cdef inline int follow_runs(
    Band band, Visit visit, pooled_value[:, :, :, :] values, index[:, :, :, :] indices
) noexcept nogil:
    cdef int64_t at, z, y, x, end
    cdef int met = 0
    while not met and next_run(&visit):
        z, y, x, end = visit.z, visit.y, visit.x, visit.x + visit.length
        if visit.last_item - visit.item > ITEMS_AHEAD and visit.width == visit.positions:
            at = min(<uint64_t>visit.item[ITEMS_AHEAD] >> 1, <uint64_t>visit.positions - 1)
            prefetch(&indices[0, 0, 0, at])
            prefetch(&values[0, 0, 0, at])
        if band.is_planar:
            for at in range(indices.shape[0]):
                met |= follow_line(band, values[at, z, y], indices[at, z, y], x, end, at, False)
        else:
            for at in range(x, end):
                met |= follow_line(
                    band, values[:, z, y, at], indices[:, z, y, at], 0, indices.shape[0], 0, True
                )
    return met


cdef inline int follow_dense(
    Band band, Visit visit, pooled_value[:, :, :, :] values, index[:, :, :, :] indices
) noexcept nogil:
    """Restates as constants what is known of arrays without gaps, which makes the loops tight."""
    band.cells.flat = True
    if band.is_planar:
        values.strides[3], indices.strides[3] = sizeof(pooled_value), sizeof(index)
        band.cells.strides[2], band.cell_words = sizeof(pooled_value), 1
        return follow_runs(band, visit, values, indices)
    values.strides[0], indices.strides[0] = sizeof(pooled_value), sizeof(index)
    band.channel_stride, band.channel_words = sizeof(pooled_value), 1
    band.cells.strides[2] = band.cell_words * sizeof(pooled_value)
    return follow_runs(band, visit, values, indices)


cdef int follow_indices(
    pooled_value *like, index *index_like, Band band, Visit visit, const View *views
) noexcept nogil:
    cdef pooled_value[:, :, :, :] values = borrow_grid(like, &views[POOLED])
    cdef index[:, :, :, :] indices = borrow_grid(index_like, &views[INDEX])
    cdef int inner = X if band.is_planar else CHANNEL
    if band.action in (ADD_IN_PLACE, ADD_SINGLES, STORE) and band.cells.flat and (
        views[POOLED].strides[inner] == views[UNPOOLED].strides[inner] == sizeof(pooled_value)
        and views[INDEX].strides[inner] == sizeof(index)
        and band.cells.strides[2] == band.cell_words * sizeof(pooled_value)
    ):
        if (pooled_value is Half or pooled_value is Bfloat) and band.action == ADD_SINGLES:
            return follow_dense(band, visit, values, indices)
        band.action = ADD_IN_PLACE if pooled_value in stored else STORE
        if pooled_value is float and band.counts:
            return follow_dense(band, visit, values, indices)
        band.counts = False
        return follow_dense(band, visit, values, indices)
    return follow_runs(band, visit, values, indices)


cdef inline int follow_as(
    pooled_value *like, Band band, Visit visit, const View *views
) noexcept nogil:
    if views[INDEX].dtype == GRADOPS_INT32:
        return follow_indices(like, <int32_t *>NULL, band, visit, views)
    return follow_indices(like, <int64_t *>NULL, band, visit, views)


cdef int add_values(Band band, Visit visit, const View *views) noexcept nogil:
    if views[POOLED].dtype == GRADOPS_FLOAT32:
        return follow_as(<float *>NULL, band, visit, views)
    if views[POOLED].dtype == GRADOPS_FLOAT64:
        return follow_as(<double *>NULL, band, visit, views)
    if views[POOLED].dtype == GRADOPS_FLOAT16:
        return follow_as(<Half *>NULL, band, visit, views)
    return follow_as(<Bfloat *>NULL, band, visit, views)


cdef int move_values(Band band, Visit visit, const View *views) noexcept nogil:
    cdef int64_t itemsize = itemsize_of(views[POOLED].dtype)
    if itemsize == 1:
        return follow_as(<uint8_t *>NULL, band, visit, views)
    if itemsize == 2:
        return follow_as(<uint16_t *>NULL, band, visit, views)
    if itemsize == 4:
        return follow_as(<uint32_t *>NULL, band, visit, views)
    if itemsize == 8:
        return follow_as(<uint64_t *>NULL, band, visit, views)
    return follow_as(<Bits128 *>NULL, band, visit, views)


cdef inline int word_bytes(Action action) noexcept nogil:
    return 8 if action in (ADD, DROP_REPEATS) else 4 if action == ADD_SINGLES else 0


cdef void move_band(const Band *band, const View *unpooled, bint loads) noexcept nogil:
    """Copies between the cells and the table. For an action in place, it clears the cells."""
    cdef int dtype = GRADOPS_FLOAT64 if band.action == ADD else GRADOPS_FLOAT32
    cdef const Kernels *kernels = kernels_for(dtype)
    cdef View box, table = scalar_view(band.table, dtype)
    cdef int64_t done = 0
    while done < <int64_t>band.count:
        box = box_from(unpooled, band.first + done, band.count - done)
        done += cells_of(&box)
        if band.action in (ADD_IN_PLACE, STORE):
            clear_view(&box)
            continue
        pack_box(&table, box.shape, CHANNEL, band.cell_words * kernels.itemsize)
        table.strides[CHANNEL] = band.channel_words * kernels.itemsize
        if loads:
            load_view(kernels, &table, &box)
        else:
            store_view(kernels, &box, &table)
        table.data += cells_of(&box) * table.strides[X]


cdef int run_band(
    const Call *call, const void *work, int64_t task, uint8_t[::1] table
) noexcept nogil:
    cdef const Bands *bands = &(<const Pass *>work).bands
    cdef Action action = (<const Pass *>work).action
    cdef bint counts = (<const Pass *>work).counts
    cdef View views[3]
    take_unit(views, call, bands, task // bands.count)
    cdef View pooled = views[POOLED], unpooled = views[UNPOOLED]
    cdef Visit visit = start_visit(call.workspace, bands, task, &views[INDEX])
    cdef int64_t channels = unpooled.shape[CHANNEL], first = task % bands.count * bands.cells
    cdef int64_t count = min(bands.cells, bands.plane_cells - first)
    cdef int64_t table_bytes = channels * count * word_bytes(action)
    cdef bint is_planar = bands.planes.channels_first
    cdef Band band = Band(
        first, count, action, is_planar, counts, cells_in(&unpooled), unpooled.data,
        unpooled.strides[CHANNEL], <double *>&table[0], &table[table_bytes],
        channel_words=count if is_planar else 1, cell_words=1 if is_planar else channels,
    )
    if counts:
        memset(band.counters, 0, channels * count)
    if action == DROP_REPEATS:
        memset(band.table, 0, table_bytes)
        return move_values(band, visit, views)
    if action in (ADD_IN_PLACE, STORE):
        move_band(&band, &unpooled, False)
        return (move_values if action == STORE else add_values)(band, visit, views)
    cdef int part, met
    for part in range(1 + is_complex(pooled.dtype)):
        views[POOLED], views[UNPOOLED] = part_of(&pooled, part), part_of(&unpooled, part)
        if call.accumulate:
            move_band(&band, &views[UNPOOLED], True)
        else:
            memset(band.table, 0, table_bytes)
        met = add_values(band, visit, views)
        if met:
            return met
        move_band(&band, &views[UNPOOLED], False)
    return 0


cdef int follow_all(const Call *call, const UnpoolPlan *own, const Pass *way) noexcept nogil:
    """Returns whether it met a bad index."""
    if way.action == NOTHING:
        return False
    cdef int64_t count = way.bands.units * way.bands.count
    cdef Tasks tasks = Tasks(count, way.bands.threads, own.table_bytes, 0)
    cdef int met = sort_positions(call, &way.bands) or run_tasks(run_band, call, way, tasks)
    return follow_all(call, own, &own.wide) if met == CROWDED_CELL else met


cdef public int run_unpool(const Call *call, const Plan *plan) noexcept nogil:
    cdef const UnpoolPlan *own = <const UnpoolPlan *>plan.room
    cdef int status = check_early(call, &call.tensors[INDEX], own.first.bands.plane_cells)
    if status or not follow_all(call, own, &own.first):
        return status
    return check_indices(call, &call.tensors[INDEX], own.first.bands.plane_cells)


cdef public int run_unpool_backward(const Call *call, const Plan *plan) noexcept nogil:
    cdef const UnpoolPlan *own = <const UnpoolPlan *>plan.room
    cdef int status = run_gather(call, &own.first.bands.planes)
    if not status:
        follow_all(call, own, &own.first)
    return status


cdef int read_lookup(Bands *bands, const Call *call, bint gathers) noexcept nogil:
    """Checks a pooled tensor, its indices, and the unpooled tensor whose cells they name."""
    cdef int64_t spatial_dims = (<const LookupParameters *>call.parameters).spatial_dims
    cdef int axis, lead = UNPOOLED if gathers else POOLED
    cdef const Tensor *pooled = &call.tensors[lead]
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef const Tensor *unpooled = &call.tensors[UNPOOLED - lead]
    cdef int status = expect_planes(indices, spatial_dims) or expect_planes(unpooled, spatial_dims)
    if status:
        return status
    cdef Tensor expected = indices[0]
    for axis in range(1, spatial_dims + 1):
        expected.shape[indices.ndim - axis] = unpooled.shape[unpooled.ndim - axis]
    status = (
        expect_shape(pooled, indices.ndim, indices.shape) or expect_dtype(pooled, unpooled.dtype)
        or expect_shape(unpooled, indices.ndim, expected.shape)
    )
    if status:
        return status
    read_planes(&bands.planes, <int>spatial_dims, call.tensors, 3, lead)
    bands.gathers, bands.plane_cells = gathers, cells_of(&bands.planes.views[UNPOOLED - lead])
    bands.cycles = 3.0 * pooled.count + 0.5 * unpooled.count
    bands.threads = threads_for(call.threads, bands.cycles)
    if gathers:
        plan_gather(&bands.planes, call.threads)
    return GRADOPS_OK


cdef int64_t most_repeats(const Call *call) noexcept nogil:
    """Returns how often an index may stand in a plane."""
    cdef const LookupParameters *given = <const LookupParameters *>call.parameters
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef int64_t count = 1
    cdef int axis
    for axis in range(max(indices.ndim - clip(given.spatial_dims, 0, 3), 0), indices.ndim):
        count *= indices.shape[axis]
    return min(count, given.most_repeats or count)


cdef int plan_action(const Call *call, Plan *plan, Action action, bint gathers) noexcept nogil:
    cdef UnpoolPlan *own = <UnpoolPlan *>room_for(plan.room, sizeof(UnpoolPlan))
    cdef int status = read_lookup(&own.first.bands, call, gathers)
    cdef int64_t count = call.tensors[POOLED if gathers else UNPOOLED].count
    own.first.action = action if count and (call.tensors[INDEX].count or not gathers) else NOTHING
    if status or own.first.action == NOTHING:
        return status
    own.first.counts = (
        most_repeats(call) > FEW_TERMS and action in (ADD_IN_PLACE, ADD_SINGLES)
        and call.tensors[POOLED].dtype != GRADOPS_FLOAT64
    )
    own.wide = Pass(ADD, False, own.first.bands)
    cdef int64_t cell_bytes = word_bytes(ADD if own.first.counts else action)
    own.table_bytes = round_up(min(count * cell_bytes, <int64_t>TABLE_BYTES), LINE)
    cdef Pass *way = &own.first
    for _ in range(1 + own.first.counts):
        way.bands.most_cells = TABLE_BYTES // max(word_bytes(way.action) + way.counts, 1)
        cut_bands(&way.bands, way.bands.threads * own.table_bytes, call.reusable)
        plan.workspace_bytes, way = max(plan.workspace_bytes, way.bands.size), &own.wide
    return GRADOPS_OK


cdef public int plan_pool_backward(const Call *call, Plan *plan) noexcept nogil:
    cdef int dtype = call.tensors[POOLED].dtype
    if call.accumulate or is_complex(dtype):
        return plan_action(call, plan, ADD, False)
    # The sum of two halves is still rounded only once.
    cdef bint needs_table = is_half(dtype) and most_repeats(call) > 2
    return plan_action(call, plan, ADD_SINGLES if needs_table else ADD_IN_PLACE, False)


cdef public int plan_unpool(const Call *call, Plan *plan) noexcept nogil:
    return plan_action(call, plan, STORE, False)


cdef public int plan_unpool_backward(const Call *call, Plan *plan) noexcept nogil:
    cdef int64_t duplicates = (<const LookupParameters *>call.parameters).duplicates
    if duplicates not in (GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST):
        return fail(
            GRADOPS_ERROR_VALUE, "duplicates is %jd, expected a gradops_duplicates", duplicates
        )
    return plan_action(call, plan, DROP_REPEATS if duplicates else NOTHING, True)
