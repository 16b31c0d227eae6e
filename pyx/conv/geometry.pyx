# Checks a convolution's sizes, works out its shapes, and turns its tensors into views.

from gradops.capi cimport (
    GRADOPS_AUTO, GRADOPS_DATA_DIRECT, GRADOPS_DATA_FFT, GRADOPS_ERROR_VALUE, GRADOPS_FFT,
    GRADOPS_OK,
)
from pyx.base.numbers cimport add_overflows, ceil_div, multiply_overflows
from pyx.base.tensor cimport (
    check_positive, check_size, check_spatial_dims, expect_axes, insert_axis,
)
from pyx.base.view cimport CHANNEL, GROUP, SAMPLE, X, Z, scalar_view, set_axis, split_axis
from pyx.headers cimport GRADOPS_PRIVATE_AUTO_AS_NAMED, GRADOPS_PRIVATE_DATA_CAREFUL, fail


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
    """Reads the order of the axes, and takes the activation as both ends of one group."""
    cdef int status = check_spatial_dims(desc.spatial_dims) or expect_axes(
        activation, desc.spatial_dims + 1, desc.spatial_dims + 2, expected_axes(desc)
    )
    if status:
        return status
    g.spatial_dims, g.channels_last = desc.spatial_dims, desc.channels_last != 0
    g.batched, g.per_sample = activation.ndim == desc.spatial_dims + 2, desc.per_sample != 0
    g.groups, g.transposed = 1, False
    cdef View view = activation_view(g, activation, SAMPLE, CHANNEL)
    g.samples, g.size = view.shape[SAMPLE], view.shape
    g.in_channels = g.out_channels = view.shape[CHANNEL]
    return GRADOPS_OK


# A quarter of the range is left, for tiles that reach past the last window.
cdef const int64_t MOST_CELLS = 0x6000000000000000


cdef int size_output(
    Geometry *g, int given, int64_t reach, int64_t low, int64_t high
) noexcept nogil:
    cdef int axis = X + 1 - g.spatial_dims + given
    cdef int64_t padded
    if add_overflows(g.size[axis] + low, high, &padded) or padded > MOST_CELLS:
        return padding_overflows(low, high, given)
    if padded <= reach:
        return fail(
            GRADOPS_ERROR_VALUE,
            "kernel_size %jd with dilation %jd spans %jd cells of spatial axis %d, expected at "
            "most the %jd that input has with padding (%jd, %jd)",
            g.kernel[axis], g.dilation[axis], reach + 1, given, padded, low, high,
        )
    g.out[axis] = (padded - reach - 1) // g.stride[axis] + 1
    return GRADOPS_OK


cdef int size_transposed_output(
    Geometry *g, int given, int64_t reach, int64_t low, int64_t high, int64_t extra
) noexcept nogil:
    cdef int axis = X + 1 - g.spatial_dims + given
    cdef int64_t full, added
    if not 0 <= extra < max(g.stride[axis], g.dilation[axis]):
        return fail(
            GRADOPS_ERROR_VALUE,
            "output_padding is %jd on spatial axis %d, expected 0 or more and less than the "
            "stride %jd or the dilation %jd", extra, given, g.stride[axis], g.dilation[axis],
        )
    if (
        multiply_overflows(g.size[axis] - 1, g.stride[axis], &full)
        or add_overflows(full, reach + 1, &full) or add_overflows(full, extra, &full)
        or full > MOST_CELLS
    ):
        return fail(
            GRADOPS_ERROR_VALUE, "stride %jd on the %jd cells of spatial axis %d overflows 64 bits",
            g.stride[axis], g.size[axis], given,
        )
    if add_overflows(-low, -high, &added) or add_overflows(full, added, &g.out[axis]):
        return padding_overflows(low, high, given)
    if g.out[axis] < 1:
        return fail(
            GRADOPS_ERROR_VALUE,
            "padding (%jd, %jd) crops all %jd output cells of spatial axis %d, expected it to "
            "leave one", low, high, full, given,
        )
    return GRADOPS_OK


cdef int padding_overflows(int64_t low, int64_t high, int given) noexcept nogil:
    return fail(
        GRADOPS_ERROR_VALUE, "padding (%jd, %jd) of spatial axis %d overflows 64 bits", low, high,
        given,
    )


cdef int read_axis(Geometry *g, const gradops_conv_desc *desc, int given) noexcept nogil:
    cdef int status, axis = X + 1 - g.spatial_dims + given
    cdef int64_t size = g.size[axis], kernel = desc.kernel[given], stride = desc.stride[given]
    cdef int64_t low = desc.pad_low[given], high = desc.pad_high[given], reach, total
    g.kernel[axis], g.stride[axis], g.dilation[axis] = kernel, stride, desc.dilation[given]
    if multiply_overflows(kernel - 1, g.dilation[axis], &reach) or reach > MOST_CELLS:
        return fail(
            GRADOPS_ERROR_VALUE, "kernel_size %jd with dilation %jd overflows 64 bits", kernel,
            g.dilation[axis]
        )
    if desc.full_padding:
        low = high = reach
    elif desc.same_padding:
        if g.transposed:
            total = reach + 1 - stride
        else:
            total = max((ceil_div(size, stride) - 1) * stride + 1 - size + reach, 0) if size else 0
        low = max(total, 0) // 2
        high = total - low
    if not (-MOST_CELLS <= low <= MOST_CELLS and -MOST_CELLS <= high <= MOST_CELLS):
        return padding_overflows(low, high, given)
    if g.transposed:
        status = size_transposed_output(g, given, reach, low, high, desc.output_padding[given])
    elif desc.output_padding[given]:
        status = fail(
            GRADOPS_ERROR_VALUE, "output_padding is set, but only a transposed convolution takes it"
        )
    else:
        status = size_output(g, given, reach, low, high)
    g.low[axis], g.dilation[axis] = low, g.dilation[axis] if kernel > 1 else 1
    return status


