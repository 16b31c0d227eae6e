# The direct algorithm for few channels in a group, on the arrays where they lie.
#
# There, any copy costs more than the sums. For each pair of channels, tiles of a few taps slide
# down the plane, a column of vectors at a time. The lanes hold neighbouring positions, or the
# groups of channels-last memory. A stride or a dilation down the plane makes separate slides over
# every so many rows.
#
# stencil_plan.pyx chooses the sizes.

from libc.stdint cimport int32_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, tiling_of
from pyx.base.copy cimport load_view
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport KIB, ceil_div, clip, part_start, round_up
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM, Y, Z, count_of
from pyx.conv.finish cimport store_addends
from pyx.conv.method cimport take_chunk
from pyx.headers cimport MOST_STENCIL_SIDE, Kernels, Stencil, StencilColumn


cdef enum:
    PLANAR_AHEAD = 4 * KIB  # the least
    LANEWISE_AHEAD = KIB

# A chunk's source, and its filter and result by what they hold.
cdef struct Operands:
    View source, positions, taps


cdef inline int32_t lanes_between(int64_t first, int64_t end, int64_t lanes) noexcept nogil:
    first, end = clip(first, 0, lanes), clip(end, 0, lanes)
    return (1 << end) - (1 << first) if first < end else 0


cdef inline int64_t half_of(int64_t cell) noexcept nogil:
    """Rounds down, below zero too."""
    return (cell - (cell & 1)) // 2


cdef int64_t list_positions(
    StencilColumn *column, const Stencil *s, const Correlation *c, int64_t first_tap
) noexcept nogil:
    """Columns whose lanes are neighbouring positions. Returns their number."""
    cdef StencilAxis x = axis_of(c, X)
    cdef int64_t lanes = c.kernels.lanes, width = positions_per_column(c, False)
    cdef int64_t size = c.source.shape[X], origin = c.origin[X] + first_tap * x.dilation
    cdef int64_t number, at, cell, tap, end, before = origin & 1 if s.spreads else 0
    for number in range(ceil_div(x.positions + before, width)):
        at = number * width - before
        cell = half_of(origin + at) if s.spreads else origin + at * x.stride
        end = min(x.positions - at, width)
        column[number].source = cell * c.kernels.itemsize
        column[number].positions, column[number].taps = at * c.kernels.itemsize, 0
        column[number].wanted[0] = lanes_between(-at, end, lanes)
        column[number].wanted[1] = lanes_between(0, end - lanes, lanes)
        end = 2 * end + 1 if s.skips else end
        for tap in range(s.tile[1]):
            column[number].inside[tap] = lanes_between(-cell, min(size - cell, end), lanes)
            cell += lanes if s.skips else x.dilation
            end -= lanes * s.skips
    return ceil_div(x.positions + before, width)


cdef int64_t list_groups(
    StencilColumn *columns, const Stencil *s, const Correlation *c, const Operands *operands,
    int64_t first_tap,
) noexcept nogil:
    """Columns whose lanes are groups, in the order of memory. Returns their number."""
    cdef StencilAxis x = axis_of(c, X)
    cdef int64_t lanes = c.kernels.lanes, groups = c.source.shape[GROUP]
    cdef int64_t at, cell, tap, vector, offset, vectors = ceil_div(groups, lanes)
    cdef StencilColumn first
    cdef StencilColumn *column = columns
    for at in range(x.positions):
        cell = c.origin[X] + first_tap * x.dilation + at * x.stride
        first.source = cell * c.source.strides[X]
        first.positions, first.taps = at * operands.positions.strides[X], 0
        first.wanted[0] = lanes_between(0, lanes, lanes)
        for tap in range(MOST_STENCIL_SIDE):
            first.inside[tap] = first.wanted[0] * (0 <= cell + tap * x.dilation < c.source.shape[X])
        for vector in range(vectors):
            column, offset = &columns[at * vectors + vector], vector * lanes * c.kernels.itemsize
            column[0] = first
            column.source += offset
            column.positions += offset
            column.taps += offset
        column.wanted[0] = lanes_between(0, groups - (vectors - 1) * lanes, lanes)
        for tap in range(MOST_STENCIL_SIDE):
            column.inside[tap] &= column.wanted[0]
    return x.positions * vectors


