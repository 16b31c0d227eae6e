# The direct algorithm for a 3x3 weight gradient of stride 1 with few channels in a group.
#
# There, transposing planes to put channels in the lanes costs more than the sums. So the lanes
# hold neighbouring positions. Each (input, output) pair of channels has nine vectors of sums,
# whose lanes are added up last. The kernel loads past the ends of rows, so planes are read where
# they lie only in the midst of an array without gaps.

from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, box_at, count_boxes, crop_to_box, pack_box, tiling_of, volume
from pyx.base.copy cimport Loops, load_view, nest_loops
from pyx.base.dtypes cimport itemsize_of, real
from pyx.base.kernels cimport STENCIL, STENCIL_WIDTH, StencilSums
from pyx.base.numbers cimport KIB, LINE, ceil_div, clip, even_step, round_up
from pyx.base.reduction cimport STATE_BYTES, choose_slabs
from pyx.base.view cimport (
    AXES, GROUP, INNER, OUTER, View, X, Y, Z, count_of, crop, scalar_view,
)
from pyx.conv.correlation cimport Share, count_blocks, store_share, take_share
from pyx.conv.patch cimport keep_inside


cdef enum:
    TAPS = STENCIL * STENCIL
    HALO = STENCIL - 1
    PLANE_BYTES = 8 * KIB  # in a chunk
    BLOCK_BYTES = 32 * KIB  # of a chunk's planes, one for each pair of channels in a block
    MOST_GROUPS = 64
    FEWEST_GROUPS = 8  # before slabs are cut
    CHANNELS = 8  # of a group, each way, in a block
    AHEAD_BYTES = 2 * KIB
    PASS_CYCLES = 15
    ROW_CYCLES = 6
    SPAN_PASSES = 256
    TASKS_PER_THREAD = 4


cdef bint is_planar(const Correlation *whole) noexcept nogil:
    return whole.source.strides[X] == whole.filter.strides[X] == itemsize_of(whole.filter.dtype)


cdef bint is_dense(const View *view) noexcept nogil:
    cdef Loops loops
    nest_loops(&loops, view, view)
    cdef int last = loops.count - 1
    return loops.lead[last] == itemsize_of(view.dtype) and loops.shape[last] == count_of(view)


cdef inline int64_t margin(const Stencil *plan) noexcept nogil:
    """How far past a row the kernel may load: all but one cell of a window can be padding."""
    return round_up((plan.chunks.step[3] + HALO) * plan.kernels.itemsize, LINE)


cdef bint has_margins(const Stencil *plan, const View *dense, const View *part) noexcept nogil:
    cdef int64_t first = part.data - dense.data, last = first
    cdef int axis
    for axis in range(AXES):
        last += (part.shape[axis] - 1) * part.strides[axis]
    return first >= margin(plan) and last + margin(plan) < count_of(dense) * plan.kernels.itemsize


cdef int64_t pack_planes(View *view, const Stencil *plan, int64_t channels) noexcept nogil:
    """Gives a view the strides of a chunk's copy. Returns its bytes, with both margins."""
    cdef int64_t sizes[4]
    sizes[:] = [channels, 1, plan.chunks.step[2] + HALO, plan.chunks.step[3] + HALO]
    view.strides[GROUP] = pack_box(view, OUTER, sizes, plan.kernels.itemsize)
    return round_up(view.strides[GROUP] * plan.blocking.groups, LINE) + 2 * margin(plan)


cdef char *replace_by_copy(const Stencil *plan, View *part, char *scratch) noexcept nogil:
    """Returns the scratch that is left."""
    cdef View copy = scalar_view(scratch + margin(plan), plan.kernels.dtype)
    cdef int64_t size = pack_planes(&copy, plan, part.shape[OUTER])
    if count_of(part):
        load_view(plan.kernels, &copy, part)
    part[0] = copy
    return scratch + size


