# The convolution and its gradients: each checks its tensors and names its correlations.

from gradops.capi cimport (
    GRADOPS_DIRECT, GRADOPS_ERROR_VALUE, GRADOPS_FLOAT32, GRADOPS_OK,
)
from pyx.base.call cimport check_struct, fail, refuse_accumulate, reserve
from pyx.base.copy cimport clear_in_parallel
from pyx.base.dtypes cimport is_half, sum_dtype
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport ceil_div, gcd
from pyx.base.tensor cimport (
    DESCRIBED, FLOATS, READ, WRITTEN, Tensor, expect_axes, expect_dtype, expect_shape, read_tensor,
)
from pyx.base.threads cimport team_for
from pyx.base.view cimport (
    AXES, GROUP, INNER, OUTER, SAMPLE, View, X, Z, count_of, scalar_view, set_axis, split_axis,
    subsample, swap_axes,
)
from pyx.conv.correlation cimport Correlation
from pyx.conv.geometry cimport (
    Geometry, Shape, activation_view, bias_shape, output_shape, read_geometry, read_layout,
    weight_shape, weight_view,
)
from pyx.conv.schedule cimport Schedule, choose_algorithm, correlate


# The four tensors of a layer, or their gradients. The bias may be absent.
cdef struct Layer:
    Geometry geometry
    Tensor input, output, weight, bias
    bint has_bias, accumulate
    int algorithm

ctypedef void (*Operator)(Schedule *schedule, const Layer *layer) noexcept nogil

cdef const float FLOAT_ONE = 1
cdef const double DOUBLE_ONE = 1


cdef int run(Call *call, Layer *layer, Operator operator) noexcept nogil:
    cdef Schedule schedule = Schedule(
        kernels=kernels_for(layer.output.dtype), threads=call.threads,
        reusable=call.sizing or call.workspace != NULL, running=False, workspace_size=0,
        workspace=NULL,
    )
    layer.accumulate = call.accumulate
    operator(&schedule, layer)
    cdef int status = reserve(call, schedule.workspace_size)
    if not status:
        schedule.running, schedule.workspace = True, call.workspace
        operator(&schedule, layer)
    return status


cdef inline int expect(const Tensor *tensor, Shape shape, int dtype) noexcept nogil:
    return expect_shape(tensor, shape.ndim, shape.sizes) or expect_dtype(tensor, dtype)


cdef int check_layer(Layer *layer, const gradops_conv_desc *desc, bint for_weights) noexcept nogil:
    """Checks the tensors against the input's shape and dtype."""
    cdef Geometry *g = &layer.geometry
    # The output channels are those of whichever tensor the caller did not have to size.
    cdef const Tensor *given = &layer.output if for_weights else &layer.weight
    cdef int status = read_layout(g, desc, &layer.input)
    if status:
        return status
    cdef int ndim = layer.input.ndim if for_weights else g.spatial_dims + 2
    status = expect_axes(
        given, ndim, ndim, "as many axes as input" if for_weights else "two axes and the kernel's"
    ) or read_geometry(
        g, desc, &layer.input,
        given.shape[ndim - 1 if g.channels_last else for_weights and g.batched]
    )
    if status:
        return status
    if g.per_sample and not for_weights:
        return fail(
            GRADOPS_ERROR_VALUE, "per_sample is set, but only weight and bias gradients take it"
        )
    cdef int dtype = layer.input.dtype
    if for_weights:
        status = expect(&layer.output, output_shape(g), dtype)
        dtype = gradient_dtype(&layer.weight, dtype)
    return (
        status
        or expect(&layer.weight, weight_shape(g), dtype)
        or expect(&layer.output, output_shape(g), layer.input.dtype)
        or layer.has_bias and expect(&layer.bias, bias_shape(g), dtype)
    )


cdef inline int gradient_dtype(const Tensor *gradient, int dtype) noexcept nogil:
    """Half data may have float32 gradients."""
    return GRADOPS_FLOAT32 if is_half(dtype) and gradient.dtype == GRADOPS_FLOAT32 else dtype


