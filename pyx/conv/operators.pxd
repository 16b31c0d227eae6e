from libc.stdint cimport int64_t

from gradops.capi cimport gradops_conv_desc, gradops_conv_info
from pyx.base.call cimport Call, Plan
from pyx.base.tensor cimport Tensor
from pyx.conv.correlation cimport Correlation
from pyx.conv.geometry cimport Geometry, Shape
from pyx.conv.passes cimport Layer


cdef extern int plan_conv(const Call *, Plan *) noexcept nogil
cdef extern int plan_conv_input(const Call *, Plan *) noexcept nogil
cdef extern int plan_conv_weights(const Call *, Plan *) noexcept nogil
cdef extern int plan_conv_bias(const Call *, Plan *) noexcept nogil
cdef extern int plan_transposed(const Call *, Plan *) noexcept nogil
cdef extern int plan_transposed_input(const Call *, Plan *) noexcept nogil
cdef extern int plan_transposed_weights(const Call *, Plan *) noexcept nogil
cdef extern int run_conv(const Call *, const Plan *) noexcept nogil
cdef extern int describe_conv(
    const gradops_conv_desc *, const Tensor *input, int64_t out_channels, bint transposed,
    gradops_conv_info *,
) noexcept nogil

cdef extern int check_layer(
    Geometry *, const Layer *, const gradops_conv_desc *, bint for_weights, bint transposed
) noexcept nogil
cdef extern int data_algorithm(const gradops_conv_desc *, const Correlation *) noexcept nogil
cdef extern int resolve_algorithm(const Correlation *, const Geometry *, int *) noexcept nogil
cdef extern void describe_tensor(Tensor *, Shape, int dtype) noexcept nogil
