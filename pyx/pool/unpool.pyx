# Checks the operators that follow a pool's indices: its gradient, unpooling, and that one's.

from gradops.capi cimport GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST, GRADOPS_ERROR_VALUE
from pyx.base.call cimport Call, LookupParameters, Plan, room_for
from pyx.base.planes cimport expect_planes
from pyx.base.tensor cimport Tensor, expect_dtype, expect_shape
from pyx.headers cimport fail
from pyx.scatter.follow cimport DROP_REPEATS, INDEX, PLANES, VALUES, Action
from pyx.scatter.lookup cimport Lookup, plan_lookup


cdef public int plan_unpool(const Call *call, Plan *plan) noexcept nogil:
    cdef const LookupParameters *given = <const LookupParameters *>call.parameters
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef const Tensor *unpooled = &call.tensors[PLANES]
    if given.duplicates not in (GRADOPS_DUPLICATES_ALL, GRADOPS_DUPLICATES_LAST):
        return fail(
            GRADOPS_ERROR_VALUE, "duplicates is %jd, expected a gradops_duplicates",
            given.duplicates,
        )
    cdef int axis, axes = <int>given.spatial_dims
    cdef int status = expect_planes(indices, axes) or expect_planes(unpooled, axes)
    if status:
        return status
    cdef Tensor expected = indices[0]
    for axis in range(1, axes + 1):
        expected.shape[indices.ndim - axis] = unpooled.shape[unpooled.ndim - axis]
    status = (
        expect_shape(&call.tensors[VALUES], indices.ndim, indices.shape)
        or expect_dtype(&call.tensors[VALUES], unpooled.dtype)
        or expect_shape(unpooled, indices.ndim, expected.shape)
    )
    cdef Action action = DROP_REPEATS if given.duplicates else <Action>call.variant
    if not status:
        plan.workspace_bytes = plan_lookup(
            <Lookup *>room_for(plan.room, sizeof(Lookup)), call, call.tensors, axes, action,
            given.most_repeats, False,
        )
    return status