cdef void sum_chunk(
    const Stencil *plan, const Share *share, int64_t number, char *sums, char *scratch
) noexcept nogil:
    cdef Box box = box_at(&plan.chunks, number)
    cdef View source = share.part.source, filter = share.part.filter
    cdef StencilSums s
    crop_to_box(&filter, INNER, &box)
    crop(&source, INNER, box.start[0], 1)
    s.planes, s.height, s.width = filter.shape[GROUP], box.size[2], box.size[3]
    s.top = keep_inside(&source, Y, share.part.origin[1] + box.start[2], s.height + HALO, 1)
    s.left = keep_inside(&source, X, share.part.origin[2] + box.start[3], s.width + HALO, 1)
    s.rows, s.right = source.shape[Y] if source.shape[X] else 0, s.left + source.shape[X]

    cdef int64_t rows = source.shape[OUTER], columns = filter.shape[OUTER], row, column
    if not (plan.dense_source and has_margins(plan, &plan.whole.source, &source)):
        scratch = replace_by_copy(plan, &source, scratch)
    if not (plan.dense_filter and has_margins(plan, &plan.whole.filter, &filter)):
        replace_by_copy(plan, &filter, scratch)
    s.source_strides[:] = [source.strides[GROUP], source.strides[Y]]
    s.filter_strides[:] = [filter.strides[GROUP], filter.strides[Y]]
    s.ahead = max(s.height * filter.strides[Y], <int64_t>AHEAD_BYTES)
    cdef int64_t itemsize = plan.kernels.itemsize, pair = TAPS * plan.kernels.lanes * itemsize
    s.sums_stride = rows * columns * pair
    for row in range(rows):
        s.source = source.data + (
            row * source.strides[OUTER] - s.top * source.strides[Y] - s.left * itemsize
        )
        for column in range(columns):
            s.filter = filter.data + column * filter.strides[OUTER]
            s.sums = sums + (column * rows + row) * pair
            plan.kernels.sum_stencils(&s)


