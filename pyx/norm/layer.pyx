# Layer norm, which is the layout of the norms in which each set is a row.
#
# Its weight and bias belong to the columns. So their gradients are a reduction, whose blocks are
# ranges of the columns, and whose slabs are ranges of the rows. Mostly one block has the whole row,
# and a chunk of rows is mapped while it is still in the cache from being summed. Longer rows are
# summed beforehand, block by block.
#
# A row is first summed about zero. If its mean then turns out to be large beside its spread, it is
# summed again about that mean, so that the variance does not cancel.

from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.borrow cimport borrow_rows
from pyx.base.call cimport FORWARD, Call, Plan, room_for
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport is_half, real, store_value
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, even_step, log2_of, odd_lines, round_up
from pyx.base.reduction cimport (
    Reducer, Reduction, Slab, choose_slabs, cut_of, reduction_bytes, run_reduction,
)
from pyx.base.tensor cimport Tensor, expect_like, expect_shape
from pyx.base.threads cimport Tasks, run_tasks, threads_for
from pyx.headers cimport (
    LAYER_GRADIENT, LAYER_OUTPUT, NORM_OUTPUT, Channels, Kernels, MoveSide, fail,
)
from pyx.norm.norm cimport (
    BIAS, CENTRES, FACTOR_ROWS, GRADIENT, GRAD_BIAS, GRAD_WEIGHT, INPUT, LARGE_ROLES, MEAN, OFFSETS,
    RESULT, SCALES, SLOPES, UNITS, VAR, WEIGHT, Norm, inverse_of,
)
from pyx.norm.operators cimport start_norm
from pyx.norm.sheets cimport ADD, LOAD, STORE, Area, Direction, area_in_place, move_area
from pyx.norm.sums cimport size_of, unit_for


cdef enum:
    MOST_ROWS = 256  # of a slab, as each column sums them in the kernels' precision
    MOST_COLUMNS = 8192
    CHUNK_CELLS = 16384
    MOST_TRIES = 5
    LIST = MOST_ROWS + 16

# The lists of a chunk, after those of its factors.
cdef enum:
    TOTALS = FACTOR_ROWS
    SQUARES
    LISTS

# What is known of a row, or of its part in one block. In the forward pass the two sums are its
# mean and its squares about that, and else those of the weighted gradient.
cdef struct Moments:
    double first, second

cdef struct Layer:
    Norm norm
    int row_axes
    int64_t rows, columns, width  # the last is a block's columns
    int64_t column_bytes, stage_bytes, moments_at

# A thread's scratch. Two lists of a block's columns follow, and then the stages.
cdef struct Scratch:
    int64_t loaded  # the first column whose weight it has, plus one
    double lists[LISTS * LIST]
    double means[MOST_ROWS]
    double spreads[MOST_ROWS]
    Moments moments[MOST_ROWS]

cdef struct Work:
    const Call *call
    const Layer *layer


cdef inline char *columns_in(const Layer *layer, Scratch *own, int role) noexcept nogil:
    return <char *>own + round_up(sizeof(Scratch), LINE) + (role - WEIGHT) * layer.column_bytes


cdef inline char *stage_in(const Layer *layer, Scratch *own, int role) noexcept nogil:
    return columns_in(layer, own, BIAS + 1) + role * layer.stage_bytes


cdef Area area_of(const Layer *layer, int64_t block, int64_t first, int64_t end) noexcept nogil:
    """Returns a chunk that starts at this row."""
    cdef int64_t column = block * layer.width
    cdef int64_t rows = min(end - first, ceil_div(CHUNK_CELLS, layer.width))
    return Area(first, rows, column, min(layer.width, layer.columns - column))


