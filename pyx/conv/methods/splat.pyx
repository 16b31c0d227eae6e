# Splatting: the direct algorithm from the source's side. Each source cell is multiplied by all the
# taps, as the columns of one matrix product. Each product is then added to its own result.
#
# So no zero is multiplied, neither of the border nor between strided cells, and the taps fill the
# lanes where columns are few. A block takes the source cells that reach it, and its sums have a
# margin for what they spill. Each result gets its addends in the order of the source's cells,
# whatever the blocks are.

from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.boxes cimport (
    Box, Tiling, box_at, count_boxes, crop_to_box, fit_axis, fit_boxes, pack_box, tiling_of, volume,
)
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view
from pyx.base.cutter cimport Sides
from pyx.base.dtypes cimport itemsize_of
from pyx.base.isa cimport piece_lanes, tuning
from pyx.base.numbers cimport KIB, LINE, MIB, ceil_div, clip, magnitude, odd_lines, round_up
from pyx.base.view cimport (
    AXES, COLUMN, ROW, SAMPLE, SPARE, TERM, View, X, Z, cells_of, count_of, crop, scalar_view,
    set_axis, subsample,
)
from pyx.conv.correlation cimport Correlation, last_source_cell
from pyx.conv.method cimport (
    NO_PASS, Block, Job, Layout, Limits, Method, chunk_of, limits_of, move_cycles, reserve,
    start_scratch,
)
from pyx.conv.packing cimport count_packings, lay_out_filter, panels_for
from pyx.conv.product cimport fill_offsets, multiply, new_strip, product_cycles, repeat_evenly
from pyx.headers cimport Costs, Kernels, Runs, Strip


cdef enum:
    CHUNK_TERMS = 512
    PRODUCT_BYTES = 2 * KIB  # of one source cell in a chunk
    FEWEST_COLUMNS = 64  # in a block, however many taps there are
    PIECE_CELLS = 192  # of the source, copied at a time
    BATCH_CELLS = 12  # whose products stay in the first cache until they are added
    MOST_REACH = 4096  # results that a chunk's taps span, on all axes together

cdef struct Splat:
    int64_t margins[AXES]  # before a block's results
    View sums
    int64_t term_stride  # of the packed filter
    int64_t source_at, products_at, offsets_at  # in a thread's scratch


cdef bint takes_splat(const Correlation *c) noexcept nogil:
    cdef int axis
    for axis in range(Z, X + 1):
        if c.result_step[axis] > 1 and c.result.shape[axis] > 1:
            return False
    return cells_of(&c.filter) > 1


cdef inline int64_t reach_of(const Correlation *c, int axis, int64_t taps) noexcept nogil:
    return (taps - 1) * c.filter_step[axis]


