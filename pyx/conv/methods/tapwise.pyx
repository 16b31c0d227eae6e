# The direct algorithm one tap at a time, for planes so small that much of a window is padding.
#
# Each tap is a plain product over just the results at which it meets the source. So no padding is
# multiplied and no border is made, at the price of shorter sums in the registers.

from libc.string cimport memset

from pyx.base.boxes cimport (
    Box, Tiling, box_at, count_boxes, crop_to_box, fit_axis, fit_boxes, pack_box, tiling_of, volume,
)
from pyx.base.call cimport room_for
from pyx.base.copy cimport load_view
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, claim, odd_lines, round_up
from pyx.base.view cimport (
    COLUMN, GROUP, ROW, SAMPLE, TERM, X, Z, cells_of, count_of, crop, scalar_view,
)
from pyx.conv.method cimport count_tasks, move_cycles, take_chunk
from pyx.conv.patch cimport keep_inside, load_in_blocks
from pyx.conv.product cimport fill_offsets, multiply, new_strip, product_cycles, repeat_evenly
from pyx.headers cimport Kernels, Strip


cdef enum:
    CHUNK_TAPS = 49
    CHUNK_TERMS = 128
    COLUMN_BYTES = 256
    ROWS = 512
    FEWEST_ROWS = 32
    SPAN_PASSES = 512
    TASKS_PER_THREAD = 2

cdef struct Tapwise:
    View packed  # the strides of [panel][tap][term][lane]
    int64_t panel_lanes, sums_stride
    int64_t filter_at, source_at, rows_at  # in a thread's scratch
    int64_t term_stride  # of the source's copy


cdef bint takes_tapwise(Correlation *c) noexcept nogil:
    """A weight gradient multiplies its padding, so that a NaN anywhere in the gradient shows."""
    return not c.results_are_taps and 1 < cells_of(&c.filter) and (
        max(cells_of(&c.source), cells_of(&c.result)) <= ROWS
    )


cdef double estimate_tapwise(const Correlation *c) noexcept nogil:
    cdef double pairs = 1, along  # of a result and a tap that meet the source
    cdef int64_t tap, columns = c.result.shape[COLUMN], terms = c.filter.shape[TERM]
    cdef View source
    cdef int axis
    for axis in range(Z, X + 1):
        along = 0
        for tap in range(min(c.filter.shape[axis], <int64_t>ROWS)):
            source = c.source
            keep_inside(
                &source, axis, c.origin[axis] + tap * c.filter_step[axis], c.result.shape[axis],
                c.result_step[axis],
            )
            along += source.shape[axis]
        pairs *= max(along, 1) * ceil_div(c.filter.shape[axis], ROWS)
    cdef double taps = cells_of(&c.filter), chunks = ceil_div(terms, CHUNK_TERMS)
    cdef double blocks = ceil_div(volume(c.result.shape, ROW), ROWS)
    cdef double across = ceil_div(columns * c.kernels.itemsize, COLUMN_BYTES)
    cdef int64_t rows = max(<int64_t>(pairs / taps * c.result.shape[ROW] / blocks), 1)
    return <double>c.result.shape[SAMPLE] * c.result.shape[GROUP] * blocks * taps * (
        product_cycles(c.kernels, False, rows, ceil_div(columns, c.kernels.lanes), terms, chunks)
        + chunks * across * tuning().cycles.chunk / 4
    ) + (
        move_cycles(c, &c.filter, blocks * count_of(&c.filter), COLUMN, columns)
        + move_cycles(c, &c.result, count_of(&c.result), COLUMN, columns)
        + across * count_of(&c.source) * c.kernels.itemsize * tuning().cycles.copied_byte
    )


