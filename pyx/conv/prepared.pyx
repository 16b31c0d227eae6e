# A forward pass whose weights are packed or transformed once.
#
# A run is planned like any other call, for its own strides and threads. The method that has packed
# the filter reads that. Any other, and sums that are redone directly, read a plain copy.

from libc.stdlib cimport free
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_DIRECT, GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_TYPE, GRADOPS_ERROR_VALUE, GRADOPS_OK,
)
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view
from pyx.base.dtypes cimport is_complex, itemsize_of, store_value, sum_dtype
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, round_up
from pyx.base.tensor cimport expect_like
from pyx.base.view cimport (
    COLUMN, GROUP, ROW, SAMPLE, SPARE, TERM, X, Y, Z, Nesting, c_order, count_of, packed, part_of,
    scalar_view, set_axis,
)
from pyx.conv.choice cimport Choice, Wish, choose, plan_choice
from pyx.conv.correlation cimport Correlation, take_real_product, trim
from pyx.conv.geometry cimport expected_output, expected_weight, weight_view
from pyx.conv.method cimport Job
from pyx.conv.methods.table cimport forced_methods, methods_of
from pyx.conv.operators cimport check_conv, data_methods
from pyx.conv.packing cimport pack_whole_filter
from pyx.conv.passes cimport Conv, forward_pass
from pyx.conv.schedule cimport Schedule, correlate, make_schedule, summarize
from pyx.conv.survey cimport has_learned_shape
from pyx.headers cimport allocate_workspace, fail


cdef Correlation correlation_for(
    const Prepared *layer, const Tensor *input, const Tensor *output
) noexcept nogil:
    cdef Conv conv = Conv(&layer.geometry, input, &layer.weight, &layer.bias, output)
    cdef Correlation c = forward_pass(&conv)
    c.filter = layer.filter
    c.prepared = &layer.packed if layer.is_packed else NULL
    c.bounds = <const char *>layer.bounds if layer.clips else NULL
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


cdef int copy_weights(Prepared *layer, const Tensor *weight, const Tensor *bias) noexcept nogil:
    cdef View copy, biases = scalar_view(bias.data, bias.dtype)
    cdef View weights = weight_view(&layer.geometry, weight, COLUMN, TERM)
    set_axis(&biases, COLUMN, bias.count, bias.strides[0] if bias.count else 0)
    layer.weight, layer.bias = expected_weight(&layer.geometry, weight.dtype), bias[0]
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


cdef bint finds_packing_method(
    Schedule *schedule, const Prepared *layer, Nesting order
) noexcept nogil:
    """Whether arrays in this memory order would run by a method that reads a prepared filter."""
    cdef Correlation c = correlation_for(layer, &layer.input, &layer.output)
    cdef Call call
    call.threads, call.reusable = 1, False
    c.source = packed(c.source, order, c.source.dtype, NULL)
    c.result = packed(c.result, order, c.result.dtype, NULL)
    make_schedule(schedule, &c, layer.asked, &call)
    return schedule.method != NULL and schedule.method.takes_prepared


cdef int pack_weights(Prepared *layer, const Schedule *schedule) noexcept nogil:
    cdef Job job
    cdef Call call
    cdef void *owner = NULL
    cdef PackedFilter *f = &layer.packed
    cdef int part, parts = 1 + is_complex(layer.filter.dtype)
    job.method, job.layout, f[0] = schedule.method, schedule.layout, schedule.layout.filter
    f.method, f.data = job.method, allocate(<double>parts * f.part_stride, &layer.owners[2])
    call.parameters, call.workspace = NULL, allocate(job.layout.reduction.scratch_bytes, &owner)
    for part in range(parts if f.data and call.workspace else 0):
        job.whole = correlation_for(layer, &layer.input, &layer.output)
        take_real_product(&job.whole, part, 0)
        trim(&job.whole)
        if job.method.restate:
            job.method.restate(&job.whole)
        pack_whole_filter(&job, &call)
    free(owner)
    return GRADOPS_OK if f.data and call.workspace else GRADOPS_ERROR_MEMORY


cdef int read_bounds(Prepared *layer, const double *bounds) noexcept nogil:
    if not bounds:
        return GRADOPS_OK
    if is_complex(layer.input.dtype):
        return fail(GRADOPS_ERROR_TYPE, "clip is set for a complex layer, expected a real dtype")
    if not bounds[0] <= bounds[1]:
        return fail(
            GRADOPS_ERROR_VALUE, "clip is (%g, %g), expected low <= high", bounds[0], bounds[1]
        )
    store_value(<char *>layer.bounds, 0, sum_dtype(layer.input.dtype), bounds[0])
    store_value(<char *>layer.bounds, 1, sum_dtype(layer.input.dtype), bounds[1])
    layer.clips = True
    return GRADOPS_OK


cdef int prepare(
    Prepared *layer, const gradops_conv_desc *desc, const Tensor *weight, const Tensor *bias,
    const double *bounds,
) noexcept nogil:
    """Fills in a zeroed layer that has its `input`. The caller frees the owners, on failure too."""
    cdef Geometry *g = &layer.geometry
    cdef Conv given = Conv(g, &layer.input, weight, bias, &layer.output)
    cdef int status = (
        check_conv(g, &given, desc, False) or read_bounds(layer, bounds)
        or copy_weights(layer, weight, bias)
    )
    if status:
        return status
    layer.output = expected_output(g, weight.dtype)
    layer.is_packed = True
    cdef Correlation c = correlation_for(layer, &layer.input, &layer.output)
    layer.asked = layer.methods = forced_methods() or data_methods(desc, &c)
    cdef Schedule schedule
    cdef Nesting channels_last
    channels_last.axes[:] = [COLUMN, TERM, GROUP, X, Y, Z, ROW, SAMPLE, SPARE]
    if finds_packing_method(&schedule, layer, channels_last):
        layer.methods &= methods_of(schedule.method.algorithm)
    elif not finds_packing_method(&schedule, layer, c_order(X)):
        layer.is_packed = False
        return GRADOPS_OK
    status = pack_weights(layer, &schedule)
    if status or schedule.method.algorithm == GRADOPS_DIRECT or not has_learned_shape(&c):
        return status
    return put_terms_innermost(layer)


cdef inline const Prepared *layer_in(const Call *call) noexcept nogil:
    return <const Prepared *>(<const PreparedParameters *>call.parameters).layer


cdef int plan_prepared(const Call *call, Plan *plan) noexcept nogil:
    cdef const Prepared *layer = layer_in(call)
    cdef Choice *choice = <Choice *>room_for(plan.room, sizeof(Choice))
    cdef int status = (
        expect_like(&call.tensors[0], &layer.input) or expect_like(&call.tensors[1], &layer.output)
    )
    if status:
        return status
    cdef Correlation c = correlation_for(layer, &call.tensors[0], &call.tensors[1])
    status = plan_choice(choice, &c, Wish(layer.asked, layer.methods, False), call)
    plan.workspace_bytes = choice.workspace_bytes
    summarize(&plan.summary, &choice.asked)
    return status


cdef int run_prepared(const Call *call, const Plan *plan) noexcept nogil:
    cdef Correlation c = correlation_for(layer_in(call), &call.tensors[0], &call.tensors[1])
    c.accumulates = call.accumulate and c.adds
    c.adds |= call.accumulate
    correlate(choose(<const Choice *>plan.room, &c), &c, call)
    return GRADOPS_OK