cdef Limits cut_splat_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    """Also sets the most columns in a block."""
    cdef int64_t most = PRODUCT_BYTES // c.kernels.itemsize, room = MOST_REACH, taps
    cdef int axis
    fit_axis(&layout.blocks, COLUMN, max(most // cells_of(&c.filter), <int64_t>FEWEST_COLUMNS))
    if c.result.shape[COLUMN] < piece_lanes(c.kernels) and c.filter.shape[X] >= c.kernels.lanes:
        layout.blocks.step[COLUMN] = 1  # vectors could not transpose so few columns
    most //= layout.blocks.step[COLUMN]
    for axis in range(X, Z - 1, -1):
        fit_axis(&layout.chunks, axis, min(most, ceil_div(room, c.filter_step[axis])))
        taps = layout.chunks.step[axis]
        most, room = most // taps, room // (reach_of(c, axis, taps) + 1)
    fit_axis(&layout.chunks, TERM, CHUNK_TERMS)
    cdef Sides one = Sides(1, 1, 1, 1)
    return limits_of(Sides(first_rows(layout, c), 1, 1, 1), one, one)


cdef void size_blocks(
    Splat *own, Layout *layout, const Correlation *c, int64_t rows
) noexcept nogil:
    """Along an axis that no block cuts, the margins are only as wide as the padding."""
    cdef View *sums = &own.sums
    cdef int64_t reach, after
    cdef int axis
    fit_boxes(&layout.blocks, ROW, rows)
    sums[0] = scalar_view(NULL, c.kernels.dtype)
    sums.shape[ROW] = layout.blocks.step[ROW]
    set_axis(sums, COLUMN, layout.blocks.step[COLUMN], c.kernels.itemsize)
    for axis in range(Z, X + 1):
        reach = own.margins[axis] = after = reach_of(c, axis, layout.chunks.step[axis])
        if layout.blocks.step[axis] == c.result.shape[axis]:
            own.margins[axis] = clip(
                c.origin[axis] + reach_of(c, axis, c.filter.shape[axis]), 0, reach
            )
            after = clip(
                last_source_cell(c, axis) - c.origin[axis] - c.result.shape[axis] + 1, 0, reach
            )
        sums.shape[axis] = own.margins[axis] + layout.blocks.step[axis] + after
    layout.reduction.sums_bytes = round_up(
        pack_box(sums, sums.shape, ROW, layout.blocks.step[COLUMN] * c.kernels.itemsize), LINE
    )
    own.term_stride = odd_lines(volume(layout.chunks.step, Z) * sums.strides[X])
    start_scratch(layout, 0)
    cdef int64_t panel_bytes = layout.chunks.step[TERM] * own.term_stride
    lay_out_filter(layout, c, sums.shape[COLUMN], panel_bytes, tuning().bytes.kept)
    layout.filter.has_spare_lanes = c.result.shape[COLUMN] % c.kernels.lanes != 0 or (
        sums.shape[COLUMN] % c.kernels.lanes != 0
    )


cdef int64_t first_rows(const Layout *layout, const Correlation *c) noexcept nogil:
    """Returns the results of the largest block. They fill the cache, or are more if neighbouring
    blocks would otherwise share most of their source cells."""
    cdef int64_t row_bytes = layout.blocks.step[COLUMN] * c.kernels.itemsize
    cdef int64_t rows = PIECE_CELLS // 2, inner = 1
    cdef int axis
    for axis in range(Z, X + 1):
        rows = min(rows * min(c.source_step[axis], <int64_t>MIB), <int64_t>MIB)
    rows = max(rows, tuning().bytes.patch // row_bytes)
    for axis in range(X, Z - 1, -1):
        rows = max(rows, inner * min(
            8 * reach_of(c, axis, layout.chunks.step[axis]), c.result.shape[axis]
        ))
        inner *= c.result.shape[axis]
    return min(rows, tuning().bytes.largest_patch // row_bytes)


cdef inline int64_t run_taps(const Correlation *c, int64_t taps) noexcept nogil:
    """Returns how many of the taps along X go to adjacent results."""
    return taps if c.filter_step[X] == 1 else 1


cdef double estimate_splat(const Layout *layout, const Correlation *c) noexcept nogil:
    cdef const Kernels *kernels = c.kernels
    cdef double cells = layout.blocks.step[ROW]  # of the source, for a block and chunk
    cdef int axis
    for axis in range(Z, X + 1):
        cells *= min(c.source.shape[axis], ceil_div(
            layout.blocks.step[axis] + reach_of(c, axis, layout.chunks.step[axis]),
            c.source_step[axis],
        ))
    cdef Costs cost = tuning().cycles
    cdef int64_t columns = layout.blocks.step[COLUMN], terms = layout.chunks.step[TERM]
    cdef int64_t products = columns * volume(layout.chunks.step, Z)
    cdef int64_t width = columns * run_taps(c, layout.chunks.step[X])
    cdef double chunk = cost.chunk + product_cycles(
        kernels, max(<int64_t>cells, 1), ceil_div(products, kernels.lanes), terms, 1
    ) + cells * (
        terms * kernels.itemsize * cost.copied_byte
        + products // width * cost.splat_run + products * kernels.itemsize * cost.splat_byte
    )
    cdef int64_t lanes = columns if columns > 1 else layout.blocks.step[X]
    cdef double packed = count_of(&c.filter) * count_packings(layout, c)
    return (
        count_boxes(&layout.blocks, SAMPLE) * (
            chunk * count_boxes(&layout.chunks, TERM)
            + layout.reduction.sums_bytes * cost.splat_byte
        )
        + move_cycles(c, &c.filter, packed, SPARE, lanes if cells_of(&c.filter) > 3 else 1)
        + move_cycles(c, &c.result, count_of(&c.result), COLUMN if columns > 1 else X, lanes)
    )


cdef double lay_out_splat(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef Splat *own = <Splat *>room_for(layout.room, sizeof(Splat))
    cdef int64_t itemsize = c.kernels.itemsize
    size_blocks(own, layout, c, size.rows)
    size.rows = volume(layout.blocks.step, ROW)
    cdef int64_t terms = layout.chunks.step[TERM], taps = volume(layout.chunks.step, Z)
    own.source_at = reserve(layout, (terms * itemsize + 2 * LINE) * (PIECE_CELLS + 2 * LINE))
    own.products_at = reserve(layout, BATCH_CELLS * own.term_stride)
    own.offsets_at = reserve(layout, (2 * PIECE_CELLS + terms + taps) * sizeof(int64_t))
    return estimate_splat(layout, c)


cdef void pack_splat(
    const Job *job, const Correlation *chunk, char *packed, char *_scratch
) noexcept nogil:
    """The one panel is [term][tap][column], with the taps in the order of their results."""
    cdef const Splat *own = <const Splat *>job.layout.room
    cdef View filter = chunk.filter, target = scalar_view(packed, chunk.kernels.dtype)
    cdef int axis
    for axis in range(Z, X + 1):
        subsample(&filter, axis, filter.shape[axis] - 1, filter.shape[axis], -1)
    pack_box(&target, filter.shape, TERM, own.sums.strides[X])
    target.strides[COLUMN], target.strides[TERM] = chunk.kernels.itemsize, own.term_stride
    load_view(chunk.kernels, &target, &filter)


cdef void splat_piece(
    const Splat *own, const Correlation *chunk, const View *piece, Strip *product, Runs *runs,
    char *scratch,
) noexcept nogil:
    """`product` has its filter already, and `runs.sums` is where the piece's first cell goes."""
    cdef const Kernels *kernels = chunk.kernels
    cdef int64_t *rows = <int64_t *>(scratch + own.offsets_at)
    cdef int64_t *starts = rows + PIECE_CELLS
    cdef View copy = scalar_view(scratch + own.source_at, kernels.dtype), cells = piece[0]
    cdef int64_t done = 0, terms = piece.shape[TERM], count = count_of(piece) // terms
    if magnitude(piece.strides[TERM]) == itemsize_of(piece.dtype):
        copy.strides[TERM] = kernels.itemsize
        pack_box(&copy, piece.shape, ROW, odd_lines(terms * kernels.itemsize))
    else:
        copy.strides[TERM] = odd_lines(pack_box(&copy, piece.shape, ROW, kernels.itemsize))
    load_view(kernels, &copy, piece)

    cdef int axis
    cells.shape[TERM], cells.strides[ROW] = 1, own.sums.strides[ROW]
    for axis in range(Z, X + 1):
        cells.strides[axis] = own.sums.strides[axis]
        cells.strides[axis] *= chunk.source_step[axis] if piece.shape[axis] > 1 else 0
    fill_offsets(rows, cells.shape, copy.strides)
    fill_offsets(starts, cells.shape, cells.strides)
    starts[PIECE_CELLS] = 0
    product.source, product.terms = copy.data, starts + PIECE_CELLS
    product.term_count = repeat_evenly(starts + PIECE_CELLS, 1, terms, copy.strides[TERM])
    while done < count:
        product.rows, runs.starts = rows + done, starts + done
        product.row_count = runs.count = min(count - done, <int64_t>BATCH_CELLS)
        multiply(kernels, product, NULL)
        kernels.add_runs(runs)
        done += runs.count


cdef void splat_chunk(
    const Job *job, Correlation *chunk, const char *packed, char *sums, char *scratch
) noexcept nogil:
    cdef const Splat *own = <const Splat *>job.layout.room
    cdef int64_t itemsize = chunk.kernels.itemsize, cell = own.sums.strides[X], first, reach, step
    cdef View taps = scalar_view(NULL, 0), piece
    cdef int axis
    for axis in range(Z, X + 1):  # keeps the source cells that reach the block
        reach, step = reach_of(chunk, axis, chunk.filter.shape[axis]), chunk.source_step[axis]
        first = ceil_div(chunk.origin[axis], step)
        chunk.source.shape[axis] = min(chunk.source.shape[axis], ceil_div(
            chunk.origin[axis] + chunk.result.shape[axis] + reach, step
        )) - first
        if chunk.source.shape[axis] <= 0:
            return
        chunk.source.data += first * chunk.source.strides[axis]
        sums += (first * step - chunk.origin[axis] - reach + own.margins[axis]) * (
            own.sums.strides[axis]
        )
        if reach:
            step = chunk.filter_step[axis] * own.sums.strides[axis]
            set_axis(&taps, axis, chunk.filter.shape[axis], step)

    cdef Strip product = new_strip()
    product.filter, product.term_stride = packed, own.term_stride
    product.panel_stride = chunk.kernels.lanes * chunk.kernels.tile_vectors * itemsize
    product.vectors = ceil_div(cells_of(&taps) * cell // itemsize, chunk.kernels.lanes)
    product.sums, product.sums_stride = scratch + own.products_at, own.term_stride
    product.epilogue.overwrite = True

    cdef int64_t *offsets = <int64_t *>(scratch + own.offsets_at) + (
        2 * PIECE_CELLS + job.layout.chunks.step[TERM]
    )
    cdef Runs runs
    runs.width = run_taps(chunk, taps.shape[X]) * cell // itemsize
    taps.shape[X] //= run_taps(chunk, taps.shape[X])
    fill_offsets(offsets, taps.shape, taps.strides)
    runs.offsets, runs.runs = offsets, cells_of(&taps)
    runs.values, runs.values_stride = product.sums, product.sums_stride

    cdef Tiling pieces = tiling_of(&chunk.source, ROW)
    cdef Box box
    cdef int64_t number
    pieces.size[TERM] = 1
    fit_boxes(&pieces, ROW, PIECE_CELLS)
    for number in range(count_boxes(&pieces, ROW)):
        box, piece = box_at(&pieces, number), chunk.source
        crop_to_box(&piece, &box, ROW, ROW)
        crop_to_box(&piece, &box, Z, X)
        runs.sums = sums + box.start[ROW] * own.sums.strides[ROW]
        for axis in range(Z, X + 1):
            runs.sums += box.start[axis] * chunk.source_step[axis] * own.sums.strides[axis]
        splat_piece(own, chunk, &piece, &product, &runs, scratch)


cdef void sum_splat(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef Correlation chunk
    cdef int64_t number
    memset(sums, 0, job.layout.reduction.sums_bytes)
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        splat_chunk(job, &chunk, panels_for(job, block, number, scratch), sums, scratch)


cdef View view_splat(const Job *job, const Block *block, char *sums) noexcept nogil:
    """The sums are [row][i][column], with margins."""
    cdef const Splat *own = <const Splat *>job.layout.room
    cdef View view = own.sums
    cdef int axis
    view.data = sums
    for axis in range(Z, X + 1):
        crop(&view, axis, own.margins[axis], block.part.result.shape[axis])
    return view


cdef public Method splat_row() noexcept nogil:
    return Method(
        name="splat", algorithm=GRADOPS_DIRECT, takes_phases=False, takes_prepared=False,
        restate=NULL, applies=takes_splat, cut_chunks=cut_splat_chunks, lay_out=lay_out_splat,
        pack=pack_splat, sum_chunks=sum_splat, view_sums=view_splat, view_powers=NULL,
        mends=NO_PASS,
    )
