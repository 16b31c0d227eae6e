from gradops.capi cimport GRADOPS_AUTO, GRADOPS_ERROR_VALUE, GRADOPS_OK, GRADOPS_WINOGRAD
from pyx.base.numbers cimport add_overflows, ceil_div, multiply_overflows
from pyx.base.tensor cimport check_positive, check_size, check_spatial_dims, expect_axes
from pyx.base.view cimport CHANNEL, GROUP, SAMPLE, X, Z, scalar_view, set_axis, split_axis
from pyx.headers cimport fail


cdef const char *expected_axes(const gradops_conv_desc *desc) noexcept nogil:
    if desc.spatial_dims == 1:
        return "(N, W, C) or (W, C)" if desc.channels_last else "(N, C, W) or (C, W)"
    if desc.spatial_dims == 2:
        return "(N, H, W, C) or (H, W, C)" if desc.channels_last else "(N, C, H, W) or (C, H, W)"
    return (
        "(N, D, H, W, C) or (D, H, W, C)" if desc.channels_last
        else "(N, C, D, H, W) or (C, D, H, W)"
    )


cdef int read_layout(
    Geometry *g, const gradops_conv_desc *desc, const Tensor *activation
) noexcept nogil:
    """Reads the order of the axes, and takes the activation as the input and output of one group."""
    cdef int status = check_spatial_dims(desc.spatial_dims) or expect_axes(
        activation, desc.spatial_dims + 1, desc.spatial_dims + 2, expected_axes(desc)
    )
    if status:
        return status
    g.spatial_dims, g.channels_last = desc.spatial_dims, desc.channels_last != 0
    g.batched, g.per_sample = activation.ndim == desc.spatial_dims + 2, desc.per_sample != 0
    g.groups = 1
    cdef View view = activation_view(g, activation, SAMPLE, CHANNEL)
    g.samples, g.size = view.shape[SAMPLE], view.shape
    g.in_channels = g.out_channels = view.shape[CHANNEL]
    return GRADOPS_OK


cdef int read_axis(Geometry *g, const gradops_conv_desc *desc, int given) noexcept nogil:
    cdef int axis = X + 1 - g.spatial_dims + given
    cdef int64_t size = g.size[axis], kernel = desc.kernel[given]
    cdef int64_t stride = desc.stride[given], dilation = desc.dilation[given]
    cdef int64_t low = desc.pad_low[given], high = desc.pad_high[given], reach, padded, total
    # A quarter of the range is left, for tiles that reach past the last window.
    cdef int64_t most = (<int64_t>3 << 61)
    if multiply_overflows(kernel - 1, dilation, &reach) or reach > most:
        return fail(
            GRADOPS_ERROR_VALUE, "kernel_size %jd with dilation %jd overflows 64 bits", kernel,
            dilation
        )
    if desc.same_padding:
        total = max((ceil_div(size, stride) - 1) * stride + 1 - size + reach, 0) if size else 0
        low, high = total // 2, total - total // 2
    if not (-most <= low <= most and -most <= high <= most) or add_overflows(
        size + low, high, &padded
    ) or padded > most:
        return fail(
            GRADOPS_ERROR_VALUE, "padding (%jd, %jd) of spatial axis %d overflows 64 bits", low,
            high, given
        )
    if padded <= reach:
        return fail(
            GRADOPS_ERROR_VALUE,
            "kernel_size %jd with dilation %jd spans %jd cells of spatial axis %d, expected at "
            "most the %jd that input has with padding (%jd, %jd)",
            kernel, dilation, reach + 1, given, padded, low, high,
        )
    g.kernel[axis], g.stride[axis], g.low[axis] = kernel, stride, low
    g.dilation[axis] = dilation if kernel > 1 else 1
    g.out[axis] = (padded - reach - 1) // stride + 1
    return GRADOPS_OK


