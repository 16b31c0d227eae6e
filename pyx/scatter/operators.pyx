# Checks the gradients of take, grouping and interpolation, and chooses how to add them up:
#
# - sorting.pyx, where a row is many adjacent channels.
# - lookup.pyx, where each value has an index of its own, or the batches are small.
# - tables.pyx, everywhere else.

from libc.string cimport memcpy

from gradops.capi cimport GRADOPS_ERROR_INDEX, GRADOPS_ERROR_VALUE, GRADOPS_MAX_DIMS, GRADOPS_OK
from pyx.base.axis_list cimport AxisList, offset_at
from pyx.base.call cimport FORWARD, Plan, room_for
from pyx.base.copy cimport copy_in_parallel
from pyx.base.dtypes cimport is_complex, itemsize_of
from pyx.base.indices cimport check_indices, report_first
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, MIB, clip, log2_of, magnitude
from pyx.base.tensor cimport Tensor, expect_axes, expect_dtype, expect_shape, insert_axis, move_axis
from pyx.base.view cimport X, Y, Z, View, scalar_view, set_axis
from pyx.headers cimport fail
from pyx.scatter.entries cimport WIDE_BYTES, is_thin, lanes_in_place, sort_axes_out
from pyx.scatter.follow cimport ADD, GATHER, INDEX, PLANES, VALUES, WEIGHTS, Action
from pyx.scatter.lookup cimport Lookup, follow_indices, plan_lookup
from pyx.scatter.sorting cimport Sorting, plan_sorting, run_sorting
from pyx.scatter.tables cimport (
    Tables, TablesPlan, has_crowded_rows, most_slabs, plan_tables, run_tables,
)


cdef enum Way:
    NO_POINTS
    SORTING
    LOOKUP
    TABLES

cdef enum:
    SMALL_BATCH = 1024  # values, which do not pay for setting a table up
    THREAD_BYTES = 4 * MIB

cdef struct ScatterPlan:
    Indexing sizes
    Way way, crowded_way  # the second is for rows with too many points for plain tables
    Sorting sorting
    TablesPlan tables
    Lookup lookup


cdef int read_clouds(Indexing *sizes, const Call *call) noexcept nogil:
    """The values or the features, whichever the call reads, give B and C."""
    cdef const Tensor *tensors = &call.tensors[0]
    cdef const Tensor *first = &tensors[PLANES if call.kind == FORWARD else VALUES]
    cdef bint groups = not call.tensors[WEIGHTS].dtype
    sizes.wraps = False
    cdef int status = (
        expect_axes(&tensors[INDEX], 1, GRADOPS_MAX_DIMS - 1, "(B, ...)") if groups
        else expect_axes(&tensors[INDEX], 3, 3, "(B, N, 3)")
    )
    cdef int axis, axes = tensors[INDEX].ndim + 1 if groups else 3
    status = status or call.kind != FORWARD and expect_axes(
        first, axes, axes, "(B, C, ...), one more than idx" if groups else "(B, C, N)"
    ) or expect_axes(&tensors[PLANES], 3, 3, "(B, C, M)")
    if status:
        return status
    cdef int64_t shape[GRADOPS_MAX_DIMS + 1]  # of the values, and then a triple
    cdef int64_t batches = first.shape[0], channels = first.shape[1]
    for axis in range(2, axes):
        shape[axis] = tensors[INDEX].shape[axis - 1] if call.kind == FORWARD else first.shape[axis]
    shape[1], shape[axes] = batches, 3
    status = expect_shape(&tensors[INDEX], axes - groups, &shape[1]) or (
        not groups and expect_shape(&tensors[WEIGHTS], 3, &shape[1])
    )
    shape[0], shape[1] = batches, channels
    status = status or expect_shape(&tensors[VALUES], axes, shape)
    shape[2] = tensors[PLANES].shape[2]
    status = status or expect_shape(&tensors[PLANES], 3, shape) or (
        expect_dtype(&tensors[PLANES], tensors[VALUES].dtype)
    )
    if status:
        return status
    cdef Tensor aligned[WEIGHTS + 1]
    memcpy(aligned, tensors, sizeof(aligned))
    aligned[INDEX].ndim = aligned[WEIGHTS].ndim = axes - 1
    aligned[PLANES].ndim = 2
    insert_axis(&aligned[INDEX], 1, 1)
    insert_axis(&aligned[WEIGHTS], 1, 1)
    for axis in range(2, axes):
        insert_axis(&aligned[PLANES], axis, 1)
    if groups:
        aligned[WEIGHTS] = aligned[INDEX]
    sort_axes_out(sizes, call, aligned, 2)
    if not groups:
        sizes.fan, sizes.row_strides[INDEX] = 3, tensors[INDEX].strides[2]
        sizes.row_strides[WEIGHTS] = tensors[WEIGHTS].strides[2]
    return GRADOPS_OK


