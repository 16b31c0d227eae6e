# Runs a planned resampling, as a reduction over each block's chunks.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_OK
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box
from pyx.base.call cimport Call, Plan
from pyx.base.copy cimport store_sums
from pyx.base.planes cimport take_batch
from pyx.base.reduction cimport Reducer, Slab, run_reduction
from pyx.base.view cimport AXES, SAMPLE, View, X, Z, count_of
from pyx.resample.modes cimport Range
from pyx.resample.passes cimport Progress, divide, range_of, resample_chunk, restage, start_from
from pyx.resample.resampler cimport RESULT, SOURCE, Resampler, nested
from pyx.resample.sweeps cimport run_sweeps
from pyx.resample.tables cimport sources_of


cdef struct Work:
    const Call *call
    const Resampler *resampler


cdef Box take_block(View *views, const Work *work, int64_t number) noexcept nogil:
    """Fills in the views of the block's results, and of its batch's whole source.

    Blocks at the same place of different planes come in a row, as they have the same tables.
    """
    cdef const Resampler *r = work.resampler
    cdef int64_t places = count_boxes(&r.blocks, Z), planes = r.reduction.blocks // places
    number = number % planes * places + number // planes
    cdef Box block = box_at(&r.blocks, number)
    take_batch(views, &r.planes, work.call.tensors, number // count_boxes(&r.blocks, SAMPLE))
    crop_to_box(&views[RESULT], &block, SAMPLE, X)
    return block


cdef void finish(
    const Resampler *r, Progress *p, const Box *block, const View *result
) noexcept nogil:
    if not (p.is_divided or r.is_gradient):
        divide(r, p, block)
    store_sums(r.kernels, result, &p.view, r.accumulates, p.free)


cdef void store_block(
    const void *work, int64_t number, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Resampler *r = (<const Work *>work).resampler
    cdef View views[2]
    cdef Box block = take_block(views, <const Work *>work, number)
    cdef View view = nested(r, views[RESULT], &r.nestings[RESULT], <char *>&sums[0])
    cdef Progress p = start_from(r, view, RESULT, <char *>&scratch[0])
    finish(r, &p, &block, &views[RESULT])


cdef void store_slabs(
    const void *work, int64_t number, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """A block of one slab has been stored already. Any other is small, and goes as one piece."""
    if (<const Work *>work).resampler.reduction.slabs > 1 and piece == 0:
        store_block(work, number, sums, scratch)


cdef void sum_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Resampler *r = (<const Work *>work).resampler
    cdef View views[2]
    cdef Box chunk, block = take_block(views, <const Work *>work, slab.block), sources = block
    cdef Tiling chunks
    cdef Range cells
    cdef int axis
    for axis in range(AXES):
        cells = sources_of(r, axis, range_of(&block, axis))
        sources.start[axis], chunks.size[axis] = cells.first, cells.end - cells.first
        chunks.step[axis] = r.chunk_steps[axis]
    cdef int64_t number, count = count_boxes(&chunks, SAMPLE), slabs = r.reduction.slabs
    cdef bint is_alone = count == slabs == 1
    if not is_alone:
        memset(&sums[0], 0, sums.shape[0])
    cdef Progress p
    for number in range(count * slab.first // slabs, count * slab.end // slabs):
        chunk = box_at(&chunks, number)
        for axis in range(AXES):
            chunk.start[axis] += sources.start[axis]
        p = start_from(r, views[SOURCE], SOURCE, <char *>&scratch[0])
        crop_to_box(&p.view, &chunk, SAMPLE, X)
        resample_chunk(r, &p, &block, &chunk, &views[RESULT] if is_alone else NULL)
        if not is_alone:
            restage(r, &p, &r.nestings[RESULT])
            r.kernels.add(<char *>&sums[0], p.view.data, count_of(&p.view))
        elif p.view.data != views[RESULT].data:
            finish(r, &p, &block, &views[RESULT])
    if slabs == 1 and not is_alone:
        store_block(work, slab.block, sums, scratch)


cdef public int run_resampler(const Call *given, const Plan *plan) noexcept nogil:
    cdef const Resampler *r = <const Resampler *>plan.room
    cdef Call call = given[0]
    cdef Work work = Work(&call, r)
    if not call.tensors[RESULT].count:
        return GRADOPS_OK
    run_sweeps(r, &call)
    run_reduction(&r.reduction, Reducer(&work, r.kernels, sum_slab, NULL, store_slabs), &call)
    return GRADOPS_OK
