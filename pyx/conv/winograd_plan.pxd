from pyx.base.kernels cimport Kernels
from pyx.conv.correlation cimport Correlation
from pyx.conv.winograd cimport Winograd


cdef enum:
    MOST_INTERLEAVED = 256  # tiles; the product of the tiled axes' dilations


cdef extern bint choose_winograd(
    Winograd *plan, const Kernels *kernels, const Correlation *whole
) noexcept nogil
cdef extern void lay_out_winograd(Winograd *plan, int threads) noexcept nogil