cdef int read_take(Indexing *sizes, const Call *call) noexcept nogil:
    cdef const Tensor *planes = &call.tensors[PLANES]
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef int64_t given = (<const TakeParameters *>call.parameters).axis
    if not -planes.ndim <= given < planes.ndim:
        return fail(
            GRADOPS_ERROR_VALUE, "axis is %jd, expected one of the %d axes of the input", given,
            planes.ndim,
        )
    sizes.wraps = not (<const TakeParameters *>call.parameters).refuses_negatives
    cdef bint is_along = call.variant == TAKE_ALONG_AXIS
    cdef int at, axis = <int>given + planes.ndim * (given < 0)
    cdef int ndim = planes.ndim + (0 if is_along else indices.ndim - 1)
    if is_along and expect_axes(indices, ndim, ndim, "as many axes as the input") != 0:
        return GRADOPS_ERROR_VALUE
    if ndim > GRADOPS_MAX_DIMS:
        return fail(GRADOPS_ERROR_VALUE, "the taken array has %d axes, expected at most 64", ndim)
    cdef Tensor aligned[WEIGHTS + 1]
    memcpy(aligned, call.tensors, sizeof(aligned))
    move_axis(&aligned[PLANES], axis, planes.ndim - 1)
    aligned[PLANES].ndim -= 1
    while aligned[PLANES].ndim < ndim:
        insert_axis(&aligned[PLANES], axis, 1)
    for at in range(ndim - indices.ndim):
        insert_axis(&aligned[INDEX], at if at < axis else aligned[INDEX].ndim, 1)
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    for at in range(ndim):
        shape[at] = aligned[INDEX if aligned[PLANES].shape[at] == 1 else PLANES].shape[at]
        if aligned[INDEX].shape[at] not in (1, shape[at]):
            return fail(
                GRADOPS_ERROR_VALUE, "indices has size %jd on axis %d, expected 1 or input's %jd",
                indices.shape[at], at, shape[at],
            )
    cdef int status = expect_shape(&aligned[VALUES], ndim, shape) or (
        expect_dtype(planes, aligned[VALUES].dtype)
    )
    if not status:
        aligned[WEIGHTS] = aligned[INDEX]
        sort_axes_out(sizes, call, aligned, axis)
    return status


cdef void put_axes_first(Tensor *tensor, const AxisList *axes, int operand) noexcept nogil:
    cdef int at
    for at in range(axes.count):
        insert_axis(tensor, 0, axes.shape[at])
        tensor.strides[0] = axes.strides[at][operand]


cdef double plan_as_lookup(
    Lookup *lookup, const Call *call, const Indexing *sizes, Action action
) noexcept nogil:
    """A plane has three axes of points at most. Only a gather can have more, as batches."""
    cdef Tensor operands[3]
    cdef Tensor *t
    cdef int operand, axis, spatial_dims = <int>clip(sizes.point_axes.count, 1, 3)
    memcpy(operands, call.tensors, sizeof(operands))
    for operand in range(3):
        t = &operands[operand]
        t.ndim, t.shape[0], t.strides[0] = not sizes.point_axes.count, 1, 0
        put_axes_first(t, &sizes.point_axes, operand)
        insert_axis(t, 0, sizes.channels)
        t.strides[0] = sizes.row_strides[operand]
        put_axes_first(t, &sizes.batch_axes, operand)
    for axis in range(t.ndim - spatial_dims, t.ndim):
        t.shape[axis] = 1
    t.shape[t.ndim - 1], t.strides[t.ndim - 1] = sizes.sources, sizes.source_stride
    return plan_lookup(lookup, call, operands, spatial_dims, action, 0, sizes.wraps)


cdef public int plan_group(const Call *call, Plan *plan) noexcept nogil:
    cdef Indexing sizes
    cdef int status = read_clouds(&sizes, call)
    if not status:
        plan_as_lookup(<Lookup *>room_for(plan.room, sizeof(Lookup)), call, &sizes, GATHER)
    return status