cdef void lay_out_tapwise(
    Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    """A block has whole planes of some samples."""
    cdef Tapwise *own = <Tapwise *>room_for(layout.room, sizeof(Tapwise))
    cdef const Kernels *kernels = c.kernels
    cdef int64_t cells = max(cells_of(&c.source), cells_of(&c.result)), samples = ROWS // cells
    fit_boxes(&layout.chunks, Z, CHUNK_TAPS)
    cdef int64_t taps = volume(layout.chunks.step, Z)
    fit_axis(&layout.chunks, TERM, CHUNK_TERMS)
    layout.blocks.step[COLUMN] = min(c.result.shape[COLUMN], COLUMN_BYTES // kernels.itemsize)
    layout.reduction.slabs, layout.span = 1, max(SPAN_PASSES // taps, 1)
    fit_boxes(&layout.blocks, ROW, samples * cells_of(&c.result))
    while samples > 1 and threads > 1 and count_tasks(layout) < threads * (
        TASKS_PER_THREAD if samples * cells > FEWEST_ROWS else 1
    ):
        samples //= 2
        fit_boxes(&layout.blocks, ROW, samples * cells_of(&c.result))

    cdef int64_t terms = layout.chunks.step[TERM], columns = layout.blocks.step[COLUMN]
    own.panel_lanes = min(kernels.lanes * kernels.tile_vectors, round_up(columns, kernels.lanes))
    own.sums_stride = round_up(columns, kernels.lanes) * kernels.itemsize
    layout.reduction.sums_bytes = round_up(volume(layout.blocks.step, ROW) * own.sums_stride, LINE)
    own.packed = scalar_view(NULL, kernels.dtype)
    cdef int64_t tap_stride = odd_lines(terms * own.panel_lanes * kernels.itemsize)
    own.packed.strides[COLUMN] = pack_box(&own.packed, layout.chunks.step, ROW, tap_stride)
    own.packed.strides[TERM] = own.panel_lanes * kernels.itemsize
    own.term_stride = odd_lines(layout.blocks.step[ROW] * cells * kernels.itemsize)
    cdef int64_t used = 0
    own.filter_at = claim(&used, ceil_div(columns, own.panel_lanes) * own.packed.strides[COLUMN])
    own.source_at = claim(&used, terms * own.term_stride)
    own.rows_at = claim(&used, (2 * ROWS + terms) * sizeof(int64_t))
    # Subnormal litter in spare lanes would be slow.
    layout.state_bytes = own.source_at if c.result.shape[COLUMN] % kernels.lanes else 0
    layout.reduction.scratch_bytes = used


cdef void add_tap(
    const Correlation *chunk, const Box *tap, View source, View sums, Strip *product
) noexcept nogil:
    cdef int64_t before
    cdef int axis
    for axis in range(Z, X + 1):
        before = keep_inside(
            &source, axis, chunk.origin[axis] + tap.start[axis] * chunk.filter_step[axis],
            chunk.result.shape[axis], chunk.result_step[axis],
        )
        if not source.shape[axis]:
            return
        crop(&sums, axis, before, source.shape[axis])
    source.shape[TERM] = 1
    fill_offsets(<int64_t *>product.rows, source.shape, source.strides)
    fill_offsets(<int64_t *>product.targets, source.shape, sums.strides)
    product.source, product.sums = source.data, sums.data
    product.row_count = volume(source.shape, ROW)
    multiply(chunk.kernels, False, product, NULL)


cdef void sum_tapwise(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Tapwise *own = <const Tapwise *>job.layout.room
    cdef const Kernels *kernels = job.whole.kernels
    cdef int64_t *offsets = <int64_t *>(scratch + own.rows_at)
    cdef View source, filter, packed = own.packed, results = view_tapwise(job, block, sums)
    cdef Strip product = new_strip()
    product.rows, product.targets, product.terms = offsets, offsets + ROWS, offsets + 2 * ROWS
    product.vectors = ceil_div(block.part.result.shape[COLUMN], kernels.lanes)
    product.term_stride, product.panel_stride = packed.strides[TERM], packed.strides[COLUMN]
    packed.data = scratch + own.filter_at
    memset(sums, 0, job.layout.reduction.sums_bytes)

    cdef Correlation chunk
    cdef Tiling taps
    cdef Box tap
    cdef int64_t number, at
    for number in range(first, end):
        take_chunk(&chunk, job, block, number)
        load_in_blocks(kernels, &packed, &chunk.filter, COLUMN, own.panel_lanes)
        source = chunk.source
        source.data, source.dtype = scratch + own.source_at, kernels.dtype
        pack_box(&source, source.shape, ROW, kernels.itemsize)
        source.strides[TERM], offsets[2 * ROWS] = own.term_stride, 0
        load_view(kernels, &source, &chunk.source)
        product.term_count = repeat_evenly(
            offsets + 2 * ROWS, 1, source.shape[TERM], own.term_stride
        )
        taps = tiling_of(&chunk.filter, Z)
        for at in range(count_boxes(&taps, Z)):
            tap, filter = box_at(&taps, at), packed
            crop_to_box(&filter, &tap, Z, X)
            product.filter = filter.data
            add_tap(&chunk, &tap, source, results, &product)


cdef View view_tapwise(const Job *job, const Block *block, char *sums) noexcept nogil:
    """Sums are [row][i][column]."""
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    pack_box(&view, block.part.result.shape, ROW, (<const Tapwise *>job.layout.room).sums_stride)
    view.strides[COLUMN] = job.whole.kernels.itemsize
    return view
