# A forward pass whose weights are packed or transformed once.
#
# A run is planned like any other call, for its own sizes, strides and threads. The method that has
# packed the filter reads that. Any other, and sums that are redone directly, read a plain copy.
#
# The best method depends on the size: Winograd's tiles save products on a large plane, but on a
# small one their larger filter takes too long to fetch. So if half or twice the planned size would
# be slow with the packings that the layer has, it gets one more.

from libc.math cimport INFINITY, isfinite
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from gradops.capi cimport (
    GRADOPS_DIRECT, GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_TYPE, GRADOPS_ERROR_VALUE,
    GRADOPS_LEAKY_RELU, GRADOPS_OK,
)
from pyx.base.call cimport room_for
from pyx.base.copy cimport largest_in, load_view
from pyx.base.dtypes cimport is_complex, itemsize_of, store_value, sum_dtype
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, round_up
from pyx.base.tensor cimport expect_like
from pyx.base.view cimport (
    COLUMN, GROUP, ROW, SAMPLE, SPARE, TERM, X, Y, Z, Nesting, c_order, count_of, packed, part_of,
    scalar_view, set_axis,
)
from pyx.conv.choice cimport Choice, Wish, choose, plan_choice
from pyx.conv.correlation cimport Correlation, take_real_product, trim
from pyx.conv.geometry cimport (
    Geometry, expected_output, expected_weight, read_geometry, read_layout, weight_view,
)
from pyx.conv.method cimport Job, Method
from pyx.conv.methods.table cimport METHODS, forced_methods, method_at
from pyx.conv.operators cimport check_conv, data_methods
from pyx.conv.packing cimport pack_whole_filter
from pyx.conv.passes cimport Conv, forward_pass
from pyx.conv.schedule cimport Schedule, correlate, make_schedule, summarize, trimmed_real
from pyx.conv.survey cimport has_learned_shape
from pyx.headers cimport allocate_workspace, fail


cdef const double WORTH_PACKING = 1.08  # times as fast

cdef struct PreparedPlan:
    Geometry geometry
    const PackedFilter *packed
    Choice choice

cdef struct Offer:
    const PackedFilter *packed  # NULL if none has the right taps
    double cycles


cdef Correlation correlation_for(
    const Prepared *layer, const Geometry *g, const Tensor *input, const Tensor *output
) noexcept nogil:
    cdef Conv conv = Conv(g, input, &layer.weight, &layer.bias, output)
    cdef Correlation c = forward_pass(&conv)
    c.filter, c.bounds = layer.filter, <const char *>layer.bounds if layer.clips else NULL
    c.activation, c.slope = <int>layer.desc.activation, layer.desc.slope
    return c


cdef char *allocate(double size, void **owner) noexcept nogil:
    """Returns zeroed memory that starts a cache line, or NULL with the error's message set."""
    cdef char *memory = NULL
    if size < 2.0 ** 52:
        memory = <char *>allocate_workspace(<size_t>size + LINE, owner)
    if not memory:
        fail(GRADOPS_ERROR_MEMORY, "cannot allocate %.3g bytes for the layer's weights", size)
        return NULL
    return <char *>memset(<void *>round_up(<uintptr_t>memory, LINE), 0, <size_t>size)


cdef char *copy_densely(View *copy, View given, Nesting order, void **owner) noexcept nogil:
    """Returns NULL if there is no memory."""
    cdef View to, from_
    cdef int part
    cdef char *memory = allocate(<double>count_of(&given) * itemsize_of(given.dtype), owner)
    copy[0] = packed(given, order, given.dtype, memory)
    if copy.data != NULL and count_of(copy) > 0:
        for part in range(1 + is_complex(given.dtype)):
            to, from_ = part_of(copy, part), part_of(&given, part)
            load_view(kernels_for(given.dtype), &to, &from_)
    return copy.data


cdef int copy_weights(
    Prepared *layer, const Geometry *g, const Tensor *weight, const Tensor *bias
) noexcept nogil:
    cdef View copy, biases = scalar_view(bias.data, bias.dtype)
    cdef View weights = weight_view(g, weight, COLUMN, TERM)
    set_axis(&biases, COLUMN, bias.count, bias.strides[0] if bias.count else 0)
    layer.weight, layer.bias = expected_weight(g, weight.dtype), bias[0]
    layer.bias.strides[0] = itemsize_of(bias.dtype)
    cdef Nesting order
    order.axes[:] = [COLUMN, GROUP, TERM, X, Y, Z, ROW, SAMPLE, SPARE]
    layer.bias.data = copy_densely(&copy, biases, order, &layer.owners[0])
    copy_densely(&layer.filter, weights, order, &layer.owners[1])
    return GRADOPS_OK if layer.bias.data and layer.filter.data else GRADOPS_ERROR_MEMORY


