from libc.stdint cimport int64_t

from gradops.capi cimport gradops_conv_desc, gradops_conv_info, gradops_tensor
from pyx.base.call cimport Call


cdef extern int conv_describe(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *input, int64_t out_channels,
    gradops_conv_info *info,
) noexcept nogil
cdef extern int conv_backward_weights(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *input, const gradops_tensor *grad_weight, const gradops_tensor *grad_bias,
) noexcept nogil
cdef extern int conv_backward_bias(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *grad_bias,
) noexcept nogil
cdef extern int conv(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *input,
    const gradops_tensor *weight, const gradops_tensor *bias, const gradops_tensor *output,
) noexcept nogil
cdef extern int conv_backward_input(
    Call *call, const gradops_conv_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *weight, const gradops_tensor *grad_input,
) noexcept nogil