cdef int read_geometry(
    Geometry *g, const gradops_conv_desc *desc, const Tensor *input, int64_t out_channels,
    bint transposed,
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
    if not GRADOPS_AUTO <= desc.algorithm <= GRADOPS_FFT and (
        desc.algorithm != GRADOPS_PRIVATE_AUTO_AS_NAMED
    ):
        return fail(
            GRADOPS_ERROR_VALUE, "algorithm is %d, expected a gradops_algorithm", desc.algorithm
        )
    if not GRADOPS_DATA_DIRECT <= desc.data_algorithm <= GRADOPS_DATA_FFT and (
        desc.data_algorithm != GRADOPS_PRIVATE_DATA_CAREFUL
    ):
        return fail(
            GRADOPS_ERROR_VALUE, "data_algorithm is %jd, expected a gradops_data_algorithm",
            desc.data_algorithm,
        )
    if desc.same_padding and desc.full_padding:
        return fail(GRADOPS_ERROR_VALUE, "same_padding and full_padding are set, expected one")
    if out_channels < 0:
        return fail(GRADOPS_ERROR_VALUE, "out_channels is %jd, expected 0 or more", out_channels)
    if desc.groups < 1 or g.in_channels % desc.groups or out_channels % desc.groups:
        return fail(
            GRADOPS_ERROR_VALUE,
            "groups is %jd, expected a positive divisor of the %jd input and %jd output channels",
            desc.groups, g.in_channels, out_channels,
        )
    g.groups, g.out_channels, g.transposed = desc.groups, out_channels, transposed
    cdef int axis
    for axis in range(Z, X + 1 - g.spatial_dims):
        g.kernel[axis] = g.stride[axis] = g.dilation[axis] = g.out[axis] = 1
        g.low[axis] = 0
    for axis in range(g.spatial_dims):
        status = status or read_axis(g, desc, axis)
    if status:
        return status
    cdef Tensor output = expected_output(g, input.dtype), weight = expected_weight(g, input.dtype)
    return (
        check_size("the output", input.dtype, output.ndim, output.shape)
        or check_size("the weight", input.dtype, weight.ndim, weight.shape)
    )


cdef Tensor expected_tensor(
    const Geometry *g, int dtype, bint has_samples, const int64_t *channels, int count,
    const int64_t *sizes,
) noexcept nogil:
    """Returns a tensor without data. Channels-last, its `count` axes of channels are reversed."""
    cdef Tensor tensor
    cdef int axis
    tensor.data, tensor.dtype, tensor.ndim, tensor.is_written = NULL, dtype, 0, False
    if has_samples:
        insert_axis(&tensor, tensor.ndim, g.samples)
    if not g.channels_last:
        for axis in range(count):
            insert_axis(&tensor, tensor.ndim, channels[axis])
    if sizes:
        for axis in range(X + 1 - g.spatial_dims, X + 1):
            insert_axis(&tensor, tensor.ndim, sizes[axis])
    if g.channels_last:
        for axis in reversed(range(count)):
            insert_axis(&tensor, tensor.ndim, channels[axis])
    return tensor


cdef Tensor expected_output(const Geometry *g, int dtype) noexcept nogil:
    return expected_tensor(g, dtype, g.batched, &g.out_channels, 1, g.out)


cdef Tensor expected_weight(const Geometry *g, int dtype) noexcept nogil:
    cdef int64_t whole = g.in_channels if g.transposed else g.out_channels
    cdef int64_t grouped = (g.out_channels if g.transposed else g.in_channels) // g.groups
    return expected_tensor(g, dtype, g.per_sample, [whole, grouped], 2, g.kernel)


cdef Tensor expected_bias(const Geometry *g, int dtype) noexcept nogil:
    return expected_tensor(g, dtype, g.per_sample, &g.out_channels, 1, NULL)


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
    const Geometry *g, const Tensor *tensor, int whole, int grouped
) noexcept nogil:
    """A weight, with the channels that it has whole, and those of one group, on these axes."""
    cdef View view = spatial_view(g, tensor, g.per_sample + (0 if g.channels_last else 2))
    if g.per_sample:
        take_axis(&view, SAMPLE, tensor, 0)
    take_axis(&view, whole, tensor, tensor.ndim - 1 if g.channels_last else g.per_sample)
    take_axis(&view, grouped, tensor, tensor.ndim - 2 if g.channels_last else g.per_sample + 1)
    split_axis(&view, GROUP, whole, g.groups)
    return view
