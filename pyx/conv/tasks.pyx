# The parallel loops of the convolution and its gradients. A task sums one slab of one block.
#
# This is also what blocks the sums: terms add up within a chunk, chunks within a span, spans
# within a slab, and slabs in double precision.

from cython.parallel cimport prange, threadid
from libc.float cimport DBL_MAX, FLT_MAX
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_FLOAT16, GRADOPS_FLOAT64
from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.boxes cimport count_boxes
from pyx.base.copy cimport Loops, Walk, inner_move, nest_loops, start_walk, step_walk
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport clip
from pyx.base.reduction cimport Reduction, Slab, add_slabs, count_sums, slab_at
from pyx.base.threads cimport team_for
from pyx.base.view cimport AXES, SAMPLE, TERM, View
from pyx.conv.correlation cimport Correlation
from pyx.conv.finish cimport finish_sums
from pyx.conv.method cimport Block, Layout, take_block
from pyx.conv.methods.table cimport method_at
from pyx.conv.shares cimport take_share
from pyx.headers cimport Kernels, Move


cdef bint are_safe(const Kernels *kernels, const View *sums, double limit) noexcept nogil:
    cdef Loops loops
    nest_loops(&loops, sums, sums)
    if loops.lead[loops.count - 1] != kernels.itemsize:  # one column
        loops.shape[loops.count] = 1
        loops.count += 1
    cdef Move rows = inner_move(&loops, sums.dtype, sums.dtype)
    cdef Walk walk = start_walk()
    while True:
        rows.to.data = sums.data + walk.lead
        if not kernels.is_within(&rows, limit):
            return False
        if not step_walk(&walk, &loops, loops.count - 3):
            return True


cdef void mend_sums(
    const Job *job, const Block *block, const View *finished, real[::1] sums, uint8_t *scratch
) noexcept nogil:
    """Where a transform has overflowed or spread a NaN, takes the direct sum instead.

    Only those results change, so that the bits still do not depend on the blocks.
    """
    cdef int dtype = block.part.result.dtype
    cdef double limit = 0.99 * (
        65504 if dtype == GRADOPS_FLOAT16 else DBL_MAX if dtype == GRADOPS_FLOAT64 else FLT_MAX
    )
    if are_safe(block.part.kernels, finished, limit):
        return
    cdef real *direct = <real *>spare_in(job, scratch)
    cdef Job again
    again.whole, again.layout, again.fallback = block.part, job.fallback[0], NULL
    again.whole.result = finished[0]
    again.whole.result.data = <char *>direct + (finished.data - <char *>&sums[0])
    again.whole.adds = again.whole.accumulates = again.whole.is_packed = False
    again.whole.bounds = NULL
    run_job(&again, method_at(0), 1, <char *>scratch)
    memset(scratch, 0, job.layout.state_bytes)
    cdef Py_ssize_t at
    for at in range(sums.shape[0]):
        if not -limit <= sums[at] <= limit:
            sums[at] = direct[at]


cdef void store_block(
    const Job *job, const Method *method, const Block *block, real[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Correlation *c = &block.part
    cdef View finished = method.view_sums(job, block, <char *>&sums[0])
    if finished.data == c.result.data:
        return
    memcpy(finished.shape, c.result.shape, sizeof(finished.shape))
    if job.fallback:
        mend_sums(job, block, &finished, sums, &scratch[0])
    finish_sums(c, &finished, spare_in(job, &scratch[0]))


cdef inline char *spare_in(const Job *job, uint8_t *scratch) noexcept nogil:
    """A thread's scratch ends with room for a block's sums."""
    return <char *>scratch + job.layout.reduction.scratch_bytes - job.layout.reduction.sums_bytes


cdef void sum_slab(
    const Job *job, const Method *method, int64_t task, real[:, ::1] sums, uint8_t[:, ::1] scratch,
    int thread,
) noexcept nogil:
    cdef const Reduction *reduction = &job.layout.reduction
    cdef Slab slab = slab_at(reduction, task, thread)
    cdef char *total = <char *>&sums[slab.row, 0]
    cdef char *spare = spare_in(job, &scratch[thread, 0])
    cdef int64_t first = slab.first, end
    cdef Block block
    take_block(&block, job, slab.block)
    while first < slab.end:
        end = min(first + job.layout.span, slab.end)
        method.sum_chunks(
            job, &block, first, end, spare if first > slab.first else total,
            <char *>&scratch[thread, 0],
        )
        if first > slab.first:
            job.whole.kernels.add(total, spare, sums.shape[1])
        first = end
    if reduction.slabs == 1:
        store_block(job, method, &block, sums[slab.row], scratch[thread])


cdef void sum_share(
    const Job *job, const Method *method, int number, real[:, ::1] sums, uint8_t[:, ::1] scratch
) noexcept nogil:
    cdef Job share = job[0]
    cdef int64_t task
    take_share(&share, number)
    for task in range(share.layout.reduction.blocks):
        sum_slab(&share, method, task, sums, scratch, number)


cdef void store_slabs(
    const Job *job, const Method *method, int64_t number, real[:, ::1] sums,
    uint8_t[:, ::1] scratch, int thread,
) noexcept nogil:
    cdef Block block
    take_block(&block, job, number)
    store_block(job, method, &block, sums[number * job.layout.reduction.slabs], scratch[thread])


cdef void sum_blocks(
    const Job *job, const Method *method, real[:, ::1] sums, uint8_t[:, ::1] scratch, int threads
) noexcept nogil:
    cdef const Reduction *reduction = &job.layout.reduction
    cdef int64_t task, tasks = reduction.blocks * reduction.slabs
    # A thread takes neighbouring tasks, so it can prefetch the next and reuse what it packed.
    cdef int64_t neighbours = clip(tasks // (8 * threads), 1, 32)
    cdef int64_t shares = count_boxes(&job.layout.shares, SAMPLE) if job.layout.in_shares else 0
    if threads > 1 and shares > 1:
        for task in prange(shares, num_threads=threads, schedule="static"):
            sum_share(job, method, task, sums, scratch)
    elif threads == 1 or tasks == 1:
        for task in range(tasks):
            sum_slab(job, method, task, sums, scratch, 0)
    else:
        for task in prange(tasks, num_threads=threads, schedule="dynamic", chunksize=neighbours):
            sum_slab(job, method, task, sums, scratch, threadid())
    if reduction.slabs == 1:
        return
    add_slabs(reduction, <char *>&sums[0, 0], sizeof(real), threads)
    if threads == 1 or reduction.blocks == 1:
        for task in range(reduction.blocks):
            store_slabs(job, method, task, sums, scratch, 0)
    else:
        for task in prange(reduction.blocks, num_threads=threads, schedule="dynamic"):
            store_slabs(job, method, task, sums, scratch, threadid())


cdef void run_job(Job *job, const Method *method, int threads, char *workspace) noexcept nogil:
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
    cdef char *sums = workspace + threads * r.scratch_bytes
    cdef int64_t rows = count_sums(r, threads), length = r.sums_bytes // job.whole.kernels.itemsize
    threads = team_for(threads)
    if job.whole.kernels.itemsize == 4:
        sum_blocks(job, method, borrow_rows(<float *>sums, rows, length), scratch, threads)
    else:
        sum_blocks(job, method, borrow_rows(<double *>sums, rows, length), scratch, threads)
