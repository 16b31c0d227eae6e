# Max pooling. A run of neighbouring windows, along x or along the channels, meets one tap at a
# time. That loop has no branch, so random data costs no mispredictions and it vectorizes.
# Wide windows that lie apart are scanned one at a time instead.

from cython.parallel cimport prange
from libc.stdint cimport (
    INT32_MAX, int16_t, int32_t, int64_t, int8_t, uint16_t, uint32_t, uint64_t, uint8_t,
)

from gradops.capi cimport (
    GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_INT16,
    GRADOPS_INT32, GRADOPS_INT64, GRADOPS_INT8, GRADOPS_MAX_DIMS, GRADOPS_OK, GRADOPS_UINT16,
    GRADOPS_UINT32, GRADOPS_UINT64, gradops_pool_desc,
)
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes
from pyx.base.call cimport room_for
from pyx.base.dtypes cimport Bfloat, Half, index, itemsize_of, real
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, ceil_div
from pyx.base.planes cimport Planes, batch_view, read_planes, tile_planes
from pyx.base.tensor cimport Tensor, expect_dtype, expect_shape
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport AXES, CHANNEL, View, X, Y, Z, cells_of
from pyx.headers cimport VECTORIZES_ANY_STRIDE, Kernels, Maxima
from pyx.pool.pool_windows cimport PoolAxis, Taps, read_axes, taps_inside


ctypedef fused ordered:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Half
    Bfloat
    float
    double

cdef enum:
    INPUT  # the tensors
    OUTPUT
    WHERE

cdef enum:
    RUN = 128  # windows
    LISTED_TAPS = 256
    WIDE_TAPS = 16
    SCANNED_TAPS = 32

cdef struct PoolPlan:
    Planes planes
    Tiling tiling
    PoolAxis axes[AXES]
    bint along_x, scans
    bint in_vectors  # floats with adjacent channels, which have a kernel
    int threads


cdef inline int16_t half_rank(uint16_t bits) noexcept nogil:
    return -(bits & 0x7fff) if bits & 0x8000 else bits


cdef inline bint beats(ordered value, ordered best) noexcept nogil:
    """Whether it is larger or NaN."""
    cdef uint16_t infinity = 0x7c00 if ordered is Half else 0x7f80
    if ordered is Half or ordered is Bfloat:
        return (value.bits & 0x7fff > infinity) | (
            (half_rank(value.bits) > half_rank(best.bits)) & (best.bits & 0x7fff <= infinity)
        )
    else:
        return (value > best) | (value != value)


cdef inline void compare_strided(
    ordered *best, index *where, int64_t count, const ordered *values, int64_t stride, index cell,
    index cell_step
) noexcept nogil:
    """`where` is negative until a window has seen its first tap."""
    cdef ordered value, kept
    cdef index kept_cell
    cdef bint wins
    cdef int64_t at
    for at in range(count):
        value = (<const ordered *>(<const char *>values + at * stride))[0]
        kept, kept_cell = best[at], where[at]
        wins = beats(value, kept) | (kept_cell < 0)
        best[at] = value if wins else kept
        where[at] = cell if wins else kept_cell
        cell += cell_step


cdef inline void compare_tap(
    ordered *best, index *where, int64_t count, const ordered *values, int64_t stride, index cell,
    index cell_step
) noexcept nogil:
    """Constant strides let the compiler use vector loads."""
    cdef ordered gathered[RUN]
    cdef int64_t at
    if stride == sizeof(ordered):
        compare_strided(best, where, count, values, sizeof(ordered), cell, cell_step)
    elif stride == 2 * sizeof(ordered):
        compare_strided(best, where, count, values, 2 * sizeof(ordered), cell, cell_step)
    elif VECTORIZES_ANY_STRIDE:
        compare_strided(best, where, count, values, stride, cell, cell_step)
    else:  # scalar code would branch on the data
        for at in range(count):
            gathered[at] = (<const ordered *>(<const char *>values + at * stride))[0]
        compare_strided(best, where, count, &gathered[0], sizeof(ordered), cell, cell_step)


