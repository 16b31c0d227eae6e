from libc.stdint cimport int64_t

from pyx.base.threads cimport Tasks


# The lowest and the highest layer that a chunk of points adds to.
cdef struct Reach:
    int64_t lowest, highest

# A scattered result is stacks of layers. A task owns a band: some layers of some channels of one.
cdef struct Bands:
    int64_t stacks, layers, channels
    int64_t layer_bytes  # of a task's sums, for each channel
    int64_t points, fan  # that are added to a stack, and the cells that each adds to
    int64_t room  # for the sums of all the threads
    int64_t height, width  # of a band, in layers and in channels
    double spread  # of an average chunk, in layers
    Tasks tasks  # its scratch is the sums alone

cdef extern void cut_bands(Bands *, const Reach *, int64_t chunks, int threads) noexcept nogil


cdef inline bint reaches_into(Reach reach, int64_t first, int64_t end) noexcept nogil:
    return reach.lowest < end and reach.highest >= first
