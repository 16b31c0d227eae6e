# The table of operators. The build makes both phases of each from gradops.h, and they call the
# private entry here, as Python does. Rows that share a planning function differ in their kind.

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset, strcmp

from gradops.capi cimport (
    GRADOPS_ERROR_VALUE, GRADOPS_VERSION, gradops_conv_info, gradops_status, gradops_tensor,
)
from pyx.base.call cimport (
    BACKWARD, BACKWARD_BIAS, BACKWARD_PRELU, BACKWARD_WEIGHTS, FORWARD, INFERENCE, MOST_TENSORS,
    TRACKING, Kind, MakePlan, RunPlan, room_for,
)
from pyx.base.isa cimport check_instruction_set, choose_instruction_set
from pyx.base.operator cimport KeptPlan, Parameters, call_operator
from pyx.base.tensor cimport (
    ACCUMULATED, ANY_DTYPE, FLOATS, INDICES, OPTIONAL, ORDERED, READ, REAL_FLOATS, WRITTEN,
    Argument, Dtypes, Tensor, check_struct, read_struct, read_tensor,
)
from pyx.base.threads cimport count_cpus
from pyx.base.view cimport AXES
from pyx.conv.methods.table cimport list_methods
from pyx.conv.operators cimport describe_conv, plan_conv, plan_transposed, run_conv
from pyx.conv.prepared cimport plan_prepared, run_prepared
from pyx.headers cimport Request, fail
from pyx.pool.pool_windows cimport PoolAxis, read_axes


# The other operators' files define these.
cdef extern MakePlan plan_pad, plan_replication
cdef extern MakePlan plan_pool, plan_pool_backward, plan_unpool, plan_unpool_backward
cdef extern MakePlan plan_sampling, plan_three_nn, plan_knn, plan_ball_query
cdef extern MakePlan plan_group, plan_interpolate, plan_scatter
cdef extern MakePlan plan_batch_norm, plan_group_norm, plan_torch_norm
cdef extern MakePlan plan_resize, plan_torch_resize, plan_avg_pool, plan_grid
cdef extern RunPlan run_resampler, run_grid
cdef extern RunPlan run_norm, run_pad, run_pool, run_unpool, run_unpool_backward
cdef extern RunPlan run_sampling, run_search, run_group, run_interpolate, run_scatter

cdef enum:
    MOST_OPERATORS = 64

cdef Operator operators[MOST_OPERATORS]


