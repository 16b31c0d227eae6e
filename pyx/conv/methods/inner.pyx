# Winograd's inner product, for CPUs whose adders are idle in a matrix product.
#
# Two terms p and q of a row a and a column b take one multiplication and two additions:
#
#   (a[p] + b[q]) * (a[q] + b[p]) = a[p] * b[p] + a[q] * b[q] + a[p] * a[q] + b[p] * b[q]
#
# The last two products belong to the row alone or to the column alone. Their sums are the two
# excesses, which are found while packing and taken off at the end. Every third term is multiplied
# plainly, so that the adders and the multipliers have the same work.
#
# Adding a row to a column loses the bits of the smaller. So each row and column of a chunk is first
# balanced: it is divided by a power of two, its unit. A sum's noise then follows the product of two
# units, and mending.pyx redoes the results that are small beside that.

from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_WINOGRAD
from pyx.base.boxes cimport count_boxes, fit_boxes, volume
from pyx.base.call cimport room_for
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport ceil_div, odd_lines, prefetch_far, round_up
from pyx.base.view cimport COLUMN, ROW, SAMPLE, TERM, X, count_of
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport (
    NO_PASS, Block, Job, Layout, Limits, Method, Powers, chunk_of, move_cycles, plain_powers,
    reserve,
)
from pyx.conv.methods.direct cimport (
    Direct, load_source, look_ahead_from, pack_direct, view_direct,
)
from pyx.conv.methods.direct_plan cimport (
    direct_limits, lay_out_scratch, overhead_cycles, size_blocks,
)
from pyx.conv.packing cimport count_packings, panels_for
from pyx.conv.patch cimport lies_inside
from pyx.conv.product cimport (
    Lookahead, Matrix, copy_matrix, matrix_in_place, pace_lookahead, take_lines,
)
from pyx.headers cimport BALANCED_ROWS, Balance, Costs, InnerTile, Kernels, Strip


cdef enum:
    CHUNK_TERMS = 192  # so that a strip and a panel fit the first cache
    BLOCK_ROWS = 256
    COLUMN_BYTES = 2048  # in a block
    SMALL_SIDE = 128  # of a block
    ROUNDINGS = 1280  # the noise stays under 12 of them

cdef struct Inner:
    Direct direct
    int64_t matrix_stride  # between the terms of the copied source
    int64_t powers_at  # in a block's sums
    int64_t matrix_at, strip_at  # in a thread's scratch


