# The product: a correlation as a matrix product, whose rows are (row, i) and whose terms (term, j).
#
# For each chunk, the filter is packed into panels, and the source is copied into a patch or read
# where it lies. The kernel finds a source element at a row's offset plus a term's, from two tables.
# So stride, dilation and rank cost it nothing, and no element is copied once for each tap.
#
# direct_plan.pyx chooses the sizes. lanewise.pyx uses the same panels, patch and tables.

from libc.string cimport memset

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, pack_box, tiling_of, volume
from pyx.base.copy cimport load_view
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, magnitude
from pyx.base.reduction cimport Reduction
from pyx.base.view cimport (
    COLUMN, GROUP, ROW, TERM, X, Z, cells_of, count_of, crop, join_axes, scalar_view,
)
from pyx.conv.method cimport chunk_of, state_in, take_block
from pyx.conv.packing cimport packed_panels, panels_for
from pyx.conv.patch cimport keep_inside, lies_inside, load_in_blocks, load_patch, source_span
from pyx.conv.product cimport (
    MOST_LINES, count_strips, fill_offsets, has_whole_vectors, look_ahead_to, look_ahead_to_panels,
    matrix_in_place, multiply, new_strip, pace_lookahead, repeat_evenly,
)
from pyx.conv.sparse cimport multiply_sparse


cdef void pack_direct(
    const Job *job, const Correlation *chunk, char *panels, char *_scratch
) noexcept nogil:
    """A panel is [term][lane]. Lanewise, each column that is not in the lanes has its own."""
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef View packed = scalar_view(panels, chunk.kernels.dtype)
    pack_box(&packed, chunk.filter.shape, TERM, own.term_stride)
    packed.strides[COLUMN] = job.layout.filter.panel_stride
    load_in_blocks(chunk.kernels, &packed, &chunk.filter, own.lane_axis, own.panel_lanes)


cdef bint reads_source_in_place(const Direct *own, const Correlation *chunk) noexcept nogil:
    """The source is as good as a patch if it needs no border and has the same innermost axis."""
    cdef const View *source = &chunk.source
    cdef int64_t itemsize = chunk.kernels.itemsize
    if source.dtype != chunk.kernels.dtype or not lies_inside(chunk):
        return False
    if own.lane_axis == GROUP:
        return has_whole_vectors(chunk.kernels, source, GROUP)
    if own.patch.view.strides[TERM] == itemsize:
        return magnitude(source.strides[TERM]) <= itemsize
    if own.patch.view.strides[ROW] == itemsize:  # unless its cells would crowd the first cache
        return source.strides[ROW] == itemsize and source.strides[X] % (8 * LINE) != 0
    return own.patch.axes[X].cell_step <= 3 * itemsize // max(magnitude(source.strides[X]), 1)


cdef Matrix load_source(const Direct *own, const Correlation *chunk, char *scratch) noexcept nogil:
    if reads_source_in_place(own, chunk):
        return matrix_in_place(chunk)
    cdef Matrix m
    cdef int axis
    m.rows = m.terms = own.patch.view
    m.rows.data = scratch + own.patch_at
    load_patch(&own.patch, &(<DirectState *>state_in(scratch)).patch, m.rows.data, chunk)
    for axis in range(Z, X + 1):
        m.rows.strides[axis] *= own.patch.axes[axis].result_pitch
        m.terms.strides[axis] *= own.patch.axes[axis].filter_pitch
    return m


cdef Strip strip_of(const Job *job, const Block *block, char *sums, char *scratch) noexcept nogil:
    """Returns the product of a block, with all that its chunks have in common."""
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef Strip product = new_strip()
    product.rows = <int64_t *>(scratch + own.rows_at)
    product.terms = <int64_t *>(scratch + own.terms_at)
    product.row_count = volume(block.part.result.shape, ROW)
    product.vectors = ceil_div(block.part.result.shape[own.lane_axis], job.whole.kernels.lanes)
    product.term_stride, product.panel_stride = own.term_stride, job.layout.filter.panel_stride
    product.sums, product.spare, product.sums_stride = sums, sums, own.sums_stride
    return product


cdef Matrix give_source(
    Strip *product, const Job *job, const Correlation *chunk, char *scratch
) noexcept nogil:
    cdef Matrix source = load_source(<const Direct *>job.layout.room, chunk, scratch)
    product.source, product.term_count = source.rows.data, volume(chunk.filter.shape, TERM)
    fill_offsets(product.rows, chunk.result.shape, source.rows.strides)
    fill_offsets(product.terms, chunk.filter.shape, source.terms.strides)
    return source


cdef Lookahead *look_ahead_from(
    const Job *job, const Block *block, int64_t number, int64_t first, int64_t end, char *scratch
) noexcept nogil:
    """Lists what the next chunk reads. After a task's last chunk comes the same slab of the next
    block, and after the last block the next slab of the first."""
    cdef Lookahead *ahead = &(<DirectState *>state_in(scratch)).ahead
    ahead.source.offsets = <int64_t *>(scratch + (<const Direct *>job.layout.room).ahead_at)
    ahead.filter.offsets = ahead.source.offsets + MOST_LINES
    cdef Block other
    cdef const Reduction *r = &job.layout.reduction
    cdef bint wraps = block.number + 1 == r.blocks
    number += 1
    if number == end and (end == r.chunks or r.parts == r.slabs):
        if wraps and end == r.chunks or r.parts == 1 and (  # the thread's run of blocks ends
            block.number * r.threads // r.blocks < (block.number + 1) * r.threads // r.blocks
        ):
            return ahead
        take_block(&other, job, 0 if wraps else block.number + 1)
        block, number = &other, end if wraps else first * (r.parts == r.slabs)
    cdef Correlation chunk = chunk_of(job, block, number)
    cdef View span = source_span(&chunk)
    cdef const char *panels = packed_panels(job, block, number, scratch)
    look_ahead_to(&ahead.source, &span)
    if not panels:
        look_ahead_to(&ahead.filter, &chunk.filter)
    elif job.whole.prepared or job.shared_filter:
        look_ahead_to_panels(&ahead.filter, job, block, panels, job.layout.filter.panel_bytes)
    return ahead