cdef inline void pool_run(
    const PoolPlan *pool, ordered[:, :, :, :] input, ordered[:, :, :, :] output,
    int64_t[:, :, :, :] indices, const int64_t *start, int64_t count, index *where,
) noexcept nogil:
    """Pools `count` windows from the output position `start` on."""
    cdef const PoolAxis *across = &pool.axes[X]
    cdef ordered best[RUN]
    cdef Taps deep = taps_inside(&pool.axes[Z], start[Z])
    cdef Taps high = taps_inside(&pool.axes[Y], start[Y])
    cdef Taps wide = Taps(start[X] * across.stride - across.padding, across.kernel)
    cdef int64_t i, j, k, z, y, x, row, first, end, channel = start[CHANNEL]
    if not pool.along_x:
        wide = taps_inside(across, start[X])
    for i in range(count):
        where[i] = -1
    for i in range(deep.count):
        z = deep.first_cell + i * pool.axes[Z].dilation
        for j in range(high.count):
            y = high.first_cell + j * pool.axes[Y].dilation
            row = (z * input.shape[2] + y) * input.shape[3]
            for k in range(wide.count):
                x = wide.first_cell + k * across.dilation
                if not pool.along_x:
                    compare_tap(
                        best, where, count, &input[channel, z, y, x], input.strides[0],
                        <index>(row + x), <index>0
                    )
                    continue
                first = ceil_div(-x, across.stride)
                end = min(ceil_div(across.size - x, across.stride), count)
                if first < end:
                    x += first * across.stride
                    compare_tap(
                        &best[first], &where[first], end - first, &input[channel, z, y, x],
                        input.strides[3] * across.stride, <index>(row + x), <index>across.stride,
                    )
    if pool.along_x:
        for i in range(count):
            output[channel, start[Z], start[Y], start[X] + i] = best[i]
            indices[channel, start[Z], start[Y], start[X] + i] = where[i]
    else:
        for i in range(count):
            output[channel + i, start[Z], start[Y], start[X]] = best[i]
            indices[channel + i, start[Z], start[Y], start[X]] = where[i]


cdef inline bint any_beats(const ordered *values, ordered best) noexcept nogil:
    cdef int at, wins = 0
    for at in range(SCANNED_TAPS):
        wins |= beats(values[at], best)
    return wins


cdef void scan_window(
    const PoolPlan *pool, ordered[:, :, :, :] input, ordered[:, :, :, :] output,
    int64_t[:, :, :, :] indices, const int64_t *at,
) noexcept nogil:
    """Few stretches of a large window hold a new maximum, and vectors rule out the others."""
    cdef Taps deep = taps_inside(&pool.axes[Z], at[Z])
    cdef Taps high = taps_inside(&pool.axes[Y], at[Y])
    cdef Taps wide = taps_inside(&pool.axes[X], at[X])
    cdef int64_t i, j, k, z, y, x, first, end, where = -1, step = pool.axes[X].dilation
    cdef ordered best = input[at[CHANNEL], deep.first_cell, high.first_cell, wide.first_cell]
    cdef bint is_dense = step == 1 and input.strides[3] == sizeof(ordered)
    for i in range(deep.count):
        z = deep.first_cell + i * pool.axes[Z].dilation
        for j in range(high.count):
            y, end = high.first_cell + j * pool.axes[Y].dilation, 0
            while end < wide.count:
                first, end = end, min(end + SCANNED_TAPS, wide.count)
                if is_dense and where >= 0 and end - first == SCANNED_TAPS:
                    if not any_beats(&input[at[CHANNEL], z, y, wide.first_cell + first], best):
                        continue
                for k in range(first, end):
                    x = wide.first_cell + k * step
                    if beats(input[at[CHANNEL], z, y, x], best) or where < 0:
                        best = input[at[CHANNEL], z, y, x]
                        where = (z * input.shape[2] + y) * input.shape[3] + x
    output[at[CHANNEL], at[Z], at[Y], at[X]] = best
    indices[at[CHANNEL], at[Z], at[Y], at[X]] = where