cdef Way choose_way(const Call *call, const Indexing *sizes, bint can_look_up) noexcept nogil:
    cdef int dtype = call.tensors[VALUES].dtype
    cdef int64_t itemsize = itemsize_of(dtype), stride = sizes.row_strides[VALUES]
    cdef bint adds_in_place = is_thin(sizes) and lanes_in_place(call, sizes, kernels_for(dtype)) > 0
    if sizes.fan == 1 and sizes.channels * itemsize >= WIDE_BYTES and (
        sizes.row_strides[PLANES] == itemsize
        and (stride == itemsize or stride == 0 and not is_complex(dtype))
        and not (call.accumulate and adds_in_place and sizes.sources // 64 > sizes.points)
    ):
        return SORTING
    cdef bint mixes_batches = sizes.channels == 1 and magnitude(
        sizes.batch_axes.strides[0][VALUES]
    ) < magnitude(sizes.point_axes.strides[0][VALUES])
    if sizes.batches > 1 and (mixes_batches or sizes.channels * sizes.points < SMALL_BATCH):
        return LOOKUP if can_look_up else TABLES
    return LOOKUP if can_look_up and is_thin(sizes) and not adds_in_place else TABLES


cdef double room_for_any_way(
    const Call *call, const Indexing *sizes, bint has_tables
) noexcept nogil:
    """It follows from the shapes alone. Each way fits it, as the tables shrink until they do. They
    need one channel of float64 at least, for each level of their sum."""
    cdef double values = call.tensors[VALUES].count, results = call.tensors[PLANES].count
    cdef double room = sizes.threads * min(256 * KIB + 16 * (values + results), 1.0 * THREAD_BYTES)
    cdef double levels = 1 + log2_of(most_slabs(sizes, 1, 1))
    return room + max(
        (values / 2 + results) * itemsize_of(call.tensors[VALUES].dtype),
        has_tables * 8.0 * sizes.sources * levels,
    )


cdef public int plan_scatter(const Call *call, Plan *plan) noexcept nogil:
    cdef ScatterPlan *own = <ScatterPlan *>room_for(plan.room, sizeof(ScatterPlan))
    cdef Indexing *sizes = &own.sizes
    cdef int status = (read_clouds if call.variant == CLOUDS else read_take)(sizes, call)
    own.way = NO_POINTS
    if status or not call.tensors[PLANES].count or not sizes.points:
        return status
    cdef bint can_look_up = sizes.fan == 1 and sizes.point_dims <= 3
    own.crowded_way = LOOKUP if can_look_up and is_thin(sizes) else TABLES
    own.way = choose_way(call, sizes, can_look_up)
    cdef double size = 0, room = room_for_any_way(call, sizes, own.crowded_way == TABLES)
    if own.way == SORTING:
        size = plan_sorting(&own.sorting, call, sizes)
    elif own.way == TABLES:
        size = plan_tables(&own.tables, call, sizes, room, own.crowded_way == TABLES)
    if own.way == LOOKUP or own.way == TABLES and own.crowded_way == LOOKUP:
        size = max(size, plan_as_lookup(&own.lookup, call, sizes, ADD))
    plan.workspace_bytes = max(size, room * call.reusable)
    return GRADOPS_OK


cdef void clear_planes(const Call *call, const Indexing *sizes) noexcept nogil:
    cdef const Tensor *planes = &call.tensors[PLANES]
    cdef const AxisList *batches = &sizes.batch_axes
    cdef View view = scalar_view(NULL, planes.dtype)
    cdef int64_t batch
    set_axis(&view, Z, batches.shape[0], batches.strides[0][PLANES])
    set_axis(&view, Y, sizes.sources, sizes.source_stride)
    set_axis(&view, X, sizes.channels, sizes.row_strides[PLANES])
    for batch in range(sizes.batches // batches.shape[0] if planes.count else 0):
        view.data = planes.data + offset_at(batches, PLANES, batch * batches.shape[0])
        copy_in_parallel(&view, NULL, call)


cdef public int run_scatter(const Call *call, const Plan *plan) noexcept nogil:
    cdef const ScatterPlan *own = <const ScatterPlan *>plan.room
    cdef const Indexing *sizes = &own.sizes
    cdef const Tables *tables = &own.tables.plain
    cdef const Tensor *indices = &call.tensors[INDEX]
    if own.way == LOOKUP:
        return follow_indices(call, &own.lookup)
    # In a single batch, a narrow table meets every index before anything is stored.
    cdef bint checks_itself = own.way == TABLES and tables.are_narrow and sizes.batches == 1
    if not checks_itself and check_indices(call, indices[0], sizes.sources, sizes.wraps) != 0:
        return GRADOPS_ERROR_INDEX
    if own.way == SORTING:
        return run_sorting(call, sizes, &own.sorting)
    if own.way == TABLES and has_crowded_rows(call, sizes, &own.tables):
        if own.crowded_way == LOOKUP:
            return follow_indices(call, &own.lookup)
        tables = &own.tables.wide
    if not call.accumulate and (own.way == NO_POINTS or tables.reduction.sums_bytes == 0):
        clear_planes(call, sizes)
    if own.way == TABLES and run_tables(call, sizes, tables):
        return report_first(indices, -sizes.sources * sizes.wraps, sizes.sources)
    return GRADOPS_OK
