# Runs a job on the threads. A task sums one slab of one block, in the prange of base/reduction.pyx.
#
# This is also what keeps long sums from drifting. Terms add up within a chunk, chunks within a
# span, spans within a slab, and slabs in double precision.

from cython.parallel cimport prange
from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_FLOAT16, GRADOPS_FLOAT64
from pyx.base.borrow cimport borrow_scratch
from pyx.base.boxes cimport count_boxes
from pyx.base.copy cimport is_within
from pyx.base.dtypes cimport real_at
from pyx.base.reduction cimport Reducer, Reduction, Slab, run_reduction
from pyx.base.threads cimport team_for
from pyx.base.view cimport AXES, SAMPLE, TERM, View
from pyx.conv.finish cimport finish_sums
from pyx.conv.method cimport Block, Layout, take_block
from pyx.conv.shares cimport take_share


cdef inline char *spare_in(const Job *job, uint8_t[::1] scratch) noexcept nogil:
    """A thread's scratch ends with room for one more block of sums."""
    return <char *>&scratch[scratch.shape[0] - job.layout.reduction.sums_bytes]


cdef void mend_sums(
    const Job *job, const Block *block, const View *results, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """Where a transform has overflowed or spread a NaN, takes the direct sum instead.

    Only those results change, so the bits still do not depend on how the blocks are cut.
    """
    cdef int dtype = block.part.result.dtype
    cdef double limit = 0.99 * (
        65504 if dtype == GRADOPS_FLOAT16 else DBL_MAX if dtype == GRADOPS_FLOAT64 else FLT_MAX
    )
    if is_within(block.part.kernels, results, limit):
        return
    cdef char *direct = spare_in(job, scratch)
    cdef Job again
    again.method, again.layout, again.fallback = job.fallback.method, job.fallback.layout, NULL
    again.whole = block.part
    again.whole.result = results[0]
    again.whole.result.data = direct + (results.data - <char *>&sums[0])
    again.whole.adds = again.whole.accumulates = False
    again.whole.bounds, again.whole.prepared = NULL, NULL
    run_job(&again, 1, <char *>&scratch[0])
    memset(&scratch[0], 0, job.layout.state_bytes)
    cdef int at, itemsize = block.part.kernels.itemsize
    for at in range(len(sums) // itemsize):
        if not -limit <= real_at(&sums[0], at, itemsize) <= limit:
            memcpy(&sums[at * itemsize], direct + at * itemsize, itemsize)


cdef void store_block(
    const void *work, int64_t number, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    if job.layout.sums_in_place:
        return
    cdef Block block
    take_block(&block, job, number)
    cdef View results = job.method.view_sums(job, &block, <char *>&sums[0])
    memcpy(results.shape, block.part.result.shape, sizeof(results.shape))
    if job.fallback:
        mend_sums(job, &block, &results, sums, scratch)
    finish_sums(&block.part, &results, spare_in(job, scratch))


cdef void sum_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    cdef char *spare = spare_in(job, scratch)
    cdef int64_t first, end = min(slab.first + job.layout.span, slab.end)
    cdef Block block
    take_block(&block, job, slab.block)
    job.method.sum_chunks(job, &block, slab.first, end, <char *>&sums[0], <char *>&scratch[0])
    while end < slab.end:
        first, end = end, min(end + job.layout.span, slab.end)
        job.method.sum_chunks(job, &block, first, end, spare, <char *>&scratch[0])
        job.whole.kernels.add(<char *>&sums[0], spare, len(sums) // job.whole.kernels.itemsize)


cdef void sum_share(
    const Job *job, int64_t number, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef Job share = job[0]
    cdef int64_t block
    take_share(&share, number)
    for block in range(share.layout.reduction.blocks):
        sum_slab(&share, Slab(block, 0, share.layout.reduction.chunks), sums, scratch)
        store_block(&share, block, sums, scratch)


cdef void run_job(Job *job, int threads, char *workspace) noexcept nogil:
    """Fits the job's layout to its correlation, which may be smaller than planned, and runs it."""
    cdef Layout *layout = &job.layout
    cdef Reduction *r = &layout.reduction
    cdef int axis, thread
    for axis in range(AXES):
        layout.blocks.size[axis], job.start[axis] = job.whole.result.shape[axis], 0
        layout.chunks.size[axis] = job.whole.filter.shape[axis] if axis >= TERM else 1
    r.blocks, r.chunks = count_boxes(&layout.blocks, SAMPLE), count_boxes(&layout.chunks, TERM)
    r.slabs = min(r.slabs, r.chunks)
    cdef uint8_t[:, ::1] scratch = borrow_scratch(<uint8_t *>workspace, threads, r.scratch_bytes)
    for thread in range(threads):
        memset(&scratch[thread, 0], 0, layout.state_bytes)
    if not layout.has_shares or team_for(threads) == 1:
        run_reduction(
            r, Reducer(job, job.whole.kernels.itemsize, sum_slab, store_block), workspace, threads
        )
        return
    cdef uint8_t[:, ::1] sums = borrow_scratch(&scratch[threads, 0], threads, r.sums_bytes)
    cdef int shares = count_boxes(&layout.shares, SAMPLE)
    for thread in prange(shares, num_threads=threads, schedule="static"):
        sum_share(job, thread, sums[thread], scratch[thread])
