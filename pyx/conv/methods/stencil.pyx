# The direct algorithm for few channels in a group, on planes where they lie.
#
# With so few channels, any copy would cost more than the sums. For each pair of channels, a tile of
# a few taps slides down a column of the plane that is one vector wide. The lanes hold neighbouring
# positions. A stride or a dilation down the plane makes several slides, each over every so many
# rows.
#
# stencil_plan.pyx chooses the sizes.

from libc.stdint cimport int32_t, uint16_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, tiling_of
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport KIB, ceil_div, clip, part_start
from pyx.base.view cimport COLUMN, GROUP, SPARE, TERM, Y, Z, c_order, count_of, packed
from pyx.conv.correlation cimport WindowAxis, axis_of
from pyx.conv.finish cimport epilogue_in_place, part_of_epilogue
from pyx.conv.method cimport chunk_of
from pyx.conv.methods.whole_planes cimport has_whole_planes, sum_whole_planes
from pyx.headers cimport Epilogue, Stencil, StencilColumn, StencilSide


cdef enum:
    LEAST_AHEAD = 4 * KIB

# A chunk's views, named for what they hold. The taps are the result only in a weight gradient.
cdef struct Operands:
    View source, positions, taps


cdef inline int32_t lanes_between(int64_t first, int64_t end, int64_t lanes) noexcept nogil:
    first, end = clip(first, 0, lanes), clip(end, 0, lanes)
    return (1 << end) - (1 << first) if first < end else 0


cdef int64_t list_columns(
    StencilColumn *column, const Stencil *s, const Correlation *c, int64_t first_tap
) noexcept nogil:
    """Lists the columns, and returns their number."""
    cdef WindowAxis x = axis_of(c, X)
    cdef int64_t lanes = c.kernels.lanes, width = positions_per_column(c)
    cdef int64_t size = c.source.shape[X], origin = c.origin[X] + first_tap * x.dilation
    cdef int64_t number, at, cell, tap, end, before = origin & 1 if s.spreads else 0
    for number in range(ceil_div(x.positions + before, width)):
        at = number * width - before
        cell = (origin + at) >> 1 if s.spreads else origin + at * x.stride
        end = min(x.positions - at, width)
        column[number].source = cell * c.kernels.itemsize
        column[number].positions = at * c.kernels.itemsize
        column[number].wanted[0] = lanes_between(-at, end, lanes)
        column[number].wanted[1] = lanes_between(0, end - lanes, lanes)
        end = 2 * end + 1 if s.skips else end
        for tap in range(s.tile_columns):
            column[number].inside[tap] = lanes_between(-cell, min(size - cell, end), lanes)
            cell += lanes if s.skips else x.dilation
            end -= lanes * s.skips
    return ceil_div(x.positions + before, width)


cdef void slide_down(Stencil s, const Correlation *c, bint has_source) noexcept nogil:
    """Slides each tile of some columns of taps down a plane. `s` points at its first row."""
    cdef WindowAxis y = axis_of(c, Y)
    cdef int64_t stride = 1 if s.skips else y.stride, gap = stride * y.dilation
    cdef int64_t phases = min(stride, y.taps), size = c.source.shape[Y] if has_source else 0
    cdef int64_t phase, tile, tiles, taps, first_tap, row, origin, reached
    cdef Stencil one = s
    one.source.row_stride *= gap
    one.positions.row_stride *= y.dilation
    one.taps.row_stride *= stride
    for phase in range(phases):
        taps = ceil_div(y.taps - phase, stride)
        tiles = ceil_div(taps, c.kernels.stencil_side)
        for tile in range(tiles):
            first_tap = part_start(taps, tiles, tile)
            one.tile_rows = part_start(taps, tiles, tile + 1) - first_tap
            first_tap = phase + first_tap * stride
            one.taps.data = s.taps.data + first_tap * s.taps.row_stride
            one.epilogue = part_of_epilogue(
                s.epilogue, phase == tile == 0, phase + 1 == phases and tile + 1 == tiles
            )
            for row in range(min(y.dilation, y.positions)):
                origin = c.origin[Y] + row + first_tap * y.dilation
                one.height = ceil_div(y.positions - row, y.dilation)
                reached = (one.height - 1) * (1 + s.skips) + one.tile_rows
                if s.spreads:
                    one.starts_odd, origin = origin & 1, origin >> 1
                one.top = ceil_div(-origin, gap)
                one.rows = max(min(ceil_div(size - origin, gap), reached) - one.top, 0)
                one.source.data = s.source.data + origin * s.source.row_stride
                one.positions.data = s.positions.data + row * s.positions.row_stride
                c.kernels.run_stencil(&one)


cdef void slide_planes(Stencil s, const Correlation *c, const Operands *operands) noexcept nogil:
    """Runs some columns of taps for each pair of channels, and each pair of depths."""
    cdef Stencil one = s
    cdef Tiling planes = tiling_of(&c.result, COLUMN)
    cdef Box at
    planes.size[TERM] = c.filter.shape[TERM]
    planes.size[Y], planes.size[X] = c.filter.shape[Z], 1  # Y stands for the filter's depth
    cdef int64_t number, depth, tap, position
    for number in range(count_boxes(&planes, COLUMN)):
        at = box_at(&planes, number)
        depth = c.origin[Z] + at.start[Z] * c.result_step[Z] + at.start[Y] * c.filter_step[Z]
        tap, position = at.start[Z if s.sums_taps else Y], at.start[Y if s.sums_taps else Z]
        one.source.data = s.source.data + offset_of(
            &operands.source, &at, clip(depth, 0, c.source.shape[Z])
        )
        one.positions.data = s.positions.data + offset_of(&operands.positions, &at, position)
        one.taps.data = s.taps.data + offset_of(&operands.taps, &at, tap)
        one.epilogue = part_of_epilogue(
            s.epilogue, at.start[TERM] == at.start[Y] == 0,
            at.start[TERM] + 1 == planes.size[TERM] and at.start[Y] + 1 == planes.size[Y],
        )
        if one.epilogue.bias:
            one.epilogue.bias += at.start[COLUMN] * c.addend.strides[COLUMN]
        slide_down(one, c, 0 <= depth < c.source.shape[Z])


