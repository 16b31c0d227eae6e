# The table of operators. The build makes both phases of each from gradops.h, and they call the
# private entry here, as Python does. A row lists an operator's tensors in the order of gradops.h,
# each with the place at which its family looks for it.

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset, strcmp

from gradops.capi cimport (
    GRADOPS_ERROR_VALUE, GRADOPS_VERSION, gradops_conv_info, gradops_status, gradops_tensor,
)
from pyx.base.call cimport (
    BACKWARD, BACKWARD_BIAS, BACKWARD_PRELU, BACKWARD_WEIGHTS, FORWARD, MOST_TENSORS, Kind,
    MakePlan, RunPlan, Summary, room_for,
)
from pyx.base.isa cimport check_instruction_set, choose_instruction_set
from pyx.base.operator cimport PARAMETER_WORDS, Family, call_operator
from pyx.base.tensor cimport (
    ACCUMULATED, ANY_DTYPE, FLOATS, INDICES, IN_PLACE, OPTIONAL, ORDERED, READ, REAL_FLOATS,
    WRITTEN, Argument, Dtypes, Tensor, check_struct, read_struct, read_tensor,
)
from pyx.base.threads cimport count_cpus
from pyx.base.view cimport AXES
from pyx.conv.methods.table cimport list_methods
from pyx.conv.operators cimport (
    CONV_BIAS, CONV_INPUT, CONV_OUTPUT, CONV_WEIGHT, TRANSPOSED, describe_conv, plan_conv, run_conv,
)
from pyx.conv.prepared cimport plan_prepared, run_prepared
from pyx.grid cimport grid
from pyx.headers cimport Request, fail
from pyx.norm cimport norm
from pyx.pool.pool_windows cimport PoolAxis, read_axes
from pyx.scatter.follow cimport ADD, GATHER, INDEX, PLANES, STORE, VALUES, WEIGHTS
from pyx.scatter.lookup cimport run_lookup
from pyx.scatter.operators cimport TAKE, TAKE_ALONG_AXIS


# The families' files define these.
cdef extern MakePlan plan_pad, plan_replication, plan_pool, plan_unpool, plan_norm, plan_layer_norm
cdef extern MakePlan plan_resize, plan_avg_pool, plan_grid
cdef extern MakePlan plan_sampling, plan_search, plan_ball_query
cdef extern MakePlan plan_group, plan_interpolate, plan_scatter
cdef extern RunPlan run_pad, run_pool, run_norm, run_layer_norm, run_resampler, run_grid
cdef extern RunPlan run_sampling, run_search, run_interpolate, run_scatter

cdef enum:
    MOST_OPERATORS = 64

cdef Operator operators[MOST_OPERATORS]


cdef void list_convolutions() noexcept nogil:
    cdef Family conv = Family("conv", sizeof(gradops_conv_desc), plan_conv, run_conv)
    cdef Family layer = Family("layer", sizeof(PreparedParameters), plan_prepared, run_prepared)
    cdef Argument input = read("input", CONV_INPUT), weight = read("weight", CONV_WEIGHT)
    cdef Argument gradient = read("grad_output", CONV_OUTPUT), end = read(NULL, 0)
    cdef Argument bias = optional(read("bias", CONV_BIAS)), output = written("output", CONV_OUTPUT)
    cdef Argument grad_input = summed("grad_input", CONV_INPUT)
    cdef Argument grad_bias = summed("grad_bias", CONV_BIAS)
    cdef Argument both[5]
    both[:] = [gradient, input, summed("grad_weight", CONV_WEIGHT), optional(grad_bias), end]
    add_row("conv", FORWARD, conv, [input, weight, bias, output, end])
    add_row("conv_backward_input", BACKWARD, conv, [gradient, weight, grad_input, end])
    add_row("conv_backward_weights", BACKWARD_WEIGHTS, conv, both)
    add_row("conv_backward_bias", BACKWARD_BIAS, conv, [gradient, grad_bias, end])
    add_row("conv_layer", FORWARD, layer, [input, summed("output", CONV_OUTPUT), end])
    add_row("conv_transpose", FORWARD, conv, [input, weight, bias, output, end], TRANSPOSED)
    add_row(
        "conv_transpose_backward_input", BACKWARD, conv, [gradient, weight, grad_input, end],
        TRANSPOSED,
    )
    add_row("conv_transpose_backward_weights", BACKWARD_WEIGHTS, conv, both, TRANSPOSED)