cdef void load_weights(const Work *w, Area area, Scratch *own) noexcept nogil:
    cdef const Kernels *kernels = w.layer.norm.kernels
    cdef int64_t at
    cdef int role
    for role in range(WEIGHT, BIAS + 1 if own.loaded != area.column + 1 else 0):
        memset(columns_in(w.layer, own, role), 0, w.layer.column_bytes)
        if w.call.tensors[role].dtype:
            move_area(
                kernels, &w.call.tensors[role], 0, Area(0, 1, area.column, area.columns), LOAD,
                columns_in(w.layer, own, role), NULL,
            )
        elif role == WEIGHT:
            for at in range(area.columns):
                store_value(columns_in(w.layer, own, role), at, kernels.dtype, 1)
    own.loaded = area.column + 1


cdef Channels open_chunk(const Work *w, Area area, Scratch *own) noexcept nogil:
    """An array is staged if a kernel cannot take it as it lies, and all are if that is a half."""
    cdef const Layer *layer = w.layer
    cdef const Kernels *kernels = layer.norm.kernels
    cdef const Tensor *tensors = &w.call.tensors[0]
    cdef Channels c
    cdef MoveSide *sides = &c.input
    cdef const Tensor *tensor
    cdef int role
    for role in range(RESULT + 1):
        tensor = &tensors[role if tensors[role].dtype else INPUT]
        sides[role] = area_in_place(tensor, layer.row_axes, area)
    if w.call.accumulate or not tensors[RESULT].dtype:
        c.result.data = NULL
    cdef bint stages_all = is_half(c.input.dtype) and (
        c.input.data == NULL or c.gradient.data == NULL or c.result.data == NULL
    )
    for role in range(RESULT + 1):
        if stages_all or not sides[role].data:
            sides[role].data, sides[role].dtype = stage_in(layer, own, role), kernels.dtype
            sides[role].strides[1] = area.columns * kernels.itemsize
            if role != RESULT and tensors[role].dtype != 0:
                tensor = &tensors[role]
                move_area(kernels, tensor, layer.row_axes, area, LOAD, sides[role].data, NULL)
    load_weights(w, area, own)
    c.weights, c.biases = columns_in(layer, own, WEIGHT), columns_in(layer, own, BIAS)
    c.shape[:], c.formula, c.are_columns = [1, area.rows, area.columns], layer.norm.formula, False
    c.units, c.centres = <char *>&own.lists[UNITS * LIST], <char *>&own.lists[CENTRES * LIST]
    c.slopes, c.offsets = <char *>&own.lists[SLOPES * LIST], <char *>&own.lists[OFFSETS * LIST]
    c.scales, c.sums = <char *>&own.lists[SCALES * LIST], <char *>&own.lists[TOTALS * LIST]
    c.products = <char *>&own.lists[SQUARES * LIST]
    return c


cdef void move_statistics(
    const Work *w, Area area, Direction direction, Scratch *own
) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef double *lists[2]
    cdef int role
    lists[:], area.column, area.columns = [&own.means[0], &own.spreads[0]], 0, 1
    for role in range(MEAN, VAR + 1):
        if w.call.tensors[role].dtype:
            move_area(
                doubles, &w.call.tensors[role], w.layer.row_axes, area, direction,
                <char *>lists[role - MEAN], NULL,
            )


cdef void sum_inputs(
    const Norm *norm, Channels c, real[:, ::1] lists, Moments *found
) noexcept nogil:
    """A row that is summed again with the same frame gives the same bits, so its neighbours do not
    matter. Squares that underflow matter only beside an eps that is as small."""
    cdef double total, squares, size, each = 1.0 / max(c.shape[2], 1)
    cdef bint is_settled = False
    cdef int64_t row
    c.formula = NORM_OUTPUT
    for row in range(c.shape[1]):
        lists[UNITS, row], lists[CENTRES, row] = 1, 0
    for _ in range(MOST_TRIES):
        norm.kernels.sum_channels(&c)
        is_settled = True
        for row in range(c.shape[1]):
            total, squares = lists[TOTALS, row], lists[SQUARES, row]
            size = size_of(lists[UNITS, row])
            found[row] = Moments(
                (lists[CENTRES, row] + total * each) * size,
                (squares - total * each * total) * size * size,
            )
            if sizeof(real) == 4 and size == 1 and not (
                isfinite(squares) and max(squares, norm.parameters.eps) >= 2.0 ** -80
            ) and (fabs(lists[CENTRES, row]) < 1 or not isfinite(squares)):
                lists[UNITS, row] = 2.0 ** 80 if isfinite(squares) else 2.0 ** -80
                lists[CENTRES, row], is_settled = 0, False
            elif 2 * total * each * total > squares:
                lists[CENTRES, row], is_settled = <real>(lists[CENTRES, row] + total * each), False
        if is_settled:
            return


