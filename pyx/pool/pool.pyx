# Max pooling. maxima.pyx pools one box.
#
# Large windows that overlap are pooled in two steps, first along the rows and then across them, so
# the time follows their sides and not their area. The first of tied maxima still wins. The second
# step's indices name cells of the first step's result, and a gather turns them into the input's.

from libc.stdint cimport INT32_MAX, int64_t
from libc.string cimport memcpy, memset

from gradops.capi cimport (
    GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_INT64, GRADOPS_MAX_DIMS, GRADOPS_OK,
    gradops_pool_desc,
)
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.dtypes cimport itemsize_of
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, round_up
from pyx.base.planes cimport cut_planes, move_batches_to, read_planes
from pyx.base.tensor cimport Tensor, expect_dtype, expect_shape, packed_tensor
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport AXES, X, Y, Z, cells_of
from pyx.pool.maxima cimport INDICES, INPUT, OUTPUT, Pool, pool_box
from pyx.pool.pool_windows cimport PoolAxis, read_axes, unpooled_axis
from pyx.scatter.follow cimport GATHER, INDEX, PLANES, VALUES
from pyx.scatter.lookup cimport Lookup, follow_indices, plan_lookup


cdef enum:
    TASK_CELLS = 32 * KIB  # of the input
    FEWEST_WINDOWS = 128  # in a task

cdef enum:
    ALONG  # the steps
    ACROSS
    TRANSLATE

cdef struct PoolPlan:
    bint has_steps
    Pool pools[2]  # for ALONG and ACROSS; without steps, the first does it all
    Lookup gather


cdef Tensor between_steps(const Call *call, int dtype, char *data) noexcept nogil:
    """Returns a result of the first step. It has the input's rows, and its memory order."""
    cdef Tensor t = call.tensors[INPUT]
    t.shape[t.ndim - 1] = call.tensors[OUTPUT].shape[t.ndim - 1]
    return packed_tensor(t, dtype, data)


cdef Call call_for(const Call *whole, int step) noexcept nogil:
    cdef Call call = whole[0]
    cdef Tensor indices = between_steps(whole, GRADOPS_INT64, whole.workspace)
    cdef char *after = whole.workspace + round_up(indices.count * sizeof(int64_t), LINE)
    if not whole.tensors[INDICES].dtype:
        indices, after = whole.tensors[INDICES], whole.workspace
    cdef Tensor values = between_steps(whole, whole.tensors[INPUT].dtype, after)
    if step == ALONG:
        call.tensors[OUTPUT], call.tensors[INDICES] = values, indices
    elif step == ACROSS:
        call.tensors[INPUT] = values
    else:
        call.tensors[PLANES] = indices
        call.tensors[VALUES] = call.tensors[INDEX] = whole.tensors[INDICES]
        call.disposable_output = True
    return call


cdef public int run_pool(const Call *call, const Plan *plan) noexcept nogil:
    cdef const PoolPlan *own = <const PoolPlan *>plan.room
    if not own.has_steps:
        return run_tasks(pool_box, call, &own.pools[0], own.pools[0].planes.tasks)
    cdef Call one
    cdef int step
    for step in range(TRANSLATE):
        one = call_for(call, step)
        run_tasks(pool_box, &one, &own.pools[step], own.pools[step].planes.tasks)
    one = call_for(call, TRANSLATE)
    return follow_indices(&one, &own.gather) if call.tensors[INDICES].dtype else GRADOPS_OK


cdef double count_taps(const PoolAxis *axes, int first, int last) noexcept nogil:
    cdef double taps = 1
    cdef int axis
    for axis in range(first, last + 1):
        taps *= min(axes[axis].kernel, axes[axis].size)
    return taps


cdef void plan_step(Pool *pool, Call call, int spatial_dims) noexcept nogil:
    """Completes a pool that has its axes."""
    cdef const Tensor *input = &call.tensors[INPUT]
    cdef int64_t windows = call.tensors[OUTPUT].count
    cdef Tensor *indices = &call.tensors[INDICES]
    if not indices.dtype:  # without strides, their address stays NULL for the kernel
        indices[0] = call.tensors[OUTPUT]
        memset(indices.strides, 0, sizeof(indices.strides))
    read_planes(&pool.planes, spatial_dims, call.tensors, 3, INPUT)
    # A lane has to hold an element, and also the number of a cell.
    cdef bint is_wide = itemsize_of(input.dtype) == 8 or cells_of(pool.planes.views) > INT32_MAX
    pool.kernels = kernels_for(GRADOPS_FLOAT64 if is_wide else GRADOPS_FLOAT32)
    pool.has_batches_in_depth = spatial_dims < 3 and move_batches_to(&pool.planes, Z)
    if pool.has_batches_in_depth:
        pool.axes[Z] = unpooled_axis(pool.planes.views[INPUT].shape[Z])
    cdef double cycles = input.count + windows * (4 + count_taps(pool.axes, Z, X) / 4)
    cdef int64_t most = TASK_CELLS // max(input.count // max(windows, 1), 1)
    most = max(most, <int64_t>FEWEST_WINDOWS)
    cut_planes(&pool.planes, OUTPUT, most, call.threads, cycles)


cdef public int plan_pool(const Call *call, Plan *plan) noexcept nogil:
    cdef const gradops_pool_desc *desc = <const gradops_pool_desc *>call.parameters
    cdef PoolPlan *own = <PoolPlan *>room_for(plan.room, sizeof(PoolPlan))
    cdef const Tensor *input = &call.tensors[INPUT]
    cdef const Tensor *output = &call.tensors[OUTPUT]
    cdef const Tensor *indices = &call.tensors[INDICES]
    cdef PoolAxis axes[AXES]
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int axis, status = (
        read_axes(axes, shape, desc, input)
        or expect_shape(output, input.ndim, shape)
        or expect_dtype(output, input.dtype)
        or indices.dtype and (
            expect_shape(indices, input.ndim, shape) or expect_dtype(indices, GRADOPS_INT64)
        )
    )
    if status:
        return status
    # Both sides count taps. Storing a step's results, and the gather, are each worth a few.
    cdef double between = <double>(input.count // axes[X].size) * axes[X].out
    own.has_steps = output.count * count_taps(axes, Z, X) > (
        between * (count_taps(axes, X, X) + 8) + output.count * (count_taps(axes, Z, Y) + 24)
    )
    memcpy(own.pools[ALONG].axes, axes, sizeof(axes))
    memcpy(own.pools[ACROSS].axes, axes, sizeof(axes))
    if not own.has_steps:
        plan_step(&own.pools[0], call[0], desc.spatial_dims)
        return GRADOPS_OK
    for axis in range(Z, X):
        own.pools[ALONG].axes[axis] = unpooled_axis(axes[axis].size)
    own.pools[ACROSS].axes[X] = unpooled_axis(axes[X].out)
    plan_step(&own.pools[ALONG], call_for(call, ALONG), desc.spatial_dims)
    plan_step(&own.pools[ACROSS], call_for(call, ACROSS), desc.spatial_dims)
    cdef Call gather = call_for(call, TRANSLATE)
    plan.workspace_bytes = between * itemsize_of(input.dtype)
    if indices.dtype:
        plan_lookup(&own.gather, call, gather.tensors, desc.spatial_dims, GATHER, 0, False)
        plan.workspace_bytes += between * sizeof(int64_t) + LINE
    return GRADOPS_OK
