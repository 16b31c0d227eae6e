# Runs a job on the threads. A task sums one slab of one block, in the prange of base/reduction.pyx.
#
# This is also what keeps long sums from drifting. Terms add up within a chunk, chunks within a
# span, spans within a slab, and slabs in double precision.

from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from pyx.base.borrow cimport borrow_scratch
from pyx.base.boxes cimport Box, count_boxes, crop_to_box
from pyx.base.reduction cimport Reducer, Reduction, Slab, run_reduction
from pyx.base.threads cimport team_for
from pyx.base.view cimport AXES, SAMPLE, TERM, View, X, count_of
from pyx.conv.combs cimport count_tiles
from pyx.conv.correlation cimport crop_results, take_second_turn
from pyx.conv.finish cimport finish_sums
from pyx.conv.mending cimport mend_sums, piece_of
from pyx.conv.method cimport Block, Layout, Powers, take_block
from pyx.conv.packing cimport forget_panels
from pyx.conv.shares cimport take_share
from pyx.headers cimport Finish, Kernels


cdef inline char *spare_in(const Job *job, uint8_t[::1] scratch) noexcept nogil:
    """A thread's scratch ends with room for one more block of sums."""
    return <char *>&scratch[scratch.shape[0] - job.layout.reduction.sums_bytes]


cdef void negate(const Kernels *kernels, char *reals, int64_t size) noexcept nogil:
    cdef Finish finish
    memset(&finish, 0, sizeof(finish))
    finish.to.data = finish.sums.data = reals
    finish.sign, finish.shape[:] = -1, [1, 1, size // kernels.itemsize]
    kernels.finish(&finish)


cdef void store_piece(
    const void *work, int64_t number, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    if job.layout.sums_in_place:
        return
    cdef Block block
    take_block(&block, job, number // job.pieces)
    cdef View results = job.method.view_sums(job, &block, <char *>&sums[0])
    memcpy(results.shape, block.part.result.shape, sizeof(results.shape))
    cdef char *spare = spare_in(job, scratch)
    cdef Powers powers
    cdef Box piece
    cdef int axis
    if job.fallback:
        powers = job.method.view_powers(job, &block, <char *>&sums[0])
        piece = piece_of(&results, &powers, job.pieces, number % job.pieces)
        crop_results(&block.part, &piece)
        crop_to_box(&results, &piece, SAMPLE, X)
        for axis in range(AXES):
            powers.view.data += powers.view.strides[axis] * count_tiles(
                powers.tiles[axis], piece.start[axis]
            )
        if not count_of(&results):
            return
        mend_sums(job, &block.part, &results, &powers, spare, <char *>&scratch[0])
    finish_sums(&block.part, &results, spare)


cdef void add_spans(
    const Job *job, Slab slab, int sign, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """Adds a slab's spans to the sums with this sign. A sign of 0 starts the sums anew."""
    cdef const Kernels *kernels = job.whole.kernels
    cdef char *spare = spare_in(job, scratch)
    cdef char *totals = <char *>&sums[0]
    cdef int64_t end
    cdef Block block
    take_block(&block, job, slab.block)
    # Whole buffers are added, so the gaps that a method leaves in them must hold numbers.
    cdef bint uses_spare = sign != 0 or slab.end - slab.first > job.layout.span
    if uses_spare:
        memset(spare, 0, len(sums))
    if not sign and (uses_spare or job.whole.second.sign != 0 or job.layout.reduction.slabs > 1):
        memset(totals, 0, len(sums))
    while slab.first < slab.end:
        end = min(slab.first + job.layout.span, slab.end)
        job.method.sum_chunks(
            job, &block, slab.first, end, spare if sign else totals, <char *>&scratch[0]
        )
        if sign < 0:  # the powers, which come last, are always added
            negate(kernels, spare, job.method.view_powers(job, &block, spare).view.data - spare)
        if sign:
            kernels.add(totals, spare, len(sums) // kernels.itemsize)
        slab.first, sign = end, sign or 1


cdef void sum_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    cdef Job second
    add_spans(job, slab, 0, sums, scratch)
    if job.whole.second.sign:
        second = job[0]
        take_second_turn(&second.whole)
        forget_panels(<char *>&scratch[0])
        add_spans(&second, slab, job.whole.second.sign, sums, scratch)
        forget_panels(<char *>&scratch[0])


cdef void sum_share(
    const Job *job, int64_t number, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef Job share = job[0]
    cdef int64_t block
    take_share(&share, number)
    for block in range(share.layout.reduction.blocks):
        sum_slab(&share, Slab(block, 0, share.layout.reduction.chunks), sums, scratch)
        store_piece(&share, block, sums, scratch)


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
    job.pieces = 1
    if not layout.has_shares or team_for(threads) == 1:
        if job.fallback:  # mending can take long, so no thread should be idle meanwhile
            job.pieces = max(team_for(threads) // r.blocks, 1)
        run_reduction(
            r, Reducer(job, job.whole.kernels.itemsize, job.pieces, sum_slab, store_piece),
            workspace, threads,
        )
        return
    cdef uint8_t[:, ::1] sums = borrow_scratch(&scratch[threads, 0], threads, r.sums_bytes)
    cdef int shares = count_boxes(&layout.shares, SAMPLE)
    for thread in prange(shares, num_threads=threads, schedule="static"):
        sum_share(job, thread, sums[thread], scratch[thread])