cdef void frame_gradients(
    const Norm *norm, int64_t rows, real[:, ::1] lists, Scratch *own
) noexcept nogil:
    cdef int64_t row
    cdef double unit
    for row in range(rows):
        if not norm.parameters.inverts:
            own.spreads[row] = inverse_of(norm, own.spreads[row])
        unit = unit_for(norm, own.spreads[row], own.means[row])
        lists[UNITS, row], lists[CENTRES, row] = <real>unit, <real>(own.means[row] * unit)


cdef void find_factors(
    const Layer *layer, int64_t rows, real[:, ::1] lists, Scratch *own
) noexcept nogil:
    """factors.pyx has the formulas."""
    cdef const Norm *norm = &layer.norm
    cdef double inverse, variance, unit, mean, each = 1.0 / max(layer.columns, 1)
    cdef real centre
    cdef int64_t row
    for row in range(rows if norm.formula == LAYER_GRADIENT else 0):
        inverse = own.spreads[row]
        unit = inverse * size_of(lists[UNITS, row])
        lists[SLOPES, row] = <real>(-unit * unit * (inverse * own.moments[row].second) * each)
        lists[OFFSETS, row] = <real>(-inverse * own.moments[row].first * each)
        lists[SCALES, row] = <real>inverse
    for row in range(rows if norm.formula == LAYER_OUTPUT else 0):
        mean, variance = own.moments[row].first, own.moments[row].second * each
        variance = 0 if variance < 0 else variance
        inverse, centre = inverse_of(norm, variance), <real>mean
        unit = unit_for(norm, inverse, centre)
        own.means[row], own.spreads[row] = mean, inverse if norm.parameters.inverts else variance
        lists[UNITS, row], lists[CENTRES, row] = <real>unit, <real>(centre * unit)
        lists[SLOPES, row] = <real>(inverse * size_of(unit))
        lists[OFFSETS, row] = <real>((centre - mean) * inverse if centre != mean else 0)


cdef void prepare_rows(
    const Work *w, const Channels *c, Area area, bint sums, bint maps, real[:, ::1] lists,
    Scratch *own,
) noexcept nogil:
    """Takes a chunk's sums, or finds its factors from those, or both."""
    cdef const Norm *norm = &w.layer.norm
    cdef int64_t row
    if norm.formula == LAYER_GRADIENT:
        move_statistics(w, area, LOAD, own)
        frame_gradients(norm, area.rows, lists, own)
    if sums and norm.formula == LAYER_GRADIENT:
        norm.kernels.sum_channels(c)
        for row in range(area.rows):
            own.moments[row] = Moments(lists[TOTALS, row], lists[SQUARES, row])
    elif sums:
        sum_inputs(norm, c[0], lists, own.moments)
    if maps:
        find_factors(w.layer, area.rows, lists, own)


cdef Channels prepare_chunk(
    const Work *w, Area area, bint sums, bint maps, Scratch *own
) noexcept nogil:
    cdef Channels c = open_chunk(w, area, own)
    if w.layer.norm.kernels.itemsize == 4:
        prepare_rows(w, &c, area, sums, maps, borrow_rows(<float *>own.lists, LISTS, 2 * LIST), own)
    else:
        prepare_rows(w, &c, area, sums, maps, borrow_rows(<double *>own.lists, LISTS, LIST), own)
    return c


