from libc.stdint cimport int64_t, uintptr_t

from gradops.capi cimport gradops_conv_desc
from pyx.base.call cimport Call, Plan
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View
from pyx.conv.methods.table cimport MethodSet
from pyx.conv.panels cimport PackedFilter


# The parameters of the operator "conv_layer", which runs a prepared layer.
cdef struct PreparedParameters:
    size_t struct_size
    uintptr_t layer
    int64_t serial  # tells it from an earlier layer at the same address, whose plans may be kept

cdef enum:
    MOST_PACKINGS = 3

cdef struct Packing:
    PackedFilter filter
    View taps  # those that it has, as a small input may never meet some
    void *owner

cdef struct Prepared:
    PreparedParameters parameters  # they come first, so that a layer can be passed for them
    gradops_conv_desc desc
    Tensor weight, bias  # the weight has only its shape, and the bias is a copy
    Tensor input  # the shape that it is tuned for, and the dtype
    View filter  # a copy of the weights, with the output channels adjacent
    bint clips
    double bounds[2]  # room for two reals
    MethodSet methods
    Packing packings[MOST_PACKINGS]
    int packing_count
    void *owners[2]  # of the bias and the filter

cdef extern int prepare(
    Prepared *, const Tensor *weight, const Tensor *bias, const double *bounds
) noexcept nogil
cdef extern void free_weights(Prepared *) noexcept nogil
cdef extern int plan_prepared(const Call *, Plan *) noexcept nogil
cdef extern int run_prepared(const Call *, const Plan *) noexcept nogil