cdef Correlation correlation_of(
    View source, View filter, View result, bint accumulate
) noexcept nogil:
    cdef Correlation c
    cdef int axis
    c.source, c.filter, c.result, c.addend = source, filter, result, result
    c.adds, c.subtracts, c.may_spread = accumulate, False, False
    for axis in range(3):
        c.origin[axis], c.result_step[axis], c.filter_step[axis] = 0, 1, 1
    return c


cdef View samples_as_terms(const Geometry *g, const Tensor *activation) noexcept nogil:
    """A gradient of weights sums over the samples, unless each has its own."""
    cdef View view = activation_view(g, activation)
    swap_axes(&view, OUTER, INNER)
    if g.per_sample:
        swap_axes(&view, SAMPLE, INNER)
    return view


cdef Correlation weight_correlation(const Layer *layer) noexcept nogil:
    cdef const Geometry *g = &layer.geometry
    cdef View weight = weight_view(g, &layer.weight)
    swap_axes(&weight, OUTER, INNER)
    cdef Correlation c = correlation_of(
        samples_as_terms(g, &layer.input), samples_as_terms(g, &layer.output), weight,
        layer.accumulate
    )
    c.may_spread = True
    cdef int axis
    for axis in range(3):
        c.origin[axis] = -g.low[axis]
        c.result_step[axis], c.filter_step[axis] = g.dilation[axis], g.stride[axis]
    return c


cdef void sum_bias(Schedule *schedule, const Layer *layer) noexcept nogil:
    """The bias is the weight of an input channel of ones."""
    cdef Geometry g = layer.geometry
    g.groups = 1
    cdef View gradient = samples_as_terms(&g, &layer.output), ones = gradient
    cdef int axis
    ones.dtype = sum_dtype(gradient.dtype)
    ones.data = <char *>&FLOAT_ONE if ones.dtype == GRADOPS_FLOAT32 else <char *>&DOUBLE_ONE
    ones.shape[OUTER] = 1
    for axis in range(AXES):
        ones.strides[axis] = 0
    cdef View bias = scalar_view(layer.bias.data, layer.bias.dtype)
    set_axis(&bias, INNER, g.out_channels, layer.bias.strides[layer.bias.ndim - 1])
    if g.per_sample:
        set_axis(&bias, SAMPLE, g.samples, layer.bias.strides[0])
    cdef Correlation c = correlation_of(ones, gradient, bias, layer.accumulate)
    correlate(schedule, &c, GRADOPS_DIRECT, False, False)


cdef void sum_weights(Schedule *schedule, const Layer *layer) noexcept nogil:
    cdef Correlation c = weight_correlation(layer)
    correlate(schedule, &c, layer.algorithm, True, False)
    if layer.has_bias:
        sum_bias(schedule, layer)


cdef void convolve(Schedule *schedule, const Layer *layer) noexcept nogil:
    cdef const Geometry *g = &layer.geometry
    cdef Correlation c = correlation_of(
        activation_view(g, &layer.input), weight_view(g, &layer.weight),
        activation_view(g, &layer.output), layer.has_bias,
    )
    cdef int axis
    for axis in range(3):
        c.origin[axis] = -g.low[axis]
        c.result_step[axis], c.filter_step[axis] = g.stride[axis], g.dilation[axis]
    if layer.has_bias:
        c.addend.data = layer.bias.data
        for axis in range(AXES):
            c.addend.strides[axis] = 0
        set_axis(&c.addend, INNER, g.out_channels, layer.bias.strides[0])
        split_axis(&c.addend, GROUP, INNER, g.groups)
    correlate(schedule, &c, GRADOPS_DIRECT, False, False)


cdef bint spread_whole_windows(
    Schedule *schedule, const Geometry *g, const Correlation *c
) noexcept nogil:
    """Where windows along x lie side by side and outnumber the channels, as in a patch embedding,
    their taps make better columns. The channels then take turns, as samples."""
    cdef int64_t kernel = g.kernel[2], stride = g.stride[2], first = -g.low[2]
    if not (
        c.result.shape[INNER] < kernel <= stride and g.dilation[2] == 1 and first >= 0
        and first + (g.out[2] - 1) * stride + kernel <= g.size[2]
    ):
        return False
    cdef Correlation taps = c[0]
    swap_axes(&taps.filter, SAMPLE, OUTER)
    swap_axes(&taps.filter, OUTER, X)
    swap_axes(&taps.result, SAMPLE, INNER)
    set_axis(&taps.result, INNER, kernel, taps.result.strides[X])
    subsample(&taps.result, X, first, g.out[2], stride)
    set_axis(&taps.source, SAMPLE, taps.result.shape[SAMPLE], 0)
    taps.addend = taps.result
    correlate(schedule, &taps, GRADOPS_DIRECT, False, True)
    return True


