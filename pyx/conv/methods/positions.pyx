# The direct algorithm with neighbouring results in the lanes, for planes of few channels.
#
# Nothing is transposed. The patch of each term is read as one long row, border and all, so every
# tap is one offset into it, and the sums that fall on the border are dropped. An axis with a
# stride, or with more border than results, gets a copy of the patch for each tap instead.

from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.boxes cimport count_boxes, fit_axis, fit_boxes, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, odd_lines, round_up
from pyx.base.view cimport (
    AXES, COLUMN, GROUP, ROW, SAMPLE, SPARE, TERM, View, X, Z, count_of, scalar_view,
)
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport (
    EVERY_PASS, Block, Job, Layout, Limits, Method, chunk_of, limits_of, move_cycles, reserve,
    start_scratch, state_in,
)
from pyx.conv.patch cimport EVERY_CELL, RUN_PER_FILTER, Patch, PatchAxis, PatchState, load_patch
from pyx.conv.product cimport fill_offsets
from pyx.headers cimport POSITION_VECTORS, TILE_ROWS, Costs, Kernels, Strip


cdef enum:
    CHUNK_TERMS = 512  # the most that are summed in registers
    CHUNK_COPIES = 64  # of the patch, for its terms and taps
    COLUMNS = 48  # in a block
    FEWEST_ROWS = 256
    MOST_BORDER = 4096  # cells

cdef struct Positions:
    Patch patch
    int64_t sums_stride  # between columns
    int64_t patch_at, filter_at, terms_at  # in a thread's scratch


cdef inline bint needs_copies(const Correlation *c, int axis, int64_t taps) noexcept nogil:
    cdef int64_t reach = (taps - 1) * c.filter_step[axis]
    if c.result_step[axis] > 1 or reach > c.result.shape[axis] or c.filter_step[axis] > FEWEST_ROWS:
        return True
    # A dilation across long rows would fill the cache with cells between the taps.
    return c.filter_step[axis] > 1 and axis < X and reach * c.result.shape[X] > MOST_BORDER


