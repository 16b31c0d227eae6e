# The convolution and each of its gradients, as a correlation.
#
# A convolution gathers windows of a wide array into the positions of a narrow one, and its input
# gradient spreads them back. A transposed convolution does the same with the two exchanged.

from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT32
from pyx.base.dtypes cimport sum_dtype
from pyx.base.view cimport (
    COLUMN, GROUP, ROW, SAMPLE, TERM, View, X, Z, scalar_view, set_axis, subsample,
)
from pyx.conv.correlation cimport correlation_of
from pyx.conv.geometry cimport activation_view, weight_view


cdef const float FLOAT_ONE = 1
cdef const double DOUBLE_ONE = 1


cdef Correlation gathering(
    const Conv *conv, const Tensor *wide, const Tensor *narrow
) noexcept nogil:
    cdef const Geometry *g = conv.geometry
    cdef Correlation c = correlation_of(
        activation_view(g, wide, ROW, TERM), weight_view(g, conv.weight, COLUMN, TERM),
        activation_view(g, narrow, ROW, COLUMN),
    )
    cdef int axis
    for axis in range(Z, X + 1):
        c.origin[axis] = -g.low[axis]
        c.result_step[axis], c.filter_step[axis] = g.stride[axis], g.dilation[axis]
    return c


cdef Correlation spreading(
    const Conv *conv, const Tensor *narrow, const Tensor *wide
) noexcept nogil:
    cdef const Geometry *g = conv.geometry
    cdef Correlation c = correlation_of(
        activation_view(g, narrow, ROW, TERM), weight_view(g, conv.weight, TERM, COLUMN),
        activation_view(g, wide, ROW, COLUMN),
    )
    cdef int axis
    for axis in range(Z, X + 1):
        subsample(&c.filter, axis, g.kernel[axis] - 1, g.kernel[axis], -1)
        c.origin[axis] = g.low[axis] - (g.kernel[axis] - 1) * g.dilation[axis]
        c.source_step[axis], c.filter_step[axis] = g.stride[axis], g.dilation[axis]
    return c


cdef Correlation forward_pass(const Conv *conv) noexcept nogil:
    cdef Correlation c = (spreading if conv.geometry.transposed else gathering)(
        conv, conv.input, conv.output
    )
    if conv.bias.dtype:
        c.adds, c.addend.data = True, conv.bias.data
        memset(c.addend.strides, 0, sizeof(c.addend.strides))
        c.addend.strides[COLUMN] = conv.bias.strides[0]
        c.addend.strides[GROUP] = conv.bias.strides[0] * c.addend.shape[COLUMN]
    return c


cdef Correlation input_pass(const Conv *conv) noexcept nogil:
    cdef Correlation c = (gathering if conv.geometry.transposed else spreading)(
        conv, conv.output, conv.input
    )
    c.conjugates_filter = True
    return c


cdef Correlation weight_pass(const Conv *conv) noexcept nogil:
    """It sums over the samples, unless each has its own gradient."""
    cdef const Geometry *g = conv.geometry
    cdef int axis, samples = SAMPLE if g.per_sample else TERM
    cdef Conv plain = conv[0]
    if g.transposed:
        plain.input, plain.output = conv.output, conv.input
    cdef Correlation c = correlation_of(
        activation_view(g, plain.input, samples, ROW),
        activation_view(g, plain.output, samples, COLUMN),
        weight_view(g, conv.weight, COLUMN, ROW),
    )
    c.conjugates_source, c.conjugates_filter = not g.transposed, g.transposed
    c.results_are_taps = True
    for axis in range(Z, X + 1):
        c.origin[axis] = -g.low[axis]
        c.result_step[axis], c.filter_step[axis] = g.dilation[axis], g.stride[axis]
    return c


cdef Correlation bias_pass(const Conv *conv) noexcept nogil:
    """The bias is the weight of an input channel of ones."""
    cdef Geometry g = conv.geometry[0]
    g.groups = 1
    cdef View gradient = activation_view(&g, conv.output, SAMPLE if g.per_sample else TERM, COLUMN)
    cdef View ones = gradient, bias = scalar_view(conv.bias.data, conv.bias.dtype)
    ones.dtype, ones.shape[COLUMN] = sum_dtype(gradient.dtype), 1
    ones.data = <char *>&FLOAT_ONE if ones.dtype == GRADOPS_FLOAT32 else <char *>&DOUBLE_ONE
    memset(ones.strides, 0, sizeof(ones.strides))
    set_axis(&bias, COLUMN, g.out_channels, conv.bias.strides[conv.bias.ndim - 1])
    if g.per_sample:
        set_axis(&bias, SAMPLE, g.samples, conv.bias.strides[0])
    return correlation_of(ones, gradient, bias)
