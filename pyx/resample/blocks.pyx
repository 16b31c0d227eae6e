# Cuts a resampling into blocks that fit the cache.

from libc.math cimport INFINITY, ceil
from libc.stdint cimport int64_t

from pyx.base.boxes cimport count_boxes, tiling_of, volume
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.numbers cimport LINE, MIB, ceil_div, claim, clip, even_step, round_up
from pyx.base.reduction cimport Reduction, choose_slabs, cut_of
from pyx.base.threads cimport threads_for
from pyx.base.view cimport AXES, SAMPLE, SPARE, Nesting, View, X, Z, count_of, sort_axes
from pyx.resample.modes cimport Axis
from pyx.resample.resampler cimport MOST_OVERLAP, RESULT, SOURCE, STAGES
from pyx.resample.tables cimport Table, table_bytes


cdef enum:
    BLOCK_CELLS = 32768  # that a block has between two passes
    # Before its first pass or after its last, a block is seldom in a stage. So there it may be this
    # large, as long as FEWEST_BLOCKS remain.
    MOST_CELLS = 4 * BLOCK_CELLS
    FEWEST_BLOCKS = 16
    FEWEST_CELLS = 4096
    SLAB_BYTES = MIB  # for the sums of all slabs
    MOST_EXTENT = 1024  # of an axis that changes, which also bounds the terms of one plain sum
    JUMP_CELLS = 128  # that could be read in the time that a jump in memory costs

cdef struct Cutting:
    Resampler *resampler
    const Nesting *order
    double cycles, chunks


cdef Nesting nesting_of(const View *view) noexcept nogil:
    cdef Nesting order
    cdef int axis, count = sort_axes(order.axes, view.shape, view.strides, AXES)
    for axis in reversed(range(AXES)):
        if view.shape[axis] == 1:
            order.axes[count], count = axis, count + 1
    return order


cdef inline double sources_per_result(const Resampler *r, int axis) noexcept nogil:
    return <double>r.planes.views[SOURCE].shape[axis] / r.planes.views[RESULT].shape[axis]


cdef void order_passes(Resampler *r, const Nesting *order) noexcept nogil:
    """An inner axis may need transposing, so it runs while the block is smallest."""
    cdef int at, axis
    r.passes = 0
    for at in range(2 * AXES):
        axis = order.axes[AXES - 1 - at if at < AXES else at - AXES]
        if r.axes[axis].mode != NULL and (sources_per_result(r, axis) >= 1) == (at < AXES):
            r.sequence[r.passes], r.passes = axis, r.passes + 1


cdef double sources_of_step(const Resampler *r, int axis, int64_t results) noexcept nogil:
    """About the most that so many adjacent results read."""
    cdef const Axis *a = &r.axes[axis]
    cdef double sources = ceil((results - 1) * a.scale + a.width) + 1
    if not a.mode:
        return results
    if r.is_gradient:
        sources = ceil((results + a.width - 1) / a.scale) + 1 if a.scale else INFINITY
    return min(sources, <double>r.planes.views[SOURCE].shape[axis])


cdef int64_t cut_axis(Resampler *r, int axis, int64_t extent) noexcept nogil:
    """Sets an axis's steps so that a block has about `extent` results or sources on it, whichever
    are more. Returns the most that it can then have of either."""
    cdef int64_t results = r.blocks.size[axis]
    cdef int64_t step = <int64_t>(extent / max(sources_per_result(r, axis), 1.0) + 0.5)
    step = even_step(results, max(step, 1))
    r.blocks.step[axis] = step = min(round_up(step, 16), results) if step > 64 else step
    r.chunk_steps[axis] = <int64_t>min(sources_of_step(r, axis, step), 2.0 * extent)
    return max(step, r.chunk_steps[axis])


cdef void fit_blocks(Resampler *r, const Nesting *order, double most_cells) noexcept nogil:
    """Halves one axis at a time. Each time it takes the one whose cut adds the least work: the
    sources that two blocks both read, and the jumps between shorter runs in memory."""
    cdef int64_t extents[AXES]
    cdef double cells, harm, least
    cdef double growth = 1  # of the one pass that meets the larger array
    cdef int at, axis, best
    if r.passes:
        growth = sources_per_result(r, r.sequence[0])
        growth = max(growth, 1 / sources_per_result(r, r.sequence[r.passes - 1]), 1.0)
    for axis in range(AXES):
        extents[axis] = max(r.planes.views[SOURCE].shape[axis], r.blocks.size[axis])
        extents[axis] = min(extents[axis], <int64_t>(MOST_EXTENT if r.axes[axis].mode else MIB))
    while True:
        cells, least, best = 1, INFINITY, 0
        for at in range(AXES):
            axis = order.axes[at]
            cells *= cut_axis(r, axis, extents[axis])
            harm = JUMP_CELLS / cells
            if r.axes[axis].mode:
                harm += max(r.axes[axis].width - r.axes[axis].scale, 0.5) / (
                    extents[axis] * min(max(r.axes[axis].scale, 1e-3), 1.0)
                )
            if extents[axis] > 1 and axis != SPARE and harm <= least:
                least, best = harm, axis
        if cells <= most_cells and cells <= BLOCK_CELLS * growth:
            return
        extents[best] = ceil_div(extents[best], 2)


