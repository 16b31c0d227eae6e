# Grouping is a gather in which all channels have the same indices.

from libc.string cimport memcpy

from gradops.capi cimport GRADOPS_OK
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.gather cimport plan_gather, run_gather
from pyx.base.planes cimport Planes, read_planes
from pyx.base.tensor cimport Tensor
from pyx.points.entries cimport Interpolation, read_interpolation


cdef enum:
    FEATURES  # the tensors
    IDX
    OUTPUT


cdef void as_planes(Tensor *features, Tensor *idx) noexcept nogil:
    """Gives both the output's axes, by repeating them. The features' points come last."""
    cdef int axis
    for axis in range(idx.ndim, 1, -1):
        idx.shape[axis], idx.strides[axis] = idx.shape[axis - 1], idx.strides[axis - 1]
    idx.shape[1], idx.strides[1], idx.ndim = features.shape[1], 0, idx.ndim + 1
    features.shape[idx.ndim - 1], features.strides[idx.ndim - 1] = (
        features.shape[2], features.strides[2]
    )
    for axis in range(2, idx.ndim - 1):
        features.shape[axis] = idx.shape[axis] if axis < idx.ndim - 3 else 1
        features.strides[axis] = 0
    features.ndim = idx.ndim


cdef public int plan_group(const Call *call, Plan *plan) noexcept nogil:
    cdef Planes *planes = <Planes *>room_for(plan.room, sizeof(Planes))
    cdef Interpolation sizes
    cdef int status = read_interpolation(&sizes, call)
    if status:
        return status
    cdef Tensor operands[3]
    memcpy(operands, call.tensors, sizeof(operands))
    if operands[IDX].ndim == 1:  # one index for each cloud
        add_last_axis(&operands[IDX])
        add_last_axis(&operands[OUTPUT])
    as_planes(&operands[FEATURES], &operands[IDX])
    read_planes(planes, min(operands[IDX].ndim - 2, 3), operands, 3, OUTPUT)
    plan_gather(planes, call.threads)
    return GRADOPS_OK


cdef inline void add_last_axis(Tensor *tensor) noexcept nogil:
    tensor.shape[tensor.ndim], tensor.strides[tensor.ndim] = 1, 0
    tensor.ndim += 1


cdef public int run_group(const Call *call, const Plan *plan) noexcept nogil:
    return run_gather(call, <const Planes *>plan.room)
