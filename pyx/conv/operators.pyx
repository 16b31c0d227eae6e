# The convolution and its gradients as operators: each checks its tensors and schedules its passes.

from libc.string cimport memcpy

from gradops.capi cimport (
    GRADOPS_AUTO, GRADOPS_DATA_AUTO, GRADOPS_DATA_DIRECT, GRADOPS_DIRECT, GRADOPS_ERROR_VALUE,
    GRADOPS_FFT, GRADOPS_FLOAT32, GRADOPS_OK,
)
from pyx.base.call cimport room_for
from pyx.base.dtypes cimport is_half
from pyx.base.numbers cimport multiply_overflows
from pyx.base.tensor cimport expect_axes, expect_dtype, expect_shape, present
from pyx.base.view cimport X, Z, count_of
from pyx.conv.geometry cimport bias_shape, output_shape, read_geometry, read_layout, weight_shape
from pyx.conv.learned cimport has_learned_shape, has_learned_weights
from pyx.conv.method cimport Method
from pyx.conv.methods.table cimport forced_method
from pyx.conv.passes cimport Pass, bias_pass, forward_pass, input_pass, weight_pass
from pyx.conv.schedule cimport (
    AUTO_WITHOUT_FFT, Schedule, choose_algorithm, correlate, make_schedule, summary_of,
)
from pyx.headers cimport GRADOPS_PRIVATE_DATA_CAREFUL, fail


cdef enum:
    ABSENT = -1

# Where a layer's tensors are among a call's.
cdef struct Places:
    int input, weight, bias, output

cdef struct LayerPlan:
    Geometry geometry
    Places places
    int count
    Pass passes[2]
    Schedule schedules[2]
    bint asks_weights  # only one pass runs: the first if the weights are learned, else the second


cdef inline const Tensor *tensor_at(const Call *call, int place) noexcept nogil:
    if place == ABSENT:
        return NULL
    return present(&call.tensors[place])


cdef Layer layer_of(const Call *call, const LayerPlan *own) noexcept nogil:
    return Layer(
        &own.geometry, tensor_at(call, own.places.input), tensor_at(call, own.places.weight),
        tensor_at(call, own.places.bias), tensor_at(call, own.places.output),
    )


cdef inline int expect(const Tensor *tensor, Shape shape, int dtype) noexcept nogil:
    if not tensor:
        return GRADOPS_OK
    return expect_shape(tensor, shape.ndim, shape.sizes) or expect_dtype(tensor, dtype)


cdef inline int gradient_dtype(const Tensor *gradient, int dtype) noexcept nogil:
    """Half data may have float32 gradients."""
    return GRADOPS_FLOAT32 if is_half(dtype) and gradient.dtype == GRADOPS_FLOAT32 else dtype


cdef int check_layer(
    Geometry *g, const Layer *layer, const gradops_conv_desc *desc, bint for_weights,
    bint transposed,
) noexcept nogil:
    """Checks the tensors against the input's shape and dtype."""
    # The output channels are those of whichever tensor the caller did not have to size.
    cdef const Tensor *given = layer.output if for_weights else layer.weight
    cdef int status = read_layout(g, desc, layer.input)
    if status:
        return status
    cdef int ndim = layer.input.ndim if for_weights else g.spatial_dims + 2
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
    status = read_geometry(g, desc, layer.input, max(channels, 0), transposed)
    if status:
        return status
    if g.per_sample and not for_weights:
        return fail(
            GRADOPS_ERROR_VALUE, "per_sample is set, but only weight and bias gradients take it"
        )
    cdef int dtype = layer.input.dtype
    if for_weights:
        status = expect(layer.output, output_shape(g), dtype)
        dtype = gradient_dtype(layer.weight, dtype)
    return (
        status
        or expect(layer.weight, weight_shape(g), dtype)
        or expect(layer.output, output_shape(g), layer.input.dtype)
        or expect(layer.bias, bias_shape(g), dtype)
    )


cdef int data_algorithm(const gradops_conv_desc *desc, const Correlation *c) noexcept nogil:
    """Returns what a forward pass or an input gradient asks for, as a gradops_algorithm."""
    if desc.data_algorithm == GRADOPS_PRIVATE_DATA_CAREFUL:
        return <int>AUTO_WITHOUT_FFT if has_learned_shape(c) else GRADOPS_DIRECT
    if desc.data_algorithm == GRADOPS_DATA_AUTO:
        return GRADOPS_AUTO
    return (
        GRADOPS_DIRECT if desc.data_algorithm == GRADOPS_DATA_DIRECT else <int>desc.data_algorithm
    )


cdef int resolve_algorithm(const Correlation *c, const Geometry *g, int *algorithm) noexcept nogil:
    cdef int axis = Z, asked = algorithm[0]
    algorithm[0] = choose_algorithm(c, asked)
    if algorithm[0] != GRADOPS_AUTO:
        return GRADOPS_OK
    if forced_method():
        return fail(GRADOPS_ERROR_VALUE, "the forced method does not apply")
    if asked == GRADOPS_FFT:
        while axis < X and g.stride[axis] == g.dilation[axis] == 1:
            axis += 1
        return fail(
            GRADOPS_ERROR_VALUE,
            "algorithm 'fft' needs stride 1 and dilation 1, but an axis has stride %jd and "
            "dilation %jd", g.stride[axis], g.dilation[axis],
        )
    return fail(
        GRADOPS_ERROR_VALUE,
        "algorithm 'winograd' needs, on one of the last two axes, stride 1, a kernel size of 2 or "
        "more and a dilation of at most 256, or no dilation and a kernel size of twice the stride "
        "or more, but the last has stride %jd, kernel size %jd and dilation %jd",
        g.stride[X], g.kernel[X], g.dilation[X],
    )


