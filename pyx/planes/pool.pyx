# Max pooling. A run of neighbouring windows, along x or along the channels, meets one tap at a
# time. That loop has no branch, so random data costs no mispredictions and it vectorizes.

from cython.parallel cimport prange
from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from gradops.capi cimport (
    GRADOPS_BFLOAT16, GRADOPS_ERROR_VALUE, GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64,
    GRADOPS_INT8, GRADOPS_INT16, GRADOPS_INT32, GRADOPS_INT64, GRADOPS_MAX_DIMS, GRADOPS_OK,
    GRADOPS_UINT16, GRADOPS_UINT32, GRADOPS_UINT64,
)
from pyx.base.borrow cimport borrow_grid
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes
from pyx.base.call cimport fail, refuse_accumulate, reserve
from pyx.base.dtypes cimport Bfloat, Half, index, itemsize_of, real
from pyx.base.isa cimport kernels_for
from pyx.base.kernels cimport Kernels, Maxima
from pyx.base.numbers cimport KIB, ceil_div
from pyx.base.tensor cimport (
    DESCRIBED, INDICES, ORDERED, READ, WRITTEN, Tensor, expect_dtype, expect_shape,
    read_tensor,
)
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport INNER, View, cells_of
from pyx.planes.planes cimport Planes, batch_view, read_planes, tile_planes
from pyx.planes.pool_windows cimport Axis, Taps, read_axes, taps_inside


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
    RUN = 128  # windows
    LISTED_TAPS = 256

cdef struct Job:
    Planes planes  # the input, the output, the indices
    Tiling tiling
    Axis axes[3]
    bint along_x
    bint in_vectors  # floats with adjacent channels, which have a kernel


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


cdef inline void meet_tap(
    ordered *best, index *where, int64_t count, const ordered *values, int64_t stride, index cell,
    index cell_step
) noexcept nogil:
    """`where` is negative until a window has met its first tap."""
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


cdef inline void meet(
    ordered *best, index *where, int64_t count, const ordered *values, int64_t stride, index cell,
    index cell_step
) noexcept nogil:
    """Constant strides let the compiler use vector loads."""
    if stride == sizeof(ordered):
        meet_tap(best, where, count, values, sizeof(ordered), cell, cell_step)
    elif stride == 2 * sizeof(ordered):
        meet_tap(best, where, count, values, 2 * sizeof(ordered), cell, cell_step)
    else:
        meet_tap(best, where, count, values, stride, cell, cell_step)


cdef inline void pool_run(
    const Job *job, ordered[:, :, :, :] input, ordered[:, :, :, :] output,
    int64_t[:, :, :, :] indices, const int64_t *start, int64_t count, index *where,
) noexcept nogil:
    """Pools `count` windows from the output position `start` on."""
    cdef const Axis *across = &job.axes[2]
    cdef ordered best[RUN]
    cdef Taps deep = taps_inside(&job.axes[0], start[1]), high = taps_inside(&job.axes[1], start[2])
    cdef Taps wide = Taps(start[3] * across.stride - across.padding, across.kernel)
    cdef int64_t i, j, k, z, y, x, row, first, end
    if not job.along_x:
        wide = taps_inside(across, start[3])
    for i in range(count):
        where[i] = -1
    for i in range(deep.count):
        z = deep.first_cell + i * job.axes[0].dilation
        for j in range(high.count):
            y = high.first_cell + j * job.axes[1].dilation
            row = (z * input.shape[2] + y) * input.shape[3]
            for k in range(wide.count):
                x = wide.first_cell + k * across.dilation
                if not job.along_x:
                    meet(
                        best, where, count, &input[start[0], z, y, x], input.strides[0],
                        <index>(row + x), <index>0
                    )
                    continue
                first, end = ceil_div(-x, across.stride), min(
                    ceil_div(across.size - x, across.stride), count
                )
                if first < end:
                    x += first * across.stride
                    meet(
                        &best[first], &where[first], end - first, &input[start[0], z, y, x],
                        input.strides[3] * across.stride, <index>(row + x), <index>across.stride,
                    )
    if job.along_x:
        for i in range(count):
            output[start[0], start[1], start[2], start[3] + i] = best[i]
            indices[start[0], start[1], start[2], start[3] + i] = where[i]
    else:
        for i in range(count):
            output[start[0] + i, start[1], start[2], start[3]] = best[i]
            indices[start[0] + i, start[1], start[2], start[3]] = where[i]