cdef void spread_phases(
    Schedule *schedule, const Geometry *g, const Correlation *c, int axis
) noexcept nogil:
    """Splits the input cells of this axis and the next ones by their remainder of the stride.

    The cells of one phase meet the same evenly spaced taps. For them the gradient is a
    convolution of stride 1 with those taps reversed, so no inserted zero is multiplied.
    """
    if axis == 3:
        correlate(schedule, c, GRADOPS_DIRECT, False, True)
        return
    if axis == 2 and spread_whole_windows(schedule, g, c):
        return
    cdef int64_t stride = g.stride[axis], dilation = g.dilation[axis]
    cdef int64_t tap_step = stride // gcd(stride, dilation)
    cdef int64_t first_tap, taps, last_tap, cell, cells, shift
    cdef Correlation phase
    for first_tap in range(min(tap_step, g.kernel[axis])):
        taps = ceil_div(g.kernel[axis] - first_tap, tap_step)
        last_tap = first_tap + (taps - 1) * tap_step
        shift = last_tap * dilation - g.low[axis]  # the cell that it takes position 0 to
        cell = shift % stride + (stride if shift % stride < 0 else 0)
        cells = ceil_div(g.size[axis] - cell, stride)
        if not cells:
            continue
        phase = c[0]
        subsample(&phase.filter, Z + axis, last_tap, taps, -tap_step)
        subsample(&phase.result, Z + axis, cell, cells, stride)
        phase.addend = phase.result
        phase.origin[axis] = (shift % stride < 0) - shift // stride
        phase.filter_step[axis] = dilation // gcd(stride, dilation)
        spread_phases(schedule, g, &phase, axis + 1)


cdef void spread_to_input(Schedule *schedule, const Layer *layer) noexcept nogil:
    cdef const Geometry *g = &layer.geometry
    cdef View weight = weight_view(g, &layer.weight)
    swap_axes(&weight, OUTER, INNER)
    cdef Correlation c = correlation_of(
        activation_view(g, &layer.output), weight, activation_view(g, &layer.input),
        layer.accumulate
    )
    cdef bint gaps = not count_of(&weight)  # some cells are in no correlation's result
    cdef int axis
    for axis in range(3):
        gaps = gaps or g.kernel[axis] < g.stride[axis] or gcd(g.stride[axis], g.dilation[axis]) > 1
    gaps = gaps or g.kernel[2] == g.stride[2] and g.out[2] * g.kernel[2] < g.size[2]
    if gaps and schedule.running and not layer.accumulate:
        clear_in_parallel(&c.result, team_for(schedule.threads))
    if count_of(&weight) and count_of(&c.result):
        spread_phases(schedule, g, &c, 0)


cdef int resolve_algorithm(Layer *layer, const gradops_conv_desc *desc) noexcept nogil:
    layer.algorithm, layer.accumulate = desc.algorithm, False
    cdef Correlation c = weight_correlation(layer)
    return choose_algorithm(kernels_for(layer.input.dtype), &c, &layer.algorithm)


cdef int conv_backward_weights(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *input, const gradops_tensor *grad_weight, const gradops_tensor *grad_bias,
) noexcept nogil:
    cdef Layer layer
    layer.has_bias = grad_bias != NULL
    return (
        read_tensor(call, &layer.output, grad_output, "grad_output", READ, FLOATS)
        or read_tensor(call, &layer.input, input, "input", READ, FLOATS)
        or read_tensor(call, &layer.weight, grad_weight, "grad_weight", WRITTEN, FLOATS)
        or layer.has_bias and read_tensor(
            call, &layer.bias, grad_bias, "grad_bias", WRITTEN, FLOATS
        )
        or check_layer(&layer, desc, True)
        or resolve_algorithm(&layer, desc)
        or run(call, &layer, sum_weights)
    )