cdef void add_pass(
    const Call *call, Plan *plan, Pass make, const Correlation *c, int algorithm,
    const Method *forced,
) noexcept nogil:
    cdef LayerPlan *own = <LayerPlan *>plan.room
    cdef Schedule *schedule = &own.schedules[own.count]
    make_schedule(schedule, c, algorithm, forced, call)
    plan.workspace_bytes = max(plan.workspace_bytes, schedule.workspace_bytes)
    if not own.count:
        plan.summary = summary_of(schedule)
    own.passes[own.count] = make
    own.count += 1


cdef int plan_layer(const Call *call, Plan *plan, Pass make, bint transposed) noexcept nogil:
    cdef const gradops_conv_desc *desc = <const gradops_conv_desc *>call.parameters
    cdef LayerPlan *own = <LayerPlan *>room_for(plan.room, sizeof(LayerPlan))
    own.count, own.asks_weights = 0, False
    if make == forward_pass:
        own.places = Places(input=0, weight=1, bias=2, output=3)
    elif make == input_pass:
        own.places = Places(output=0, weight=1, input=2, bias=ABSENT)
    else:
        own.places = Places(output=0, input=1, weight=2, bias=3)
    cdef Layer layer = layer_of(call, own)
    cdef int status = check_layer(&own.geometry, &layer, desc, make == weight_pass, transposed)
    if status:
        return status
    cdef Correlation c = make(&layer)
    cdef int algorithm = desc.algorithm if make == weight_pass else data_algorithm(desc, &c)
    cdef bint is_careful = algorithm == AUTO_WITHOUT_FFT
    status = resolve_algorithm(&c, &own.geometry, &algorithm)
    if status:
        return status
    add_pass(call, plan, make, &c, algorithm, forced_method())
    if is_careful and algorithm != GRADOPS_DIRECT and count_of(&c.filter):
        own.asks_weights = True
        add_pass(call, plan, make, &c, GRADOPS_DIRECT, NULL)
    if make == weight_pass and layer.bias:
        c = bias_pass(&layer)
        add_pass(call, plan, bias_pass, &c, GRADOPS_DIRECT, NULL)
    return GRADOPS_OK


cdef int plan_conv(const Call *call, Plan *plan) noexcept nogil:
    return plan_layer(call, plan, forward_pass, False)


cdef int plan_conv_input(const Call *call, Plan *plan) noexcept nogil:
    return plan_layer(call, plan, input_pass, False)


cdef int plan_conv_weights(const Call *call, Plan *plan) noexcept nogil:
    return plan_layer(call, plan, weight_pass, False)


cdef int plan_transposed(const Call *call, Plan *plan) noexcept nogil:
    return plan_layer(call, plan, forward_pass, True)


cdef int plan_transposed_input(const Call *call, Plan *plan) noexcept nogil:
    return plan_layer(call, plan, input_pass, True)


cdef int plan_transposed_weights(const Call *call, Plan *plan) noexcept nogil:
    return plan_layer(call, plan, weight_pass, True)


cdef int plan_conv_bias(const Call *call, Plan *plan) noexcept nogil:
    cdef LayerPlan *own = <LayerPlan *>room_for(plan.room, sizeof(LayerPlan))
    cdef Geometry *g = &own.geometry
    own.places = Places(output=0, bias=1, input=ABSENT, weight=ABSENT)
    own.count, own.asks_weights = 0, False
    cdef Layer layer = layer_of(call, own)
    cdef int status = read_layout(g, <const gradops_conv_desc *>call.parameters, layer.output) or (
        expect(layer.bias, bias_shape(g), gradient_dtype(layer.bias, layer.output.dtype))
    )
    if status:
        return status
    cdef Correlation c = bias_pass(&layer)
    add_pass(call, plan, bias_pass, &c, GRADOPS_DIRECT, NULL)
    return GRADOPS_OK


cdef int run_conv(const Call *call, const Plan *plan) noexcept nogil:
    cdef const LayerPlan *own = <const LayerPlan *>plan.room
    cdef Layer layer = layer_of(call, own)
    cdef Correlation c
    cdef int at
    for at in range(own.count):
        c = own.passes[at](&layer)
        c.adds |= call.accumulate
        if own.asks_weights:
            correlate(&own.schedules[0 if has_learned_weights(&c) else 1], &c, call)
            break
        correlate(&own.schedules[at], &c, call)
    return GRADOPS_OK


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


cdef int describe_conv(
    const gradops_conv_desc *desc, const Tensor *input, int64_t out_channels, bint transposed,
    gradops_conv_info *info,
) noexcept nogil:
    """Fills in a zeroed `info`."""
    cdef Geometry g
    cdef Tensor output, weight
    cdef int algorithm = desc.algorithm
    cdef int status = read_geometry(&g, desc, input, out_channels, transposed)
    if status:
        return status
    describe_tensor(&output, output_shape(&g), input.dtype)
    describe_tensor(&weight, weight_shape(&g), input.dtype)
    cdef Layer layer = Layer(&g, input, &weight, NULL, &output)
    cdef Correlation c = weight_pass(&layer)
    status = resolve_algorithm(&c, &g, &algorithm)
    info.algorithm, g.per_sample = algorithm, False
    describe_tensor(&weight, weight_shape(&g), input.dtype)
    memcpy(info.output_shape, output.shape, output.ndim * sizeof(int64_t))
    memcpy(info.weight_shape, weight.shape, weight.ndim * sizeof(int64_t))
    # The weight gradient is fastest on planes, which it can mostly read where they lie.
    order_strides(info.input_strides, input, g.batched if g.channels_last else -1)
    order_strides(info.output_strides, &output, g.batched if g.channels_last else -1)
    order_strides(info.weight_strides, &weight, -1)
    return status
