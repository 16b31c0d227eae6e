# Runs a job on the threads, as a reduction.
#
# This is also what keeps long sums from drifting. Terms add up within a chunk, a few dozen chunks
# within a slab, and slabs in pairs.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from pyx.base.boxes cimport Box, count_boxes, crop_to_box
from pyx.base.reduction cimport Reducer, Reduction, Slab, reduction_bytes, run_reduction
from pyx.base.view cimport AXES, COLUMN, SAMPLE, TERM, X, View, count_of
from pyx.conv.combs cimport count_tiles
from pyx.conv.correlation cimport crop_results, take_second_turn
from pyx.conv.finish cimport activate_in_place, finish_sums
from pyx.conv.mending cimport mend_sums, piece_of
from pyx.conv.method cimport Block, Layout, Powers, plain_powers, take_block
from pyx.conv.packing cimport forget_panels, pack_whole_filter
from pyx.conv.panels cimport SHARED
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
    const void *work, int64_t number, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    if job.layout.sums_in_place:
        return
    cdef Block block
    take_block(&block, job, number)
    cdef View results = job.method.view_sums(job, &block, <char *>&sums[0])
    memcpy(results.shape, block.part.result.shape, sizeof(results.shape))
    cdef Powers powers = plain_powers(results, COLUMN, 0)
    if job.fallback:
        powers = job.method.view_powers(job, &block, <char *>&sums[0])
    cdef Box box = piece_of(&results, &powers, job.layout.reduction.parts, piece)
    cdef char *spare = spare_in(job, scratch)
    cdef int axis
    crop_results(&block.part, &box)
    crop_to_box(&results, &box, SAMPLE, X)
    if not count_of(&results):
        return
    if job.fallback:
        for axis in range(AXES):
            powers.view.data += powers.view.strides[axis] * count_tiles(
                powers.tiles[axis], box.start[axis]
            )
        mend_sums(job, &block.part, &results, &powers, spare, <char *>&scratch[0])
    finish_sums(&block.part, &results, spare)


cdef void add_second_turn(
    const Job *first, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef Job job = first[0]
    cdef const Kernels *kernels = job.whole.kernels
    cdef char *more = <char *>memset(spare_in(&job, scratch), 0, len(sums))
    cdef Block block
    take_second_turn(&job.whole)
    take_block(&block, &job, slab.block)
    job.shared_filter = NULL
    forget_panels(<char *>&scratch[0])
    job.method.sum_chunks(&job, &block, slab.first, slab.end, more, <char *>&scratch[0])
    forget_panels(<char *>&scratch[0])
    if first.whole.second.sign < 0:  # the powers, which come last, are always added
        negate(kernels, more, job.method.view_powers(&job, &block, more).view.data - more)
    kernels.add(<char *>&sums[0], more, len(sums) // kernels.itemsize)


cdef void sum_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    cdef Block block
    # Whole buffers are added, so the gaps that a method leaves in them must hold numbers.
    if job.whole.second.sign != 0 or job.layout.reduction.slabs > 1:
        memset(&sums[0], 0, len(sums))
    if slab.first == slab.end:  # a small phase has fewer chunks than the layout has slabs
        return
    take_block(&block, job, slab.block)
    job.method.sum_chunks(job, &block, slab.first, slab.end, <char *>&sums[0], <char *>&scratch[0])
    if job.layout.sums_in_place:
        activate_in_place(&block.part)
    if job.whole.second.sign:
        add_second_turn(job, slab, sums, scratch)


cdef void run_job(Job *job, const Call *call) noexcept nogil:
    """Fits the job's layout to its correlation, which may be smaller than planned, and runs it."""
    cdef Layout *layout = &job.layout
    cdef Reduction *r = &layout.reduction
    cdef int axis
    for axis in range(AXES):
        layout.blocks.size[axis] = job.whole.result.shape[axis]
        layout.chunks.size[axis] = job.whole.filter.shape[axis] if axis >= TERM else 1
    r.blocks, r.chunks = count_boxes(&layout.blocks, SAMPLE), count_boxes(&layout.chunks, TERM)
    job.shared_filter = NULL
    if layout.filter.lifetime == SHARED:  # it lies after the rest of the workspace
        job.shared_filter = call.workspace + <int64_t>reduction_bytes(r)
        pack_whole_filter(job, call)
    run_reduction(r, Reducer(job, job.whole.kernels, sum_slab, NULL, store_piece), call)
