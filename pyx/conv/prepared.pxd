from libc.stdint cimport uintptr_t

from gradops.capi cimport gradops_conv_desc
from pyx.base.call cimport Call, Plan
from pyx.base.operator cimport KeptPlan
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.conv.geometry cimport Geometry
from pyx.conv.methods.table cimport MethodSet
from pyx.conv.panels cimport PackedFilter


cdef struct Prepared:
    KeptPlan kept  # comes first, so that the entry points can pass a layer as its own kept plan
    Geometry geometry
    Tensor weight, bias  # the weight has only its shape, and the bias is a copy
    Tensor input, output  # their shapes and dtype
    View filter  # a copy of the weights, with the output channels adjacent
    PackedFilter packed
    bint is_packed, clips
    double bounds[2]  # room for two reals
    MethodSet asked, methods  # the second are of the algorithm that the filter is packed for
    void *owners[3]  # of the bias, the filter and the packed filter

# The parameters of the operator "conv_layer", which runs a prepared layer.
cdef struct PreparedParameters:
    size_t struct_size
    uintptr_t layer


cdef extern int prepare(
    Prepared *, const gradops_conv_desc *, const Tensor *weight, const Tensor *bias,
    const double *bounds,
) noexcept nogil
cdef extern int plan_prepared(const Call *, Plan *) noexcept nogil
cdef extern int run_prepared(const Call *, const Plan *) noexcept nogil
