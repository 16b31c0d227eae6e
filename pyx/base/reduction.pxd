# Cuts long sums into tasks, with the same bits on any number of threads.
#
# The result is cut into blocks and the summed axes into chunks. A slab is a range of chunks. The
# slabs of a block are added in pairs, then the pairs in pairs, and so on. A task sums one branch of
# that tree, which is a part of the block's slabs. Chunks and slabs come from the shapes alone, so
# it does not matter how large the branches are, nor how the result was cut.

from libc.stdint cimport int64_t, uint8_t

from pyx.base.call cimport Call
from pyx.base.cutter cimport Cut, Sides
from pyx.base.threads cimport Tasks
from pyx.headers cimport Kernels


cdef struct Reduction:
    int64_t blocks, chunks
    int64_t slabs, parts  # of a block; powers of two
    int threads
    int64_t sums_bytes  # of a block; whole cache lines
    int64_t scratch_bytes, state_bytes  # of a thread, as in Tasks

# Chunks `first` to `end`, exclusive, of a block.
cdef struct Slab:
    int64_t block, first, end

# What an operator does in a reduction. Each function gets `work`, which is the operator's own.
cdef struct Reducer:
    const void *work
    const Kernels *kernels  # that add the sums, if `join` is NULL
    void (*sum_slab)(const void *work, Slab, uint8_t[::1] sums, uint8_t[::1] scratch) noexcept nogil
    void (*join)(const void *work, uint8_t[::1] sums, uint8_t[::1] more) noexcept nogil
    # A block is stored in as many pieces as it was summed in parts.
    void (*store)(
        const void *work, int64_t block, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
    ) noexcept nogil


cdef extern int64_t choose_slabs(double cycles, int64_t blocks, int64_t most) noexcept nogil
cdef extern Cut cut_of(Reduction *, Sides *size, int threads, double cycles) noexcept nogil
cdef extern Tasks tasks_of(const Reduction *) noexcept nogil
cdef extern double reduction_bytes(const Reduction *) noexcept nogil
cdef extern void run_reduction(const Reduction *, Reducer, const Call *) noexcept nogil


cdef inline Slab slab_at(const Reduction *r, int64_t block, int64_t slab) noexcept nogil:
    """The longer slabs are spread out, so that the branches are about as long as each other."""
    return Slab(block, r.chunks * slab // r.slabs, r.chunks * (slab + 1) // r.slabs)
