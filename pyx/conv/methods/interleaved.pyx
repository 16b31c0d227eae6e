# The direct algorithm for depthwise layers and narrow groups in channels-last memory.
#
# There a cell's channels are adjacent, so a vector can hold some of them as they lie, whichever
# groups they belong to. Such a layer has so few products that a copy would cost more than they do.
# So nothing is copied to give the source a border. Instead the positions are cut into regions, in
# each of which the same taps meet the source. A stride in an input gradient only makes more
# regions. Each region is one product, through tables of offsets. Half types are widened first.
#
# A depthwise layer is mostly not cut along its last axis. Its kernel slides along a whole line.
#
# interleaved_plan.pyx chooses the sizes.

from libc.string cimport memcpy, memset

from pyx.base.boxes cimport volume
from pyx.base.copy cimport load_view
from pyx.base.numbers cimport KIB, LINE, ceil_div, clip, even_step, gcd
from pyx.base.view cimport AXES, Y, Z, count_of, crop
from pyx.conv.correlation cimport WindowAxis, axis_of, last_cell_read
from pyx.conv.finish cimport epilogue_in_place
from pyx.conv.method cimport chunk_of, state_in
from pyx.conv.packing cimport panels_for
from pyx.conv.product cimport fill_offsets
from pyx.headers cimport INTERLEAVED_ROWS, LINE_POSITIONS, Epilogue, Interleaved, Line


cdef enum:
    MOST_AHEAD = 64 * KIB
    FEWEST_TAP_BYTES = 160  # of a line's vectors of weights
    PASS_TERMS = 24  # of a weight gradient, so that all its strips find them in the cache

# The positions of a region, or its taps: a box of their own array, and the steps that the same box
# takes in the source.
cdef struct Part:
    int64_t first[AXES]
    int64_t sizes[AXES]
    int64_t strides[AXES]
    int64_t source_strides[AXES]

# The hardware cannot follow the regions, so each large array is prefetched in the order of memory,
# at the pace at which positions are done.
cdef struct Ahead:
    const char *next
    double position_bytes

cdef struct Work:
    const Correlation *c  # whose views are all reals
    const View *position_view
    const View *tap_view
    Part positions, taps
    int64_t first_cell[AXES]  # of the source, where the first position meets the first tap
    Interleaved product
    const char *zeros  # a cell of them
    Ahead ahead[2]


cdef inline int64_t offset_in(const View *view, const int64_t *at) noexcept nogil:
    return at[Z] * view.strides[Z] + at[Y] * view.strides[Y] + at[X] * view.strides[X]


cdef void multiply_strips(Work *w, const Interleaved *whole, double positions) noexcept nogil:
    """Cuts even strips, and prefetches for so many positions meanwhile."""
    cdef Interleaved strip = whole[0]
    cdef int64_t most = INTERLEAVED_ROWS, tiles = ceil_div(whole.channels, 2 * w.c.kernels.lanes)
    cdef double line_bytes = whole.line.positions * w.ahead[0].position_bytes
    if line_bytes:  # the kernel reads a strip's lines side by side, so all have to be prefetched
        most = clip(<int64_t>(MOST_AHEAD / line_bytes), 1, most)
    cdef int64_t number, strips = ceil_div(whole.row_count, most)
    cdef int64_t rows = whole.row_count // max(strips, 1), taller = whole.row_count - rows * strips
    cdef int64_t shares[2]
    cdef int at
    if whole.line.positions:
        positions *= whole.line.positions
        tiles *= max(rows, 1) * ceil_div(whole.line.positions, LINE_POSITIONS)
    for at in range(2):
        shares[at] = <int64_t>(positions * w.ahead[at].position_bytes / max(strips, 1))
        strip.streams[at].lines = ceil_div(shares[at], tiles * LINE)
    for number in range(strips):
        strip.row_count = rows + (number < taller)
        for at in range(2):
            strip.streams[at].next = w.ahead[at].next
            w.ahead[at].next += shares[at]
        w.c.kernels.multiply_interleaved(&strip)
        strip.rows += strip.row_count
        strip.targets += strip.row_count


