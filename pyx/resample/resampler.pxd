# One resampler serves resize, the average pools and their gradients.
#
# All of them are separable. Along each axis a table has, for each result, a window of adjacent
# sources and their weights. A gradient only transposes the tables, so it too gathers.
#
# A task takes a block of the results, and runs one axis after the other while it is in the cache.
# Where the block's sources are too many for that, they come in chunks, whose results are added.
# An axis whose windows are too wide for a block is summed beforehand, by sweeps.pyx.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling
from pyx.base.planes cimport Planes
from pyx.base.reduction cimport Reduction
from pyx.base.view cimport AXES, Nesting, View, packed
from pyx.headers cimport Kernels
from pyx.resample.modes cimport Axis


cdef enum:
    SOURCE  # the tensors
    RESULT

cdef enum:
    STAGES = 3  # two take turns, and one holds divisors or a running sum
    MOST_OVERLAP = 12  # windows on a cell, past which sliding is faster than summing each one

cdef struct Sweep:
    Axis windows
    int axis
    Planes planes  # of the array before it, and the one after
    int64_t offset  # of the one after, in the workspace

cdef struct Resampler:
    int spatial_dims, sweep_count
    Sweep sweeps[3]
    int64_t swept_bytes  # at the start of the workspace
    Axis axes[AXES]
    bint is_gradient, accumulates
    double divisor  # of every output, or 0 if that varies
    int passes
    int sequence[3]  # the axes that change, in the order of their passes
    const Kernels *kernels
    Planes planes  # its views are real, with the parts of a complex number in SPARE
    Nesting nestings[2]  # of the source and the result
    Tiling blocks
    int64_t chunk_steps[AXES]
    Reduction reduction  # its chunks are its slabs, as blocks differ in how many they have
    int64_t extents[AXES]  # the most cells of a block or a chunk
    int64_t stage_bytes  # a thread's scratch has its three tables, its stages and the tables' lists
    int64_t lists_at[AXES]


cdef inline View nested(
    const Resampler *r, View view, const Nesting *order, char *memory
) noexcept nogil:
    return packed(view, order[0], r.kernels.dtype, memory)
