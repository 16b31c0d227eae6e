# Checks the arguments of the normalisations and of PReLU's gradient, and plans them.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset, strcmp

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_OK, gradops_norm_desc
from pyx.base.call cimport ABSENT, Call, Plan, room_for
from pyx.base.isa cimport kernels_for
from pyx.base.planes cimport batch_view
from pyx.base.tensor cimport Tensor, expect_axes, expect_like, expect_shape
from pyx.base.threads cimport threads_for
from pyx.base.view cimport CHANNEL, SAMPLE, View, cells_of, scalar_view, set_axis
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT, PRELU_GRADIENT, fail
from pyx.norm.layout cimport lay_out_norm
from pyx.norm.norm cimport (
    GRAD_BIAS, GRAD_WEIGHT, INPUT, LARGE_ROLES, MEAN, RESULT, ROLES, TERMS, VAR, Norm,
    NormParameters,
)


cdef enum:
    LARGE_PLANE = 512  # cells, which pay for finding a channel's factors in every sample


cdef void find_places(Norm *norm, const Call *call) noexcept nogil:
    cdef const char *names[ROLES]
    names[:] = [
        "input", "grad_output", "grad_input", "terms", "weight", "bias", "mean", "var",
        "grad_weight", "grad_bias", "running_mean", "running_var",
    ]
    if norm.formula == NORM_OUTPUT:
        names[RESULT] = "output"
    cdef int role, at
    for role in range(ROLES):
        norm.places[role], norm.views[role] = ABSENT, scalar_view(NULL, 0)
        for at in range(call.count):
            if call.tensors[at].dtype and not strcmp(call.tensors[at].name, names[role]):
                norm.places[role] = at


cdef int read_small(Norm *norm, int role, const Tensor *tensor) noexcept nogil:
    cdef View *view = &norm.views[role]
    cdef int64_t shape[2]
    shape[:] = [norm.views[INPUT].shape[SAMPLE], norm.views[INPUT].shape[CHANNEL]]
    cdef int ndim = 1
    if role in (MEAN, VAR) and not norm.is_batch:
        ndim, shape[1] = 2, norm.parameters.groups
    cdef int status = expect_shape(tensor, ndim, &shape[2 - ndim])
    if status:
        return status
    view.dtype = tensor.dtype
    set_axis(view, CHANNEL, shape[1], tensor.strides[ndim - 1])
    if ndim == 2:
        set_axis(view, SAMPLE, shape[0], tensor.strides[0])
    return GRADOPS_OK


cdef int read_tensors(Norm *norm, const Call *call) noexcept nogil:
    cdef const Tensor *input = &call.tensors[norm.places[INPUT]]
    cdef const Tensor *tensor
    cdef bint last = norm.parameters.channels_last != 0
    cdef int role, status = expect_axes(
        input, 2, 5, "(N, ..., C) with 0 to 3 spatial axes" if last
        else "(N, C, ...) with 0 to 3 spatial axes",
    )
    if status:
        return status
    cdef int64_t channels = input.shape[input.ndim - 1 if last else 1]
    cdef int64_t groups = norm.parameters.groups
    if not norm.is_batch and (groups < 1 or channels % groups):
        return fail(
            GRADOPS_ERROR_VALUE, "groups is %jd, expected a divisor of the %jd channels",
            groups, channels,
        )
    norm.width = 1 if norm.is_batch else channels // groups
    for role in range(ROLES):
        if status or norm.places[role] == ABSENT:
            continue
        tensor = &call.tensors[norm.places[role]]
        if role >= LARGE_ROLES:
            status = read_small(norm, role, tensor)
        else:
            status = expect_like(tensor, input)
            if not status:
                norm.views[role] = batch_view(tensor, last)
    return status


cdef int plan_norm(
    const Call *call, Plan *plan, size_t parameters_size, bint is_batch
) noexcept nogil:
    cdef Norm *norm = <Norm *>room_for(plan.room, sizeof(Norm))
    cdef NormParameters *parameters = &norm.parameters
    memset(norm, 0, sizeof(Norm))
    memcpy(parameters, call.parameters, parameters_size)
    if not 0 <= parameters.eps < INFINITY:
        return fail(
            GRADOPS_ERROR_VALUE, "eps is %g, expected a finite number of 0 or more", parameters.eps
        )
    norm.is_batch, norm.accumulates = is_batch, call.accumulate
    norm.formula = NORM_GRADIENT if strcmp(call.tensors[0].name, "input") else NORM_OUTPUT
    find_places(norm, call)
    if norm.places[TERMS] != ABSENT:
        norm.formula = PRELU_GRADIENT
    elif norm.formula == NORM_OUTPUT:
        parameters.inference = not call.tensors[norm.places[MEAN]].is_written
    cdef int status = read_tensors(norm, call)
    cdef const Tensor *input = &call.tensors[norm.places[INPUT]]
    if status or not input.count:
        return status
    norm.takes_sums = norm.formula != PRELU_GRADIENT and (
        parameters.inference == 0
        or norm.places[GRAD_WEIGHT] != ABSENT or norm.places[GRAD_BIAS] != ABSENT
    )
    # Given statistics do not tie the samples together, so large ones are mapped in memory's order.
    if norm.formula == NORM_OUTPUT and parameters.inference:
        norm.is_batch = norm.is_batch and cells_of(&norm.views[INPUT]) < LARGE_PLANE
    norm.kernels = kernels_for(input.dtype)
    norm.threads = threads_for(call.threads, <double>input.count)
    plan.workspace_bytes = lay_out_norm(norm, call.reusable)
    return GRADOPS_OK


cdef public int plan_batch_norm(const Call *call, Plan *plan) noexcept nogil:
    return plan_norm(call, plan, sizeof(gradops_norm_desc), True)


cdef public int plan_group_norm(const Call *call, Plan *plan) noexcept nogil:
    return plan_norm(call, plan, sizeof(gradops_norm_desc), False)


cdef public int plan_torch_norm(const Call *call, Plan *plan) noexcept nogil:
    """No groups stand for a batch norm."""
    cdef bint is_batch = (<const NormParameters *>call.parameters).groups == 0
    return plan_norm(call, plan, sizeof(NormParameters), is_batch)
