from pyx.base.kernels cimport Kernels
from pyx.conv.correlation cimport Correlation
from pyx.conv.direct cimport Direct


cdef extern void choose_direct(
    Direct *plan, const Kernels *kernels, const Correlation *whole
) noexcept nogil
cdef extern bint is_interleaved(const Direct *plan) noexcept nogil
cdef extern void lay_out_direct(Direct *plan, int threads, bint interleaved) noexcept nogil
