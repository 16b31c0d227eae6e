# A forward pass whose weights are packed or transformed once.
#
# A run is planned like any other call, for its own strides and threads. Methods that pack their
# filter read the packed one. The others, and sums that are redone directly, read a plain copy.

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_TYPE, GRADOPS_ERROR_VALUE, GRADOPS_OK
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, tiling_of
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view
from pyx.base.dtypes cimport is_complex, itemsize_of
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport LINE, ceil_div, round_up
from pyx.base.tensor cimport expect_dtype, expect_shape, present
from pyx.base.view cimport (
    AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, X, Y, Z, count_of, part_of, scalar_view, set_axis,
)
from pyx.conv.correlation cimport Correlation, trim
from pyx.conv.geometry cimport output_shape, weight_shape, weight_view
from pyx.conv.method cimport Job, Layout
from pyx.conv.methods.table cimport forced_method
from pyx.conv.operators cimport check_layer, data_algorithm, describe_tensor, resolve_algorithm
from pyx.conv.passes cimport Layer, forward_pass
from pyx.conv.schedule cimport Schedule, correlate, make_schedule, summary_of
from pyx.headers cimport allocate_workspace, fail


cdef Correlation correlation_for(
    const Prepared *layer, const Tensor *input, const Tensor *output
) noexcept nogil:
    cdef Layer tensors = Layer(&layer.geometry, input, &layer.weight, present(&layer.bias), output)
    cdef Correlation c = forward_pass(&tensors)
    c.filter, c.is_prepared, c.is_packed = layer.filter, True, layer.is_packed
    c.packed[0], c.packed[1] = layer.packed[0], layer.packed[1]
    c.bounds = <const char *>layer.bounds if layer.clips else NULL
    return c


cdef int64_t make_dense(View *view, const int *axes) noexcept nogil:
    """Gives strides to the axes from GROUP to X, innermost first. Returns the bytes."""
    cdef int64_t size = itemsize_of(view.dtype)
    cdef int at
    for at in range(X):
        view.strides[axes[at]] = size if view.shape[axes[at]] > 1 else 0
        size *= view.shape[axes[at]]
    return size


cdef char *allocate(double size, void **owner) noexcept nogil:
    """Zeroed cache lines, or NULL with the message set."""
    cdef char *memory = NULL
    if size < 2.0 ** 52:
        memory = <char *>allocate_workspace(<size_t>size + LINE, owner)
    if not memory:
        fail(GRADOPS_ERROR_MEMORY, "cannot allocate %.3g bytes for the layer's weights", size)
        return NULL
    return <char *>memset(<void *>round_up(<uintptr_t>memory, LINE), 0, <size_t>size)


cdef void copy_parts(const View *copy, const View *given) noexcept nogil:
    cdef View to, from_
    cdef int part
    for part in range(1 + is_complex(given.dtype) if count_of(given) else 0):
        to, from_ = part_of(copy, part), part_of(given, part)
        load_view(kernels_for(given.dtype), &to, &from_)


cdef int copy_weights(Prepared *layer, const Tensor *weight, const Tensor *bias) noexcept nogil:
    cdef View given = weight_view(&layer.geometry, weight, COLUMN, TERM)
    cdef int64_t itemsize = itemsize_of(weight.dtype)
    layer.filter = given
    cdef int64_t size = make_dense(&layer.filter, [COLUMN, GROUP, TERM, X, Y, Z, ROW])
    layer.filter.data = allocate(<double>size + bias.count * itemsize, &layer.owners[0])
    if not layer.filter.data:
        return GRADOPS_ERROR_MEMORY
    copy_parts(&layer.filter, &given)
    describe_tensor(&layer.weight, weight_shape(&layer.geometry), weight.dtype)
    if not bias.dtype:
        return GRADOPS_OK
    layer.bias = bias[0]
    layer.bias.data, layer.bias.strides[0] = layer.filter.data + size, itemsize
    cdef View copy = scalar_view(layer.bias.data, bias.dtype)
    given = scalar_view(bias.data, bias.dtype)
    set_axis(&copy, COLUMN, bias.count, itemsize)
    set_axis(&given, COLUMN, bias.count, bias.strides[0])
    copy_parts(&copy, &given)
    return GRADOPS_OK


cdef bint finds_packing_method(
    Schedule *schedule, const Prepared *layer, const int *axes
) noexcept nogil:
    """Whether arrays in this memory order would run by a method that packs its filter."""
    cdef Correlation c = correlation_for(layer, &layer.input, &layer.output)
    cdef Call call
    call.threads, call.reusable = 1, False
    make_dense(&c.source, axes)
    make_dense(&c.result, axes)
    make_schedule(schedule, &c, layer.algorithm, layer.forced, &call)
    return schedule.method != NULL and schedule.method.pack != NULL


