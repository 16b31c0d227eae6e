# Runs a matrix product as strips of a few rows. A strip's source stays in the first-level cache
# while the packed filter streams past it from the second. Meanwhile the kernel prefetches what the
# next chunk will read, from a list of cache lines that is called the lookahead.

from libc.string cimport memcmp, memcpy

from pyx.base.copy cimport Loops, Walk, load_view, nest_loops, start_walk, step_walk
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div
from pyx.base.view cimport COLUMN, ROW, SPARE, TERM, X, Z, count_of, scalar_view, set_axis
from pyx.headers cimport Costs, TileRows


cdef Matrix matrix_in_place(const Correlation *chunk) noexcept nogil:
    """The chunk must read no padding."""
    cdef Matrix m = Matrix(chunk.source, chunk.source)
    cdef int axis
    for axis in range(Z, X + 1):
        m.rows.data += chunk.origin[axis] * chunk.source.strides[axis]
        m.rows.strides[axis] *= chunk.result_step[axis] if chunk.result.shape[axis] > 1 else 0
        m.terms.strides[axis] *= chunk.filter_step[axis] if chunk.filter.shape[axis] > 1 else 0
    return m


cdef void copy_matrix(
    const Correlation *chunk, const Matrix *m, char *to, int64_t row_stride, int64_t term_stride
) noexcept nogil:
    """Copies it to a matrix whose rows are evenly spaced, and whose terms are too."""
    cdef View cells = m.rows, copy = scalar_view(to, chunk.kernels.dtype)
    cdef int axis, row_axis
    for axis in range(X, TERM - 1, -1):  # the four axes of the rows go before those of the terms
        row_axis = ROW if axis == TERM else axis
        set_axis(&cells, axis, chunk.filter.shape[axis], m.terms.strides[axis])
        set_axis(&cells, axis - TERM, chunk.result.shape[row_axis], m.rows.strides[row_axis])
        copy.strides[axis], copy.strides[axis - TERM] = term_stride, row_stride
        term_stride *= cells.shape[axis]
        row_stride *= cells.shape[axis - TERM]
    load_view(chunk.kernels, &copy, &cells)


cdef void list_lines(Lines *lines, const View *view) noexcept nogil:
    """Lists as many lines as there is room for, unless the view's elements lie far apart."""
    cdef Loops loops
    cdef View halves = view[0]
    set_axis(&halves, SPARE, 1 + (view.partner != 0), view.partner)
    nest_loops(&loops, &halves, &halves)
    cdef int last = loops.count - 1
    cdef int64_t at, run = (loops.shape[last] - 1) * loops.lead[last]
    cdef Walk walk = start_walk()
    lines.listed = 0
    if not 0 < loops.lead[last] <= LINE:
        return
    while lines.listed < MOST_LINES and step_walk(&walk, &loops, last):
        for at in range(min(ceil_div(run, LINE) + 1, MOST_LINES - lines.listed)):
            lines.offsets[lines.listed] = walk.lead + min(at * LINE, run)
            lines.listed += 1


cdef void look_ahead_to(Lines *lines, const View *view) noexcept nogil:
    if not count_of(view):
        return
    if memcmp(lines.shape, view.shape, sizeof(lines.shape)) or memcmp(
        lines.strides, view.strides, sizeof(lines.strides)
    ):
        memcpy(lines.shape, view.shape, sizeof(lines.shape))
        memcpy(lines.strides, view.strides, sizeof(lines.strides))
        list_lines(lines, view)
    lines.data, lines.taken = view.data, 0


