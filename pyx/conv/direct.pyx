# The direct algorithm: a correlation as a matrix product of (row, i) by column, summed over
# (term, j). For each chunk of terms it packs the filter into panels of columns, loads the source
# into a patch or reads it where it lies, and multiplies through two tables of offsets.
#
# Groups with few columns would leave lanes empty. There the lanes hold groups instead, which
# covers depthwise layers of any kernel size, stride, dilation and rank.
#
# direct_plan.pyx chooses the sizes.

from libc.string cimport memcmp, memcpy, memset

from pyx.base.boxes cimport Box, box_at, crop_to_box, pack_box, volume
from pyx.base.kernels cimport Strip
from pyx.base.numbers cimport ceil_div, even_step, magnitude
from pyx.base.view cimport GROUP, INNER, OUTER, View, X, Z, crop, scalar_view
from pyx.conv.correlation cimport Share, store_share, take_share
from pyx.conv.patch cimport (
    PatchState, Window, lies_inside, load_in_blocks, load_patch, source_span,
)
from pyx.conv.product cimport (
    Lookahead, count_strips, fill_offsets, look_ahead_to, multiply, pace_lookahead,
    reset_lookahead,
)


# The box that a table of offsets lists.
cdef struct Listed:
    int64_t sizes[4]
    int64_t strides[4]

cdef struct State:
    PatchState patch
    Listed listed_rows, listed_terms
    int64_t kept_filter  # its filter_number plus one, once all its chunks are packed
    bint panels_used

cdef struct Chunk:
    Box terms
    View source, filter
    Window windows[3]


cdef void take_chunk(
    Chunk *chunk, const Direct *plan, const Share *share, int64_t number
) noexcept nogil:
    cdef const Correlation *part = &share.part
    cdef int axis
    chunk.terms = box_at(&plan.chunks, number)
    chunk.source, chunk.filter = part.source, part.filter
    crop(&chunk.source, INNER, chunk.terms.start[0], chunk.terms.size[0])
    crop_to_box(&chunk.filter, INNER, &chunk.terms)
    for axis in range(3):
        chunk.windows[axis] = Window(
            origin=part.origin[axis] + chunk.terms.start[1 + axis] * part.filter_step[axis],
            results=share.rows.size[1 + axis], result_step=part.result_step[axis],
            filters=chunk.terms.size[1 + axis], filter_step=part.filter_step[axis],
        )


cdef void pack_filter(
    const Direct *plan, const Chunk *chunk, char *panels, State *state
) noexcept nogil:
    """Panels are [term][lane]. Lanewise, there is one for each column."""
    cdef View packed = scalar_view(panels, plan.kernels.dtype)
    cdef int lane_axis = GROUP if plan.lanewise else OUTER
    if chunk.filter.shape[lane_axis] % plan.kernels.lanes and (
        plan.keeps_filter or not state.panels_used
    ):
        memset(panels, 0, plan.panels_size)  # subnormal litter in spare lanes would be slow
        state.panels_used = True
    pack_box(&packed, INNER, chunk.terms.size, plan.term_stride)
    packed.strides[OUTER] = plan.panel_stride
    load_in_blocks(plan.kernels, &packed, &chunk.filter, lane_axis, plan.panel_lanes)


cdef bint reads_in_place(const Direct *plan, const Chunk *chunk) noexcept nogil:
    """Whether the source is as good as a patch: it has no border, and the same axis innermost."""
    cdef const View *source = &chunk.source
    cdef int64_t itemsize = plan.kernels.itemsize
    if source.dtype != plan.kernels.dtype or not lies_inside(source, chunk.windows):
        return False
    if plan.lanewise:
        return source.strides[GROUP] == itemsize and source.shape[GROUP] % plan.kernels.lanes == 0
    if plan.patch.view.strides[INNER] == itemsize:
        return magnitude(source.strides[INNER]) <= itemsize
    return plan.patch.axes[2].cell_step <= 3 * itemsize // max(magnitude(source.strides[X]), 1)


cdef void list_offsets(
    Listed *listed, char *table, const int64_t *sizes, const int64_t *strides
) noexcept nogil:
    if memcmp(listed.sizes, sizes, sizeof(listed.sizes)) or memcmp(
        listed.strides, strides, sizeof(listed.strides)
    ):
        memcpy(listed.sizes, sizes, sizeof(listed.sizes))
        memcpy(listed.strides, strides, sizeof(listed.strides))
        fill_offsets(<int64_t *>table, sizes, strides)


cdef char *prepare_source(
    const Direct *plan, const Share *share, const Chunk *chunk, char *scratch
) noexcept nogil:
    """Fills both tables of offsets, and returns what they are offsets into."""
    cdef State *state = <State *>scratch
    cdef View source = chunk.source
    cdef bint in_place = reads_in_place(plan, chunk)
    if not in_place:
        source = plan.patch.view
        source.data = scratch + plan.patch_at
        load_patch(
            plan.kernels, &plan.patch, &state.patch, source.data, &chunk.source, chunk.windows
        )

    cdef int64_t row_strides[4]
    cdef int64_t term_strides[4]
    cdef int64_t result_step, filter_step
    cdef const Window *window
    cdef int axis
    row_strides[0], term_strides[0] = source.strides[OUTER], source.strides[INNER]
    for axis in range(3):
        window = &chunk.windows[axis]
        if in_place:
            result_step = window.result_step if window.results > 1 else 0
            filter_step = window.filter_step if window.filters > 1 else 0
            source.data += window.origin * source.strides[Z + axis]
        else:
            result_step = plan.patch.axes[axis].result_pitch
            filter_step = plan.patch.axes[axis].filter_pitch
        row_strides[1 + axis] = result_step * source.strides[Z + axis]
        term_strides[1 + axis] = filter_step * source.strides[Z + axis]
    list_offsets(&state.listed_rows, scratch + plan.rows_at, share.rows.size, row_strides)
    list_offsets(&state.listed_terms, scratch + plan.terms_at, chunk.terms.size, term_strides)
    return source.data