cdef void pack_part(const Job *job, const Method *method, char *scratch) noexcept nogil:
    cdef const Layout *layout = &job.layout
    cdef Tiling panels = tiling_of(&job.whole.filter, SAMPLE)
    cdef int64_t number
    memcpy(&panels.step[TERM], &layout.chunks.step[TERM], (AXES - TERM) * sizeof(int64_t))
    panels.step[COLUMN] = layout.panel_columns
    cdef Correlation chunk
    cdef Box box
    for number in range(count_boxes(&panels, SAMPLE)):
        chunk, box = job.whole, box_at(&panels, number)
        crop_to_box(&chunk.filter, &box, GROUP, X)
        method.pack(job, &chunk, job.whole.packed[0] + number * layout.panel_bytes, scratch)


cdef int pack_weights(Prepared *layer, const Schedule *schedule) noexcept nogil:
    cdef const Layout *layout = &schedule.layout
    cdef int part, parts = 1 + is_complex(layer.filter.dtype)
    cdef double size = (
        <double>layout.panel_bytes * count_boxes(&layout.chunks, TERM) * layer.filter.shape[GROUP]
        * ceil_div(layer.filter.shape[COLUMN], layout.panel_columns)
    )
    cdef void *owner = NULL
    cdef char *packed = allocate(parts * size, &layer.owners[1])
    cdef char *scratch = allocate(layout.reduction.scratch_bytes, &owner) if packed else NULL
    if not scratch:
        return GRADOPS_ERROR_MEMORY
    cdef Correlation whole = correlation_for(layer, &layer.input, &layer.output)
    trim(&whole)
    cdef Job job
    job.whole, job.layout = whole, layout[0]
    for part in range(parts):
        job.whole.filter = part_of(&whole.filter, part)
        job.whole.packed[0] = layer.packed[part] = packed + part * <int64_t>size
        pack_part(&job, schedule.method, scratch)
    free(owner)
    return GRADOPS_OK


cdef int read_bounds(Prepared *layer, const double *bounds) noexcept nogil:
    if not bounds:
        return GRADOPS_OK
    if is_complex(layer.input.dtype):
        return fail(GRADOPS_ERROR_TYPE, "clip is set for a complex layer, expected a real dtype")
    if not bounds[0] <= bounds[1]:
        return fail(
            GRADOPS_ERROR_VALUE, "clip is (%g, %g), expected low <= high", bounds[0], bounds[1]
        )
    cdef float singles[2]
    singles[:] = [<float>bounds[0], <float>bounds[1]]
    if kernels_for(layer.input.dtype).itemsize == 4:
        memcpy(layer.bounds, singles, sizeof(singles))
    else:
        memcpy(layer.bounds, bounds, sizeof(layer.bounds))
    layer.clips = True
    return GRADOPS_OK


cdef int prepare(
    Prepared *layer, const gradops_conv_desc *desc, const Tensor *weight, const Tensor *bias,
    const double *bounds,
) noexcept nogil:
    """Fills in a zeroed layer that has its `input`. The caller frees the owners, on failure too."""
    cdef Geometry *g = &layer.geometry
    cdef Layer given = Layer(g, &layer.input, weight, present(bias), NULL)
    cdef int status = (
        check_layer(g, &given, desc, False, False) or read_bounds(layer, bounds)
        or copy_weights(layer, weight, bias)
    )
    if status:
        return status
    describe_tensor(&layer.output, output_shape(g), weight.dtype)
    layer.is_packed, layer.forced = True, forced_method()
    cdef Correlation c = correlation_for(layer, &layer.input, &layer.output)
    layer.algorithm = data_algorithm(desc, &c)
    status = resolve_algorithm(&c, g, &layer.algorithm)
    if status:
        return status
    cdef Schedule schedule
    layer.is_packed = (
        finds_packing_method(&schedule, layer, [COLUMN, TERM, GROUP, X, Y, Z, ROW])
        or finds_packing_method(&schedule, layer, [X, Y, Z, COLUMN, TERM, GROUP, ROW])
    )
    return pack_weights(layer, &schedule) if layer.is_packed else GRADOPS_OK


cdef inline const Prepared *layer_in(const Call *call) noexcept nogil:
    return <const Prepared *>(<const PreparedParameters *>call.parameters).layer


cdef inline int expect_like(const Tensor *tensor, const Tensor *like) noexcept nogil:
    return expect_shape(tensor, like.ndim, like.shape) or expect_dtype(tensor, like.dtype)


cdef int plan_prepared(const Call *call, Plan *plan) noexcept nogil:
    cdef const Prepared *layer = layer_in(call)
    cdef Schedule *schedule = <Schedule *>room_for(plan.room, sizeof(Schedule))
    cdef int status = (
        expect_like(&call.tensors[0], &layer.input) or expect_like(&call.tensors[1], &layer.output)
    )
    if status:
        return status
    cdef Correlation c = correlation_for(layer, &call.tensors[0], &call.tensors[1])
    make_schedule(schedule, &c, layer.algorithm, layer.forced, call)
    plan.workspace_bytes, plan.summary = schedule.workspace_bytes, summary_of(schedule)
    return GRADOPS_OK


cdef int run_prepared(const Call *call, const Plan *plan) noexcept nogil:
    cdef Correlation c = correlation_for(layer_in(call), &call.tensors[0], &call.tensors[1])
    c.accumulates = call.accumulate and c.adds
    c.adds |= call.accumulate
    correlate(<const Schedule *>plan.room, &c, call)
    return GRADOPS_OK
