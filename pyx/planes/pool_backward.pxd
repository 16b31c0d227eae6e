from libc.stdint cimport int32_t

from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call


cdef extern int max_pool_backward(
    Call *call, int32_t spatial_dims, const gradops_tensor *grad_output,
    const gradops_tensor *indices, const gradops_tensor *grad_input,
) noexcept nogil