cdef void look_ahead(
    Lookahead *ahead, const Direct *plan, const Share *share, int64_t number, bint with_filter
) noexcept nogil:
    cdef Chunk chunk
    take_chunk(&chunk, plan, share, number)
    cdef View span = source_span(&chunk.source, chunk.windows)
    look_ahead_to(&ahead.operands[0], &span)
    if with_filter:
        look_ahead_to(&ahead.operands[1], &chunk.filter)


cdef void look_ahead_to_next_task(
    Lookahead *ahead, const Direct *plan, int64_t block, int64_t first, int64_t last
) noexcept nogil:
    """That is the same slab of the next block, or else the next slab of the first."""
    cdef Share share
    cdef bint wraps = block + 1 == plan.reduction.blocks
    if not wraps or last < plan.reduction.chunks:
        take_share(&share, &plan.whole, &plan.blocking, 0 if wraps else block + 1)
        look_ahead(ahead, plan, &share, last if wraps else first, not plan.keeps_filter)


cdef void multiply_lanewise(
    const Direct *plan, const Chunk *chunk, const Strip *product
) noexcept nogil:
    """One product for each vector of groups and column, in passes that fit the first cache."""
    cdef const Kernels *kernels = plan.kernels
    cdef int64_t vector, vectors = ceil_div(chunk.filter.shape[GROUP], kernels.lanes)
    cdef int64_t column, columns = chunk.filter.shape[OUTER], offset, done = 0
    cdef int64_t step = even_step(product.term_count, plan.pass_terms)
    cdef Strip one = product[0]
    one.vectors = 1
    while done < product.term_count:
        one.terms, one.term_count = product.terms + done, min(step, product.term_count - done)
        one.overwrite = product.overwrite and not done
        for vector in range(vectors):
            offset = vector * kernels.lanes * kernels.itemsize
            one.source = product.source + offset
            for column in range(columns):
                one.filter = (
                    product.filter + column * product.panel_stride + done * product.term_stride
                    + offset
                )
                one.sums = product.sums + column * plan.blocking.groups * kernels.itemsize + offset
                multiply(kernels, True, &one, NULL)
        done += step


cdef void sum_direct_chunks(
    const void *opaque, int64_t block, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil:
    cdef const Direct *plan = <const Direct *>opaque
    cdef State *state = <State *>scratch
    cdef Share share
    cdef Chunk chunk
    cdef Lookahead *ahead = <Lookahead *>(scratch + plan.ahead_at)
    cdef int64_t number
    take_share(&share, &plan.whole, &plan.blocking, block)
    cdef bint packs = state.kept_filter != share.filter_number + 1
    cdef char *panels = scratch + plan.panels_at

    if not state.listed_rows.sizes[0]:  # the thread's first task
        reset_lookahead(ahead)

    cdef Strip product
    product.rows = <int64_t *>(scratch + plan.rows_at)
    product.terms = <int64_t *>(scratch + plan.terms_at)
    product.row_count = volume(share.rows.size)
    product.vectors = ceil_div(share.part.result.shape[INNER], plan.kernels.lanes)
    product.term_stride, product.panel_stride = plan.term_stride, plan.panel_stride
    product.sums, product.sums_stride = sums, plan.sums_stride

    for number in range(first, last):
        take_chunk(&chunk, plan, &share, number)
        if plan.keeps_filter:
            panels = scratch + plan.panels_at + number * plan.panels_size
        if packs:
            pack_filter(plan, &chunk, panels, state)
        product.filter = panels
        product.source = prepare_source(plan, &share, &chunk, scratch)
        product.term_count, product.overwrite = volume(chunk.terms.size), number == first
        if plan.lanewise:
            multiply_lanewise(plan, &chunk, &product)
            continue
        if number + 1 < last:
            look_ahead(ahead, plan, &share, number + 1, packs)
        else:
            look_ahead_to_next_task(ahead, plan, block, first, last)
        pace_lookahead(ahead, count_strips(plan.kernels, product.row_count, product.vectors))
        multiply(plan.kernels, False, &product, ahead)
    if plan.keeps_filter:
        state.kept_filter = share.filter_number + 1


cdef void store_direct_block(
    const void *opaque, int64_t block, char *sums, char *spare
) noexcept nogil:
    """Sums are [row][column], or lanewise [row][column][group]."""
    cdef const Direct *plan = <const Direct *>opaque
    cdef int64_t itemsize = plan.kernels.itemsize
    cdef Share share
    take_share(&share, &plan.whole, &plan.blocking, block)
    cdef View view = scalar_view(sums, plan.kernels.dtype)
    cdef int64_t size = pack_box(&view, OUTER, share.rows.size, plan.sums_stride)
    view.strides[GROUP] = view.strides[INNER] = itemsize
    if plan.lanewise:
        view.strides[INNER] *= plan.blocking.groups
    store_share(plan.kernels, &share, &view, size, spare)
