# Cuts long sums into tasks, with the same bits on any number of threads.
#
# The result is cut into blocks and the summed axes into chunks. A slab is a range of chunks, and
# a task sums one slab of one block. Chunks and slabs come from the shapes alone, and slabs are
# added in order, so it does not matter who ran which task, nor how the result was cut.

from libc.stdint cimport int64_t, uint8_t

from pyx.base.numbers cimport part_start


cdef struct Reduction:
    int64_t blocks, chunks, slabs
    int64_t sums_bytes  # of a block; whole cache lines
    int64_t scratch_bytes  # of a thread, likewise
    int owners  # 0, or only so many threads have room for sums, and each has a fixed run of tasks

# Chunks `first` to `end`, exclusive, of a block.
cdef struct Slab:
    int64_t block, first, end

# What an operator does in a reduction. Both functions get `work`, which is the operator's own.
# With several slabs `store` may be NULL, and the slabs are then left as they are.
cdef struct Reducer:
    const void *work
    int itemsize  # of a sum
    int pieces  # that each block is stored in; with more than one, there is a thread for each
    void (*sum_slab)(const void *work, Slab, uint8_t[::1] sums, uint8_t[::1] scratch) noexcept nogil
    void (*store)(const void *, int64_t piece, uint8_t[::1] sums, uint8_t[::1]) noexcept nogil


cdef extern int64_t choose_slabs(
    double cycles, int64_t finest_blocks, int64_t most_slabs, int64_t block_bytes
) noexcept nogil
cdef extern void run_reduction(const Reduction *, Reducer, char *workspace, int) noexcept nogil


cdef inline int64_t count_sums(const Reduction *r, int threads) noexcept nogil:
    """The rows of sums. With one slab, a thread stores each block at once and reuses its row."""
    return r.blocks * r.slabs if r.slabs > 1 else r.owners if r.owners else threads


cdef inline double reduction_bytes(const Reduction *r, int threads) noexcept nogil:
    """Each thread's scratch comes first, and then the sums."""
    return <double>threads * r.scratch_bytes + <double>count_sums(r, threads) * r.sums_bytes


cdef inline Slab slab_at(const Reduction *r, int64_t block, int64_t slab) noexcept nogil:
    return Slab(block, part_start(r.chunks, r.slabs, slab), part_start(r.chunks, r.slabs, slab + 1))


cdef inline Slab owned_chunks(const Reduction *r, int64_t owner, int64_t block) noexcept nogil:
    """Those of a block that an owner sums. Task number slab * blocks + block sums one slab."""
    cdef int64_t tasks = r.blocks * r.slabs, later_blocks = r.blocks - 1 - block
    cdef int64_t first = (part_start(tasks, r.owners, owner) + later_blocks) // r.blocks
    cdef int64_t end = (part_start(tasks, r.owners, owner + 1) + later_blocks) // r.blocks
    return Slab(block, part_start(r.chunks, r.slabs, first), part_start(r.chunks, r.slabs, end))
