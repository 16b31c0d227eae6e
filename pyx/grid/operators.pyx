# Checks the arguments of grid_sample and its gradient, plans them, and runs their steps.

from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_GRID_REFLECTION, GRADOPS_GRID_ZEROS,
    GRADOPS_LINEAR, GRADOPS_NEAREST, GRADOPS_OK, gradops_grid_desc,
)
from pyx.base.boxes cimport count_boxes, fit_boxes, pack_box, tiling_of
from pyx.base.call cimport BACKWARD, Call, Plan, room_for
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport FLOAT_CELLS, LINE
from pyx.base.planes cimport batch_view
from pyx.base.tensor cimport (
    Tensor, check_positive, expect_axes, expect_dtype, expect_like, expect_shape,
)
from pyx.base.threads cimport threads_for
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, X, Z, View, as_reals, cells_of, count_of
from pyx.grid.gather cimport gather_points
from pyx.grid.grid cimport GRAD_GRID, GRAD_INPUT, GRID, INPUT, TABLE, VALUES, Grid, Lists
from pyx.grid.scatter cimport plan_bands, scatter_points
from pyx.headers cimport GRID_POINTS, fail
from pyx.scatter.bands cimport Reach


cdef enum:
    FEW_CHANNELS = 3  # these are gathered one at a time
    MOST_CELLS = 1 << 30  # of an axis, as the lanes count in 32 bits


cdef int check_desc(const gradops_grid_desc *desc) noexcept nogil:
    if desc.mode != GRADOPS_NEAREST and desc.mode != GRADOPS_LINEAR:
        return fail(GRADOPS_ERROR_VALUE, "mode is %jd, expected nearest or linear", desc.mode)
    if GRADOPS_GRID_ZEROS <= desc.padding <= GRADOPS_GRID_REFLECTION:
        return GRADOPS_OK
    return fail(GRADOPS_ERROR_VALUE, "padding is %jd, expected 0, 1 or 2", desc.padding)


cdef int check_tensors(const Call *call) noexcept nogil:
    cdef const Tensor *input = &call.tensors[INPUT]
    cdef const Tensor *grid = &call.tensors[GRID]
    cdef int axis, axes = input.ndim - 2
    cdef int status = expect_axes(input, 4, 5, "(N, C, H, W) or (N, C, D, H, W)") or expect_axes(
        grid, input.ndim, input.ndim, "(N, H, W, 2)" if axes == 2 else "(N, D, H, W, 3)"
    ) or check_positive("the input's size", axes, &input.shape[2], "")
    if status:
        return status
    cdef int64_t shape[6]  # of the values, and then a point's coordinates
    for axis in range(2, input.ndim):
        shape[axis] = grid.shape[axis - 1]
        if input.shape[axis] >= MOST_CELLS:
            return fail(
                GRADOPS_ERROR_VALUE, "input has %jd cells on axis %d, expected fewer than 2**30",
                input.shape[axis], axis,
            )
    shape[1], shape[input.ndim] = input.shape[0], axes
    status = expect_shape(grid, input.ndim, &shape[1])
    shape[0], shape[1] = input.shape[0], input.shape[1]
    return (
        status or expect_shape(&call.tensors[VALUES], input.ndim, shape)
        or expect_dtype(&call.tensors[VALUES], input.dtype)
        or expect_like(&call.tensors[GRAD_INPUT], input)
        or expect_like(&call.tensors[GRAD_GRID], grid)
    )


cdef bint may_copy(const Grid *g) noexcept nogil:
    """An input of which the points read only a few cells is never copied."""
    cdef const View *input = &g.views[INPUT]
    cdef bint is_thin = cells_of(&g.views[GRID]) * g.fan < cells_of(input) // 2
    return g.gathers and count_of(input) > 0 and not is_thin