cdef inline bint pool_channels(
    const PoolPlan *pool, real[:, :, :, :] input, real[:, :, :, :] output,
    int64_t[:, :, :, :] indices, const int64_t *at, int64_t count,
) noexcept nogil:
    """Gives one window of many channels to the kernel. False if it is too large or narrow."""
    cdef const Kernels *kernels = kernels_for(pool.planes.views[INPUT].dtype)
    cdef Taps deep = taps_inside(&pool.axes[Z], at[Z])
    cdef Taps high = taps_inside(&pool.axes[Y], at[Y])
    cdef Taps wide = taps_inside(&pool.axes[X], at[X])
    if deep.count * high.count * wide.count > LISTED_TAPS or count < kernels.lanes:
        return False
    cdef int64_t offsets[LISTED_TAPS]
    cdef int32_t cells[LISTED_TAPS]
    cdef int64_t i, j, k, z, y, x, taps = 0
    for i in range(deep.count):
        z = deep.first_cell + i * pool.axes[Z].dilation
        for j in range(high.count):
            y = high.first_cell + j * pool.axes[Y].dilation
            for k in range(wide.count):
                x = wide.first_cell + k * pool.axes[X].dilation
                offsets[taps] = z * input.strides[1] + y * input.strides[2] + x * input.strides[3]
                cells[taps] = <int32_t>((z * input.shape[2] + y) * input.shape[3] + x)
                taps += 1
    cdef Maxima maxima = Maxima(
        <char *>&input[at[CHANNEL], 0, 0, 0], &offsets[0], &cells[0], taps, count,
        <char *>&output[at[CHANNEL], at[Z], at[Y], at[X]],
        &indices[at[CHANNEL], at[Z], at[Y], at[X]],
    )
    kernels.find_maxima(&maxima)
    return True


cdef void pool_box(
    ordered *like, index *index_like, const PoolPlan *pool, const View *views, const Box *box
) noexcept nogil:
    cdef ordered[:, :, :, :] input = borrow_grid(like, &views[INPUT])
    cdef ordered[:, :, :, :] output = borrow_grid(like, &views[OUTPUT])
    cdef int64_t[:, :, :, :] indices = borrow_grid(<int64_t *>NULL, &views[WHERE])
    cdef index where[RUN]
    cdef int64_t at[AXES]
    cdef int along = X if pool.along_x else CHANNEL
    cdef int64_t channel, z, y, x, run, count, end = box.start[along] + box.size[along]
    for channel in range(box.size[CHANNEL] if pool.along_x else 1):
        for z in range(box.size[Z]):
            for y in range(box.size[Y]):
                for x in range(1 if pool.along_x else box.size[X]):
                    at[CHANNEL], at[Z] = box.start[CHANNEL] + channel, box.start[Z] + z
                    at[Y], at[X] = box.start[Y] + y, box.start[X] + x
                    if pool.scans:
                        for run in range(box.size[along]):
                            at[along] = box.start[along] + run
                            scan_window(pool, input, output, indices, at)
                        continue
                    if ordered is float or ordered is double:
                        if pool.in_vectors and pool_channels(
                            pool, input, output, indices, at, box.size[CHANNEL]
                        ):
                            continue
                    for run in range(ceil_div(box.size[along], RUN)):
                        at[along] = box.start[along] + run * RUN
                        count = min(end - at[along], <int64_t>RUN)
                        pool_run(pool, input, output, indices, at, count, where)


cdef inline void pool_as(
    ordered *like, const Call *call, const PoolPlan *pool, int64_t task
) noexcept nogil:
    cdef int64_t batch = task // count_boxes(&pool.tiling, CHANNEL)
    cdef Box box = box_at(&pool.tiling, task)
    cdef View views[3]
    cdef int operand
    for operand in range(3):
        views[operand] = batch_view(&pool.planes, call.tensors, operand, batch)
    if cells_of(&views[INPUT]) <= INT32_MAX // 2:
        pool_box(like, <int32_t *>NULL, pool, views, &box)
    else:
        pool_box(like, <int64_t *>NULL, pool, views, &box)