cdef inline Moments *moments_of(const Work *w, int64_t block, int64_t row) noexcept nogil:
    return <Moments *>(w.call.workspace + w.layer.moments_at) + block * w.layer.rows + row


cdef int sum_long_row(
    const Call *_, const void *work, int64_t task, uint8_t[::1] own
) noexcept nogil:
    cdef const Work *w = <const Work *>work
    cdef int64_t block = task // w.layer.rows, row = task % w.layer.rows
    prepare_chunk(w, area_of(w.layer, block, row, row + 1), True, False, <Scratch *>&own[0])
    moments_of(w, block, row)[0] = (<Scratch *>&own[0]).moments[0]
    return 0


cdef void join_blocks(const Work *w, Moments *whole) noexcept nogil:
    """Joining two parts of a row adds what the gap between their means is worth."""
    cdef int64_t block
    cdef Moments part
    cdef double gap, share, seen
    for block in range(1, w.layer.norm.layout.reduction.blocks):
        part, seen = whole[block * w.layer.rows], block * w.layer.width
        if w.layer.norm.formula == LAYER_OUTPUT:
            gap = part.first - whole.first
            share = 1 - seen / min(seen + w.layer.width, <double>w.layer.columns)
            part = Moments(gap * share, part.second + gap * share * seen * gap)
        whole[0] = Moments(whole.first + part.first, whole.second + part.second)


