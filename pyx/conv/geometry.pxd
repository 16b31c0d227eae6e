# A convolution's checked sizes, and its tensors as views.

from libc.stdint cimport int64_t

from gradops.capi cimport gradops_conv_desc
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport AXES, View


cdef struct Geometry:
    int spatial_dims
    bint channels_last, batched, per_sample, transposed
    int64_t samples, groups, in_channels, out_channels
    # Along Z, Y and X. A stride or dilation that has no effect may be huge.
    int64_t size[AXES]
    int64_t kernel[AXES]
    int64_t stride[AXES]
    int64_t dilation[AXES]
    int64_t low[AXES]
    int64_t out[AXES]


cdef extern int read_layout(Geometry *, const gradops_conv_desc *, const Tensor *) noexcept nogil
cdef extern int read_geometry(
    Geometry *, const gradops_conv_desc *, const Tensor *input, int64_t out_channels,
    bint transposed,
) noexcept nogil
cdef extern Tensor expected_output(const Geometry *, int dtype) noexcept nogil
cdef extern Tensor expected_weight(const Geometry *, int dtype) noexcept nogil
cdef extern Tensor expected_bias(const Geometry *, int dtype) noexcept nogil
cdef extern View activation_view(const Geometry *, const Tensor *, int, int) noexcept nogil
cdef extern View weight_view(const Geometry *, const Tensor *, int, int) noexcept nogil
