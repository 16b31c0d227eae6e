# Cuts long sums into tasks, with the same bits on any number of threads.
#
# The result is cut into blocks and the summed axes into chunks. A slab is a range of chunks, and
# a task sums one slab of one block. Chunks and slabs come from the shapes alone, and slabs are
# added in order, so it does not matter who ran which task, nor how the result was cut.

from libc.stdint cimport int64_t

from pyx.base.numbers cimport part_start


cdef struct Reduction:
    int64_t blocks, chunks, slabs
    int64_t sums_bytes  # of a block; whole cache lines
    int64_t scratch_bytes  # of a thread, likewise

# Chunks `first` to `end`, exclusive, of a block.
cdef struct Slab:
    int64_t block, first, end
    int64_t row  # of the sums


cdef extern int64_t choose_slabs(
    double cycles, int64_t finest_blocks, int64_t most_slabs, double result_bytes
) noexcept nogil
cdef extern void add_slabs(const Reduction *, char *sums, int itemsize, int threads) noexcept nogil


cdef inline int64_t count_sums(const Reduction *reduction, int threads) noexcept nogil:
    """The rows of sums. With one slab, a thread stores each block at once and reuses its row."""
    return reduction.blocks * reduction.slabs if reduction.slabs > 1 else threads


cdef inline double reduction_bytes(const Reduction *reduction, int threads) noexcept nogil:
    """Each thread's scratch comes first, and then the sums."""
    return (
        <double>threads * reduction.scratch_bytes
        + <double>count_sums(reduction, threads) * reduction.sums_bytes
    )


cdef inline Slab slab_at(const Reduction *reduction, int64_t task, int thread) noexcept nogil:
    cdef int64_t block = task % reduction.blocks, slab = task // reduction.blocks
    return Slab(
        block, part_start(reduction.chunks, reduction.slabs, slab),
        part_start(reduction.chunks, reduction.slabs, slab + 1),
        block * reduction.slabs + slab if reduction.slabs > 1 else thread,
    )
