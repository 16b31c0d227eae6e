from libc.stdint cimport int32_t

from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call


cdef extern int max_unpool(
    Call *call, int32_t spatial_dims, const gradops_tensor *input, const gradops_tensor *indices,
    const gradops_tensor *output,
) noexcept nogil
cdef extern int max_unpool_backward(
    Call *call, int32_t spatial_dims, int32_t duplicates, const gradops_tensor *grad_output,
    const gradops_tensor *indices, const gradops_tensor *grad_input,
) noexcept nogil