cdef void sum_stencil_chunks(
    const void *opaque, int64_t block, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil:
    """Sums are [group][column][row][tap][lane]."""
    cdef const Stencil *plan = <const Stencil *>opaque
    cdef Share share
    cdef int64_t number
    take_share(&share, &plan.whole, &plan.blocking, block)
    memset(sums, 0, plan.reduction.sums_bytes)
    for number in range(first, last):
        sum_chunk(plan, &share, number, sums, scratch)


cdef void add_lanes(real[:, ::1] vectors) noexcept nogil:
    """Leaves the sum of each vector, side by side, where the vectors began."""
    cdef real *totals = &vectors[0, 0]
    cdef real total
    cdef Py_ssize_t vector, lane
    for vector in range(vectors.shape[0]):
        total = 0
        for lane in range(vectors.shape[1]):
            total += vectors[vector, lane]
        totals[vector] = total


cdef void store_stencil_block(
    const void *opaque, int64_t block, char *sums, char *spare
) noexcept nogil:
    cdef const Stencil *plan = <const Stencil *>opaque
    cdef const Kernels *kernels = plan.kernels
    cdef Share share
    take_share(&share, &plan.whole, &plan.blocking, block)
    cdef int64_t count = count_of(&share.part.result)
    if kernels.itemsize == 4:
        add_lanes(borrow_rows(<float *>sums, count, kernels.lanes))
    else:
        add_lanes(borrow_rows(<double *>sums, count, kernels.lanes))
    cdef View view = scalar_view(sums, kernels.dtype)
    view.strides[INNER] = pack_box(&view, OUTER, share.rows.size, kernels.itemsize)
    view.strides[GROUP] = view.strides[INNER] * share.part.result.shape[INNER]
    store_share(kernels, &share, &view, count * kernels.itemsize, spare)


cdef bint choose_stencil(
    Stencil *plan, const Kernels *kernels, const Correlation *whole
) noexcept nogil:
    """Cuts the chunks and estimates the cycles. False unless the correlation is such a stencil."""
    cdef const int64_t *size = &plan.chunks.size[0]
    cdef int axis
    if not whole.may_spread:  # the kernel multiplies the first and last source rows by zeros too
        return False
    for axis in range(1, 3):
        if whole.result.shape[Z + axis] != STENCIL or not (
            whole.result_step[axis] == whole.filter_step[axis] == 1
        ):
            return False
    if not whole.source.dtype == whole.filter.dtype == kernels.dtype:  # copying loses the gain
        return False
    if whole.origin[0] or not (
        whole.source.shape[Z] == whole.filter.shape[Z] == whole.result.shape[Z] == 1
    ):
        return False
    plan.kernels, plan.whole = kernels, whole[0]
    plan.chunks = tiling_of(&whole.filter, INNER, 1)
    plan.chunks.step[3] = round_up(
        even_step(size[3], STENCIL_WIDTH // kernels.itemsize), kernels.lanes
    )
    plan.chunks.step[2] = even_step(size[2], PLANE_BYTES // kernels.itemsize // plan.chunks.step[3])

    cdef double passes = ceil_div(size[3], kernels.lanes) * ceil_div(size[2], plan.chunks.step[2])
    plan.cycles = count_of(&whole.result) // TAPS * (
        size[0] * passes * (PASS_CYCLES + ROW_CYCLES * plan.chunks.step[2]) + TAPS * kernels.lanes
    )
    return True


cdef void size_blocks(Stencil *plan, int64_t groups) noexcept nogil:
    cdef const View *result = &plan.whole.result
    plan.blocking = Blocking(
        even_step(result.shape[GROUP], groups), even_step(result.shape[INNER], CHANNELS),
        tiling_of(result, OUTER, CHANNELS * TAPS),
    )
    plan.reduction.blocks = count_blocks(&plan.whole, &plan.blocking)
    plan.reduction.sums_bytes = round_up(
        plan.blocking.groups * plan.blocking.columns * volume(plan.blocking.rows.step)
        * plan.kernels.lanes * plan.kernels.itemsize, LINE
    )


cdef void lay_out_stencil(Stencil *plan, int threads) noexcept nogil:
    """Completes a chosen plan. Only the blocks depend on the threads."""
    cdef Reduction *reduction = &plan.reduction
    cdef int64_t plane_bytes = volume(plan.chunks.step) * plan.kernels.itemsize
    cdef int64_t chunks = count_boxes(&plan.chunks)
    cdef int64_t pairs = plan.whole.result.shape[OUTER] * plan.whole.result.shape[INNER]
    cdef int64_t groups = clip(BLOCK_BYTES // plane_bytes // pairs, 1, MOST_GROUPS)
    size_blocks(plan, min(groups, <int64_t>FEWEST_GROUPS))
    cdef int64_t slabs = choose_slabs(
        plan.cycles, reduction.blocks, chunks, <double>reduction.blocks * reduction.sums_bytes
    )
    size_blocks(plan, groups)
    while groups > 1 and threads > 1 and reduction.blocks * slabs < TASKS_PER_THREAD * threads:
        groups //= 2
        size_blocks(plan, groups)

    plan.dense_source = is_dense(&plan.whole.source)
    plan.dense_filter = is_dense(&plan.whole.filter)
    cdef View copy
    reduction[0] = Reduction(
        plan=plan, sum_chunks=sum_stencil_chunks, store_block=store_stencil_block,
        blocks=reduction.blocks, chunks=chunks, slabs=slabs,
        span=SPAN_PASSES * plan.kernels.lanes // plan.chunks.step[3],
        sums_bytes=reduction.sums_bytes, itemsize=plan.kernels.itemsize,
        scratch_bytes=STATE_BYTES + pack_planes(&copy, plan, plan.blocking.rows.step[0])
        + pack_planes(&copy, plan, plan.blocking.columns),
    )