cdef void list_maps() noexcept nogil:
    """These make one array of another."""
    cdef Family pad = Family("padding", sizeof(gradops_padding), plan_pad, run_pad)
    cdef Family edge = Family("pad", sizeof(gradops_pad_desc), plan_replication, run_pad)
    cdef Family resize = Family("resize", sizeof(gradops_resize_desc), plan_resize, run_resampler)
    cdef Family torch = Family("torch_resize", sizeof(ResizeParameters), plan_resize, run_resampler)
    cdef Family avg = Family("average", sizeof(gradops_avg_pool_desc), plan_avg_pool, run_resampler)
    cdef Argument copy[3]
    cdef Argument forward[3]
    cdef Argument backward[3]
    copy[:] = [read("input", 0, ANY_DTYPE), written("output", 1, ANY_DTYPE), read(NULL, 0)]
    forward[:] = [read("input", 0), written("output", 1), read(NULL, 0)]
    backward[:] = [read("grad_output", 0), summed("grad_input", 1), read(NULL, 0)]
    add_row("pad", FORWARD, pad, copy)
    add_row("pad_backward", BACKWARD, pad, backward)
    add_row("replication_pad", FORWARD, edge, copy)
    add_row("replication_pad_backward", BACKWARD, edge, backward)
    add_row("resize", FORWARD, resize, forward)
    add_row("resize_backward", BACKWARD, resize, backward)
    add_row("avg_pool", FORWARD, avg, forward)
    add_row("avg_pool_backward", BACKWARD, avg, backward)
    # These serve gradops.torch, and are not in gradops.h.
    add_row("torch_resize", FORWARD, torch, forward)
    add_row("torch_resize_backward", BACKWARD, torch, backward)


cdef void list_pools() noexcept nogil:
    cdef Family pool = Family("pool", sizeof(gradops_pool_desc), plan_pool, run_pool)
    cdef Family lookup = Family("lookup", sizeof(LookupParameters), plan_unpool, run_lookup)
    cdef Argument indices = read("indices", INDEX, INDICES), end = read(NULL, 0)
    add_row("max_pool", FORWARD, pool, [
        read("input", 0, ORDERED), written("output", 1, ORDERED),
        optional(written("indices", 2, INDICES)), end,
    ])
    add_row("max_pool_backward", BACKWARD, lookup, [
        read("grad_output", VALUES), indices, summed("grad_input", PLANES), end,
    ], ADD)
    add_row("max_unpool", FORWARD, lookup, [
        read("input", VALUES, ANY_DTYPE), indices, written("output", PLANES, ANY_DTYPE), end,
    ], STORE)
    add_row("max_unpool_backward", BACKWARD, lookup, [
        read("grad_output", PLANES, ANY_DTYPE), indices, written("grad_input", VALUES, ANY_DTYPE),
        end,
    ], GATHER)


cdef void list_points() noexcept nogil:
    cdef Family search = Family("", 0, plan_search, run_search)
    cdef Family ball = Family("ball", sizeof(gradops_ball_desc), plan_ball_query, run_search)
    cdef Family gather = Family("", 0, plan_interpolate, run_interpolate)
    cdef Family scatter = Family("", 0, plan_scatter, run_scatter)
    cdef Family take = Family("take", sizeof(TakeParameters), plan_scatter, run_scatter)
    cdef Argument target = read("target", 0, REAL_FLOATS), source = read("source", 1, REAL_FLOATS)
    cdef Argument found = written("idx", 2, INDICES), distance = written("distance", 3, REAL_FLOATS)
    cdef Argument gradient = read("grad_output", VALUES), idx = read("idx", INDEX, INDICES)
    cdef Argument features = read("features", PLANES), weight = read("weight", WEIGHTS, REAL_FLOATS)
    cdef Argument sums = summed("grad_features", PLANES), end = read(NULL, 0)
    add_row("farthest_point_sample_from", FORWARD, Family("", 0, plan_sampling, run_sampling), [
        read("points", 0, REAL_FLOATS), optional(read("start", 1, INDICES)), found, end,
    ])
    add_row("three_nn", FORWARD, search, [target, source, distance, found, end], 3)
    add_row("knn", FORWARD, search, [target, source, distance, found, end])
    add_row("ball_query", FORWARD, ball, [target, source, found, end])
    add_row("group_points", FORWARD, Family("", 0, plan_group, run_lookup), [
        read("features", PLANES, ANY_DTYPE), idx, written("output", VALUES, ANY_DTYPE), end,
    ])
    add_row("group_points_backward", BACKWARD, scatter, [gradient, idx, sums, end])
    cdef Argument taken[4]
    taken[:] = [gradient, read("indices", INDEX, INDICES), summed("grad_input", PLANES), end]
    add_row("take_backward", BACKWARD, take, taken, TAKE)
    add_row("take_along_axis_backward", BACKWARD, take, taken, TAKE_ALONG_AXIS)
    add_row("three_interpolate", FORWARD, gather, [
        features, idx, weight, written("output", VALUES), end,
    ])
    add_row("three_interpolate_backward", BACKWARD, scatter, [gradient, idx, weight, sums, end])
    add_row("three_interpolate_backward_weight", BACKWARD_WEIGHTS, gather, [
        gradient, features, idx, summed("grad_weight", WEIGHTS, REAL_FLOATS), end,
    ])


