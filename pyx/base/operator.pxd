from libc.stdint cimport int64_t, uint64_t

from pyx.base.call cimport MOST_TENSORS, Call, Kind, MakePlan, Plan, RunPlan
from pyx.base.tensor cimport Argument
from pyx.headers cimport Request


cdef enum:
    PARAMETER_WORDS = 64

# An operator's struct of parameters.
cdef struct Parameters:
    const char *name  # in api.pxd's Descriptor
    size_t size

# A row of the table in api.pyx.
cdef struct Operator:
    const char *name
    Kind kind
    Parameters parameters
    MakePlan *make_plan
    RunPlan *run_plan
    int count
    Argument arguments[MOST_TENSORS]

# All that a plan follows from.
cdef struct Key:
    const Operator *operator
    int64_t parameters[PARAMETER_WORDS]
    Call call

# A plan that serves later calls with the same key. It starts out as all zeros.
cdef struct KeptPlan:
    Key key
    Plan plan
    uint64_t digest  # of the key that a shared plan was last claimed for
    bint is_busy  # a thread is using it, so any other makes a plan of its own


cdef extern int call_operator(const Operator *, const Request *, KeptPlan *) noexcept nogil
cdef extern void forget_shared_plans() noexcept nogil