cdef int put_terms_innermost(Prepared *layer) noexcept nogil:
    """A result that is redone alone then reads its weights as one run."""
    cdef void *old = layer.owners[1]
    layer.owners[1] = NULL
    copy_densely(&layer.filter, layer.filter, c_order(TERM), &layer.owners[1])
    free(old)
    return GRADOPS_OK if layer.filter.data else GRADOPS_ERROR_MEMORY


cdef View taps_of(Correlation c) noexcept nogil:
    """Returns the taps that meet the source, as a view that outlasts the filter's copy."""
    c.filter = packed(c.filter, c_order(X), c.filter.dtype, NULL)
    return trimmed_real(&c).filter


cdef MethodSet methods_with(const Prepared *layer, const PackedFilter *filter) noexcept nogil:
    """Leaves out the methods that would have to pack the whole filter anew in each run."""
    cdef MethodSet methods = layer.methods
    cdef int at
    for at in range(METHODS if filter != NULL and filter.method != NULL else 0):
        if method_at(at).takes_prepared and method_at(at) != filter.method:
            methods &= ~(1 << at)
    return methods


cdef inline void schedule_alone(
    Schedule *schedule, const Prepared *layer, Correlation c, const PackedFilter *filter
) noexcept nogil:
    cdef Call call
    call.threads, call.reusable, c.prepared = 1, False, filter
    make_schedule(schedule, &c, methods_with(layer, filter), &call)


cdef Offer best_packing(const Prepared *layer, const Correlation *c) noexcept nogil:
    cdef Offer best = Offer(NULL, INFINITY)
    cdef View taps = taps_of(c[0])
    cdef const Packing *packing
    cdef Schedule schedule
    cdef int at
    for at in range(layer.packing_count):
        packing = &layer.packings[at]
        if packing.taps.data == taps.data and not (
            memcmp(packing.taps.shape, taps.shape, sizeof(taps.shape))
        ):
            schedule_alone(&schedule, layer, c[0], &packing.filter)
            if schedule.method != NULL and schedule.cycles < best.cycles:
                best = Offer(&packing.filter, schedule.cycles)
    return best


cdef int pack_weights(
    Packing *packing, const Correlation *c, const Schedule *schedule
) noexcept nogil:
    cdef Job job
    cdef Call call
    cdef void *owner = NULL
    cdef PackedFilter *f = &packing.filter
    cdef int part, parts = 1 + is_complex(c.filter.dtype)
    job.method, job.layout, f[0] = schedule.method, schedule.layout, schedule.layout.filter
    f.method, f.data = job.method, allocate(<double>parts * f.part_stride, &packing.owner)
    call.parameters, call.workspace = NULL, allocate(job.layout.reduction.scratch_bytes, &owner)
    packing.taps, f.is_finite = taps_of(c[0]), c.filter.dtype == c.kernels.dtype
    for part in range(parts if f.data and call.workspace else 0):
        job.whole = c[0]
        job.whole.prepared = f
        take_real_product(&job.whole, part, 0)
        trim(&job.whole)
        if job.method.restate:
            job.method.restate(&job.whole)
        f.is_finite = f.is_finite and isfinite(largest_in(c.kernels, &job.whole.filter))
        pack_whole_filter(&job, &call)
    free(owner)
    return GRADOPS_OK if f.data and call.workspace else GRADOPS_ERROR_MEMORY


cdef int pack_for(Prepared *layer, Correlation c, int halves) noexcept nogil:
    """Serves an input whose sides are so many halves of this one's. It is taken to be channels-last
    or, if the method for that would read no packed filter, planes."""
    cdef int axis
    for axis in range(X + 1 - layer.desc.spatial_dims, X + 1):
        if halves > 2 and <double>c.result.shape[axis] * c.result_step[axis] > 1e9:
            return GRADOPS_OK  # twice that might overflow
        c.source.shape[axis] = ceil_div(c.source.shape[axis] * halves, 2)
        c.result.shape[axis] = c.addend.shape[axis] = ceil_div(c.result.shape[axis] * halves, 2)
    cdef Nesting orders[2]
    orders[0].axes[:], orders[1] = [COLUMN, TERM, GROUP, X, Y, Z, ROW, SAMPLE, SPARE], c_order(X)
    cdef Schedule schedule
    cdef PackedFilter unpacked
    unpacked.method, unpacked.data = NULL, NULL
    cdef int at
    for at in range(2):
        c.source = packed(c.source, orders[at], c.source.dtype, NULL)
        c.result = packed(c.result, orders[at], c.result.dtype, NULL)
        schedule_alone(&schedule, layer, c, &unpacked)
        if schedule.method != NULL and schedule.method.takes_prepared:
            if best_packing(layer, &c).cycles <= WORTH_PACKING * schedule.cycles:
                break
            layer.packing_count += 1
            return pack_weights(&layer.packings[layer.packing_count - 1], &c, &schedule)
    return GRADOPS_OK


