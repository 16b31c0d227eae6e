# Checks the arguments of the normalisations and of PReLU's gradient, and plans them.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_OK
from pyx.base.call cimport BACKWARD, FORWARD, Call, Plan, room_for
from pyx.base.isa cimport kernels_for
from pyx.base.planes cimport batch_view
from pyx.base.tensor cimport Tensor, expect_axes, expect_like, expect_shape
from pyx.base.threads cimport threads_for
from pyx.base.view cimport CHANNEL, SAMPLE, View, cells_of, scalar_view, set_axis
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT, PRELU_GRADIENT, fail
from pyx.norm.layout cimport lay_out_norm
from pyx.norm.norm cimport (
    ANY_GROUPS, BATCH, GRAD_BIAS, GRAD_WEIGHT, INPUT, LARGE_ROLES, MEAN, ROLES, VAR, Norm,
    NormParameters,
)


cdef enum:
    LARGE_PLANE = 512  # cells, which pay for finding a channel's factors in every sample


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
    cdef const Tensor *input = &call.tensors[INPUT]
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
        norm.views[role] = scalar_view(NULL, 0)
        tensor = &call.tensors[role]
        if status != 0 or tensor.dtype == 0:
            continue
        if role >= LARGE_ROLES:
            status = read_small(norm, role, tensor)
        else:
            status = expect_like(tensor, input)
            if not status:
                norm.views[role] = batch_view(tensor, last)
    return status


cdef int start_norm(Norm *norm, const Call *call) noexcept nogil:
    cdef NormParameters *parameters = &norm.parameters
    memset(norm, 0, sizeof(Norm))
    parameters[0] = (<const NormParameters *>call.parameters)[0]
    if not 0 <= parameters.eps < INFINITY:
        return fail(
            GRADOPS_ERROR_VALUE, "eps is %g, expected a finite number of 0 or more", parameters.eps
        )
    norm.kernels = kernels_for(call.tensors[INPUT].dtype)
    return GRADOPS_OK


cdef public int plan_norm(const Call *call, Plan *plan) noexcept nogil:
    cdef Norm *norm = <Norm *>room_for(plan.room, sizeof(Norm))
    cdef NormParameters *parameters = &norm.parameters
    if start_norm(norm, call):
        return GRADOPS_ERROR_VALUE
    norm.is_batch = call.variant == BATCH or call.variant == ANY_GROUPS and parameters.groups == 0
    norm.accumulates = call.accumulate
    norm.formula = NORM_GRADIENT if call.kind == BACKWARD else PRELU_GRADIENT
    if call.kind == FORWARD:
        norm.formula, parameters.inference = NORM_OUTPUT, not call.tensors[MEAN].is_written
    cdef int status = read_tensors(norm, call)
    cdef const Tensor *input = &call.tensors[INPUT]
    if status or not input.count:
        return status
    norm.takes_sums = norm.formula != PRELU_GRADIENT and (
        parameters.inference == 0 or norm.views[GRAD_WEIGHT].dtype + norm.views[GRAD_BIAS].dtype > 0
    )
    # Given statistics do not tie the samples together, so large ones are mapped in memory's order.
    if norm.formula == NORM_OUTPUT and parameters.inference:
        norm.is_batch = norm.is_batch and cells_of(&norm.views[INPUT]) < LARGE_PLANE
    norm.threads = threads_for(call.threads, <double>input.count)
    plan.workspace_bytes = lay_out_norm(norm, call.reusable)
    return GRADOPS_OK
