# Checks the arguments of resize, the average pools and their gradients, and plans them.

from libc.string cimport memcpy

from gradops.capi cimport (
    GRADOPS_AREA, GRADOPS_CUBIC, GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_LINEAR,
    GRADOPS_MAX_DIMS, GRADOPS_NEAREST, GRADOPS_OK, gradops_avg_pool_desc, gradops_pool_desc,
    gradops_resize_desc,
)
from pyx.base.call cimport BACKWARD, Call, Plan, room_for
from pyx.base.dtypes cimport is_half
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport multiply_overflows
from pyx.base.planes cimport Planes, expect_planes, move_batches_to, read_planes
from pyx.base.tensor cimport Tensor, check_positive, expect_dtype, expect_shape
from pyx.base.view cimport AXES, SAMPLE, X, Y, Z, as_reals
from pyx.headers cimport fail
from pyx.pool.pool_windows cimport PoolAxis, read_axes
from pyx.resample.blocks cimport lay_out_blocks
from pyx.resample.modes cimport Axis, pooled_axis, resized_axis, unchanged_axis
from pyx.resample.resampler cimport RESULT, SOURCE, Resampler
from pyx.resample.sweeps cimport plan_sweeps


cdef enum:
    MOST_SHRINKING = 8  # past this, an antialiased weight is too small to be rounded in float32


cdef Resampler *start_plan(const Call *call, Plan *plan) noexcept nogil:
    cdef Resampler *r = <Resampler *>room_for(plan.room, sizeof(Resampler))
    cdef int axis
    for axis in range(AXES):
        r.axes[axis] = unchanged_axis(1)
    r.is_gradient, r.accumulates = call.kind == BACKWARD, call.accumulate
    r.kernels = kernels_for(call.tensors[SOURCE].dtype)
    return r


cdef int finish_plan(Resampler *r, Call call, Plan *plan, int spatial_dims) noexcept nogil:
    if not call.tensors[RESULT].count:
        return GRADOPS_OK
    r.spatial_dims = spatial_dims
    plan_sweeps(r, &call)
    cdef Planes *planes = &r.planes
    cdef int at, larger = call.tensors[RESULT].count >= call.tensors[SOURCE].count
    read_planes(planes, spatial_dims, call.tensors, 2, larger)
    for at in range(2):
        planes.views[at] = as_reals(planes.views[at])
    move_batches_to(planes, SAMPLE)
    r.divisor = r.axes[Z].divisor * r.axes[Y].divisor * r.axes[X].divisor
    plan.workspace_bytes = r.swept_bytes + lay_out_blocks(r, call.threads)
    return GRADOPS_OK


cdef int check_mode(const ResizeParameters *desc) noexcept nogil:
    if not GRADOPS_NEAREST <= desc.mode <= GRADOPS_AREA:
        return fail(GRADOPS_ERROR_VALUE, "mode is %jd, expected a gradops_resize_mode", desc.mode)
    if desc.mode in (GRADOPS_LINEAR, GRADOPS_CUBIC) or desc.align_corners == desc.antialias == 0:
        return GRADOPS_OK
    return fail(
        GRADOPS_ERROR_VALUE, "%s is set, expected it only with the modes linear and cubic",
        <const char *>"antialias" if desc.antialias else <const char *>"align_corners",
    )


cdef void keep_ones(Resampler *r, bint is_antialiased) noexcept nogil:
    """Rounds the weights so that they add up to 1 with no error, or else sums in float64."""
    cdef int axis
    if is_antialiased and r.kernels.itemsize == 4:
        if max(r.axes[Z].scale, r.axes[Y].scale, r.axes[X].scale) > MOST_SHRINKING:
            r.kernels = kernels_for(GRADOPS_FLOAT64)
            return
    for axis in range(Z, X + 1):
        r.axes[axis].rounder = 2.0 ** 28 if r.kernels.itemsize == 4 else 1  # to 2**-24 or 2**-52


cdef public int plan_resize(const Call *call, Plan *plan) noexcept nogil:
    cdef Resampler *r = start_plan(call, plan)
    cdef ResizeParameters desc = (<const ResizeParameters *>call.parameters)[0]
    cdef const Tensor *input = &call.tensors[r.is_gradient]
    cdef const Tensor *output = &call.tensors[not r.is_gradient]
    cdef int status = check_mode(&desc) or expect_planes(input, desc.spatial_dims)
    status = status or expect_planes(output, desc.spatial_dims) or expect_dtype(output, input.dtype)
    if status:
        return status
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int at, axes = <int>desc.spatial_dims, leading = input.ndim - axes
    memcpy(shape, input.shape, sizeof(shape))
    memcpy(&shape[leading], &output.shape[output.ndim - axes], axes * sizeof(int64_t))
    status = (
        expect_shape(output, input.ndim, shape) or check_positive("size", axes, &shape[leading], "")
        or check_positive("the input's size", axes, &input.shape[leading], "")
    )
    if status:
        return status
    cdef Axis *axis = &r.axes[X + 1 - axes]
    cdef int64_t product
    for at in range(axes):
        if multiply_overflows(input.shape[leading + at], shape[leading + at], &product):
            return fail(GRADOPS_ERROR_VALUE, "size %jd overflows 64 bits", shape[leading + at])
        axis[at] = resized_axis(
            <const gradops_resize_desc *>&desc, input.shape[leading + at], shape[leading + at],
            desc.factors[at],
        )
    if desc.mode == GRADOPS_LINEAR and not r.is_gradient and not is_half(input.dtype):
        keep_ones(r, desc.antialias != 0)
    return finish_plan(r, call[0], plan, axes)


cdef public int plan_avg_pool(const Call *call, Plan *plan) noexcept nogil:
    cdef Resampler *r = start_plan(call, plan)
    cdef const gradops_avg_pool_desc *desc = <const gradops_avg_pool_desc *>call.parameters
    cdef const Tensor *input = &call.tensors[r.is_gradient]
    cdef const Tensor *output = &call.tensors[not r.is_gradient]
    cdef gradops_pool_desc window
    cdef PoolAxis axes[AXES]
    cdef int64_t shape[GRADOPS_MAX_DIMS]
    cdef int at
    window.spatial_dims, window.ceil_mode = desc.spatial_dims, desc.ceil_mode
    for at in range(3):
        window.kernel[at], window.stride[at] = desc.kernel[at], desc.stride[at]
        window.padding[at], window.dilation[at] = desc.padding[at], 1
    cdef int status = (
        read_axes(axes, shape, &window, input) or expect_shape(output, input.ndim, shape)
        or expect_dtype(output, input.dtype)
    )
    if status:
        return status
    for at in range(Z, X + 1):
        r.axes[at] = pooled_axis(&axes[at], desc.count_include_pad != 0)
        if desc.divisor:
            r.axes[at].divisor = desc.divisor if at == X else 1
    return finish_plan(r, call[0], plan, desc.spatial_dims)
