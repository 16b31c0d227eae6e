# The direct algorithm for a 3x3 weight gradient of stride 1 with few channels in a group.
#
# There, transposing planes to put channels in the lanes costs more than the sums. So the lanes
# hold neighbouring positions. Each (input, output) pair of channels has nine vectors of sums,
# whose lanes are added up last. The kernel loads past the ends of rows, so planes are read where
# they lie only in the midst of an array without gaps.

from libc.math cimport INFINITY
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Tiling, count_boxes, fit_axis, fit_boxes, pack_box, tiling_of, volume
from pyx.base.call cimport room_for
from pyx.base.copy cimport Loops, load_view, nest_loops
from pyx.base.dtypes cimport itemsize_of, real
from pyx.base.isa cimport kernels_for, tuning
from pyx.base.numbers cimport KIB, LINE, ceil_div, clip, round_up
from pyx.base.reduction cimport choose_slabs
from pyx.base.view cimport AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, X, Y, Z, count_of, scalar_view
from pyx.conv.method cimport count_tasks, take_chunk
from pyx.conv.patch cimport keep_inside
from pyx.headers cimport STENCIL, STENCIL_WIDTH, Kernels, StencilSums


cdef enum:
    TAPS = STENCIL * STENCIL
    HALO = STENCIL - 1
    BLOCK_PLANES = 4  # full chunks of planes in a block, one for each pair of channels
    MOST_GROUPS = 64
    FEWEST_GROUPS = 8  # before slabs are cut
    CHANNELS = 8  # of a group, each way, in a block
    AHEAD_BYTES = 2 * KIB
    SPAN_PASSES = 256
    TASKS_PER_THREAD = 4

cdef struct Stencil:
    bint dense_source, dense_filter  # without gaps
    int64_t margin  # how far past a row the kernel may load: nearly all of it can be padding
    View copy  # the strides of a chunk's copy
    int64_t copy_bytes  # with both margins


cdef bint takes_stencil(Correlation *c) noexcept nogil:
    return (
        c.results_are_taps  # the kernel multiplies the first and last source rows by zeros too
        and c.result.shape[Y] == c.result.shape[X] == STENCIL
        and c.result_step[Y] == c.result_step[X] == c.filter_step[Y] == c.filter_step[X] == 1
        and c.source.shape[Z] == c.filter.shape[Z] == c.result.shape[Z] == 1 and c.origin[Z] == 0
        and c.source.dtype == c.filter.dtype == c.kernels.dtype  # copying loses the gain
    )


