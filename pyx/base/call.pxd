# What an operator is given, and what it gives back.
#
# An operator is two functions. The first is pure: it checks the shapes of a Call and fills in a
# Plan, which holds no pointer into the tensors and so can be kept. The second runs that plan.
# Each returns a status, and anything but zero ends the call, so checks chain with `or`.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling
from pyx.base.tensor cimport Tensor


cdef extern from * nogil:
    void *room_for "ROOM_FOR"(const int64_t *room, size_t size)

cdef enum:
    MOST_TENSORS = 8  # as the gradient of a normalisation has
    PLACES = 12  # as the normalisations have between them
    PLAN_WORDS = 2048

# Which of a family's operators a call is.
cdef enum Kind:
    FORWARD
    BACKWARD  # the gradient of the input, and of anything else that comes with it
    BACKWARD_WEIGHTS
    BACKWARD_BIAS
    BACKWARD_PRELU

cdef public struct Call:
    Kind kind
    int variant  # from the operator's row, with a meaning that its family gives
    const void *parameters  # the operator's descriptor, with zeros after it
    Tensor tensors[PLACES]  # where the operator's row puts them
    int threads
    bint accumulate, disposable_output
    bint reusable  # the workspace is the caller's, and must do for other strides and fewer threads
    char *workspace  # when it runs; starts a cache line

# The parameters of the operators that follow pooling indices, plain integers in gradops.h.
cdef struct LookupParameters:
    size_t struct_size
    int64_t spatial_dims, duplicates
    int64_t most_repeats  # of an index, if the pool's windows tell it, and else 0; not in gradops.h

# What tests and benchmarks can see of a convolution's plan.
cdef struct Summary:
    const char *method
    double cycles
    int64_t tasks, slabs
    Tiling blocks, chunks
    int64_t shared_bytes

cdef public struct Plan:
    double workspace_bytes  # a double, so that no product that makes it can overflow
    Summary summary
    int64_t room[PLAN_WORDS]  # for the operator's own struct; see room_for

ctypedef int MakePlan(const Call *call, Plan *plan) noexcept nogil
ctypedef int RunPlan(const Call *call, const Plan *plan) noexcept nogil