cdef void choose_table(Grid *g) noexcept nogil:
    """A half type is copied to widen it, and many channels are to make them adjacent."""
    cdef View *table = &g.views[TABLE]
    cdef int64_t itemsize = g.kernels.itemsize
    table[0] = g.views[INPUT]
    cdef bint is_narrow = table.dtype != g.kernels.dtype
    cdef bint are_adjacent = table.strides[CHANNEL] == itemsize
    cdef bint has_many = table.shape[CHANNEL] > FEW_CHANNELS
    g.copies = may_copy(g) and (is_narrow or has_many and not are_adjacent)
    g.stages = is_narrow and not g.copies
    g.has_rows = has_many and (are_adjacent or g.copies or g.stages)
    if not g.copies:
        return
    table.dtype = g.kernels.dtype
    pack_box(table, table.shape, SAMPLE, itemsize * (table.shape[CHANNEL] if g.has_rows else 1))
    table.strides[CHANNEL] = itemsize if g.has_rows else cells_of(table) * itemsize
    table.strides[SPARE] = table.shape[CHANNEL] * cells_of(table) * itemsize
    table.strides[SAMPLE] = table.shape[SPARE] * table.strides[SPARE]


cdef public int plan_grid(const Call *call, Plan *plan) noexcept nogil:
    cdef Grid *g = <Grid *>room_for(plan.room, sizeof(Grid))
    cdef const gradops_grid_desc *desc = <const gradops_grid_desc *>call.parameters
    cdef const Tensor *tensors = &call.tensors[0]
    cdef int at
    memset(g, 0, sizeof(Grid))
    g.is_gradient, g.accumulates = call.kind == BACKWARD, call.accumulate
    cdef int status = check_desc(desc) or check_tensors(call)
    if status:
        return status
    g.points.is_gradient = g.is_gradient
    g.kernels = g.locator = kernels_for(tensors[INPUT].dtype)
    for at in range(TABLE):
        if call.tensors[at].dtype:
            g.views[at] = as_reals(batch_view(&tensors[at], at in (GRID, GRAD_GRID)))
    g.points.axes, g.points.is_linear = tensors[INPUT].ndim - 2, desc.mode == GRADOPS_LINEAR
    g.points.padding, g.points.align_corners = <int>desc.padding, desc.align_corners != 0
    for at in range(g.points.axes):
        g.points.sizes[at] = g.views[INPUT].shape[X - at]
        if g.points.sizes[at] > FLOAT_CELLS:
            g.locator = kernels_for(GRADOPS_FLOAT64)
    g.fan = 1 << g.points.axes if g.points.is_linear else 4
    g.gathers = not g.is_gradient or (g.points.is_linear != 0 and g.views[GRAD_GRID].dtype != 0)
    choose_table(g)
    g.chunks = tiling_of(&g.views[GRID], SAMPLE)
    g.chunks.step[CHANNEL] = g.chunks.size[CHANNEL]
    fit_boxes(&g.chunks, Z, GRID_POINTS)
    g.threads = threads_for(call.threads, tensors[INPUT].count + g.fan * (
        <double>tensors[VALUES].count + tensors[GRID].count
    ))

    # The threads' lists come first. Then the copy of the input and the bands take turns.
    cdef double shared = plan_bands(g) if count_of(&g.views[GRAD_INPUT]) else 0
    if g.copies or (may_copy(g) and call.reusable):
        shared = max(shared, <double>count_of(&g.views[INPUT]) * g.kernels.itemsize)
    g.bands.room = <int64_t>min(shared, 1e18) // LINE * LINE + (g.threads + 1) * LINE
    g.reaches_at = g.threads * sizeof(Lists) + g.bands.room
    plan.workspace_bytes = g.reaches_at
    if g.is_gradient and tensors[GRID].count > 0:
        plan.workspace_bytes += count_boxes(&g.chunks, SAMPLE) * sizeof(Reach)
    return GRADOPS_OK


cdef public int run_grid(const Call *call, const Plan *plan) noexcept nogil:
    cdef Grid g = (<const Grid *>plan.room)[0]
    cdef int at
    for at in range(TABLE):
        g.views[at].data = call.tensors[at].data
    g.views[TABLE].data = g.views[INPUT].data
    if g.copies:
        g.views[TABLE].data = call.workspace + g.threads * sizeof(Lists)
    if count_of(&g.views[GRID]):
        gather_points(&g, call)
    if count_of(&g.views[GRAD_INPUT]):
        scatter_points(&g, call)
    return GRADOPS_OK
