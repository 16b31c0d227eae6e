# The direct algorithm as dot products, for very few columns and no padding.
#
# The lanes hold terms, and both operands are read where they lie. Packing the larger one would
# cost more than its one or two products.

from libc.math cimport INFINITY
from libc.string cimport memset

from pyx.base.boxes cimport count_boxes, fit_axis, fit_boxes, pack_box, volume
from pyx.base.copy cimport Loops, Walk, nest_loops, start_walk, step_walk
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport KIB, LINE, ceil_div, clip, round_up
from pyx.base.reduction cimport choose_slabs
from pyx.base.view cimport COLUMN, ROW, SAMPLE, TERM, X, Z, count_of, scalar_view, subsample
from pyx.conv.method cimport move_cycles, take_chunk
from pyx.conv.methods.direct_plan cimport takes_exchanged
from pyx.conv.patch cimport Windows, lies_inside, windows_of
from pyx.conv.product cimport fill_offsets
from pyx.headers cimport DOT_ROWS, Dots


cdef enum:
    CHUNK_TERMS = 4096  # of which each lane sums its part
    BLOCK_BYTES = 128 * KIB  # of the source, in a chunk
    SPAN = 64


cdef bint takes_dots(Correlation *c) noexcept nogil:
    """In a plain product, the larger operand becomes the source."""
    cdef Windows windows = windows_of(c)
    if not (
        c.source.dtype == c.filter.dtype == c.kernels.dtype and lies_inside(&c.source, &windows)
    ):
        return False
    if c.result.shape[COLUMN] > c.result.shape[ROW]:
        takes_exchanged(c)
    return True


cdef double estimate_dots(const Correlation *c) noexcept nogil:
    cdef int64_t length = 0, size = c.kernels.itemsize
    cdef int axis
    for axis in range(TERM, X + 1):
        if c.source.strides[axis] == size and c.filter.strides[axis] in (0, size):
            length = max(length, c.filter.shape[axis] if c.filter_step[axis] == 1 else 1)
    if length < c.kernels.lanes:
        return INFINITY
    cdef double runs = <double>count_of(&c.result) * (volume(c.filter.shape, TERM) // length)
    return count_of(&c.source) * size * tuning().cycles.copied_byte / 2 + runs * (
        ceil_div(length, c.kernels.lanes) * tuning().cycles.shifted_load + tuning().cycles.dot
    ) + move_cycles(c, &c.result, count_of(&c.result), X, c.kernels.lanes)


cdef void lay_out_dots(
    Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    fit_boxes(&layout.chunks, TERM, CHUNK_TERMS)
    fit_axis(&layout.blocks, COLUMN, 16)
    cdef int64_t rows = BLOCK_BYTES // c.kernels.itemsize // volume(layout.chunks.step, TERM)
    fit_boxes(&layout.blocks, ROW, clip(rows, 8 * DOT_ROWS, 1024))
    layout.reduction.sums_bytes = round_up(
        volume(layout.blocks.step, COLUMN) * c.kernels.itemsize, LINE
    )
    cdef int64_t blocks = count_boxes(&layout.blocks, SAMPLE)
    layout.reduction.slabs = choose_slabs(
        cycles, blocks, count_boxes(&layout.chunks, TERM),
        <double>blocks * layout.reduction.sums_bytes,
    )
    layout.span, layout.state_bytes = SPAN, 0
    layout.reduction.scratch_bytes = round_up(
        volume(layout.blocks.step, ROW) * sizeof(int64_t), LINE
    )


cdef void sum_dots(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef int64_t number, column, itemsize = job.whole.kernels.itemsize
    cdef Correlation chunk
    cdef Loops loops
    cdef Walk walk
    cdef Dots dots
    cdef View rows = block.part.source
    cdef int axis
    for axis in range(Z, X + 1):
        subsample(&rows, axis, 0, block.part.result.shape[axis], block.part.result_step[axis])
    fill_offsets(<int64_t *>scratch, block.part.result.shape, rows.strides)
    dots.rows, dots.count = <int64_t *>scratch, volume(block.part.result.shape, ROW)
    memset(sums, 0, job.layout.reduction.sums_bytes)
    for number in range(first, end):
        take_chunk(&chunk, job, block, number)
        for axis in range(Z, X + 1):
            subsample(
                &chunk.source, axis, chunk.origin[axis], chunk.filter.shape[axis],
                chunk.filter_step[axis],
            )
        chunk.source.shape[ROW] = 1
        nest_loops(&loops, &chunk.source, &chunk.filter)
        dots.length, dots.repeats = 1, loops.other[loops.count - 1] == 0
        if loops.lead[loops.count - 1] == itemsize and loops.other[loops.count - 1] in (
            0, itemsize
        ):
            loops.count -= 1
            dots.length = loops.shape[loops.count]
        walk = start_walk()
        while True:
            for column in range(chunk.result.shape[COLUMN]):
                dots.source = chunk.source.data + walk.lead
                dots.filter = chunk.filter.data + walk.other + column * chunk.filter.strides[COLUMN]
                dots.sums = sums + column * dots.count * itemsize
                chunk.kernels.add_dots(&dots)
            if not step_walk(&walk, &loops, loops.count):
                break


cdef View view_dots(const Job *job, const Block *block, char *sums) noexcept nogil:
    """Sums are [column][row]."""
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    view.strides[COLUMN] = pack_box(&view, block.part.result.shape, ROW, job.whole.kernels.itemsize)
    return view
