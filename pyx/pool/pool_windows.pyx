# Checks a pool's geometry, and sizes its output as PyTorch does.

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_OK
from pyx.base.numbers cimport multiply_overflows
from pyx.base.planes cimport expect_planes
from pyx.base.tensor cimport check_positive
from pyx.base.view cimport X, Z
from pyx.headers cimport fail


cdef int size_axis(PoolAxis *axis, bint ceil_mode, int given) noexcept nogil:
    cdef int64_t reach, window
    if not 0 <= axis.padding <= axis.kernel // 2:
        return fail(
            GRADOPS_ERROR_VALUE,
            "padding is %jd on spatial axis %d, expected 0 to half the kernel_size, %jd",
            axis.padding, given, axis.kernel,
        )
    if multiply_overflows(axis.kernel - 1, axis.dilation, &reach) or reach > <int64_t>1 << 62:
        return fail(
            GRADOPS_ERROR_VALUE, "kernel_size %jd with dilation %jd overflows 64 bits", axis.kernel,
            axis.dilation
        )
    cdef int64_t room = axis.size + 2 * axis.padding - reach - 1
    if not axis.size or room <= (-axis.stride if ceil_mode else -1):
        return fail(
            GRADOPS_ERROR_VALUE,
            "kernel_size %jd with dilation %jd spans %jd cells of spatial axis %d, expected at "
            "most the %jd that input has with padding %jd",
            axis.kernel, axis.dilation, reach + 1, given,
            axis.size and axis.size + 2 * axis.padding, axis.padding,
        )
    axis.out = 1 + (ceil_div(room, axis.stride) if ceil_mode else room // axis.stride)
    if axis.out > ceil_div(axis.size + axis.padding, axis.stride):
        axis.out -= 1
    if axis.out == 1:  # keeps a huge stride out of the offsets
        axis.stride = 1
    if axis.kernel == 1:
        axis.dilation = 1
    if axis.dilation <= axis.size:
        return GRADOPS_OK
    for window in range(min(axis.out, axis.padding)):
        if taps_inside(axis, window).count <= 0:
            return fail(
                GRADOPS_ERROR_VALUE,
                "dilation %jd steps over all %jd cells of spatial axis %d, expected a cell in "
                "each window",
                axis.dilation, axis.size, given,
            )
    return GRADOPS_OK


cdef int read_axes(
    PoolAxis *axes, int64_t *shape, const gradops_pool_desc *desc, const Tensor *input
) noexcept nogil:
    """Fills axes[Z] to axes[X], and the pooled shape."""
    cdef int status = (
        expect_planes(input, desc.spatial_dims)
        or check_positive("kernel_size", desc.spatial_dims, desc.kernel, "")
        or check_positive("stride", desc.spatial_dims, desc.stride, "")
        or check_positive("dilation", desc.spatial_dims, desc.dilation, "")
    )
    if status:
        return status
    cdef int axis, given, leading = input.ndim - desc.spatial_dims
    for axis in range(Z, X + 1):
        given = axis - X - 1 + desc.spatial_dims
        axes[axis] = unpooled_axis(1)
        if given >= 0:
            axes[axis] = PoolAxis(
                input.shape[leading + given], desc.kernel[given], desc.stride[given],
                desc.dilation[given], desc.padding[given], 0,
            )
            status = status or size_axis(&axes[axis], desc.ceil_mode, given)
    if status:
        return status
    for axis in range(input.ndim):
        shape[axis] = input.shape[axis] if axis < leading else axes[X + 1 + axis - input.ndim].out
    return GRADOPS_OK
