from libc.stdint cimport uintptr_t

from gradops.capi cimport gradops_conv_desc
from pyx.base.call cimport Call, Plan
from pyx.base.operator cimport KeptPlan
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.conv.geometry cimport Geometry
from pyx.conv.method cimport Method


cdef struct Prepared:
    Geometry geometry
    Tensor weight, bias  # the weight's shape alone, and a copy of the bias
    Tensor input, output  # their shapes and dtype
    View filter  # a copy of the weights, with the output channels adjacent
    char *packed[2]  # as in a Correlation
    bint is_packed, clips
    double bounds[2]  # room for two reals
    int algorithm
    const Method *forced
    void *owners[2]  # of the copies, and of what is packed
    KeptPlan kept
    bint busy  # a thread is using the kept plan, so others make their own

# The parameters of the operator that runs one.
cdef struct PreparedParameters:
    size_t struct_size
    uintptr_t layer


cdef extern int prepare(
    Prepared *, const gradops_conv_desc *, const Tensor *weight, const Tensor *bias,
    const double *bounds,
) noexcept nogil
cdef extern int plan_prepared(const Call *, Plan *) noexcept nogil
cdef extern int run_prepared(const Call *, const Plan *) noexcept nogil