cdef inline bint pool_channels(
    const Job *job, real[:, :, :, :] input, real[:, :, :, :] output, int64_t[:, :, :, :] indices,
    const int64_t *at, int64_t count,
) noexcept nogil:
    """Gives one window of many channels to the kernel. False if it is too large or narrow."""
    cdef const Kernels *kernels = kernels_for(job.planes.views[0].dtype)
    cdef Taps deep = taps_inside(&job.axes[0], at[1]), high = taps_inside(&job.axes[1], at[2])
    cdef Taps wide = taps_inside(&job.axes[2], at[3])
    if deep.count * high.count * wide.count > LISTED_TAPS or count < kernels.lanes:
        return False
    cdef int64_t offsets[LISTED_TAPS]
    cdef int32_t cells[LISTED_TAPS]
    cdef int64_t i, j, k, z, y, x, taps = 0
    for i in range(deep.count):
        z = deep.first_cell + i * job.axes[0].dilation
        for j in range(high.count):
            y = high.first_cell + j * job.axes[1].dilation
            for k in range(wide.count):
                x = wide.first_cell + k * job.axes[2].dilation
                offsets[taps] = z * input.strides[1] + y * input.strides[2] + x * input.strides[3]
                cells[taps] = <int32_t>((z * input.shape[2] + y) * input.shape[3] + x)
                taps += 1
    cdef Maxima maxima = Maxima(
        <char *>&input[at[0], 0, 0, 0], &offsets[0], &cells[0], taps, count,
        <char *>&output[at[0], at[1], at[2], at[3]], &indices[at[0], at[1], at[2], at[3]],
    )
    kernels.find_maxima(&maxima)
    return True


cdef void pool_box(
    ordered *like, index *index_like, const Job *job, int64_t batch, const Box *box
) noexcept nogil:
    cdef View views[3]
    cdef int operand
    for operand in range(3):
        views[operand] = batch_view(&job.planes, operand, batch)
    cdef ordered[:, :, :, :] input = borrow_grid(
        like, &views[0]
    ), output = borrow_grid(like, &views[1])
    cdef int64_t[:, :, :, :] indices = borrow_grid(<int64_t *>NULL, &views[2])
    cdef index where[RUN]
    cdef int64_t at[4]
    cdef int along = 3 if job.along_x else 0
    cdef int64_t channel, z, y, x, run, end = box.start[along] + box.size[along]
    for channel in range(box.size[0] if job.along_x else 1):
        for z in range(box.size[1]):
            for y in range(box.size[2]):
                for x in range(1 if job.along_x else box.size[3]):
                    at[:] = [
                        box.start[0] + channel, box.start[1] + z, box.start[2] + y, box.start[3] + x
                    ]
                    if ordered is float or ordered is double:
                        if job.in_vectors and pool_channels(
                            job, input, output, indices, at, box.size[0]
                        ):
                            continue
                    for run in range(ceil_div(box.size[along], RUN)):
                        at[along] = box.start[along] + run * RUN
                        pool_run(
                            job, input, output, indices, at, min(end - at[along], <int64_t>RUN),
                            where
                        )


