from pyx.base.tensor cimport Tensor
from pyx.conv.correlation cimport Correlation
from pyx.conv.geometry cimport Geometry


# The four tensors of a convolution, or their gradients. An absent one is NULL.
cdef struct Conv:
    const Geometry *geometry
    const Tensor *input
    const Tensor *weight
    const Tensor *bias
    const Tensor *output


cdef extern Correlation forward_pass(const Conv *) noexcept nogil
cdef extern Correlation input_pass(const Conv *) noexcept nogil
cdef extern Correlation weight_pass(const Conv *) noexcept nogil
cdef extern Correlation bias_pass(const Conv *) noexcept nogil
