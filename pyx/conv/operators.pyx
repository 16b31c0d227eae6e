# The convolution and its gradients as operators: each checks its tensors and schedules its passes.

from libc.string cimport memcpy

from gradops.capi cimport (
    GRADOPS_AUTO, GRADOPS_DATA_AUTO, GRADOPS_DATA_DIRECT, GRADOPS_DIRECT, GRADOPS_ERROR_VALUE,
    GRADOPS_FLOAT32, GRADOPS_OK, GRADOPS_WINOGRAD,
)
from pyx.base.call cimport BACKWARD_WEIGHTS, room_for
from pyx.base.dtypes cimport is_half
from pyx.base.numbers cimport multiply_overflows, trailing_zeros
from pyx.base.tensor cimport expect_axes, expect_like
from pyx.conv.choice cimport Choice, Wish, choose, plan_choice
from pyx.conv.geometry cimport (
    expected_bias, expected_output, expected_weight, read_geometry, read_layout,
)
from pyx.conv.methods.table cimport method_at, methods_of
from pyx.conv.passes cimport bias_pass, forward_pass, input_pass, weight_pass
from pyx.conv.schedule cimport Schedule, choose_algorithm, correlate, make_schedule, summarize
from pyx.conv.survey cimport has_learned_shape
from pyx.headers cimport GRADOPS_PRIVATE_AUTO_AS_NAMED, GRADOPS_PRIVATE_DATA_CAREFUL, fail


cdef struct ConvPlan:
    Geometry geometry
    Choice main
    Schedule bias  # of its gradient


cdef Conv conv_of(const Call *call, const Geometry *g) noexcept nogil:
    cdef const Tensor *given = &call.tensors[0]
    return Conv(g, &given[CONV_INPUT], &given[CONV_WEIGHT], &given[CONV_BIAS], &given[CONV_OUTPUT])


cdef Correlation pass_of(const Conv *conv) noexcept nogil:
    """Returns the pass that gives the tensor which the call writes."""
    if conv.output.is_written:
        return forward_pass(conv)
    return input_pass(conv) if conv.input.is_written else weight_pass(conv)


cdef inline int expect(const Tensor *tensor, Tensor like) noexcept nogil:
    return expect_like(tensor, &like)


cdef inline int gradient_dtype(const Tensor *gradient, int dtype) noexcept nogil:
    """Returns the dtype to expect of a gradient, which for half data may be float32."""
    return GRADOPS_FLOAT32 if is_half(dtype) and gradient.dtype == GRADOPS_FLOAT32 else dtype


cdef int check_conv(
    Geometry *g, const Conv *conv, const gradops_conv_desc *desc, bint transposed
) noexcept nogil:
    """Checks the tensors against the input's shape and dtype."""
    cdef bint for_weights = conv.weight.is_written
    # The number of output channels is read from the weight, unless that is what the call writes.
    cdef const Tensor *given = conv.output if for_weights else conv.weight
    cdef int status = read_layout(g, desc, conv.input)
    if status:
        return status
    cdef int ndim = conv.input.ndim if for_weights else g.spatial_dims + 2
    status = expect_axes(
        given, ndim, ndim, "as many axes as input" if for_weights else "two axes and the kernel's"
    )
    if status:
        return status
    cdef int64_t channels = given.shape[ndim - 1 if g.channels_last else for_weights and g.batched]
    if transposed and not for_weights:
        if multiply_overflows(
            given.shape[ndim - 2 if g.channels_last else 1], desc.groups, &channels
        ):
            channels = 1  # which the groups do not divide
    status = read_geometry(g, desc, conv.input, max(channels, 0), transposed)
    if status:
        return status
    if g.per_sample and not for_weights:
        return fail(
            GRADOPS_ERROR_VALUE, "per_sample is set, but only weight and bias gradients take it"
        )
    cdef int dtype = conv.input.dtype
    if for_weights:
        status = expect(conv.output, expected_output(g, dtype))
        dtype = gradient_dtype(conv.weight, dtype)
    return (
        status
        or expect(conv.weight, expected_weight(g, dtype))
        or expect(conv.output, expected_output(g, conv.input.dtype))
        or expect(conv.bias, expected_bias(g, dtype))
    )


cdef MethodSet data_methods(const gradops_conv_desc *desc, const Correlation *c) noexcept nogil:
    """Returns the methods that a forward pass or an input gradient asks for."""
    cdef int asked = <int>desc.data_algorithm
    if asked == GRADOPS_PRIVATE_DATA_CAREFUL and has_learned_shape(c):
        return methods_of(GRADOPS_DIRECT) | methods_of(GRADOPS_WINOGRAD)
    if asked in (GRADOPS_PRIVATE_DATA_CAREFUL, GRADOPS_DATA_DIRECT):
        return methods_of(GRADOPS_DIRECT)
    return methods_of(GRADOPS_AUTO if asked == GRADOPS_DATA_AUTO else asked)