cdef void multiply_padding(Work *w, Interleaved product) noexcept nogil:
    """Multiplies the other taps by zeros, so that a NaN in a gradient shows in every tap."""
    cdef int64_t at[AXES]
    cdef int64_t z, y, x, _
    product.source, product.results, product.row_count = w.zeros, w.tap_view.data, 0
    for z in range(w.tap_view.shape[Z]):
        for y in range(w.tap_view.shape[Y]):
            for x in range(w.tap_view.shape[X]):
                at[Z], at[Y], at[X] = z, y, x
                if not is_in_part(&w.taps, at):
                    product.targets[product.row_count] = offset_in(w.tap_view, at)
                    product.row_count += 1
    memset(product.rows, 0, product.row_count * sizeof(int64_t))
    memset(product.terms, 0, product.term_count * sizeof(int64_t))
    for _ in range(w.tap_view.shape[ROW]):
        multiply_strips(w, &product, 0)
        product.results += w.tap_view.strides[ROW]


cdef inline bint is_in_part(const Part *part, const int64_t *at) noexcept nogil:
    cdef int axis
    for axis in range(Z, X + 1):
        if not 0 <= at[axis] - part.first[axis] < part.sizes[axis]:
            return False
    return True


cdef void multiply_region(Work *w) noexcept nogil:
    cdef const Correlation *c = w.c
    cdef const Part *rows = &w.taps if c.results_are_taps else &w.positions
    cdef const Part *terms = &w.positions if c.results_are_taps else &w.taps
    cdef Interleaved product = w.product
    product.source = c.source.data + offset_in(&c.source, w.first_cell)
    product.results = c.result.data + offset_in(&c.result, rows.first)
    product.filter = c.filter.data + offset_in(&c.filter, terms.first)
    product.row_count, product.term_count = volume(rows.sizes, ROW), volume(terms.sizes, ROW)
    if product.row_count:
        fill_offsets(product.rows, rows.sizes, rows.source_strides)
        fill_offsets(product.targets, rows.sizes, rows.strides)
    if product.term_count:
        fill_offsets(product.terms, terms.sizes, terms.source_strides)
        fill_offsets(product.weights, terms.sizes, terms.strides)
    if not c.results_are_taps:
        multiply_strips(w, &product, product.row_count)
        return
    cdef Interleaved one = product
    cdef int64_t done = 0, step = even_step(product.term_count, PASS_TERMS)
    while done < product.term_count:
        one.terms, one.weights = product.terms + done, product.weights + done
        one.term_count = min(step, product.term_count - done)
        multiply_strips(w, &one, one.term_count)
        done += step
    if product.row_count < volume(c.result.shape, ROW):
        multiply_padding(w, product)


cdef void cut_phase(Work *w, int axis, int64_t position, int64_t tap) noexcept nogil:
    """Runs the regions of one phase of an axis, which starts at this position and this tap."""
    cdef WindowAxis a = axis_of(w.c, axis)
    cdef int64_t step = w.c.source_step[axis], size = w.c.source.shape[axis]
    cdef int64_t period = step // gcd(step, a.dilation), gap = a.dilation * period // step
    cdef int64_t taps = ceil_div(a.taps - tap, period)
    cdef int64_t left = ceil_div(a.positions - position, step)
    cdef int64_t cell = (w.c.origin[axis] + position + tap * a.dilation) // step
    cdef int64_t low, high, count
    while left:
        # The taps from `low` to `high` meet the source, until one more enters or the last leaves.
        low, high = min(ceil_div(-cell, gap), taps), min(ceil_div(size - cell, gap), taps)
        count = left
        if low:
            count = min(count, ceil_div(-(cell + (low - 1) * gap), a.stride))
        if high:
            count = min(count, ceil_div(size - (cell + (high - 1) * gap), a.stride))
        w.positions.first[axis], w.positions.sizes[axis] = position, count
        w.taps.first[axis], w.taps.sizes[axis] = tap + low * period, high - low
        w.first_cell[axis] = cell + low * gap
        cut_axis(w, axis + 1)
        position, cell, left = position + count * step, cell + count * a.stride, left - count


