from libc.stdint cimport int64_t, uintptr_t

from gradops.capi cimport gradops_conv_desc
from pyx.base.call cimport Call, Plan
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.conv.geometry cimport Geometry
from pyx.conv.methods.table cimport MethodSet
from pyx.conv.panels cimport PackedFilter


# The parameters of the operator "conv_layer", which runs a prepared layer.
cdef struct PreparedParameters:
    size_t struct_size
    uintptr_t layer
    int64_t serial  # tells it from an earlier layer at the same address, whose plans may be kept

cdef struct Prepared:
    PreparedParameters parameters  # they come first, so that a layer can be passed for them
    Geometry geometry
    Tensor weight, bias  # the weight has only its shape, and the bias is a copy
    Tensor input, output  # their shapes and dtype
    View filter  # a copy of the weights, with the output channels adjacent
    PackedFilter packed
    bint is_packed, clips
    double bounds[2]  # room for two reals
    MethodSet asked, methods  # the second are of the algorithm that the filter is packed for
    void *owners[3]  # of the bias, the filter and the packed filter

cdef extern int prepare(
    Prepared *, const gradops_conv_desc *, const Tensor *weight, const Tensor *bias,
    const double *bounds,
) noexcept nogil
cdef extern int plan_prepared(const Call *, Plan *) noexcept nogil
cdef extern int run_prepared(const Call *, const Plan *) noexcept nogil