cdef void run_task(const Call *call, const PoolPlan *pool, int64_t task) noexcept nogil:
    cdef int dtype = pool.planes.views[INPUT].dtype
    if dtype == GRADOPS_FLOAT32:
        pool_as(<float *>NULL, call, pool, task)
    elif dtype == GRADOPS_FLOAT64:
        pool_as(<double *>NULL, call, pool, task)
    elif dtype == GRADOPS_FLOAT16:
        pool_as(<Half *>NULL, call, pool, task)
    elif dtype == GRADOPS_BFLOAT16:
        pool_as(<Bfloat *>NULL, call, pool, task)
    elif dtype == GRADOPS_INT8:
        pool_as(<int8_t *>NULL, call, pool, task)
    elif dtype == GRADOPS_INT16:
        pool_as(<int16_t *>NULL, call, pool, task)
    elif dtype == GRADOPS_INT32:
        pool_as(<int32_t *>NULL, call, pool, task)
    elif dtype == GRADOPS_INT64:
        pool_as(<int64_t *>NULL, call, pool, task)
    elif dtype == GRADOPS_UINT16:
        pool_as(<uint16_t *>NULL, call, pool, task)
    elif dtype == GRADOPS_UINT32:
        pool_as(<uint32_t *>NULL, call, pool, task)
    elif dtype == GRADOPS_UINT64:
        pool_as(<uint64_t *>NULL, call, pool, task)
    else:
        pool_as(<uint8_t *>NULL, call, pool, task)


cdef int run_pool(const Call *call, const Plan *plan) noexcept nogil:
    cdef const PoolPlan *pool = <const PoolPlan *>plan.room
    if not call.tensors[OUTPUT].count:
        return GRADOPS_OK
    cdef int64_t task, tasks = pool.planes.batches * count_boxes(&pool.tiling, CHANNEL)
    if team_for(pool.threads) == 1:
        for task in range(tasks):
            run_task(call, pool, task)
    else:
        for task in prange(tasks, num_threads=pool.threads, schedule="static"):
            run_task(call, pool, task)
    return GRADOPS_OK


cdef int plan_pool(const Call *call, Plan *plan) noexcept nogil:
    cdef const gradops_pool_desc *desc = <const gradops_pool_desc *>call.parameters
    cdef PoolPlan *pool = <PoolPlan *>room_for(plan.room, sizeof(PoolPlan))
    cdef const Tensor *input = &call.tensors[INPUT]
    cdef const Tensor *output = &call.tensors[OUTPUT]
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int operand, status = (
        read_axes(pool.axes, shape, desc, input)
        or expect_shape(output, input.ndim, shape)
        or expect_shape(&call.tensors[WHERE], input.ndim, shape)
        or expect_dtype(output, input.dtype)
        or expect_dtype(&call.tensors[WHERE], GRADOPS_INT64)
    )
    if status or not output.count:
        return status
    read_planes(&pool.planes, desc.spatial_dims, call.tensors, 3, INPUT)
    cdef const View *views = &pool.planes.views[0]
    cdef int64_t across = pool.axes[X].out, channels = views[INPUT].shape[CHANNEL]
    pool.along_x = pool.axes[X].kernel <= pool.axes[X].size and (
        across >= min(channels, 12) if pool.planes.channels_first else channels < min(across, 8)
    )
    pool.scans = (
        pool.planes.channels_first and min(pool.axes[X].kernel, pool.axes[X].size) >= WIDE_TAPS
        and (across < 12 or pool.axes[X].stride > 2)
    )
    pool.in_vectors = not pool.along_x and cells_of(&views[INPUT]) <= INT32_MAX
    for operand in range(3):
        pool.in_vectors &= views[operand].strides[CHANNEL] == itemsize_of(views[operand].dtype)
    pool.threads = threads_for(call.threads, 1.0 * input.count + 4.0 * output.count)
    cdef int64_t most = max(
        32 * KIB // max(input.count // output.count, 1), 1 if pool.scans else <int64_t>RUN
    )
    pool.tiling = tile_planes(
        &views[OUTPUT], pool.planes.channels_first, min(most, output.count // pool.threads)
    )
    return GRADOPS_OK