cdef int read_geometry(
    Geometry *g, const gradops_conv_desc *desc, const Tensor *input, int64_t out_channels
) noexcept nogil:
    cdef int status = (
        read_layout(g, desc, input)
        or check_positive("kernel_size", desc.spatial_dims, desc.kernel, "")
        or check_positive("stride", desc.spatial_dims, desc.stride, "")
        or check_positive(
            "dilation", desc.spatial_dims, desc.dilation, "; 1 means none, so oneDNN's 0 is 1 here"
        )
    )
    if status:
        return status
    if not GRADOPS_AUTO <= desc.algorithm <= GRADOPS_WINOGRAD:
        return fail(
            GRADOPS_ERROR_VALUE, "algorithm is %d, expected a gradops_algorithm", desc.algorithm
        )
    if out_channels < 0:
        return fail(GRADOPS_ERROR_VALUE, "out_channels is %jd, expected 0 or more", out_channels)
    if desc.groups < 1 or g.in_channels % desc.groups or out_channels % desc.groups:
        return fail(
            GRADOPS_ERROR_VALUE,
            "groups is %jd, expected a positive divisor of the %jd input and %jd output channels",
            desc.groups, g.in_channels, out_channels,
        )
    g.groups, g.out_channels = desc.groups, out_channels
    cdef int axis
    for axis in range(Z, X + 1 - g.spatial_dims):
        g.kernel[axis] = g.stride[axis] = g.dilation[axis] = g.out[axis] = 1
        g.low[axis] = 0
    for axis in range(g.spatial_dims):
        status = status or read_axis(g, desc, axis)
    if status:
        return status
    cdef Shape output = output_shape(g), weight = weight_shape(g)
    return (
        check_size("the output", input.dtype, output.ndim, output.sizes)
        or check_size("the weight", input.dtype, weight.ndim, weight.sizes)
    )


cdef inline void append(Shape *shape, bint present, int64_t size) noexcept nogil:
    if present:
        shape.sizes[shape.ndim] = size
        shape.ndim += 1


cdef inline void append_spatial(
    Shape *shape, const Geometry *g, const int64_t *sizes
) noexcept nogil:
    cdef int axis
    for axis in range(Z, X + 1):
        append(shape, axis > X - g.spatial_dims, sizes[axis])


cdef Shape output_shape(const Geometry *g) noexcept nogil:
    cdef Shape shape
    shape.ndim = 0
    append(&shape, g.batched, g.samples)
    append(&shape, not g.channels_last, g.out_channels)
    append_spatial(&shape, g, g.out)
    append(&shape, g.channels_last, g.out_channels)
    return shape


cdef Shape weight_shape(const Geometry *g) noexcept nogil:
    cdef Shape shape
    shape.ndim = 0
    append(&shape, g.per_sample, g.samples)
    append(&shape, not g.channels_last, g.out_channels)
    append(&shape, not g.channels_last, g.in_channels // g.groups)
    append_spatial(&shape, g, g.kernel)
    append(&shape, g.channels_last, g.in_channels // g.groups)
    append(&shape, g.channels_last, g.out_channels)
    return shape


cdef Shape bias_shape(const Geometry *g) noexcept nogil:
    cdef Shape shape
    shape.ndim = 0
    append(&shape, g.per_sample, g.samples)
    append(&shape, True, g.out_channels)
    return shape


cdef inline void take_axis(View *view, int axis, const Tensor *tensor, int given) noexcept nogil:
    set_axis(view, axis, tensor.shape[given], tensor.strides[given])


cdef View spatial_view(const Geometry *g, const Tensor *tensor, int first) noexcept nogil:
    cdef View view = scalar_view(tensor.data, tensor.dtype)
    cdef int axis
    for axis in range(g.spatial_dims):
        take_axis(&view, X + 1 - g.spatial_dims + axis, tensor, first + axis)
    return view


cdef View activation_view(
    const Geometry *g, const Tensor *tensor, int samples, int channels
) noexcept nogil:
    """An input or output, with its samples and a group's channels on these axes."""
    cdef View view = spatial_view(g, tensor, g.batched + (not g.channels_last))
    if g.batched:
        take_axis(&view, samples, tensor, 0)
    take_axis(&view, channels, tensor, tensor.ndim - 1 if g.channels_last else g.batched)
    split_axis(&view, GROUP, channels, g.groups)
    return view


cdef View weight_view(
    const Geometry *g, const Tensor *tensor, int outputs, int inputs
) noexcept nogil:
    """A weight, with a group's output and input channels on these axes."""
    cdef View view = spatial_view(g, tensor, g.per_sample + (0 if g.channels_last else 2))
    if g.per_sample:
        take_axis(&view, SAMPLE, tensor, 0)
    take_axis(&view, outputs, tensor, tensor.ndim - 1 if g.channels_last else g.per_sample)
    take_axis(&view, inputs, tensor, tensor.ndim - 2 if g.channels_last else g.per_sample + 1)
    split_axis(&view, GROUP, outputs, g.groups)
    return view