cdef Limits cut_positions_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    cdef int64_t terms = CHUNK_TERMS, copies = CHUNK_COPIES
    cdef int axis
    for axis in range(X, TERM - 1, -1):
        fit_axis(&layout.chunks, axis, terms)
        if axis == TERM or needs_copies(c, axis, layout.chunks.step[axis]):
            fit_axis(&layout.chunks, axis, min(terms, copies))
            copies //= layout.chunks.step[axis]
        terms //= layout.chunks.step[axis]
    fit_axis(&layout.blocks, COLUMN, COLUMNS)
    cdef Sides most = Sides(tuning().bytes.patch // c.kernels.itemsize // 2, 1, 1, 1)
    return limits_of(most, Sides(FEWEST_ROWS, 1, 1, 1), Sides(1, 1, 1, 1))


cdef void size_blocks(
    Positions *own, Layout *layout, const Correlation *c, int64_t rows
) noexcept nogil:
    cdef const Kernels *kernels = c.kernels
    cdef const int64_t *taps = &layout.chunks.step[0]
    cdef Patch *patch = &own.patch
    cdef int64_t cells[AXES]
    cdef int axis
    fit_boxes(&layout.blocks, ROW, rows)
    patch.view, patch.lanes = scalar_view(NULL, kernels.dtype), 0
    cells[ROW] = layout.blocks.step[ROW]
    for axis in range(Z, X + 1):
        cells[axis] = layout.blocks.step[axis]
        patch.axes[axis] = PatchAxis(RUN_PER_FILTER, cells[axis], c.result_step[axis], 1, 0)
        if not needs_copies(c, axis, taps[axis]):
            cells[axis] += (taps[axis] - 1) * c.filter_step[axis]
            patch.axes[axis] = PatchAxis(EVERY_CELL, cells[axis], 1, 1, c.filter_step[axis])
    cdef int64_t size = pack_box(&patch.view, cells, ROW, kernels.itemsize)
    own.sums_stride = odd_lines(size + POSITION_VECTORS * LINE)
    layout.reduction.sums_bytes = layout.blocks.step[COLUMN] * own.sums_stride
    for axis in range(X, Z - 1, -1):
        if patch.axes[axis].packing == RUN_PER_FILTER:
            patch.axes[axis].filter_pitch = size // patch.view.strides[axis]
            size *= taps[axis]
    patch.view.strides[TERM] = odd_lines(size)
    patch.size = taps[TERM] * patch.view.strides[TERM] + POSITION_VECTORS * LINE


cdef int64_t count_vectors(
    const Positions *own, const Kernels *kernels, const int64_t *results
) noexcept nogil:
    """Returns the length of the long row, from a block's first result to its last."""
    cdef int64_t length = own.patch.view.strides[X]
    cdef int axis
    for axis in range(ROW, X + 1):
        length += (results[axis] - 1) * own.patch.view.strides[axis]
    return round_up(ceil_div(length, kernels.lanes * kernels.itemsize), POSITION_VECTORS)


cdef double estimate_positions(const Layout *layout, const Correlation *c) noexcept nogil:
    cdef const Positions *own = <const Positions *>layout.room
    cdef const Kernels *kernels = c.kernels
    cdef Costs cost = tuning().cycles
    cdef int64_t columns = layout.blocks.step[COLUMN], terms = volume(layout.chunks.step, TERM)
    cdef double vectors = count_vectors(own, kernels, layout.blocks.step)
    cdef double per_vector = terms * max(
        columns * cost.multiply_add, ceil_div(columns, TILE_ROWS) * cost.shifted_load
    ) + columns * cost.tile / 24
    cdef double cells = own.patch.size // kernels.itemsize
    cdef double copies = max(
        cells * kernels.itemsize / own.sums_stride / layout.chunks.step[TERM], 1
    )
    cdef int64_t across = layout.blocks.step[X]
    cdef int64_t lanes = across if c.result_step[X] <= 2 else 1  # a stride of 2 takes shuffles
    cdef double stores = move_cycles(c, &c.result, count_of(&c.result), X, across)
    if 0 < c.result.strides[GROUP] < LINE:  # the blocks of several threads then share cache lines
        stores *= 3
    return <double>count_boxes(&layout.blocks, SAMPLE) * count_boxes(&layout.chunks, TERM) * (
        vectors * per_vector + cost.chunk * (1 + copies / 5)
        + move_cycles(c, &c.source, cells, X if c.result_step[X] == 1 else SPARE, lanes)
        + move_cycles(c, &c.filter, columns * terms, COLUMN, columns)
    ) + stores


cdef double lay_out_positions(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef Positions *own = <Positions *>room_for(layout.room, sizeof(Positions))
    cdef int64_t terms = volume(layout.chunks.step, TERM)
    size_blocks(own, layout, c, size.rows)
    size.rows = volume(layout.blocks.step, ROW)
    layout.excess = <double>own.patch.size / tuning().bytes.largest_patch
    if size.rows > FEWEST_ROWS:
        layout.excess = own.patch.size + layout.reduction.sums_bytes
        layout.excess /= tuning().bytes.patch
    start_scratch(layout, sizeof(PatchState))
    own.patch_at = reserve(layout, own.patch.size)
    own.filter_at = reserve(layout, layout.blocks.step[COLUMN] * terms * c.kernels.itemsize)
    own.terms_at = reserve(layout, terms * sizeof(int64_t))
    return estimate_positions(layout, c)


cdef void sum_positions(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Positions *own = <const Positions *>job.layout.room
    cdef const Kernels *kernels = job.whole.kernels
    cdef View taps = own.patch.view, packed = scalar_view(scratch + own.filter_at, kernels.dtype)
    cdef int axis
    for axis in range(Z, X + 1):
        taps.strides[axis] *= own.patch.axes[axis].filter_pitch
    cdef Strip rows
    rows.source, rows.terms = scratch + own.patch_at, <int64_t *>(scratch + own.terms_at)
    rows.filter, rows.sums, rows.sums_stride = packed.data, sums, own.sums_stride
    rows.row_count = block.part.result.shape[COLUMN]
    rows.vectors = count_vectors(own, kernels, block.part.result.shape)

    cdef Correlation chunk
    cdef int64_t number
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        load_patch(&own.patch, <PatchState *>state_in(scratch), scratch + own.patch_at, &chunk)
        packed.strides[COLUMN] = kernels.itemsize
        pack_box(&packed, chunk.filter.shape, TERM, rows.row_count * kernels.itemsize)
        load_view(kernels, &packed, &chunk.filter)
        fill_offsets(rows.terms, chunk.filter.shape, taps.strides)
        rows.term_count, rows.epilogue.overwrite = volume(chunk.filter.shape, TERM), number == first
        kernels.multiply_long_rows(&rows)


cdef View view_positions(const Job *job, const Block *block, char *sums) noexcept nogil:
    """Each column's sums lie as the source does in a patch."""
    cdef const Positions *own = <const Positions *>job.layout.room
    cdef View view = own.patch.view
    view.data, view.strides[COLUMN] = sums, own.sums_stride
    return view


cdef public Method positions_row() noexcept nogil:
    return Method(
        name="positions", algorithm=GRADOPS_DIRECT, takes_phases=True, takes_prepared=False,
        restate=NULL, applies=NULL, cut_chunks=cut_positions_chunks, lay_out=lay_out_positions,
        pack=NULL, sum_chunks=sum_positions, view_sums=view_positions, view_powers=NULL,
        mends=EVERY_PASS,
    )