cdef void map_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Work *w = <const Work *>work
    cdef const Layer *layer = w.layer
    cdef Scratch *own = <Scratch *>&scratch[0]
    cdef bint is_long = layer.width < layer.columns
    cdef Channels c
    cdef Area area
    memset(&sums[0], 0, sums.shape[0])
    while slab.first < slab.end:
        area = area_of(layer, slab.block, slab.first, slab.end)
        slab.first += area.rows
        if is_long:
            memcpy(own.moments, moments_of(w, 0, area.row), area.rows * sizeof(Moments))
        c = prepare_chunk(w, area, not is_long, True, own)
        c.grad_weights, c.grad_biases = <char *>&sums[0], <char *>&sums[sums.shape[0] // 2]
        layer.norm.kernels.map_channels(&c)
        if layer.norm.formula == LAYER_OUTPUT and slab.block == 0:
            move_statistics(w, area, STORE, own)
        if w.call.tensors[RESULT].dtype != 0 and c.result.data == stage_in(layer, own, RESULT):
            move_area(
                layer.norm.kernels, &w.call.tensors[RESULT], layer.row_axes, area,
                ADD if w.call.accumulate else STORE, c.result.data, stage_in(layer, own, INPUT),
            )


cdef void store_columns(
    const void *work, int64_t block, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Work *w = <const Work *>work
    cdef int role
    for role in range(GRAD_WEIGHT, GRAD_BIAS + 1 if piece == 0 else 0):
        if w.call.tensors[role].dtype:
            move_area(
                w.layer.norm.kernels, &w.call.tensors[role], 0, area_of(w.layer, block, 0, 1),
                ADD if w.call.accumulate else STORE,
                <char *>&sums[(role - GRAD_WEIGHT) * w.layer.column_bytes],
                stage_in(w.layer, <Scratch *>&scratch[0], INPUT),
            )


cdef public int run_layer_norm(const Call *call, const Plan *plan) noexcept nogil:
    cdef const Layer *layer = <const Layer *>plan.room
    cdef const Reduction *r = &layer.norm.layout.reduction
    cdef Work w = Work(call, layer)
    cdef int64_t row
    if r.blocks > 1:
        run_tasks(
            sum_long_row, call, &w,
            Tasks(r.blocks * layer.rows, layer.norm.threads, r.scratch_bytes, r.state_bytes),
        )
        for row in range(layer.rows):
            join_blocks(&w, moments_of(&w, 0, row))
    run_reduction(r, Reducer(&w, layer.norm.kernels, map_slab, NULL, store_columns), call)
    return GRADOPS_OK


cdef Cut try_slabs(void *work, Sides *size, int threads) noexcept nogil:
    cdef Layer *layer = <Layer *>work
    cdef Reduction *r = &layer.norm.layout.reduction
    cdef Cut cut = cut_of(r, size, threads, <double>layer.rows * (layer.columns + 40))
    cut.excess = reduction_bytes(r) / layer.moments_at
    return cut


cdef int check_layer(Layer *layer, const Call *call) noexcept nogil:
    cdef const Tensor *input = &call.tensors[INPUT]
    cdef int64_t axes = layer.norm.parameters.axes
    if not 1 <= axes <= input.ndim:
        return fail(
            GRADOPS_ERROR_VALUE, "axes is %jd, expected 1 up to the %d axes of input", axes,
            input.ndim,
        )
    cdef int role, axis, status = 0, first = input.ndim - <int>axes
    layer.row_axes, layer.rows, layer.columns = first, 1, 1
    for axis in range(input.ndim):
        layer.rows *= input.shape[axis] if axis < first else 1
        layer.columns *= input.shape[axis] if axis >= first else 1
    for role in range(GRADIENT, GRAD_BIAS + 1):
        if role < LARGE_ROLES or call.tensors[role].dtype == 0:
            status = status or expect_like(&call.tensors[role], input)
        elif role in (MEAN, VAR):
            status = status or expect_shape(&call.tensors[role], first, input.shape)
        else:
            status = status or expect_shape(&call.tensors[role], <int>axes, &input.shape[first])
    return status


cdef public int plan_layer_norm(const Call *call, Plan *plan) noexcept nogil:
    cdef Layer *layer = <Layer *>room_for(plan.room, sizeof(Layer))
    cdef Norm *norm = &layer.norm
    cdef int status = start_norm(norm, call) or check_layer(layer, call)
    if status:
        return status
    norm.formula = LAYER_OUTPUT if call.kind == FORWARD else LAYER_GRADIENT
    norm.parameters.inference = False
    layer.width = max(min(round_up(even_step(layer.columns, MOST_COLUMNS), 16), layer.columns), 1)
    layer.column_bytes = round_up(layer.width * norm.kernels.itemsize, LINE)
    cdef int64_t cells = min(layer.rows * layer.width, <int64_t>CHUNK_CELLS) + layer.width
    layer.stage_bytes = odd_lines(cells * norm.kernels.itemsize)
    cdef double cycles = <double>layer.rows * (layer.columns + 40)
    cdef Reduction *r = &norm.layout.reduction
    cdef int64_t blocks = max(ceil_div(layer.columns, layer.width), 1)
    cdef int64_t slabs = <int64_t>1 << log2_of(ceil_div(layer.rows, MOST_ROWS))
    slabs = max(slabs, choose_slabs(2 * cycles, blocks, layer.rows))
    norm.threads = threads_for(call.threads, cycles)
    r[0] = Reduction(
        blocks, layer.rows, slabs, 1, 1, LINE if call.kind == FORWARD else 2 * layer.column_bytes,
        round_up(sizeof(Scratch), LINE) + 2 * layer.column_bytes + 3 * layer.stage_bytes, LINE,
    )
    layer.moments_at = norm.threads * (
        r.scratch_bytes + (r.sums_bytes + LINE) * (1 + 2 * log2_of(slabs))
    )
    cdef Sides size = Sides(1, 1, 1, slabs)
    cut_work(try_slabs, layer, &size, Sides(1, 1, 1, 1), norm.threads)
    plan.workspace_bytes = layer.moments_at + (blocks > 1) * 16.0 * blocks * layer.rows
    return GRADOPS_OK
