from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call


cdef extern int three_interpolate(
    Call *call, const gradops_tensor *features, const gradops_tensor *idx,
    const gradops_tensor *weight, const gradops_tensor *output,
) noexcept nogil
cdef extern int three_interpolate_backward_weight(
    Call *call, const gradops_tensor *grad_output, const gradops_tensor *features,
    const gradops_tensor *idx, const gradops_tensor *grad_weight,
) noexcept nogil
