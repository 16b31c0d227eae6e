# Grouping is a gather in which all channels have the same indices.

from libc.string cimport memcpy

from gradops.capi cimport GRADOPS_OK
from pyx.base.call cimport Call, Plan, room_for
from pyx.base.tensor cimport Tensor, insert_axis
from pyx.points.entries cimport Interpolation, read_interpolation
from pyx.scatter.follow cimport GATHER, INDEX, PLANES, VALUES
from pyx.scatter.lookup cimport Lookup, plan_lookup


cdef public int plan_group(const Call *call, Plan *plan) noexcept nogil:
    cdef Lookup *lookup = <Lookup *>room_for(plan.room, sizeof(Lookup))
    cdef Interpolation sizes
    cdef int status = read_interpolation(&sizes, call)
    if status:
        return status
    cdef Tensor operands[3]
    memcpy(operands, call.tensors, sizeof(operands))
    if operands[INDEX].ndim == 1:  # one index for each cloud
        insert_axis(&operands[INDEX], 1, 1)
        insert_axis(&operands[VALUES], 2, 1)
    insert_axis(&operands[INDEX], 1, sizes.channels)
    cdef int axis, ndim = operands[INDEX].ndim
    for axis in range(2, ndim - 1):  # a plane has at most three axes
        insert_axis(&operands[PLANES], axis, operands[INDEX].shape[axis] if axis < ndim - 3 else 1)
    plan_lookup(lookup, call, operands, min(ndim - 2, 3), GATHER, 0)
    return GRADOPS_OK
