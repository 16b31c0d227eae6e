# The direct algorithm: a correlation as a matrix product of (row, i) by column, summed over
# (term, j). For each chunk of terms it packs the filter into panels of columns, loads the source
# into a patch or reads it where it lies, and multiplies through two tables of offsets.
#
# Groups with few columns would leave lanes empty. There the lanes hold groups instead, which
# covers depthwise layers of any kernel size, stride, dilation and rank.
#
# direct_plan.pyx chooses the sizes.

from libc.string cimport memcmp, memcpy, memset

from pyx.base.boxes cimport pack_box, volume
from pyx.base.numbers cimport KIB, ceil_div, even_step, magnitude
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM, X, Z, cells_of, scalar_view
from pyx.conv.finish cimport store_addends
from pyx.conv.method cimport take_block, take_chunk
from pyx.conv.patch cimport (
    Windows, lies_inside, load_in_blocks, load_patch, source_span, windows_of,
)
from pyx.conv.product cimport (
    Lookahead, count_strips, fill_offsets, look_ahead_to, look_ahead_to_panels, multiply, new_strip,
    pace_lookahead, reset_lookahead,
)
from pyx.conv.sparse cimport multiply_sparse
from pyx.headers cimport Kernels, Strip


cdef void pack_direct(
    const Job *job, const Correlation *chunk, char *panels, char *_scratch
) noexcept nogil:
    """Panels are [term][lane]. Lanewise, there is one for each column."""
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef View packed = scalar_view(panels, chunk.kernels.dtype)
    pack_box(&packed, chunk.filter.shape, TERM, own.term_stride)
    packed.strides[COLUMN] = own.panel_stride
    load_in_blocks(
        chunk.kernels, &packed, &chunk.filter, GROUP if own.lanewise else COLUMN, own.panel_lanes
    )


cdef void pack_filter(
    const Job *job, const Correlation *chunk, char *panels, DirectState *state
) noexcept nogil:
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef int lane_axis = GROUP if own.lanewise else COLUMN
    if chunk.filter.shape[lane_axis] % chunk.kernels.lanes and (
        own.keeps_filter or not state.panels_used
    ):
        memset(panels, 0, own.panels_size)  # subnormal litter in spare lanes would be slow
        state.panels_used = True
    pack_direct(job, chunk, panels, NULL)


cdef bint reads_in_place(const Direct *own, const Correlation *chunk) noexcept nogil:
    """Whether the source is as good as a patch: it has no border, and the same axis innermost."""
    cdef const View *source = &chunk.source
    cdef int64_t itemsize = chunk.kernels.itemsize
    cdef Windows windows = windows_of(chunk)
    if source.dtype != chunk.kernels.dtype or not lies_inside(source, &windows):
        return False
    if own.lanewise:
        return source.strides[GROUP] == itemsize and source.shape[GROUP] % chunk.kernels.lanes == 0
    if own.patch.view.strides[TERM] == itemsize:
        return magnitude(source.strides[TERM]) <= itemsize
    return own.patch.axes[X].cell_step <= 3 * itemsize // max(magnitude(source.strides[X]), 1)


cdef inline bint has_whole_vectors(const Job *job, const View *view) noexcept nogil:
    cdef const Kernels *kernels = job.whole.kernels
    return (
        view.dtype == kernels.dtype and view.strides[COLUMN] == kernels.itemsize
        and view.shape[COLUMN] % kernels.lanes == 0
        and not (<const Direct *>job.layout.room).lanewise
    )


cdef bint sums_in_place(const Job *job) noexcept nogil:
    """Whether the result is as good as a buffer: channels-last, with rows that are too short to
    crowd a few sets of the cache, and summed in one go."""
    return has_whole_vectors(job, &job.whole.result) and (
        job.whole.result.shape[COLUMN] * job.whole.kernels.itemsize <= 2 * KIB
        and job.layout.reduction.slabs == 1 and job.layout.reduction.chunks <= job.layout.span
    )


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
    const Direct *own, const Correlation *chunk, char *scratch
) noexcept nogil:
    """Fills both tables of offsets, and returns what they are offsets into."""
    cdef DirectState *state = <DirectState *>scratch
    cdef View source = chunk.source
    cdef Windows windows = windows_of(chunk)
    cdef bint in_place = reads_in_place(own, chunk)
    if not in_place:
        source = own.patch.view
        source.data = scratch + own.patch_at
        load_patch(chunk.kernels, &own.patch, &state.patch, source.data, &chunk.source, &windows)

    cdef View rows = source, terms = source
    cdef int axis
    for axis in range(Z, X + 1):
        if in_place:
            rows.strides[axis] *= chunk.result_step[axis] if chunk.result.shape[axis] > 1 else 0
            terms.strides[axis] *= chunk.filter_step[axis] if chunk.filter.shape[axis] > 1 else 0
            source.data += chunk.origin[axis] * source.strides[axis]
        else:
            rows.strides[axis] *= own.patch.axes[axis].result_pitch
            terms.strides[axis] *= own.patch.axes[axis].filter_pitch
    list_offsets(&state.listed_rows, scratch + own.rows_at, chunk.result.shape, rows.strides)
    list_offsets(&state.listed_terms, scratch + own.terms_at, chunk.filter.shape, terms.strides)
    return source.data


cdef void look_ahead(
    Lookahead *ahead, const Job *job, const Block *block, int64_t number, bint with_filter
) noexcept nogil:
    cdef Correlation chunk
    take_chunk(&chunk, job, block, number)
    cdef Windows windows = windows_of(&chunk)
    cdef View span = source_span(&chunk.source, &windows)
    look_ahead_to(&ahead.operands[0], &span)
    if block.packed:
        look_ahead_to_panels(
            &ahead.operands[1], job, block, block.packed + number * job.layout.panel_bytes,
            job.layout.panel_bytes,
        )
    elif with_filter:
        look_ahead_to(&ahead.operands[1], &chunk.filter)


