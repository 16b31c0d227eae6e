from libc.stdint cimport int64_t

from pyx.base.call cimport MOST_TENSORS, Call, MakePlan, Plan, RunPlan
from pyx.base.tensor cimport Argument
from pyx.headers cimport Request


cdef enum:
    PARAMETER_WORDS = 64

# An operator's struct of parameters.
cdef struct Parameters:
    const char *name  # in api.pxd's Descriptor
    size_t first_size, size  # in the first release that had it, and now

# A row of the table in api.pyx.
cdef struct Operator:
    const char *name
    Parameters parameters
    MakePlan make_plan
    RunPlan run_plan
    int count
    Argument arguments[MOST_TENSORS]

# A plan, with the call that it was made for.
cdef struct KeptPlan:
    const Operator *operator
    int64_t parameters[PARAMETER_WORDS]
    Call call
    Plan plan


cdef extern int size_operator(
    const Operator *, const Request *, KeptPlan *, size_t *
) noexcept nogil
cdef extern int run_operator(
    const Operator *, const Request *, KeptPlan *, void *workspace, size_t size
) noexcept nogil