cdef void look_ahead_to_panels(
    Lines *lines, const Job *job, const Block *block, const char *packed, int64_t size
) noexcept nogil:
    """Lists `size` bytes from `packed` on, and as many in each of the block's other panels."""
    cdef View panels = scalar_view(packed, 0)
    set_axis(&panels, X, size // LINE, LINE)
    set_axis(
        &panels, COLUMN, ceil_div(block.part.result.shape[COLUMN], job.layout.filter.panel_columns),
        job.layout.filter.panel_stride,
    )
    look_ahead_to(lines, &panels)


cdef inline int64_t lines_left(const Lines *lines) noexcept nogil:
    return lines.listed - lines.taken


cdef void pace_lookahead(Lookahead *ahead, int64_t strips) noexcept nogil:
    """Spreads the lines over the strips but one, since no strip takes lines of both operands."""
    ahead.per_strip = ceil_div(
        lines_left(&ahead.source) + lines_left(&ahead.filter), max(strips - 1, 1)
    )


cdef void take_lines(Strip *strip, Lookahead *ahead) noexcept nogil:
    strip.ahead_count = 0
    if not ahead:
        return
    cdef Lines *lines = &ahead.source if lines_left(&ahead.source) else &ahead.filter
    if lines_left(lines):
        strip.ahead, strip.ahead_offsets = lines.data, &lines.offsets[lines.taken]
        strip.ahead_count = min(ahead.per_strip, lines_left(lines))
        lines.taken += strip.ahead_count


cdef int64_t repeat_offsets(
    int64_t *offsets, int64_t filled, int64_t count, int64_t run, int64_t stride, int64_t run_stride
) noexcept nogil:
    """Repeats a list of `filled` offsets for each of `count` cells, and returns its new length.
    The cells come in runs: they lie `stride` apart within one, and the runs `run_stride` apart."""
    cdef int64_t cell, at, start = 0, within = 0
    for cell in range(1, count):
        within += 1
        if within == run:
            start, within = start + run_stride, 0
        for at in range(filled):
            offsets[cell * filled + at] = offsets[at] + start + within * stride
    return filled * count


cdef void fill_offsets(
    int64_t *offsets, const int64_t *sizes, const int64_t *strides
) noexcept nogil:
    """Lists the offsets of a box of rows or terms, in C order."""
    cdef int64_t at, axis, filled = sizes[X], stride = strides[X]
    for at in range(filled):
        offsets[at] = at * stride
    for axis in range(X - 1, ROW - 1, -1):
        filled = repeat_evenly(offsets, filled, sizes[axis], strides[axis])


cdef int64_t count_strips(const Kernels *kernels, int64_t rows, int64_t vectors) noexcept nogil:
    cdef TileRows most = tuning().tiles
    return ceil_div(rows, most.narrow_rows if 2 * vectors <= kernels.tile_vectors else most.rows)


cdef void multiply_with(
    StripKernel kernel, const Kernels *kernels, const Strip *product, Lookahead *ahead
) noexcept nogil:
    """Cuts a product of any height into even strips, so none is thin. `ahead` may be NULL."""
    cdef Strip strip = product[0]
    cdef int64_t number, strips = count_strips(kernels, product.row_count, product.vectors)
    cdef int64_t rows = product.row_count // strips, taller = product.row_count % strips
    for number in range(strips):
        strip.row_count = rows + (number < taller)
        take_lines(&strip, ahead)
        kernel(&strip)
        skip_rows(&strip, strip.row_count)


cdef inline double tile_cycles(
    double rows, int64_t vectors, double terms, double chunks
) noexcept nogil:
    cdef const Costs *cost = &tuning().cycles
    cdef double busiest = max(rows * vectors * cost.multiply_add, (rows + vectors + 1) * cost.load)
    return terms * max(busiest, cost.latency) + chunks * cost.tile if vectors else 0


cdef double product_cycles(
    const Kernels *kernels, int64_t rows, int64_t vectors, double terms, double chunks
) noexcept nogil:
    """Estimates a product whose terms come in so many chunks."""
    cdef int64_t strips = count_strips(kernels, rows, vectors), width = kernels.tile_vectors
    cdef double height = <double>rows / strips
    return strips * (
        vectors // width * tile_cycles(height, width, terms, chunks)
        + tile_cycles(height, vectors % width, terms, chunks)
    )
