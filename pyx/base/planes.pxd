# Tensors that share their leading axes, seen as batches of (channel, z, y, x) views.

from libc.stdint cimport int64_t

from pyx.base.axis_list cimport AxisList
from pyx.base.boxes cimport Box, Tiling
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport Tasks
from pyx.base.view cimport View


cdef enum:
    MOST_OPERANDS = 3

# The leading axes are merged where strides allow. The densest is the channel axis, and the others
# number the batches. The operands are the call's tensors, from the first on.
cdef struct Planes:
    View views[MOST_OPERANDS]  # of a batch, without data
    bint channels_first  # in the leading operand's memory
    AxisList leading
    int64_t batches
    Tiling boxes  # a task is one box of one batch
    Tasks tasks


cdef extern int expect_planes(const Tensor *, int64_t spatial_dims) noexcept nogil
cdef extern View batch_view(const Tensor *, bint channels_last) noexcept nogil
cdef extern void read_planes(Planes *, int, const Tensor *, int count, int lead) noexcept nogil
cdef extern bint move_batches_to(Planes *, int axis) noexcept nogil
cdef extern void cut_planes(Planes *, int operand, int64_t most, int, double cycles) noexcept nogil
cdef extern void take_batch(View *views, const Planes *, const Tensor *, int64_t) noexcept nogil
cdef extern Box take_task(View *views, const Planes *, const Tensor *, int64_t task) noexcept nogil