cdef void pack_inner(
    const Job *job, const Correlation *chunk, char *panels, char *scratch
) noexcept nogil:
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef int64_t vector, column, columns = chunk.filter.shape[COLUMN]
    cdef char *first
    pack_direct(job, chunk, panels, scratch)
    for vector in range(round_up(columns, own.panel_lanes) // chunk.kernels.lanes):
        column = vector * chunk.kernels.lanes
        first = panels + column // own.panel_lanes * job.layout.filter.panel_stride
        first += column % own.panel_lanes * chunk.kernels.itemsize
        balance(chunk, first, own.term_stride, first, own.term_stride, columns - column)


cdef void balance(
    const Correlation *chunk, char *to, int64_t to_stride, const char *from_, int64_t from_stride,
    int64_t lanes,
) noexcept nogil:
    cdef Balance one = Balance(
        to, from_, to_stride, from_stride, volume(chunk.filter.shape, TERM), lanes
    )
    chunk.kernels.balance(&one)


cdef void multiply_chunk(
    const Job *job, const Correlation *chunk, InnerTile tile, Lookahead *ahead, char *scratch
) noexcept nogil:
    """A strip of the copied source is balanced, and stays in the cache while the panels go by."""
    cdef const Inner *own = <const Inner *>job.layout.room
    cdef const Kernels *kernels = chunk.kernels
    cdef int64_t rows = volume(chunk.result.shape, ROW), itemsize = kernels.itemsize
    cdef int64_t panels = ceil_div(chunk.result.shape[COLUMN], own.direct.panel_lanes)
    cdef int64_t first = 0, row, panel, line
    cdef char *strip = scratch + own.strip_at
    cdef InnerTile one = tile
    cdef Strip lines
    pace_lookahead(ahead, ceil_div(rows, BALANCED_ROWS) * panels)
    while first < rows:
        row = 0
        while row < BALANCED_ROWS:
            balance(
                chunk, strip + row * itemsize, BALANCED_ROWS * itemsize,
                scratch + own.matrix_at + (first + row) * itemsize, own.matrix_stride,
                rows - first - row,
            )
            row += kernels.lanes
        for panel in range(panels):
            take_lines(&lines, ahead)
            for line in range(lines.ahead_count):
                prefetch_far(lines.ahead + lines.ahead_offsets[line])
            one.filter, row = tile.filter + panel * job.layout.filter.panel_stride, 0
            while row < min(rows - first, <int64_t>BALANCED_ROWS):
                one.source = strip + row * itemsize
                one.sums = tile.sums + (first + row) * tile.sums_stride
                one.sums += panel * own.direct.term_stride
                kernels.inner_tile(&one)
                row += kernels.inner_rows
        first += BALANCED_ROWS


cdef void sum_inner(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Inner *own = <const Inner *>job.layout.room
    cdef InnerTile tile
    cdef Correlation chunk
    cdef Matrix source
    cdef int64_t number
    tile.sums, tile.sums_stride, tile.powers = sums, own.direct.sums_stride, own.powers_at
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        tile.filter = panels_for(job, block, number, scratch)
        tile.terms, tile.overwrites = volume(chunk.filter.shape, TERM), number == first
        if lies_inside(&chunk):
            source = matrix_in_place(&chunk)
        else:
            source = load_source(&own.direct, &chunk, scratch)
        copy_matrix(
            &chunk, &source, scratch + own.matrix_at, chunk.kernels.itemsize, own.matrix_stride
        )
        multiply_chunk(
            job, &chunk, tile, look_ahead_from(job, block, number, first, end, scratch), scratch
        )


cdef Powers view_inner_powers(const Job *job, const Block *block, char *sums) noexcept nogil:
    sums += (<const Inner *>job.layout.room).powers_at
    return plain_powers(view_direct(job, block, sums), COLUMN, ROUNDINGS)


cdef Limits cut_inner_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    cdef Direct *own = &(<Inner *>room_for(layout.room, sizeof(Inner))).direct
    own.lane_axis, own.column_stride, own.pass_terms = COLUMN, c.kernels.itemsize, CHUNK_TERMS
    own.panel_lanes, own.filter_stride = c.kernels.inner_vectors * c.kernels.lanes, 0
    own.term_stride = own.panel_lanes * c.kernels.itemsize
    fit_boxes(&layout.chunks, TERM, CHUNK_TERMS)
    return direct_limits(
        layout, Sides(BLOCK_ROWS, COLUMN_BYTES // c.kernels.itemsize, 1, 1),
        Sides(SMALL_SIDE, SMALL_SIDE, 1, 1), Sides(1, own.panel_lanes, 1, 1),
    )


cdef double lay_out_inner(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    """A tile is always whole, so the sums have room for spare rows and columns."""
    cdef Inner *own = <Inner *>layout.room
    size_blocks(layout, c, size)
    cdef int64_t rows = round_up(volume(layout.blocks.step, ROW), BALANCED_ROWS)
    cdef int64_t panels = ceil_div(layout.blocks.step[COLUMN], own.direct.panel_lanes)
    own.direct.sums_stride = odd_lines(panels * own.direct.term_stride)
    own.matrix_stride = odd_lines(rows * c.kernels.itemsize)
    own.powers_at = rows * own.direct.sums_stride
    layout.reduction.sums_bytes = 2 * own.powers_at
    # The excesses and the units follow a balanced operand as two more terms.
    cdef int64_t terms = volume(layout.chunks.step, TERM) + 2
    lay_out_scratch(layout, c, own.direct.panel_lanes, terms)
    own.matrix_at = reserve(layout, terms * own.matrix_stride)
    own.strip_at = reserve(layout, terms * BALANCED_ROWS * c.kernels.itemsize)
    return estimate_inner(layout, c)


cdef double estimate_inner(const Layout *layout, const Correlation *c) noexcept nogil:
    cdef const Costs *cost = &tuning().cycles
    cdef const Kernels *kernels = c.kernels
    cdef const Inner *own = <const Inner *>layout.room
    cdef double blocks = count_boxes(&layout.blocks, SAMPLE), terms = volume(c.filter.shape, TERM)
    cdef int64_t rows = round_up(volume(layout.blocks.step, ROW), kernels.inner_rows)
    cdef int64_t columns = round_up(layout.blocks.step[COLUMN], own.direct.panel_lanes)
    cdef double vectors = blocks * rows * columns / kernels.lanes, copied = blocks * rows * terms
    cdef double balanced = copied + count_of(&c.filter) * count_packings(layout, c)
    cdef double chunks = count_boxes(&layout.chunks, TERM)
    cdef int row_axis = X if c.result.shape[X] > 1 else ROW
    return (
        vectors * (terms * cost.inner_term + (chunks + 3) * cost.point_vector)
        + balanced / kernels.lanes * cost.point_vector
        + move_cycles(c, &c.source, copied, row_axis, rows) + overhead_cycles(layout, c)
        + (0 if lies_inside(c) else blocks * chunks * own.direct.patch.size * cost.copied_byte)
    )


cdef public Method inner_product_row() noexcept nogil:
    return Method(
        name="inner product", algorithm=GRADOPS_WINOGRAD, takes_phases=True, takes_prepared=False,
        restate=NULL, applies=NULL, cut_chunks=cut_inner_chunks, lay_out=lay_out_inner,
        pack=pack_inner, sum_chunks=sum_inner, view_sums=view_direct,
        view_powers=view_inner_powers, mends=NO_PASS,
    )