cdef void slide_down(
    Stencil s, const Correlation *c, const Operands *operands, bint has_source
) noexcept nogil:
    """Runs one plane's tiles of the same columns of taps. `s` points at the plane's first row."""
    cdef StencilAxis y = axis_of(c, Y)
    cdef int64_t stride = 1 if s.skips else y.stride, gap = stride * y.dilation
    cdef int64_t pitch = operands.source.strides[Y], size = c.source.shape[Y] if has_source else 0
    cdef int64_t phase, tile, tiles, taps, first_tap, row, origin, reached
    cdef Stencil one = s
    one.pitches[:] = [gap * pitch, y.dilation * operands.positions.strides[Y]]
    one.tap_strides[0] = stride * operands.taps.strides[Y]
    for phase in range(min(stride, y.taps)):
        taps = ceil_div(y.taps - phase, stride)
        tiles = ceil_div(taps, c.kernels.stencil_side)
        for tile in range(tiles):
            first_tap = part_start(taps, tiles, tile)
            one.tile[0] = part_start(taps, tiles, tile + 1) - first_tap
            first_tap = phase + first_tap * stride
            one.taps = s.taps + first_tap * operands.taps.strides[Y]
            one.bounds = (
                s.bounds if phase + 1 == min(stride, y.taps) and tile + 1 == tiles else NULL
            )
            for row in range(min(y.dilation, y.positions)):
                origin = c.origin[Y] + row + first_tap * y.dilation
                one.height = ceil_div(y.positions - row, y.dilation)
                reached = (one.height - 1) * (1 + s.skips) + one.tile[0]
                if s.spreads:
                    one.starts_odd, origin = origin & 1, half_of(origin)
                one.top = ceil_div(-origin, gap)
                one.rows = max(min(ceil_div(size - origin, gap), reached) - one.top, 0)
                one.source = s.source + origin * pitch
                one.positions = s.positions + row * operands.positions.strides[Y]
                c.kernels.run_stencil(&one)
            one.overwrite, one.bias = False, NULL


cdef void slide_planes(Stencil s, const Correlation *c, const Operands *operands) noexcept nogil:
    """Runs the same columns of taps for each pair of channels and of depths."""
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
        one.source = s.source + offset_of(&operands.source, &at, clip(depth, 0, c.source.shape[Z]))
        one.positions = s.positions + offset_of(&operands.positions, &at, position)
        one.taps = s.taps + offset_of(&operands.taps, &at, tap)
        one.overwrite, one.bias = False, NULL
        if not at.start[TERM] and not at.start[Y]:
            one.overwrite = s.overwrite
            one.bias = s.bias + at.start[COLUMN] * c.addend.strides[COLUMN] if s.bias else NULL
        one.bounds = NULL
        if at.start[TERM] + 1 == planes.size[TERM] and at.start[Y] + 1 == planes.size[Y]:
            one.bounds = s.bounds
        slide_down(one, c, operands, 0 <= depth < c.source.shape[Z])


cdef int64_t offset_of(const View *view, const Box *at, int64_t depth) noexcept nogil:
    cdef int64_t offset = depth * view.strides[Z]
    cdef int axis
    for axis in range(COLUMN, TERM + 1):
        offset += at.start[axis] * view.strides[axis] if view.shape[axis] > 1 else 0
    return offset


cdef View as_vectors(const Job *job, const View *taps, char *data) noexcept nogil:
    """A buffer for taps: [channels][tap][group], or else [group][channels][tap][lane]."""
    cdef const Kernels *kernels = job.whole.kernels
    cdef bint lanewise = (<const StencilPlan *>job.layout.room).lanewise
    cdef View view = taps[0]
    cdef int64_t stride = kernels.itemsize * (
        round_up(taps.shape[GROUP], kernels.lanes) if lanewise else kernels.lanes
    )
    cdef int axis
    for axis in range(X, GROUP, -1):
        view.strides[axis] = stride
        stride *= view.shape[axis]
    view.data, view.dtype = data, kernels.dtype
    view.strides[GROUP] = kernels.itemsize if lanewise else stride
    return view


