from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call


cdef extern int three_interpolate_backward(
    Call *call, const gradops_tensor *grad_output, const gradops_tensor *idx,
    const gradops_tensor *weight, const gradops_tensor *grad_features,
) noexcept nogil
