from libc.stdint cimport int64_t

from gradops.capi cimport gradops_conv_desc, gradops_conv_info
from pyx.base.call cimport Call, Plan
from pyx.base.tensor cimport Tensor
from pyx.conv.correlation cimport Correlation
from pyx.conv.geometry cimport Geometry
from pyx.conv.methods.table cimport MethodSet
from pyx.conv.passes cimport Conv


cdef enum:  # the tensors, or their gradients
    CONV_INPUT
    CONV_OUTPUT
    CONV_WEIGHT
    CONV_BIAS
    TRANSPOSED = 1  # a variant

cdef extern int plan_conv(const Call *, Plan *) noexcept nogil
cdef extern int run_conv(const Call *, const Plan *) noexcept nogil
cdef extern int describe_conv(
    const gradops_conv_desc *, const Tensor *input, int64_t out_channels, bint transposed,
    gradops_conv_info *,
) noexcept nogil

cdef extern int check_conv(Geometry *, const Conv *, const gradops_conv_desc *, bint) noexcept nogil
cdef extern MethodSet data_methods(const gradops_conv_desc *, const Correlation *) noexcept nogil