cdef void list_operators() noexcept nogil:
    cdef Parameters conv = Parameters("conv", sizeof(gradops_conv_desc))
    cdef Parameters pad = Parameters("pad", sizeof(gradops_pad_desc))
    cdef Parameters pool = Parameters("pool", sizeof(gradops_pool_desc))
    cdef Parameters padding = Parameters("padding", sizeof(gradops_padding))
    cdef Parameters ball = Parameters("ball", sizeof(gradops_ball_desc))
    cdef Parameters lookup = Parameters("lookup", sizeof(LookupParameters))
    cdef Parameters prepared = Parameters("prepared", sizeof(PreparedParameters))
    cdef Parameters none = Parameters("", 0)
    cdef Argument gradient = read("grad_output"), indices = read("indices", INDICES)
    cdef Argument idx = read("idx", INDICES), end = read(NULL)
    cdef Argument target = read("target", REAL_FLOATS), source = read("source", REAL_FLOATS)
    cdef Argument distance = written("distance", REAL_FLOATS), found = written("idx", INDICES)

    add_row("conv", FORWARD, conv, plan_conv, run_conv, [
        read("input"), read("weight"), optional(read("bias")), written("output"), end,
    ])
    add_row("conv_backward_input", BACKWARD, conv, plan_conv, run_conv, [
        gradient, read("weight"), summed("grad_input"), end,
    ])
    add_row("conv_backward_weights", BACKWARD_WEIGHTS, conv, plan_conv, run_conv, [
        gradient, read("input"), summed("grad_weight"), optional(summed("grad_bias")), end,
    ])
    add_row("conv_backward_bias", BACKWARD_BIAS, conv, plan_conv, run_conv, [
        gradient, summed("grad_bias"), end,
    ])
    add_row("conv_layer", FORWARD, prepared, plan_prepared, run_prepared, [
        read("input"), summed("output"), end,
    ])
    add_row("conv_transpose", FORWARD, conv, plan_transposed, run_conv, [
        read("input"), read("weight"), optional(read("bias")), written("output"), end,
    ])
    add_row("conv_transpose_backward_input", BACKWARD, conv, plan_transposed, run_conv, [
        gradient, read("weight"), summed("grad_input"), end,
    ])
    add_row("conv_transpose_backward_weights", BACKWARD_WEIGHTS, conv, plan_transposed, run_conv, [
        gradient, read("input"), summed("grad_weight"), optional(summed("grad_bias")), end,
    ])
    add_row("pad", FORWARD, padding, plan_pad, run_pad, [
        read("input", ANY_DTYPE), written("output", ANY_DTYPE), end,
    ])
    add_row("pad_backward", BACKWARD, padding, plan_pad, run_pad, [
        gradient, summed("grad_input"), end,
    ])
    add_row("replication_pad", FORWARD, pad, plan_replication, run_pad, [
        read("input", ANY_DTYPE), written("output", ANY_DTYPE), end,
    ])
    add_row("replication_pad_backward", BACKWARD, pad, plan_replication, run_pad, [
        gradient, summed("grad_input"), end,
    ])
    add_row("max_pool", FORWARD, pool, plan_pool, run_pool, [
        read("input", ORDERED), written("output", ORDERED), written("indices", INDICES), end,
    ])
    add_row("max_pool_backward", BACKWARD, lookup, plan_pool_backward, run_unpool, [
        gradient, indices, summed("grad_input"), end,
    ])
    add_row("max_unpool", FORWARD, lookup, plan_unpool, run_unpool, [
        read("input", ANY_DTYPE), indices, written("output", ANY_DTYPE), end,
    ])
    add_row("max_unpool_backward", BACKWARD, lookup, plan_unpool_backward, run_unpool_backward, [
        read("grad_output", ANY_DTYPE), indices, written("grad_input", ANY_DTYPE), end,
    ])
    add_row("farthest_point_sample_from", FORWARD, none, plan_sampling, run_sampling, [
        read("points", REAL_FLOATS), optional(read("start", INDICES)), found, end,
    ])
    cdef Argument nearest[5]
    nearest[:] = [target, source, distance, found, end]
    add_row("three_nn", FORWARD, none, plan_three_nn, run_search, nearest)
    add_row("knn", FORWARD, none, plan_knn, run_search, nearest)
    add_row("ball_query", FORWARD, ball, plan_ball_query, run_search, [
        target, source, found, end,
    ])
    add_row("group_points", FORWARD, none, plan_group, run_group, [
        read("features", ANY_DTYPE), idx, written("output", ANY_DTYPE), end,
    ])
    add_row("group_points_backward", BACKWARD, none, plan_scatter, run_scatter, [
        gradient, idx, summed("grad_features"), end,
    ])
    add_row("three_interpolate", FORWARD, none, plan_interpolate, run_interpolate, [
        read("features"), idx, read("weight", REAL_FLOATS), written("output"), end,
    ])
    add_row("three_interpolate_backward", BACKWARD, none, plan_scatter, run_scatter, [
        gradient, idx, read("weight", REAL_FLOATS), summed("grad_features"), end,
    ])
    add_row(
        "three_interpolate_backward_weight", BACKWARD_WEIGHTS, none, plan_interpolate,
        run_interpolate,
        [gradient, read("features"), idx, summed("grad_weight", REAL_FLOATS), end],
    )


cdef void list_norms() noexcept nogil:
    cdef Parameters norm = Parameters("norm", sizeof(gradops_norm_desc))
    cdef Parameters torch = Parameters("torch_norm", sizeof(NormParameters))
    cdef Argument input = read("input", REAL_FLOATS), output = written("output", REAL_FLOATS)
    cdef Argument weight = optional(read("weight", REAL_FLOATS)), end = read(NULL)
    cdef Argument bias = optional(read("bias", REAL_FLOATS))
    cdef Argument mean = read("mean", REAL_FLOATS), new_mean = written("mean", REAL_FLOATS)
    cdef Argument var = read("var", REAL_FLOATS), new_var = written("var", REAL_FLOATS)
    cdef Argument gradient = read("grad_output", REAL_FLOATS)
    cdef Argument forward[7]
    cdef Argument backward[9]
    forward[:] = [input, weight, bias, output, new_mean, new_var, end]
    backward[:] = [
        gradient, input, mean, var, weight, optional(summed("grad_input", REAL_FLOATS)),
        optional(summed("grad_weight", REAL_FLOATS)), optional(summed("grad_bias", REAL_FLOATS)),
        end,
    ]
    add_row("batch_norm", FORWARD, norm, plan_batch_norm, run_norm, forward)
    add_row("batch_norm_inference", INFERENCE, norm, plan_batch_norm, run_norm, [
        input, weight, bias, mean, var, output, end,
    ])
    add_row("batch_norm_backward", BACKWARD, norm, plan_batch_norm, run_norm, backward)
    add_row("group_norm", FORWARD, norm, plan_group_norm, run_norm, forward)
    add_row("group_norm_backward", BACKWARD, norm, plan_group_norm, run_norm, backward)

    # These serve gradops.torch, and are not in gradops.h.
    add_row("torch_norm", TRACKING, torch, plan_torch_norm, run_norm, [
        input, weight, bias, optional(written("running_mean", REAL_FLOATS)),
        optional(written("running_var", REAL_FLOATS)), output, new_mean, new_var, end,
    ])
    add_row("torch_norm_backward", BACKWARD, torch, plan_torch_norm, run_norm, backward)
    add_row("prelu_backward", BACKWARD_PRELU, torch, plan_torch_norm, run_norm, [
        gradient, input, read("weight", REAL_FLOATS), written("grad_input", REAL_FLOATS),
        written("terms", REAL_FLOATS), end,
    ])