cdef void look_ahead_to_next_task(
    Lookahead *ahead, const Job *job, int64_t number, int64_t first, int64_t end, bint with_filter
) noexcept nogil:
    """That is the same slab of the next block, or else the next slab of the first."""
    cdef Block block
    cdef bint wraps = number + 1 == job.layout.reduction.blocks
    if not wraps or end < job.layout.reduction.chunks:
        take_block(&block, job, 0 if wraps else number + 1)
        look_ahead(ahead, job, &block, end if wraps else first, with_filter)


cdef void multiply_lanewise(
    const Direct *own, const Correlation *chunk, const Strip *product
) noexcept nogil:
    """One product for each vector of groups and column, in passes that fit the first cache."""
    cdef const Kernels *kernels = chunk.kernels
    cdef int64_t vector, vectors = ceil_div(chunk.filter.shape[GROUP], kernels.lanes)
    cdef int64_t column, offset, done = 0, step = even_step(product.term_count, own.pass_terms)
    cdef Strip one = product[0]
    one.vectors = 1
    while done < product.term_count:
        one.terms, one.term_count = product.terms + done, min(step, product.term_count - done)
        one.overwrite = product.overwrite and not done
        for vector in range(vectors):
            offset = vector * kernels.lanes * kernels.itemsize
            one.source = product.source + offset
            for column in range(chunk.filter.shape[COLUMN]):
                one.filter = (
                    product.filter + column * product.panel_stride + done * product.term_stride
                    + offset
                )
                one.sums = product.sums + column * own.panel_lanes * kernels.itemsize + offset
                multiply(kernels, True, &one, NULL)
        done += step


cdef void sum_direct(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Direct *own = <const Direct *>job.layout.room
    cdef const Kernels *kernels = job.whole.kernels
    cdef DirectState *state = <DirectState *>scratch
    cdef Lookahead *ahead = <Lookahead *>(scratch + own.ahead_at)
    cdef bint packs = not block.packed and state.kept_filter != block.filter_number + 1
    cdef char *panels = scratch + own.panels_at
    if not state.started:
        reset_lookahead(ahead)
        state.started = True

    cdef Strip product = new_strip()
    product.rows = <int64_t *>(scratch + own.rows_at)
    product.terms = <int64_t *>(scratch + own.terms_at)
    product.row_count = volume(block.part.result.shape, ROW)
    product.vectors = ceil_div(block.part.result.shape[COLUMN], kernels.lanes)
    product.term_stride, product.panel_stride = own.term_stride, own.panel_stride
    product.sums, product.sums_stride = sums, own.sums_stride
    product.unsigned_zeros = own.skips_zeros
    cdef const View *result = &block.part.result
    cdef const View *addend = &block.part.addend
    cdef const char *bias = NULL
    cdef bint adds = False
    if sums_in_place(job):
        product.sums, product.targets = result.data, <int64_t *>(scratch + own.targets_at)
        list_offsets(&state.listed_targets, scratch + own.targets_at, result.shape, result.strides)
        adds = block.part.adds
        if adds and addend.data != result.data:
            if addend.strides[COLUMN] == kernels.itemsize:
                bias, adds = addend.data, block.part.accumulates
            else:
                store_addends(&block.part)
    if packs and product.row_count <= kernels.tile_rows and cells_of(&job.whole.filter) == 1:
        if has_whole_vectors(job, &job.whole.filter):  # each is used once, so packing is a waste
            packs, panels = False, NULL
            product.term_stride = job.whole.filter.strides[TERM]
            product.panel_stride = own.term_stride

    cdef Correlation chunk
    cdef int64_t number
    for number in range(first, end):
        take_chunk(&chunk, job, block, number)
        if own.keeps_filter and panels:
            panels = scratch + own.panels_at + number * own.panels_size
        if block.packed:
            panels = <char *>block.packed + number * job.layout.panel_bytes
        elif packs:
            pack_filter(job, &chunk, panels, state)
        product.filter = panels if panels else chunk.filter.data
        product.source = prepare_source(own, &chunk, scratch)
        product.term_count = volume(chunk.filter.shape, TERM)
        product.overwrite = number == first and not adds
        product.bias = bias if number == first else NULL
        product.bounds = block.part.bounds if product.targets and number + 1 == end else NULL
        if own.lanewise:
            multiply_lanewise(own, &chunk, &product)
            continue
        if number + 1 < end:
            look_ahead(ahead, job, block, number + 1, packs or not panels)
        else:
            look_ahead_to_next_task(ahead, job, block.number, first, end, not own.keeps_filter)
        if own.skips_zeros and multiply_sparse(&chunk, &product, ahead, scratch + own.sparse_at):
            continue
        pace_lookahead(ahead, count_strips(kernels, product.row_count, product.vectors))
        multiply(kernels, False, &product, ahead)
    if own.keeps_filter and panels:
        state.kept_filter = block.filter_number + 1


cdef View view_direct(const Job *job, const Block *block, char *sums) noexcept nogil:
    """Sums are [row][column], or lanewise [row][column][group]."""
    cdef const Direct *own = <const Direct *>job.layout.room
    if sums_in_place(job):
        return block.part.result
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    pack_box(&view, block.part.result.shape, ROW, own.sums_stride)
    view.strides[GROUP] = job.whole.kernels.itemsize
    view.strides[COLUMN] = view.strides[GROUP] * (own.panel_lanes if own.lanewise else 1)
    return view