cdef int read_ending(Prepared *layer, const double *bounds) noexcept nogil:
    """Checks the clip and the activation."""
    cdef int64_t activation = layer.desc.activation
    if not 0 <= activation <= GRADOPS_LEAKY_RELU:
        return fail(
            GRADOPS_ERROR_VALUE, "activation is %jd, expected a gradops_activation", activation
        )
    if activation == GRADOPS_LEAKY_RELU and not isfinite(layer.desc.slope):
        return fail(GRADOPS_ERROR_VALUE, "slope is %g, expected a finite number", layer.desc.slope)
    if bounds and activation:
        return fail(GRADOPS_ERROR_VALUE, "clip and activation are set, expected one")
    if (bounds or activation) and is_complex(layer.input.dtype):
        return fail(
            GRADOPS_ERROR_TYPE, "%s is set for a complex layer, expected a real dtype",
            <const char *>"clip" if bounds else <const char *>"activation",
        )
    if not bounds:
        return GRADOPS_OK
    if not bounds[0] <= bounds[1]:
        return fail(
            GRADOPS_ERROR_VALUE, "clip is (%g, %g), expected low <= high", bounds[0], bounds[1]
        )
    store_value(<char *>layer.bounds, 0, sum_dtype(layer.input.dtype), bounds[0])
    store_value(<char *>layer.bounds, 1, sum_dtype(layer.input.dtype), bounds[1])
    layer.clips = True
    return GRADOPS_OK


cdef int prepare(
    Prepared *layer, const Tensor *weight, const Tensor *bias, const double *bounds
) noexcept nogil:
    """Fills in a zeroed layer that has its `desc` and `input`. Free its weights on failure too."""
    cdef Geometry g
    cdef Tensor output
    output.dtype = 0
    cdef Conv given = Conv(&g, &layer.input, weight, bias, &output)
    cdef int at, status = (
        check_conv(&g, &given, &layer.desc, False) or read_ending(layer, bounds)
        or copy_weights(layer, &g, weight, bias)
    )
    if status:
        return status
    output = expected_output(&g, weight.dtype)
    cdef Correlation c = correlation_for(layer, &g, &layer.input, &output)
    layer.methods = forced_methods() or data_methods(&layer.desc, &c)
    status = pack_for(layer, c, 2) or pack_for(layer, c, 4) or pack_for(layer, c, 1)
    for at in range(0 if status or not has_learned_shape(&c) else layer.packing_count):
        if (<const Method *>layer.packings[at].filter.method).algorithm != GRADOPS_DIRECT:
            return put_terms_innermost(layer)
    return status


cdef void free_weights(Prepared *layer) noexcept nogil:
    cdef int at
    for at in range(layer.packing_count):
        free(layer.packings[at].owner)
    free(layer.owners[0])
    free(layer.owners[1])


cdef inline const Prepared *layer_in(const Call *call) noexcept nogil:
    return <const Prepared *>(<const PreparedParameters *>call.parameters).layer


cdef int check_run(Geometry *g, const Prepared *layer, const Call *call) noexcept nogil:
    cdef const Tensor *input = &call.tensors[0]
    cdef Tensor expected = input[0]
    cdef int channels = -1 if layer.desc.channels_last else -1 - layer.desc.spatial_dims
    cdef int status = read_layout(g, &layer.desc, input)
    if status:
        return status
    expected.dtype = layer.input.dtype
    expected.shape[input.ndim + channels] = layer.input.shape[layer.input.ndim + channels]
    status = expect_like(input, &expected) or read_geometry(
        g, &layer.desc, input, layer.filter.shape[GROUP] * layer.filter.shape[COLUMN], False
    )
    if status:
        return status
    expected = expected_output(g, input.dtype)
    return expect_like(&call.tensors[1], &expected)


cdef int plan_prepared(const Call *call, Plan *plan) noexcept nogil:
    cdef const Prepared *layer = layer_in(call)
    cdef PreparedPlan *own = <PreparedPlan *>room_for(plan.room, sizeof(PreparedPlan))
    cdef int status = check_run(&own.geometry, layer, call)
    if status:
        return status
    cdef Correlation c = correlation_for(layer, &own.geometry, &call.tensors[0], &call.tensors[1])
    c.prepared = own.packed = best_packing(layer, &c).packed
    cdef Wish wish = Wish(layer.methods, methods_with(layer, own.packed), False)
    status = plan_choice(&own.choice, &c, wish, call)
    plan.workspace_bytes = own.choice.workspace_bytes
    summarize(&plan.summary, &own.choice.asked)
    return status


cdef int run_prepared(const Call *call, const Plan *plan) noexcept nogil:
    cdef const PreparedPlan *own = <const PreparedPlan *>plan.room
    cdef const Tensor *tensors = &call.tensors[0]
    cdef Correlation c = correlation_for(layer_in(call), &own.geometry, &tensors[0], &tensors[1])
    c.prepared, c.accumulates = own.packed, call.accumulate and c.adds
    c.adds |= call.accumulate
    correlate(choose(&own.choice, &c), &c, call)
    return GRADOPS_OK