cdef int conv_backward_bias(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *grad_bias,
) noexcept nogil:
    cdef Layer layer
    cdef int status = (
        read_tensor(call, &layer.output, grad_output, "grad_output", READ, FLOATS)
        or read_tensor(call, &layer.bias, grad_bias, "grad_bias", WRITTEN, FLOATS)
        or read_layout(&layer.geometry, desc, &layer.output)
    )
    if status:
        return status
    layer.geometry.out_channels = layer.geometry.in_channels
    return (
        expect(
            &layer.bias, bias_shape(&layer.geometry),
            gradient_dtype(&layer.bias, layer.output.dtype)
        )
        or run(call, &layer, sum_bias)
    )


cdef int conv(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *input,
    const gradops_tensor *weight, const gradops_tensor *bias, const gradops_tensor *output,
) noexcept nogil:
    cdef Layer layer
    layer.has_bias = bias != NULL
    return (
        refuse_accumulate(call)
        or read_tensor(call, &layer.input, input, "input", READ, FLOATS)
        or read_tensor(call, &layer.weight, weight, "weight", READ, FLOATS)
        or layer.has_bias and read_tensor(call, &layer.bias, bias, "bias", READ, FLOATS)
        or read_tensor(call, &layer.output, output, "output", WRITTEN, FLOATS)
        or check_layer(&layer, desc, False)
        or run(call, &layer, convolve)
    )


cdef int conv_backward_input(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *weight, const gradops_tensor *grad_input,
) noexcept nogil:
    cdef Layer layer
    layer.has_bias = False
    return (
        read_tensor(call, &layer.output, grad_output, "grad_output", READ, FLOATS)
        or read_tensor(call, &layer.weight, weight, "weight", READ, FLOATS)
        or read_tensor(call, &layer.input, grad_input, "grad_input", WRITTEN, FLOATS)
        or check_layer(&layer, desc, False)
        or run(call, &layer, spread_to_input)
    )


cdef void describe_tensor(Tensor *tensor, Shape shape, int dtype) noexcept nogil:
    cdef int axis
    tensor.data, tensor.dtype, tensor.ndim = NULL, dtype, shape.ndim
    for axis in range(shape.ndim):
        tensor.shape[axis], tensor.strides[axis] = shape.sizes[axis], 0


cdef void order_strides(int64_t *strides, const Tensor *tensor, int first_channel) noexcept nogil:
    """C-order strides, but with the last axis at the place first_channel, unless that is -1."""
    cdef int64_t stride = 1
    cdef int at, axis
    for at in range(tensor.ndim - 1, -1, -1):
        axis = tensor.ndim - 1 if at == first_channel else at - (0 <= first_channel < at)
        strides[axis] = stride
        stride *= max(tensor.shape[axis], 1)


cdef int conv_describe(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *input, int64_t out_channels,
    gradops_conv_info *info,
) noexcept nogil:
    cdef Layer layer
    cdef Geometry *g = &layer.geometry
    cdef int status = (
        check_struct(info, sizeof(gradops_conv_info), "info")
        or read_tensor(call, &layer.input, input, "input", DESCRIBED, FLOATS)
        or read_geometry(g, desc, &layer.input, out_channels)
    )
    if status:
        return status
    describe_tensor(&layer.output, output_shape(g), layer.input.dtype)
    describe_tensor(&layer.weight, weight_shape(g), layer.input.dtype)
    status = resolve_algorithm(&layer, desc)
    if status:
        return status
    g.per_sample = False
    describe_tensor(&layer.weight, weight_shape(g), layer.input.dtype)

    cdef int axis, last = layer.input.ndim - 1
    info.algorithm = layer.algorithm
    for axis in range(5):
        info.output_shape[axis] = layer.output.shape[axis] if axis <= last else 0
        info.weight_shape[axis] = layer.weight.shape[axis] if axis < layer.weight.ndim else 0
        info.input_strides[axis] = info.output_strides[axis] = info.weight_strides[axis] = 0
    # The weight gradient is fastest on planes, which it can mostly read where they lie.
    order_strides(info.input_strides, &layer.input, g.batched if g.channels_last else -1)
    order_strides(info.output_strides, &layer.output, g.batched if g.channels_last else -1)
    order_strides(info.weight_strides, &layer.weight, -1)
    return GRADOPS_OK