cdef void list_resamplings() noexcept nogil:
    cdef Parameters resize = Parameters("resize", sizeof(gradops_resize_desc))
    cdef Parameters torch = Parameters("torch_resize", sizeof(ResizeParameters))
    cdef Parameters avg = Parameters("avg_pool", sizeof(gradops_avg_pool_desc))
    cdef Parameters grid = Parameters("grid", sizeof(gradops_grid_desc))
    cdef Argument points = read("grid", REAL_FLOATS), end = read(NULL)
    cdef Argument forward[3]
    cdef Argument backward[3]
    forward[:] = [read("input"), written("output"), end]
    backward[:] = [read("grad_output"), summed("grad_input"), end]
    add_row("resize", FORWARD, resize, plan_resize, run_resampler, forward)
    add_row("resize_backward", BACKWARD, resize, plan_resize, run_resampler, backward)
    add_row("avg_pool", FORWARD, avg, plan_avg_pool, run_resampler, forward)
    add_row("avg_pool_backward", BACKWARD, avg, plan_avg_pool, run_resampler, backward)
    add_row("grid_sample", FORWARD, grid, plan_grid, run_grid, [
        read("input"), points, written("output"), end,
    ])
    add_row("grid_sample_backward", BACKWARD, grid, plan_grid, run_grid, [
        read("grad_output"), read("input"), points, optional(summed("grad_input")),
        optional(summed("grad_grid", REAL_FLOATS)), end,
    ])

    # These serve gradops.torch, and are not in gradops.h.
    add_row("torch_resize", FORWARD, torch, plan_torch_resize, run_resampler, forward)
    add_row("torch_resize_backward", BACKWARD, torch, plan_torch_resize, run_resampler, backward)


cdef inline Argument read(const char *name, Dtypes dtypes=FLOATS) noexcept nogil:
    return Argument(name, READ, dtypes)


cdef inline Argument written(const char *name, Dtypes dtypes=FLOATS) noexcept nogil:
    return Argument(name, WRITTEN, dtypes)


cdef inline Argument summed(const char *name, Dtypes dtypes=FLOATS) noexcept nogil:
    return Argument(name, WRITTEN | ACCUMULATED, dtypes)


cdef inline Argument optional(Argument argument) noexcept nogil:
    return Argument(argument.name, argument.role | OPTIONAL, argument.dtypes)


cdef void add_row(
    const char *name, Kind kind, Parameters parameters, MakePlan *make_plan, RunPlan *run_plan,
    const Argument *arguments,
) noexcept nogil:
    """A row with too many tensors keeps too few, and then refuses every call by their count."""
    cdef Operator *row = operators
    while row.name:
        row += 1
    row.name, row.kind, row.parameters = name, kind, parameters
    row.make_plan, row.run_plan = make_plan, run_plan
    while row.count < MOST_TENSORS and arguments[row.count].name:
        row.arguments[row.count] = arguments[row.count]
        row.count += 1


cdef const Operator *find_operator(const char *name) noexcept nogil:
    cdef const Operator *row = operators
    while row.name and strcmp(row.name, name):
        row += 1
    return row if row.name else NULL


cdef public void start_engine() noexcept nogil:
    cdef KeptPlan kept
    room_for(kept.key.parameters, sizeof(Descriptor))
    choose_instruction_set()
    count_cpus()
    list_methods()
    list_operators()
    list_norms()
    list_resamplings()


cdef public gradops_status gradops_private_call(const Request *request, void *kept) noexcept nogil:
    cdef const Operator *row = find_operator(request.operator_name)
    return <gradops_status>call_operator(row, request, <KeptPlan *>kept)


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
        or read_tensor(&tensor, input, read("input"), False)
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
        or read_tensor(&tensor, input, read("input", ORDERED), False)
        or read_struct(&whole, sizeof(whole), desc, "desc")
        or read_axes(axes, output_shape, &whole, &tensor)
    )
