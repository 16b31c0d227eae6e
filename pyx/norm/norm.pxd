# Batch norm, group norm, their gradients and PReLU's gradient, as one family.
#
# A set is the cells that share a mean and a variance: one channel of the whole batch, or one group
# of channels of one sample. Each pass first takes two sums over each channel of a set. From those
# it finds a few factors for each channel, and then it maps every cell with its channel's factors.
#
# A block is some whole sets. A slot is one channel of a block, in one of its samples if the sets
# are groups. The sums and the factors have an entry for each slot.

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box, Tiling
from pyx.base.dtypes cimport store_value, value_of
from pyx.base.reduction cimport Reduction
from pyx.base.view cimport CHANNEL, SAMPLE, View
from pyx.headers cimport Kernels


# It starts as gradops_norm_desc does. Only the rows that serve PyTorch have the rest.
cdef struct NormParameters:
    size_t struct_size
    double eps
    int64_t groups, channels_last, inference, axes
    int64_t inverts  # `var` holds 1 / sqrt(variance + eps) instead
    double momentum

# The tensors of a call. The first four have the input's shape.
cdef enum:
    INPUT
    GRADIENT
    RESULT  # the output, or the input's gradient
    TERMS  # of PReLU's weight gradient, which PyTorch sums
    WEIGHT
    BIAS
    MEAN
    VAR
    GRAD_WEIGHT
    GRAD_BIAS
    RUNNING_MEAN
    RUNNING_VAR
    ROLES
    LARGE_ROLES = WEIGHT

cdef enum:  # the variants of the rows
    BATCH
    GROUPS
    ANY_GROUPS  # where none stand for a batch norm

# The rows of a block's sums, which are doubles. In the forward pass they sum the input's distances
# from its set's origin, and the squares of its distances from its own mean. In the backward pass
# they sum the output's gradient, and that times the input's distance from the mean, in units.
cdef enum:
    SUMS
    PRODUCTS
    COUNTS  # of the cells so far
    ORIGINS  # which the map cannot look up again, because its output may be the input
    SUM_ROWS

# The rows of a thread's factors, which are reals. kernels.h has the formulas.
cdef enum:
    UNITS
    CENTRES
    SLOPES
    OFFSETS
    SCALES
    FACTOR_ROWS

# How a call is cut, and where its scratch lies.
cdef struct Layout:
    bint channels_are_lanes  # else the cells of a channel are
    # If the samples are small, a whole block is copied to a stage, with its slots in the lanes.
    bint joins_samples
    bint narrows  # a block may have fewer channels, as that changes no chunk's cells
    Tiling blocks, chunks  # the chunks of one block
    int64_t slots  # of a block
    int64_t pieces  # that a block is mapped in, each by a task of its own
    Reduction reduction
    int64_t factors_bytes, stage_bytes  # of a row of factors, and of one staged chunk
    int64_t origins_at, units_at, factors_at, stages_at  # in a thread's scratch
    int64_t table_at  # in the workspace: the parameters' gradients, for each row of blocks

cdef struct Norm:
    NormParameters parameters
    int formula  # of kernels.h
    bint is_batch, takes_sums, accumulates
    int64_t width  # the channels of a set
    int threads
    const Kernels *kernels
    View views[ROLES]  # an absent one has no dtype; a small one has only SAMPLE and CHANNEL
    bint is_staged[LARGE_ROLES]  # a kernel cannot read it where it lies, so chunks are copied
    Layout layout
    char *workspace


cdef inline int64_t slot_of(const Norm *norm, const Box *block, const Box *chunk) noexcept nogil:
    """The slot of a chunk's first channel."""
    cdef int64_t sample = 0 if norm.is_batch else chunk.start[SAMPLE] - block.start[SAMPLE]
    return sample * block.size[CHANNEL] + chunk.start[CHANNEL] - block.start[CHANNEL]


cdef inline int64_t slots_of(const Norm *norm, const Box *chunk) noexcept nogil:
    return chunk.size[CHANNEL] * (chunk.size[SAMPLE] if norm.layout.joins_samples else 1)


cdef inline char *cell_at(const View *view, int64_t sample, int64_t channel) noexcept nogil:
    return view.data + sample * view.strides[SAMPLE] + channel * view.strides[CHANNEL]


cdef inline double value_at(const View *view, int64_t sample, int64_t channel) noexcept nogil:
    return value_of(cell_at(view, sample, channel), view.dtype)


cdef inline double value_or(const View *view, int64_t channel, double default) noexcept nogil:
    return value_at(view, 0, channel) if view.dtype else default


cdef inline void set_value(
    const View *view, int64_t sample, int64_t channel, double value
) noexcept nogil:
    if view.dtype:
        store_value(cell_at(view, sample, channel), 0, view.dtype, value)


cdef inline double inverse_of(const Norm *norm, double variance) noexcept nogil:
    """A variance that has overflowed gives NaN, as 0 would pass for a result."""
    if variance - variance != 0 and not norm.parameters.inference:
        return variance - variance
    return 1 / sqrt(variance + norm.parameters.eps)


cdef inline double given_inverse(const Norm *norm, int64_t sample, int64_t group) noexcept nogil:
    cdef double given = value_at(&norm.views[VAR], sample, group)
    return given if norm.parameters.inverts else inverse_of(norm, given)
