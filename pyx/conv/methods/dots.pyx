# The direct algorithm as dot products, for very few columns and no padding.
#
# The lanes hold terms, and both operands are read where they lie. Packing the larger one would
# cost more than its one or two products.

from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.boxes cimport fit_axis, fit_boxes, volume
from pyx.base.copy cimport Loops, Walk, nest_loops, start_walk, step_walk
from pyx.base.cutter cimport Sides
from pyx.base.dtypes cimport itemsize_of
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, clip, round_up
from pyx.base.view cimport COLUMN, ROW, TERM, X, Z, View, c_order, count_of, packed, subsample
from pyx.conv.correlation cimport Correlation, keep_cells_met
from pyx.conv.method cimport (
    NO_PASS, Block, Job, Layout, Limits, Method, chunk_of, limits_of, move_cycles, reserve,
    state_in,
)
from pyx.conv.methods.exchanged cimport exchange_operands
from pyx.conv.patch cimport lies_inside
from pyx.conv.product cimport fill_offsets
from pyx.headers cimport DOT_ROWS, Dots


cdef enum:
    CHUNK_TERMS = 4096  # each lane sums its own part of them


cdef void make_larger_the_source(Correlation *c) noexcept nogil:
    """The bias's ones, which may have another dtype, always become the filter."""
    if c.result.shape[COLUMN] > c.result.shape[ROW] or c.source.dtype != c.filter.dtype:
        exchange_operands(c)


cdef int64_t run_length(const Correlation *c) noexcept nogil:
    """Returns how many terms are adjacent in the source, and adjacent or the same in the filter."""
    cdef int64_t length = 0, size = itemsize_of(c.source.dtype)
    cdef int64_t filter_size = itemsize_of(c.filter.dtype)
    cdef int axis
    for axis in range(TERM, X + 1):
        if c.source.strides[axis] == size and c.filter.strides[axis] in (0, filter_size):
            length = max(length, c.filter.shape[axis] if c.filter_step[axis] == 1 else 1)
    return length


cdef bint takes_dots(const Correlation *c) noexcept nogil:
    return lies_inside(c) and run_length(c) >= c.kernels.lanes


cdef Limits cut_dots_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    fit_boxes(&layout.chunks, TERM, CHUNK_TERMS)
    cdef int64_t row_bytes = c.kernels.itemsize * volume(layout.chunks.step, TERM)
    cdef int64_t rows = tuning().bytes.panel // row_bytes
    cdef Sides most = Sides(clip(rows, 8 * DOT_ROWS, 1024), 16, 1, 1)
    return limits_of(most, most, Sides(DOT_ROWS, 16, 1, 1))


cdef double lay_out_dots(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef int64_t length = run_length(c), itemsize = c.kernels.itemsize
    fit_axis(&layout.blocks, COLUMN, size.columns)
    fit_boxes(&layout.blocks, ROW, size.rows)
    layout.reduction.sums_bytes = round_up(volume(layout.blocks.step, COLUMN) * itemsize, LINE)
    reserve(layout, volume(layout.blocks.step, ROW) * sizeof(int64_t))
    cdef double runs = <double>count_of(&c.result) * (volume(c.filter.shape, TERM) // length)
    return count_of(&c.source) * itemsize * tuning().cycles.copied_byte / 2 + runs * (
        ceil_div(length, c.kernels.lanes) * tuning().cycles.shifted_load + tuning().cycles.dot
    ) + move_cycles(c, &c.result, count_of(&c.result), X, c.kernels.lanes)


cdef void sum_dots(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef int64_t number, column, itemsize = job.whole.kernels.itemsize
    cdef int64_t size = itemsize_of(job.whole.source.dtype)
    cdef Correlation chunk
    cdef Loops loops
    cdef Walk walk
    cdef Dots dots
    cdef View rows = block.part.source
    cdef int axis
    for axis in range(Z, X + 1):
        subsample(&rows, axis, 0, block.part.result.shape[axis], block.part.result_step[axis])
    fill_offsets(<int64_t *>state_in(scratch), block.part.result.shape, rows.strides)
    dots.rows, dots.count = <int64_t *>state_in(scratch), volume(block.part.result.shape, ROW)
    dots.dtype, dots.filter_dtype = job.whole.source.dtype, job.whole.filter.dtype
    memset(sums, 0, job.layout.reduction.sums_bytes)
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        for axis in range(Z, X + 1):
            keep_cells_met(&chunk, axis)
        chunk.source.shape[ROW] = 1
        nest_loops(&loops, &chunk.source, &chunk.filter)
        dots.length, dots.repeats = 1, loops.other[loops.count - 1] == 0
        if loops.lead[loops.count - 1] == size and loops.other[loops.count - 1] in (0, size):
            loops.count -= 1
            dots.length = loops.shape[loops.count]
        walk = start_walk()
        while step_walk(&walk, &loops, loops.count):
            for column in range(chunk.result.shape[COLUMN]):
                dots.source = chunk.source.data + walk.lead
                dots.filter = chunk.filter.data + walk.other + column * chunk.filter.strides[COLUMN]
                dots.sums = sums + column * dots.count * itemsize
                chunk.kernels.add_dots(&dots)


cdef View view_dots(const Job *job, const Block *block, char *sums) noexcept nogil:
    """The sums are [column][row][i]."""
    return packed(block.part.result, c_order(X), job.whole.kernels.dtype, sums)


cdef public Method dots_row() noexcept nogil:
    return Method(
        name="dots", algorithm=GRADOPS_DIRECT, takes_phases=True, takes_prepared=False,
        restate=make_larger_the_source, applies=takes_dots, cut_chunks=cut_dots_chunks,
        lay_out=lay_out_dots, pack=NULL, sum_chunks=sum_dots, view_sums=view_dots, view_powers=NULL,
        mends=NO_PASS,
    )
