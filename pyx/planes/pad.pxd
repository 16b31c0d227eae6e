from gradops.capi cimport gradops_pad_desc, gradops_tensor
from pyx.base.call cimport Call


cdef extern int replication_pad(
    Call *call, const gradops_pad_desc *desc, const gradops_tensor *input,
    const gradops_tensor *output
) noexcept nogil
cdef extern int replication_pad_backward(
    Call *call, const gradops_pad_desc *desc, const gradops_tensor *grad_output,
    const gradops_tensor *grad_input,
) noexcept nogil