cdef Cut try_blocks(void *work, Sides *size, int threads) noexcept nogil:
    """The rows are a block's cells. The work grows with the sources that several blocks read."""
    cdef Cutting *c = <Cutting *>work
    cdef Resampler *r = c.resampler
    cdef double sources, chunks = 1, repeats = 1
    cdef int axis
    fit_blocks(r, c.order, size.rows)
    for axis in range(AXES):
        sources = sources_of_step(r, axis, r.blocks.step[axis])
        chunks *= ceil(sources / r.chunk_steps[axis])
        repeats *= max(sources / r.blocks.step[axis] / sources_per_result(r, axis), 1.0)
    r.reduction.blocks = r.planes.batches * count_boxes(&r.blocks, SAMPLE)
    r.reduction.sums_bytes = round_up(
        volume(r.blocks.step, SAMPLE) * r.blocks.size[SPARE] * r.kernels.itemsize, LINE
    )
    cdef Cut cut = cut_of(&r.reduction, size, threads, c.cycles * (1 + repeats) / 2)
    c.chunks = c.chunks or chunks
    cut.excess = 2 * (chunks > c.chunks)  # more chunks would change the order of the sums
    return cut


cdef double lay_out_blocks(Resampler *r, int threads) noexcept nogil:
    """Returns the workspace's bytes, which are enough for any strides."""
    cdef const View *source = &r.planes.views[SOURCE]
    cdef const View *result = &r.planes.views[RESULT]
    cdef double cycles = <double>r.planes.batches * (count_of(source) + count_of(result))
    r.nestings[SOURCE], r.nestings[RESULT] = nesting_of(source), nesting_of(result)
    cdef Cutting c = Cutting(r, &r.nestings[count_of(result) >= count_of(source)], cycles, 0)
    r.blocks = tiling_of(result, SAMPLE)
    order_passes(r, c.order)
    cdef double widest = 0, cells = r.planes.batches
    cdef int axis
    for axis in range(AXES):
        cells *= max(source.shape[axis], result.shape[axis])
    cells = min(max(cells / FEWEST_BLOCKS, min(cells, <double>BLOCK_CELLS)), <double>MOST_CELLS)
    r.stage_bytes = round_up(<int64_t>cells * r.kernels.itemsize, LINE)
    cdef int64_t used = STAGES * r.stage_bytes, state = round_up(3 * sizeof(Table), LINE)
    for axis in range(Z, X + 1):
        r.extents[axis] = clip(max(source.shape[axis], result.shape[axis]), 1, 2 * MOST_EXTENT)
        r.lists_at[axis] = claim(&used, table_bytes(r.extents[axis] if r.axes[axis].mode else 0))
        widest = max(widest, r.axes[axis].width if r.axes[axis].mode else 0)

    cdef Sides size = Sides(<int64_t>cells, 1, 1, 1), unit = Sides(FEWEST_CELLS, 1, 1, 1)
    cdef Reduction *sums = &r.reduction
    sums[0] = Reduction(1, 1, 1, 1, 1, 0, state + used, state)
    try_blocks(&c, &size, 1)
    sums.chunks = sums.slabs = size.slabs = choose_slabs(
        cycles, sums.blocks, <int64_t>min(c.chunks, SLAB_BYTES // sums.sums_bytes // sums.blocks)
    )
    if c.chunks > 1 or widest > MOST_OVERLAP:  # then the order of the sums follows the blocks
        unit.rows = size.rows
    threads = threads_for(threads, cycles)
    cut_work(try_blocks, &c, &size, unit, threads)
    cdef double slab_bytes = (threads + 1.0) * SLAB_BYTES if cycles > BLOCK_CELLS else 0
    return <double>threads * (sums.scratch_bytes + r.stage_bytes) + slab_bytes