cdef void start_results(Stencil *s, const Correlation *c) noexcept nogil:
    """A bias starts the sums in registers. Any other addend is stored first."""
    cdef const View *addend = &c.addend
    s.overwrite = not c.adds
    if not c.adds or addend.data == c.result.data:
        return
    if addend.strides[Z] or addend.strides[Y] or addend.strides[X] or addend.strides[ROW] or (
        s.lanewise and addend.strides[GROUP] != c.kernels.itemsize
    ):
        store_addends(c)
    else:
        s.overwrite, s.bias, s.bias_stride = not c.accumulates, addend.data, addend.strides[GROUP]


cdef void sum_chunk(const Job *job, const Correlation *c, char *sums, char *scratch) noexcept nogil:
    cdef const StencilPlan *own = <const StencilPlan *>job.layout.room
    cdef StencilColumn *columns = <StencilColumn *>(scratch + own.columns_at)
    cdef StencilAxis x = axis_of(c, X)
    cdef Stencil s
    memset(&s, 0, sizeof(s))
    s.lanewise, s.sums_taps = own.lanewise, c.results_are_taps
    s.skips, s.spreads = not own.lanewise and x.stride == 2, c.source_step[X] == 2

    cdef Operands operands = Operands(c.source, c.result, c.filter)
    if s.sums_taps:
        operands.positions, operands.taps = c.filter, as_vectors(job, &c.result, sums)
    else:
        start_results(&s, c)
        if s.lanewise:
            operands.taps = as_vectors(job, &c.filter, scratch + own.weights_at)
            load_view(c.kernels, &operands.taps, &c.filter)
    s.source, s.positions, s.columns = c.source.data, operands.positions.data, columns
    s.planes = 1 if s.lanewise else c.source.shape[GROUP]
    s.plane_strides[:] = [
        c.source.strides[GROUP], operands.positions.strides[GROUP], operands.taps.strides[GROUP]
    ]
    s.shift, s.tap_strides[1] = x.dilation * c.source.strides[X], operands.taps.strides[X]
    s.ahead[0] = s.ahead[1] = LANEWISE_AHEAD
    if not s.lanewise:  # to the next box of positions, be it beside this one or below
        s.ahead[1] = x.positions * c.kernels.itemsize
        if x.positions == axis_of(&job.whole, X).positions:
            s.ahead[1] = max(
                axis_of(c, Y).positions * operands.positions.strides[Y], <int64_t>PLANAR_AHEAD
            )
            s.ahead[0] = s.ahead[1] * (4 if s.skips else 1) // (4 if s.spreads else 1)
        else:
            s.ahead[0] = s.ahead[1] * x.stride // c.source_step[X]

    cdef int64_t tile, first_tap, tiles = ceil_div(x.taps, c.kernels.stencil_side)
    for tile in range(tiles):
        first_tap = part_start(x.taps, tiles, tile)
        s.tile[1] = part_start(x.taps, tiles, tile + 1) - first_tap
        s.taps = operands.taps.data + first_tap * s.tap_strides[1]
        if s.lanewise:
            s.count = list_groups(columns, &s, c, &operands, first_tap)
        else:
            s.count = list_positions(columns, &s, c, first_tap)
        s.bounds = c.bounds if tile + 1 == tiles else NULL
        slide_planes(s, c, &operands)
        s.overwrite, s.bias = False, NULL


cdef void sum_stencil(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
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
    if not job.whole.results_are_taps:
        return result[0]
    cdef View view = as_vectors(job, result, sums)
    if (<const StencilPlan *>job.layout.room).lanewise:
        return view
    if kernels.itemsize == 4:
        add_lanes(borrow_rows(<float *>sums, count_of(result), kernels.lanes))
    else:
        add_lanes(borrow_rows(<double *>sums, count_of(result), kernels.lanes))
    cdef int axis
    for axis in range(GROUP, X + 1):
        view.strides[axis] //= kernels.lanes
    return view