cdef inline void pool_as(ordered *like, const Job *job, int64_t task) noexcept nogil:
    cdef int64_t boxes = count_boxes(&job.tiling)
    cdef Box box = box_at(&job.tiling, task % boxes)
    if cells_of(&job.planes.views[0]) <= INT32_MAX // 2:
        pool_box(like, <int32_t *>NULL, job, task // boxes, &box)
    else:
        pool_box(like, <int64_t *>NULL, job, task // boxes, &box)


cdef void run_task(const Job *job, int64_t task) noexcept nogil:
    cdef int dtype = job.planes.views[0].dtype
    if dtype == GRADOPS_FLOAT32:
        pool_as(<float *>NULL, job, task)
    elif dtype == GRADOPS_FLOAT64:
        pool_as(<double *>NULL, job, task)
    elif dtype == GRADOPS_FLOAT16:
        pool_as(<Half *>NULL, job, task)
    elif dtype == GRADOPS_BFLOAT16:
        pool_as(<Bfloat *>NULL, job, task)
    elif dtype == GRADOPS_INT8:
        pool_as(<int8_t *>NULL, job, task)
    elif dtype == GRADOPS_INT16:
        pool_as(<int16_t *>NULL, job, task)
    elif dtype == GRADOPS_INT32:
        pool_as(<int32_t *>NULL, job, task)
    elif dtype == GRADOPS_INT64:
        pool_as(<int64_t *>NULL, job, task)
    elif dtype == GRADOPS_UINT16:
        pool_as(<uint16_t *>NULL, job, task)
    elif dtype == GRADOPS_UINT32:
        pool_as(<uint32_t *>NULL, job, task)
    elif dtype == GRADOPS_UINT64:
        pool_as(<uint64_t *>NULL, job, task)
    else:
        pool_as(<uint8_t *>NULL, job, task)


cdef int run(const Call *call, Job *job, int spatial_dims, const Tensor *tensors) noexcept nogil:
    if not tensors[1].count:
        return GRADOPS_OK
    read_planes(&job.planes, spatial_dims, &tensors[0], &tensors[1], &tensors[2])
    cdef const Axis *across = &job.axes[2]
    cdef int64_t channels = job.planes.shape[0] if job.planes.axes else 1
    job.along_x = across.kernel <= across.size and (
        across.out >= min(channels, 12) if job.planes.channels_first else channels < min(
            across.out, 8
        )
    )
    cdef int operand
    job.in_vectors = not job.along_x and cells_of(&job.planes.views[0]) <= INT32_MAX
    for operand in range(3):
        job.in_vectors &= job.planes.views[operand].strides[INNER] == itemsize_of(
            tensors[operand].dtype
        )
    cdef int threads = team_for(
        threads_for(call.threads, 1.0 * tensors[0].count + 4.0 * tensors[1].count)
    )
    cdef int64_t shrink = max(tensors[0].count // tensors[1].count, 1)
    job.tiling = tile_planes(
        &job.planes, 1, min(max(32 * KIB // shrink, <int64_t>RUN), tensors[1].count // threads)
    )
    cdef int64_t task, tasks = job.planes.batches * count_boxes(&job.tiling)
    if threads == 1:
        for task in range(tasks):
            run_task(job, task)
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            run_task(job, task)
    return GRADOPS_OK


cdef int max_pool_shape(
    Call *call, const gradops_pool_desc *desc, const gradops_tensor *input, int64_t *output_shape
) noexcept nogil:
    cdef Tensor tensor
    cdef Axis axes[3]
    if not output_shape:
        return fail(GRADOPS_ERROR_VALUE, "output_shape is NULL")
    return (
        read_tensor(call, &tensor, input, "input", DESCRIBED, ORDERED)
        or read_axes(axes, output_shape, desc, &tensor)
    )


cdef int max_pool(
    Call *call, const gradops_pool_desc *desc, const gradops_tensor *input,
    const gradops_tensor *output, const gradops_tensor *indices,
) noexcept nogil:
    cdef Job job
    cdef Tensor tensors[3]
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    return (
        refuse_accumulate(call)
        or read_tensor(call, &tensors[0], input, "input", READ, ORDERED)
        or read_tensor(call, &tensors[1], output, "output", WRITTEN, ORDERED)
        or read_tensor(call, &tensors[2], indices, "indices", WRITTEN, INDICES)
        or read_axes(job.axes, shape, desc, &tensors[0])
        or expect_shape(&tensors[1], tensors[0].ndim, shape)
        or expect_shape(&tensors[2], tensors[0].ndim, shape)
        or expect_dtype(&tensors[1], tensors[0].dtype)
        or expect_dtype(&tensors[2], GRADOPS_INT64)
        or reserve(call, 0)
        or run(call, &job, desc.spatial_dims, tensors)
    )