cdef int64_t offset_of(const View *view, const Box *at, int64_t depth) noexcept nogil:
    cdef int64_t offset = depth * view.strides[Z]
    cdef int axis
    for axis in range(COLUMN, TERM + 1):
        offset += at.start[axis] * view.strides[axis] if view.shape[axis] > 1 else 0
    return offset


cdef View lay_taps_out(const Correlation *c, char *data, int64_t lanes) noexcept nogil:
    """Returns a weight gradient's taps in C order, where each takes so many reals."""
    cdef View view = c.result
    view.shape[SPARE] = lanes
    return packed(view, c_order(SPARE), c.kernels.dtype, data)


cdef inline StencilSide side_of(const View *view) noexcept nogil:
    return StencilSide(view.data, view.strides[GROUP], view.strides[Y], view.strides[X], 0)


cdef void aim_prefetches(Stencil *s, const Job *job, const Correlation *c) noexcept nogil:
    """They go to the next box, which lies beside this one or below."""
    cdef WindowAxis x = axis_of(c, X)
    if x.positions < axis_of(&job.whole, X).positions:
        s.positions.ahead = x.positions * c.kernels.itemsize
        s.source.ahead = s.positions.ahead * x.stride // c.source_step[X]
    else:
        s.positions.ahead = axis_of(c, Y).positions * s.positions.row_stride
        s.positions.ahead = max(s.positions.ahead, <int64_t>LEAST_AHEAD)
        s.source.ahead = s.positions.ahead * (4 if s.skips else 1) // (4 if s.spreads else 1)


cdef void sum_chunk(
    const Job *job, const Correlation *c, const Operands *operands, StencilColumn *columns
) noexcept nogil:
    cdef WindowAxis x = axis_of(c, X)
    cdef Stencil s
    memset(&s, 0, sizeof(s))
    s.source, s.positions = side_of(&operands.source), side_of(&operands.positions)
    s.taps, s.columns = side_of(&operands.taps), columns
    s.source.column_stride *= x.dilation
    s.sums_taps, s.skips, s.spreads = c.results_are_taps, x.stride == 2, c.source_step[X] == 2
    s.planes, s.bias_stride = c.source.shape[GROUP], c.addend.strides[GROUP]
    aim_prefetches(&s, job, c)
    cdef Epilogue epilogue = s.epilogue
    if not s.sums_taps:
        epilogue = epilogue_in_place(c, X)

    cdef int64_t tile, first_tap, tiles = ceil_div(x.taps, c.kernels.stencil_side)
    for tile in range(tiles):
        first_tap = part_start(x.taps, tiles, tile)
        s.tile_columns = part_start(x.taps, tiles, tile + 1) - first_tap
        s.taps.data = operands.taps.data + first_tap * s.taps.column_stride
        s.count = list_columns(columns, &s, c, first_tap)
        s.epilogue = part_of_epilogue(epilogue, tile == 0, tile + 1 == tiles)
        slide_planes(s, c, operands)


cdef void add_lanes(real *totals, real[:, ::1] vectors) noexcept nogil:
    cdef Py_ssize_t vector, lane
    cdef real total
    for vector in range(vectors.shape[0]):
        total = 0
        for lane in range(vectors.shape[1]):
            total += vectors[vector, lane]
        totals[vector] = total


cdef void sum_stencil(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const StencilPlan *own = <const StencilPlan *>job.layout.room
    cdef StencilColumn *columns = <StencilColumn *>(scratch + own.columns_at)
    cdef const Correlation *c = &block.part
    cdef Operands operands = Operands(c.source, c.result, c.filter)
    if not c.results_are_taps:  # then there is only one chunk
        sum_chunk(job, c, &operands, columns)
        return

    # Each tap is summed as a vector, whose lanes are added at the end.
    cdef char *taps = scratch + own.taps_at
    cdef int64_t number, count = count_of(&c.result), lanes = c.kernels.lanes
    cdef Correlation chunk
    memset(sums, 0, job.layout.reduction.sums_bytes)
    memset(taps, 0, count * lanes * c.kernels.itemsize)
    operands.taps = lay_taps_out(c, taps, lanes)
    if has_whole_planes(&job.whole, job.layout.chunks.step):
        sum_whole_planes(c, first, end, &operands.taps, <uint16_t *>columns)
    else:
        for number in range(first, end):
            chunk = chunk_of(job, block, number)
            operands.source, operands.positions = chunk.source, chunk.filter
            sum_chunk(job, &chunk, &operands, columns)
    if c.kernels.itemsize == 4:
        add_lanes(<float *>sums, borrow_rows(<float *>taps, count, lanes))
    else:
        add_lanes(<double *>sums, borrow_rows(<double *>taps, count, lanes))


cdef View view_stencil(const Job *_job, const Block *block, char *sums) noexcept nogil:
    """Only a weight gradient has sums of its own."""
    return lay_taps_out(&block.part, sums, 1)
