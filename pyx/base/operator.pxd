from pyx.base.call cimport MOST_TENSORS, Kind, MakePlan, RunPlan, Summary
from pyx.base.tensor cimport Argument
from pyx.headers cimport Request


cdef enum:
    PARAMETER_WORDS = 64

# What the rows of one family have in common.
cdef struct Family:
    const char *parameters  # their name in api.pxd's Descriptor
    size_t parameters_size
    MakePlan *make_plan
    RunPlan *run_plan

# A row of the table in api.pyx.
cdef struct Operator:
    const char *name
    Kind kind
    int variant
    Family family
    int count
    Argument arguments[MOST_TENSORS]

cdef extern int call_operator(const Operator *, const Request *, Summary *) noexcept nogil
cdef extern void forget_plans() noexcept nogil