cdef void cut_axis(Work *w, int axis) noexcept nogil:
    """Cuts this axis and the following ones, and multiplies each region."""
    if axis > X or axis == X and w.product.line.positions:
        multiply_region(w)
        return
    cdef WindowAxis a = axis_of(w.c, axis)
    cdef int64_t position, tap, step = w.c.source_step[axis]
    for position in range(min(step, a.positions)):
        tap = 0
        while tap < a.taps and (w.c.origin[axis] + position + tap * a.dilation) % step:
            tap += 1
        cut_phase(w, axis, position, tap)


cdef void start_part(Part *part, const View *view, const View *source) noexcept nogil:
    memcpy(part.sizes, view.shape, sizeof(part.sizes))
    memcpy(part.strides, view.strides, sizeof(part.strides))
    memcpy(part.source_strides, source.strides, sizeof(part.source_strides))


cdef void aim_ahead(Work *w, bint is_streamed) noexcept nogil:
    cdef const Correlation *c = w.c
    cdef const View *positions = w.position_view
    cdef double count = volume(positions.shape, ROW)
    cdef int64_t last_tap[AXES]
    cdef WindowAxis a
    cdef int axis, at
    w.ahead[0].position_bytes = is_streamed * c.source.shape[GROUP] * c.source.strides[GROUP]
    w.ahead[1].position_bytes = is_streamed * positions.shape[GROUP] * positions.strides[GROUP]
    for axis in range(Z, X + 1):
        a = axis_of(c, axis)
        w.ahead[0].position_bytes *= <double>min(a.stride, a.taps) / c.source_step[axis]
        last_tap[axis] = max(c.origin[axis] + (a.taps - 1) * a.dilation + 1 - a.stride, 0)
        last_tap[axis] //= c.source_step[axis]
    w.ahead[0].next = c.source.data + offset_in(&c.source, last_tap)
    w.ahead[1].next = positions.data
    for at in range(2):
        w.ahead[at].next += <int64_t>min(count * w.ahead[at].position_bytes, <double>MOST_AHEAD)


cdef bint slides_along_lines(const Correlation *c) noexcept nogil:
    """Whether the kernel can take whole lines of positions, which then need no regions. With a
    stride, or with few taps and narrow vectors, that is no faster."""
    return (
        not c.results_are_taps and c.result.shape[COLUMN] == 1 and c.filter.shape[X] in (3, 5, 7)
        and c.source_step[X] == c.filter_step[X] == c.result_step[X] == 1
        and 2 * c.result.shape[X] > LINE_POSITIONS
        and c.filter.shape[X] * c.kernels.lanes * c.kernels.itemsize >= FEWEST_TAP_BYTES
    )