cdef void cut_chunks(Tiling *chunks, const Kernels *kernels) noexcept nogil:
    fit_axis(chunks, X, STENCIL_WIDTH // kernels.itemsize)
    chunks.step[X] = round_up(chunks.step[X], kernels.lanes)
    fit_axis(chunks, Y, tuning().bytes.strip // kernels.itemsize // chunks.step[X])


cdef double estimate_stencil(const Correlation *c) noexcept nogil:
    if not c.source.strides[X] == c.filter.strides[X] == c.kernels.itemsize:
        return INFINITY
    cdef Tiling chunks = tiling_of(&c.filter, TERM)
    cut_chunks(&chunks, c.kernels)
    cdef double passes = <double>chunks.size[TERM] * (
        ceil_div(chunks.size[X], c.kernels.lanes) * ceil_div(chunks.size[Y], chunks.step[Y])
    )
    cdef double each = tuning().cycles.stencil_pass + tuning().cycles.stencil_row * chunks.step[Y]
    return count_of(&c.result) // TAPS * (passes * each + TAPS * c.kernels.lanes)


cdef bint is_dense(const View *view) noexcept nogil:
    cdef Loops loops
    nest_loops(&loops, view, view)
    cdef int last = loops.count - 1
    return view.strides[X] == loops.lead[last] == itemsize_of(view.dtype) and (
        loops.shape[last] == count_of(view)
    )


cdef void size_blocks(Layout *layout, const Kernels *kernels, int64_t groups) noexcept nogil:
    fit_axis(&layout.blocks, GROUP, groups)
    fit_axis(&layout.blocks, COLUMN, CHANNELS)
    fit_boxes(&layout.blocks, ROW, CHANNELS * TAPS)
    layout.reduction.sums_bytes = round_up(
        volume(layout.blocks.step, GROUP) * kernels.lanes * kernels.itemsize, LINE
    )


cdef void lay_out_stencil(
    Layout *layout, const Correlation *c, double cycles, int threads
) noexcept nogil:
    cdef Stencil *own = <Stencil *>room_for(layout.room, sizeof(Stencil))
    cdef const Kernels *kernels = c.kernels
    cut_chunks(&layout.chunks, kernels)
    cdef int64_t planes = BLOCK_PLANES * tuning().bytes.strip // kernels.itemsize // (
        volume(layout.chunks.step, TERM)
    )
    cdef int64_t groups = clip(
        planes // c.result.shape[ROW] // c.result.shape[COLUMN], 1, MOST_GROUPS
    )
    size_blocks(layout, kernels, min(groups, <int64_t>FEWEST_GROUPS))
    cdef int64_t finest = count_boxes(&layout.blocks, SAMPLE)
    layout.reduction.slabs = choose_slabs(
        cycles, finest, count_boxes(&layout.chunks, TERM),
        <double>finest * layout.reduction.sums_bytes,
    )
    size_blocks(layout, kernels, groups)
    while groups > 1 and threads > 1 and count_tasks(layout) < TASKS_PER_THREAD * threads:
        groups //= 2
        size_blocks(layout, kernels, groups)

    cdef View *copy = &own.copy
    copy[0] = scalar_view(NULL, kernels.dtype)
    copy.shape[ROW] = max(layout.blocks.step[ROW], layout.blocks.step[COLUMN])
    copy.shape[Y], copy.shape[X] = layout.chunks.step[Y] + HALO, layout.chunks.step[X] + HALO
    copy.strides[GROUP] = pack_box(copy, copy.shape, ROW, kernels.itemsize)
    copy.strides[COLUMN] = copy.strides[ROW]
    own.margin = round_up(copy.shape[X] * kernels.itemsize, LINE)
    own.copy_bytes = (
        round_up(copy.strides[GROUP] * layout.blocks.step[GROUP], LINE) + 2 * own.margin
    )
    own.dense_source, own.dense_filter = is_dense(&c.source), is_dense(&c.filter)
    layout.span = SPAN_PASSES * kernels.lanes // layout.chunks.step[X]
    layout.state_bytes, layout.reduction.scratch_bytes = 0, 2 * own.copy_bytes


cdef void make_readable(
    const Stencil *own, View *part, const View *whole, bint dense, char *scratch
) noexcept nogil:
    """Replaces a part of an operand by a copy, unless it has both margins where it lies."""
    cdef int64_t first = part.data - whole.data, last = first
    cdef int axis
    for axis in range(AXES):
        last += (part.shape[axis] - 1) * part.strides[axis]
    if dense and first >= own.margin and last + own.margin < count_of(whole) * whole.strides[X]:
        return
    cdef View copy = own.copy
    copy.data = scratch + own.margin
    if count_of(part):
        load_view(kernels_for(copy.dtype), &copy, part)
    part[0] = copy


cdef void sum_chunk(const Job *job, Correlation *chunk, char *sums, char *scratch) noexcept nogil:
    cdef const Stencil *own = <const Stencil *>job.layout.room
    cdef View *source = &chunk.source
    cdef View *filter = &chunk.filter
    cdef StencilSums s
    s.planes, s.height, s.width = filter.shape[GROUP], filter.shape[Y], filter.shape[X]
    s.top = keep_inside(source, Y, chunk.origin[Y], s.height + HALO, 1)
    s.left = keep_inside(source, X, chunk.origin[X], s.width + HALO, 1)
    s.rows, s.right = source.shape[Y] if source.shape[X] else 0, s.left + source.shape[X]

    make_readable(own, source, &job.whole.source, own.dense_source, scratch)
    make_readable(own, filter, &job.whole.filter, own.dense_filter, scratch + own.copy_bytes)
    s.source_strides[:] = [source.strides[GROUP], source.strides[Y]]
    s.filter_strides[:] = [filter.strides[GROUP], filter.strides[Y]]
    s.ahead = max(s.height * filter.strides[Y], <int64_t>AHEAD_BYTES)
    cdef int64_t row, rows = chunk.result.shape[ROW], column, columns = chunk.result.shape[COLUMN]
    cdef int64_t itemsize = chunk.kernels.itemsize, pair = TAPS * chunk.kernels.lanes * itemsize
    s.sums_stride = rows * columns * pair
    for row in range(rows):
        s.source = source.data + (
            row * source.strides[ROW] - s.top * source.strides[Y] - s.left * itemsize
        )
        for column in range(columns):
            s.filter = filter.data + column * filter.strides[COLUMN]
            s.sums = sums + (column * rows + row) * pair
            chunk.kernels.sum_stencils(&s)


cdef void sum_stencil(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    """Sums are [group][column][row][tap][lane]."""
    cdef Correlation chunk
    cdef int64_t number
    memset(sums, 0, job.layout.reduction.sums_bytes)
    for number in range(first, end):
        take_chunk(&chunk, job, block, number)
        sum_chunk(job, &chunk, sums, scratch)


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


cdef View view_stencil(const Job *job, const Block *block, char *sums) noexcept nogil:
    cdef const Kernels *kernels = job.whole.kernels
    cdef const View *result = &block.part.result
    if kernels.itemsize == 4:
        add_lanes(borrow_rows(<float *>sums, count_of(result), kernels.lanes))
    else:
        add_lanes(borrow_rows(<double *>sums, count_of(result), kernels.lanes))
    cdef View view = scalar_view(sums, kernels.dtype)
    view.strides[COLUMN] = pack_box(&view, result.shape, ROW, kernels.itemsize)
    view.strides[GROUP] = view.strides[COLUMN] * result.shape[COLUMN]
    return view
