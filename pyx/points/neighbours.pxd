from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call


cdef extern int three_nn(
    Call *call, const gradops_tensor *target, const gradops_tensor *source,
    const gradops_tensor *distance, const gradops_tensor *idx,
) noexcept nogil
