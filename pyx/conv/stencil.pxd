from pyx.base.boxes cimport Tiling
from pyx.base.kernels cimport Kernels
from pyx.base.reduction cimport Reduction
from pyx.conv.correlation cimport Blocking, Correlation


cdef struct Stencil:
    const Kernels *kernels
    Correlation whole
    double cycles
    bint dense_source, dense_filter  # without gaps
    Tiling chunks
    Blocking blocking
    Reduction reduction


cdef extern bint choose_stencil(
    Stencil *plan, const Kernels *kernels, const Correlation *whole
) noexcept nogil
cdef extern bint is_planar(const Correlation *whole) noexcept nogil
cdef extern void lay_out_stencil(Stencil *plan, int threads) noexcept nogil