cdef void sum_by_taps(
    const Job *job, const Block *block, int64_t number, Strip product, View sums, char *scratch
) noexcept nogil:
    """Adds a chunk to the sums. Each tap is a product over just the results at which it meets the
    source, which pays on planes so small that much of a window is padding."""
    cdef Correlation chunk = chunk_of(job, block, number)
    cdef Matrix source = load_source(<const Direct *>job.layout.room, &chunk, scratch)
    cdef Tiling taps = tiling_of(&chunk.filter, Z)
    cdef const char *panels = panels_for(job, block, number, scratch)
    cdef int64_t at, before, tap_stride = product.term_stride
    cdef View cells, rows, targets
    cdef Box tap
    cdef int axis
    product.term_stride *= count_boxes(&taps, Z)
    product.terms[0] = 0
    product.term_count = repeat_evenly(
        product.terms, 1, chunk.filter.shape[TERM], source.terms.strides[TERM]
    )
    for at in range(count_boxes(&taps, Z)):
        tap, cells, rows, targets = box_at(&taps, at), chunk.source, source.rows, sums
        cells.shape[TERM] = 1
        for axis in range(Z, X + 1):
            before = keep_inside(
                &cells, axis, chunk.origin[axis] + tap.start[axis] * chunk.filter_step[axis],
                chunk.result.shape[axis], chunk.result_step[axis],
            )
            rows.data += before * rows.strides[axis] + tap.start[axis] * source.terms.strides[axis]
            crop(&targets, axis, before, cells.shape[axis])
        if count_of(&cells):
            fill_offsets(product.rows, cells.shape, rows.strides)
            fill_offsets(product.targets, cells.shape, targets.strides)
            product.source, product.results = rows.data, targets.data
            product.filter, product.row_count = panels + at * tap_stride, volume(cells.shape, ROW)
            multiply(chunk.kernels, &product, NULL)


cdef int64_t stride_in_place(const Direct *own, const Correlation *c, int64_t rows) noexcept nogil:
    """Returns the stride of a filter's terms if packing it would be a waste, and else 0. That is so
    if one strip uses each weight just once, or if the filter is a narrow panel as it lies."""
    cdef View terms = c.filter
    if c.prepared or not (has_whole_vectors(c.kernels, &terms, COLUMN) and join_axes(&terms, TERM)):
        return 0
    cdef int64_t stride = terms.strides[X]
    if rows <= tuning().tiles.rows and cells_of(&c.filter) == 1:
        return stride
    return stride if not own.skips_zeros and 0 < stride <= 4 * LINE else 0


cdef void aim_at_result(
    Strip *product, const Direct *own, const Correlation *c, char *scratch
) noexcept nogil:
    """Lets a block's last chunk finish the results, so that storing them overlaps the products."""
    cdef View bias = c.addend, reals = scalar_view(scratch + own.bias_at, c.kernels.dtype)
    cdef int axis
    product.targets, product.results = <int64_t *>(scratch + own.targets_at), c.result.data
    fill_offsets(product.targets, c.result.shape, c.result.strides)
    product.continues = not product.epilogue.overwrite
    product.narrows = c.result.dtype != c.kernels.dtype
    product.epilogue.bounds, product.epilogue.overwrite = c.bounds, not c.adds
    if c.adds and c.addend.data != c.result.data:
        for axis in range(ROW, X + 1):
            bias.shape[axis] = 1
        reals.strides[COLUMN] = c.kernels.itemsize
        load_view(c.kernels, &reals, &bias)
        product.epilogue.bias, product.epilogue.overwrite = reals.data, not c.accumulates


cdef void sum_product(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef Strip product = strip_of(job, block, sums, scratch)
    cdef int64_t number
    if own.skips_padding:
        product.targets = <int64_t *>(scratch + own.targets_at)
        memset(sums, 0, job.layout.reduction.sums_bytes)
        for number in range(first, end):
            sum_by_taps(job, block, number, product, view_direct(job, block, sums), scratch)
        return

    cdef int64_t stride = stride_in_place(own, &job.whole, product.row_count)
    cdef bint packs = stride == 0
    if not packs:
        product.term_stride, product.panel_stride = stride, own.term_stride
    cdef Lookahead *ahead
    cdef Matrix source
    cdef Correlation chunk
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        product.filter = panels_for(job, block, number, scratch) if packs else chunk.filter.data
        product.epilogue.overwrite = number == first
        if job.layout.sums_in_place and number + 1 == end:
            aim_at_result(&product, own, &block.part, scratch)
        source = give_source(&product, job, &chunk, scratch)
        ahead = look_ahead_from(job, block, number, first, end, scratch)
        if own.skips_zeros and multiply_sparse(
            &chunk, &source, &product, ahead, scratch + own.sparse_at
        ):
            continue
        pace_lookahead(ahead, count_strips(chunk.kernels, product.row_count, product.vectors))
        multiply(chunk.kernels, &product, ahead)


cdef View view_direct(const Job *job, const Block *block, char *sums) noexcept nogil:
    """The sums are [row][i][column], or lanewise [row][i][column][group]."""
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    pack_box(&view, block.part.result.shape, ROW, own.sums_stride)
    view.strides[GROUP], view.strides[COLUMN] = job.whole.kernels.itemsize, own.column_stride
    return view