cdef void list_norms() noexcept nogil:
    cdef Family norms = Family("norm", sizeof(gradops_norm_desc), plan_norm, run_norm)
    cdef Family torch = Family("torch_norm", sizeof(NormParameters), plan_norm, run_norm)
    cdef Family layers = Family("norm", norms.parameters_size, plan_layer_norm, run_layer_norm)
    cdef Argument input = read("input", norm.INPUT, REAL_FLOATS), end = read(NULL, 0)
    cdef Argument output = Argument("output", WRITTEN | IN_PLACE, REAL_FLOATS, norm.RESULT)
    cdef Argument weight = optional(read("weight", norm.WEIGHT, REAL_FLOATS))
    cdef Argument bias = optional(read("bias", norm.BIAS, REAL_FLOATS))
    cdef Argument mean = read("mean", norm.MEAN, REAL_FLOATS)
    cdef Argument var = read("var", norm.VAR, REAL_FLOATS)
    cdef Argument new_mean = optional(written("mean", norm.MEAN, REAL_FLOATS))
    cdef Argument new_var = optional(written("var", norm.VAR, REAL_FLOATS))
    cdef Argument gradient = read("grad_output", norm.GRADIENT, REAL_FLOATS)
    cdef Argument forward[7]
    cdef Argument backward[9]
    forward[:] = [input, weight, bias, output, new_mean, new_var, end]
    backward[:] = [
        gradient, input, mean, var, weight,
        optional(summed("grad_input", norm.RESULT, REAL_FLOATS)),
        optional(summed("grad_weight", norm.GRAD_WEIGHT, REAL_FLOATS)),
        optional(summed("grad_bias", norm.GRAD_BIAS, REAL_FLOATS)), end,
    ]
    add_row("batch_norm", FORWARD, norms, forward)
    add_row("batch_norm_inference", FORWARD, norms, [input, weight, bias, mean, var, output, end])
    add_row("batch_norm_backward", BACKWARD, norms, backward)
    add_row("group_norm", FORWARD, norms, forward, norm.GROUPS)
    add_row("group_norm_backward", BACKWARD, norms, backward, norm.GROUPS)
    add_row("layer_norm", FORWARD, layers, forward)
    add_row("layer_norm_backward", BACKWARD, layers, backward)
    # These serve gradops.torch, and are not in gradops.h.
    layers.parameters, layers.parameters_size = torch.parameters, torch.parameters_size
    add_row("torch_layer_norm", FORWARD, layers, forward)
    add_row("torch_layer_norm_backward", BACKWARD, layers, backward)
    add_row("torch_norm", FORWARD, torch, [
        input, weight, bias, optional(written("running_mean", norm.RUNNING_MEAN, REAL_FLOATS)),
        optional(written("running_var", norm.RUNNING_VAR, REAL_FLOATS)), output, new_mean, new_var,
        end,
    ], norm.ANY_GROUPS)
    add_row("torch_norm_backward", BACKWARD, torch, backward, norm.ANY_GROUPS)
    add_row("prelu_backward", BACKWARD_PRELU, torch, [
        gradient, input, read("weight", norm.WEIGHT, REAL_FLOATS),
        written("grad_input", norm.RESULT, REAL_FLOATS), written("terms", norm.TERMS, REAL_FLOATS),
        end,
    ])


