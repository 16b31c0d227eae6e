# A convolution's checked sizes, and its tensors as views.

from libc.stdint cimport int64_t

from gradops.capi cimport gradops_conv_desc
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View


cdef struct Geometry:
    int spatial_dims
    bint channels_last, batched, per_sample
    int64_t samples, groups, in_channels, out_channels
    # Along z, y and x. A stride or dilation that has no effect may be huge.
    int64_t size[3]
    int64_t kernel[3]
    int64_t stride[3]
    int64_t dilation[3]
    int64_t low[3]
    int64_t out[3]

cdef struct Shape:
    int ndim
    int64_t sizes[6]


cdef extern int read_layout(
    Geometry *geometry, const gradops_conv_desc *desc, const Tensor *activation
) noexcept nogil
cdef extern int read_geometry(
    Geometry *geometry, const gradops_conv_desc *desc, const Tensor *input, int64_t out_channels
) noexcept nogil
cdef extern Shape output_shape(const Geometry *geometry) noexcept nogil
cdef extern Shape weight_shape(const Geometry *geometry) noexcept nogil
cdef extern Shape bias_shape(const Geometry *geometry) noexcept nogil
cdef extern View activation_view(const Geometry *geometry, const Tensor *tensor) noexcept nogil
cdef extern View weight_view(const Geometry *geometry, const Tensor *tensor) noexcept nogil