cdef void sum_chunk(
    const InterleavedPlan *own, const Correlation *c, Epilogue epilogue, char *scratch
) noexcept nogil:
    cdef Work w
    cdef WindowAxis a
    cdef int64_t step, period
    cdef int axis
    w.c, w.zeros = c, <char *>state_in(scratch)
    w.position_view = &c.filter if c.results_are_taps else &c.result
    w.tap_view = &c.result if c.results_are_taps else &c.filter
    start_part(&w.positions, w.position_view, &c.source)
    start_part(&w.taps, w.tap_view, &c.source)
    for axis in range(Z, X + 1):
        a, step = axis_of(c, axis), c.source_step[axis]
        period = step // gcd(step, a.dilation)
        w.positions.strides[axis] *= step
        w.positions.source_strides[axis] *= a.stride
        w.taps.strides[axis] *= period
        w.taps.source_strides[axis] *= a.dilation * period // step

    cdef Interleaved *product = &w.product
    product.rows = <int64_t *>(scratch + own.tables_at)
    product.targets = product.rows + own.table_length
    product.terms = product.targets + own.table_length
    product.weights = product.terms + own.table_length
    product.width, product.source_width = c.result.shape[COLUMN], source_width(c)
    product.channels, product.epilogue = c.result.shape[GROUP] * product.width, epilogue
    product.rows_are_taps = c.results_are_taps
    a, product.line.positions = axis_of(c, X), 0
    if slides_along_lines(c):
        product.line = Line(
            a.positions, a.taps, c.origin[X], c.source.shape[X], c.result.strides[X],
            c.filter.strides[X], c.source.strides[X],
        )
        w.positions.sizes[X] = w.taps.sizes[X] = 1
        w.positions.first[X] = w.taps.first[X] = w.first_cell[X] = 0
    aim_ahead(&w, own.is_streamed)
    cut_axis(&w, Z)


cdef void widen_source(Correlation *c, char *buffer) noexcept nogil:
    """Copies the cells that a chunk reads to a buffer of reals, and makes that its source."""
    cdef int64_t first, end, step
    cdef int axis
    for axis in range(Z, X + 1):
        step = c.source_step[axis]
        first = min(ceil_div(c.origin[axis], step), c.source.shape[axis])
        end = clip(ceil_div(last_cell_read(c, axis) + 1, step), first, c.source.shape[axis])
        crop(&c.source, axis, first, end - first)
        c.origin[axis] -= first * step
    cdef View halves = c.source
    c.source.data, c.source.dtype = buffer, c.kernels.dtype
    lay_source_out(c, &c.source)
    if count_of(&halves):
        load_view(c.kernels, &c.source, &halves)


cdef View in_cells(const Job *job, View view, char *data) noexcept nogil:
    """Returns the filter as it is packed, or the result as it is summed."""
    cdef const InterleavedPlan *own = <const InterleavedPlan *>job.layout.room
    view.data, view.dtype = data, job.whole.kernels.dtype
    lay_cells_out(&view, COLUMN, job.whole.kernels.itemsize, own.cell_bytes)
    return view


cdef void pack_interleaved(
    const Job *job, const Correlation *chunk, char *panels, char *_scratch
) noexcept nogil:
    cdef View packed = in_cells(job, chunk.filter, panels)
    load_view(chunk.kernels, &packed, &chunk.filter)


cdef View view_interleaved(const Job *job, const Block *block, char *sums) noexcept nogil:
    return in_cells(job, block.part.result, sums)


cdef void sum_interleaved(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const InterleavedPlan *own = <const InterleavedPlan *>job.layout.room
    cdef const Correlation *c = &block.part
    cdef bint reads_filter_in_place = not has_halves(c) and (
        c.results_are_taps or is_channels_last(&c.filter, COLUMN)
    )
    cdef Epilogue epilogue = Epilogue(bias=NULL, bounds=NULL, overwrite=not c.results_are_taps)
    if job.layout.sums_in_place:
        epilogue = epilogue_in_place(c, COLUMN if c.result.shape[COLUMN] > 1 else GROUP)
    if c.results_are_taps:
        memset(sums, 0, job.layout.reduction.sums_bytes)
    cdef Correlation chunk
    cdef int64_t number
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        if has_halves(c):
            widen_source(&chunk, scratch + own.source_at)
        if not reads_filter_in_place:
            chunk.filter = in_cells(job, chunk.filter, panels_for(job, block, number, scratch))
        if not job.layout.sums_in_place:
            chunk.result = view_interleaved(job, block, sums)
        sum_chunk(own, &chunk, epilogue, scratch)
