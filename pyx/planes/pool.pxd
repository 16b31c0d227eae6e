from libc.stdint cimport int64_t

from gradops.capi cimport gradops_pool_desc, gradops_tensor
from pyx.base.call cimport Call


cdef extern int max_pool_shape(
    Call *call, const gradops_pool_desc *desc, const gradops_tensor *input, int64_t *output_shape
) noexcept nogil
cdef extern int max_pool(
    Call *call, const gradops_pool_desc *desc, const gradops_tensor *input,
    const gradops_tensor *output, const gradops_tensor *indices,
) noexcept nogil