cdef int plan_main_pass(const Call *call, ConvPlan *own, const Conv *conv) noexcept nogil:
    cdef const gradops_conv_desc *desc = <const gradops_conv_desc *>call.parameters
    cdef Correlation c = pass_of(conv)
    cdef Wish wish = Wish(data_methods(desc, &c), 0, False)
    if call.kind != BACKWARD_WEIGHTS:
        wish.is_careful = desc.data_algorithm == GRADOPS_PRIVATE_DATA_CAREFUL
    elif desc.algorithm == GRADOPS_PRIVATE_AUTO_AS_NAMED:
        wish.asked = methods_of(GRADOPS_AUTO)
        wish.methods = choose_algorithm(&c, wish.asked)
    else:
        wish.asked = methods_of(desc.algorithm)
    wish.methods = wish.methods or wish.asked
    return plan_choice(&own.main, &c, wish, call)


cdef int plan_conv(const Call *call, Plan *plan) noexcept nogil:
    cdef const gradops_conv_desc *desc = <const gradops_conv_desc *>call.parameters
    cdef ConvPlan *own = <ConvPlan *>room_for(plan.room, sizeof(ConvPlan))
    cdef Geometry *g = &own.geometry
    cdef Conv conv = conv_of(call, g)
    cdef int status
    if desc.activation:
        return fail(GRADOPS_ERROR_VALUE, "activation is set, but only a prepared layer takes it")
    own.main.workspace_bytes = own.bias.workspace_bytes = 0
    if conv.input.dtype:
        status = check_conv(g, &conv, desc, call.variant) or plan_main_pass(call, own, &conv)
    else:  # the bias's gradient alone
        status = read_layout(g, desc, conv.output) or (
            expect(conv.bias, expected_bias(g, gradient_dtype(conv.bias, conv.output.dtype)))
        )
    if status:
        return status
    cdef Correlation c
    if conv.bias.dtype != 0 and conv.bias.is_written:
        c = bias_pass(&conv)
        make_schedule(&own.bias, &c, methods_of(GRADOPS_DIRECT), call)
    plan.workspace_bytes = max(own.main.workspace_bytes, own.bias.workspace_bytes)
    summarize(&plan.summary, &own.main.asked if conv.input.dtype else &own.bias)
    return GRADOPS_OK


cdef int run_conv(const Call *call, const Plan *plan) noexcept nogil:
    cdef const ConvPlan *own = <const ConvPlan *>plan.room
    cdef Conv conv = conv_of(call, &own.geometry)
    cdef Correlation c
    if conv.input.dtype:
        c = pass_of(&conv)
        c.adds |= call.accumulate
        correlate(choose(&own.main, &c), &c, call)
    if conv.bias.dtype != 0 and conv.bias.is_written:
        c = bias_pass(&conv)
        c.adds = call.accumulate
        correlate(&own.bias, &c, call)
    return GRADOPS_OK


cdef void order_strides(int64_t *strides, const Tensor *tensor, int first_channel) noexcept nogil:
    """Fills in C-order strides. Unless first_channel is -1, the last axis lies in memory as if it
    stood at that place."""
    cdef int64_t stride = 1
    cdef int at, axis
    for at in range(tensor.ndim - 1, -1, -1):
        axis = tensor.ndim - 1 if at == first_channel else at - (0 <= first_channel < at)
        strides[axis] = stride
        stride *= max(tensor.shape[axis], 1)


cdef int describe_conv(
    const gradops_conv_desc *desc, const Tensor *input, int64_t out_channels, bint transposed,
    gradops_conv_info *info,
) noexcept nogil:
    """Fills in a zeroed `info`."""
    cdef Geometry g
    cdef MethodSet methods = methods_of(desc.algorithm)
    cdef int status = read_geometry(&g, desc, input, out_channels, transposed)
    if status:
        return status
    cdef Tensor output = expected_output(&g, input.dtype), weight = expected_weight(&g, input.dtype)
    cdef Conv conv = Conv(&g, input, &weight, NULL, &output)
    cdef Correlation c = weight_pass(&conv)
    methods = choose_algorithm(&c, methods)
    info.algorithm, g.per_sample = method_at(trailing_zeros(methods or 1)).algorithm, False
    weight = expected_weight(&g, input.dtype)
    memcpy(info.output_shape, output.shape, output.ndim * sizeof(int64_t))
    memcpy(info.weight_shape, weight.shape, weight.ndim * sizeof(int64_t))
    # The weight gradient is fastest on planes, which it can mostly read where they lie.
    order_strides(info.input_strides, input, g.batched if g.channels_last else -1)
    order_strides(info.output_strides, &output, g.batched if g.channels_last else -1)
    order_strides(info.weight_strides, &weight, -1)
    return status