cdef void list_warps() noexcept nogil:
    cdef Family warps = Family("grid", sizeof(gradops_grid_desc), plan_grid, run_grid)
    cdef Argument input = read("input", grid.INPUT), points = read("grid", grid.GRID, REAL_FLOATS)
    add_row("grid_sample", FORWARD, warps, [
        input, points, written("output", grid.VALUES), read(NULL, 0),
    ])
    add_row("grid_sample_backward", BACKWARD, warps, [
        read("grad_output", grid.VALUES), input, points,
        optional(summed("grad_input", grid.GRAD_INPUT)),
        optional(summed("grad_grid", grid.GRAD_GRID, REAL_FLOATS)), read(NULL, 0),
    ])


cdef inline Argument read(const char *name, int place, Dtypes dtypes=FLOATS) noexcept nogil:
    return Argument(name, READ, dtypes, place)


cdef inline Argument written(const char *name, int place, Dtypes dtypes=FLOATS) noexcept nogil:
    return Argument(name, WRITTEN, dtypes, place)


cdef inline Argument summed(const char *name, int place, Dtypes dtypes=FLOATS) noexcept nogil:
    return Argument(name, WRITTEN | ACCUMULATED, dtypes, place)


cdef inline Argument optional(Argument argument) noexcept nogil:
    return Argument(argument.name, argument.role | OPTIONAL, argument.dtypes, argument.place)


cdef void add_row(
    const char *name, Kind kind, Family family, const Argument *arguments, int variant=0
) noexcept nogil:
    """A row with too many tensors keeps too few, and then refuses every call by their count."""
    cdef Operator *row = operators
    while row.name:
        row += 1
    row.name, row.kind, row.variant, row.family = name, kind, variant, family
    while row.count < MOST_TENSORS and arguments[row.count].name:
        row.arguments[row.count] = arguments[row.count]
        row.count += 1


cdef const Operator *find_operator(const char *name) noexcept nogil:
    cdef const Operator *row = operators
    while row.name and strcmp(row.name, name):
        row += 1
    return row if row.name else NULL


cdef public void start_engine() noexcept nogil:
    cdef int64_t parameters[PARAMETER_WORDS]
    room_for(parameters, sizeof(Descriptor))
    choose_instruction_set()
    count_cpus()
    list_methods()
    list_convolutions()
    list_maps()
    list_pools()
    list_points()
    list_norms()
    list_warps()


cdef public gradops_status gradops_private_call(const Request *asked, void *summary) noexcept nogil:
    cdef const Operator *row = find_operator(asked.operator_name)
    return <gradops_status>call_operator(row, asked, <Summary *>summary)


cdef public const char *gradops_version() noexcept nogil:
    return GRADOPS_VERSION


cdef gradops_status describe(
    const gradops_conv_desc *desc, const gradops_tensor *input, int64_t out_channels,
    bint transposed, gradops_conv_info *info,
) noexcept nogil:
    cdef gradops_conv_desc whole
    cdef gradops_conv_info filled
    cdef Tensor tensor
    memset(&filled, 0, sizeof(filled))
    cdef int status = (
        check_instruction_set()
        or check_struct(info, sizeof(filled), "info")
        or read_tensor(&tensor, input, read("input", 0), False)
        or read_struct(&whole, sizeof(whole), desc, "desc")
        or describe_conv(&whole, &tensor, out_channels, transposed, &filled)
    )
    if not status:
        filled.struct_size = info.struct_size
        memset(info, 0, filled.struct_size)
        memcpy(info, &filled, min(filled.struct_size, sizeof(filled)))
    return <gradops_status>status


cdef public gradops_status gradops_conv_describe(
    const gradops_conv_desc *desc, const gradops_tensor *input, int64_t out_channels,
    gradops_conv_info *info,
) noexcept nogil:
    return describe(desc, input, out_channels, False, info)


cdef public gradops_status gradops_conv_transpose_describe(
    const gradops_conv_desc *desc, const gradops_tensor *input, int64_t out_channels,
    gradops_conv_info *info,
) noexcept nogil:
    return describe(desc, input, out_channels, True, info)


cdef public gradops_status gradops_max_pool_shape(
    const gradops_pool_desc *desc, const gradops_tensor *input, int64_t *output_shape
) noexcept nogil:
    cdef gradops_pool_desc whole
    cdef Tensor tensor
    cdef PoolAxis axes[AXES]
    if not output_shape:
        return <gradops_status>fail(GRADOPS_ERROR_VALUE, "output_shape is NULL")
    return <gradops_status>(
        check_instruction_set()
        or read_tensor(&tensor, input, read("input", 0, ORDERED), False)
        or read_struct(&whole, sizeof(whole), desc, "desc")
        or read_axes(axes, output_shape, &whole, &tensor)
    )
