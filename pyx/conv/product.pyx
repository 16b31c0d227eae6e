# A matrix product as strips of rows. A strip's source stays in the first-level cache while the
# packed filter streams past it from the second.

from libc.string cimport memcmp, memcpy

from pyx.base.copy cimport Loops, Walk, nest_loops, start_walk, step_walk
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div
from pyx.base.view cimport COLUMN, ROW, X, count_of, scalar_view, set_axis
from pyx.conv.method cimport between_panels
from pyx.headers cimport Costs


cdef void reset_lookahead(Lookahead *ahead) noexcept nogil:
    cdef int at
    for at in range(2):
        memset(&ahead.operands[at], 0, sizeof(Lines) - (MOST_LINES - 1) * sizeof(int64_t))


cdef void list_lines(Lines *lines, const View *view) noexcept nogil:
    """Lists as many as there is room for, if the view has runs of neighbouring elements."""
    cdef Loops loops
    nest_loops(&loops, view, view)
    cdef int last = loops.count - 1
    cdef int64_t at, run = (loops.shape[last] - 1) * loops.lead[last]
    cdef Walk walk = start_walk()
    lines.listed = 0
    while 0 < loops.lead[last] <= LINE and lines.listed < MOST_LINES:
        for at in range(min(ceil_div(run, LINE) + 1, MOST_LINES - lines.listed)):
            lines.offsets[lines.listed] = walk.lead + min(at * LINE, run)
            lines.listed += 1
        if not step_walk(&walk, &loops, last):
            break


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
    """To so many bytes in each of a block's panels of a prepared filter."""
    cdef View panels = scalar_view(packed, 0)
    set_axis(&panels, X, size // LINE, LINE)
    set_axis(
        &panels, COLUMN, ceil_div(block.part.result.shape[COLUMN], job.layout.panel_columns),
        between_panels(&job.layout),
    )
    look_ahead_to(lines, &panels)


cdef inline int64_t lines_left(const Lines *lines) noexcept nogil:
    return lines.listed - lines.taken


cdef void pace_lookahead(Lookahead *ahead, int64_t strips) noexcept nogil:
    """A strip takes lines of one operand, so one strip is left spare."""
    ahead.per_strip = ceil_div(
        lines_left(&ahead.operands[0]) + lines_left(&ahead.operands[1]), max(strips - 1, 1)
    )


cdef void take_lines(Strip *strip, Lookahead *ahead) noexcept nogil:
    strip.ahead, strip.ahead_offsets, strip.ahead_count = strip.source, strip.rows, 0
    if not ahead:
        return
    cdef Lines *lines = &ahead.operands[0 if lines_left(&ahead.operands[0]) else 1]
    if lines_left(lines):
        strip.ahead, strip.ahead_offsets = lines.data, &lines.offsets[lines.taken]
        strip.ahead_count = min(ahead.per_strip, lines_left(lines))
        lines.taken += strip.ahead_count


cdef int64_t repeat_offsets(
    int64_t *offsets, int64_t filled, int64_t count, int64_t run, int64_t stride, int64_t run_stride
) noexcept nogil:
    """Gives a list of offsets an outer axis of `count` cells, which come in runs. Returns its new
    length."""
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
    cdef int64_t filled = 1
    cdef int axis
    offsets[0] = 0
    for axis in range(X, ROW - 1, -1):
        filled = repeat_evenly(offsets, filled, sizes[axis], strides[axis])


cdef int64_t count_strips(const Kernels *kernels, int64_t rows, int64_t vectors) noexcept nogil:
    return ceil_div(
        rows, kernels.narrow_rows if 2 * vectors <= kernels.tile_vectors else kernels.tile_rows
    )


cdef void multiply(
    const Kernels *kernels, bint lanewise, const Strip *product, Lookahead *ahead
) noexcept nogil:
    """Runs a Strip of any number of rows. Strips are even, so none is too thin to be fast.

    `ahead` may be NULL.
    """
    cdef Strip strip = product[0]
    cdef int64_t number, strips = count_strips(kernels, product.row_count, product.vectors)
    cdef int64_t rows = product.row_count // strips, taller = product.row_count % strips
    for number in range(strips):
        strip.row_count = rows + (number < taller)
        take_lines(&strip, ahead)
        if lanewise:
            kernels.multiply_lanewise(&strip)
        else:
            kernels.multiply(&strip)
        skip_rows(&strip, strip.row_count)


cdef inline double tile_cycles(
    double rows, int64_t vectors, double terms, double chunks
) noexcept nogil:
    cdef const Costs *cost = &tuning().cycles
    cdef double busiest = max(rows * vectors * cost.multiply_add, (rows + vectors + 1) * cost.load)
    return terms * max(busiest, cost.latency) + chunks * cost.tile if vectors else 0


cdef double product_cycles(
    const Kernels *kernels, bint lanewise, int64_t rows, int64_t vectors, double terms,
    double chunks,
) noexcept nogil:
    cdef int64_t strips = count_strips(kernels, rows, 1 if lanewise else vectors)
    cdef int64_t width = 1 if lanewise else kernels.tile_vectors
    cdef double height = <double>rows / strips
    return strips * (
        vectors // width * tile_cycles(height, width, terms, chunks)
        + tile_cycles(height, vectors % width, terms, chunks)
    )
