# The sizes and the estimate of the interleaved method.
#
# The taps are never cut. So the weight gradient has chunks of positions, and the other passes have
# blocks of positions, each of which is summed in one go. A box has whole cells where it can, so
# that memory is read in order.

from libc.stdint cimport INT64_MAX, int64_t

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.boxes cimport Tiling, fit_axis, fit_boxes, volume
from pyx.base.call cimport room_for
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport piece_lanes, tuning
from pyx.base.numbers cimport LINE, ceil_div, clip, even_step, gcd, odd_lines, round_up
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM, View, X, Y, Z, count_of
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport (
    NO_PASS, Layout, Limits, Method, count_all_chunks, reserve, start_scratch,
)
from pyx.conv.methods.interleaved cimport (
    InterleavedPlan, has_halves, is_channels_last, lay_source_out, pack_interleaved,
    source_channel_axis, source_width, sum_interleaved, view_interleaved,
)
from pyx.conv.packing cimport lay_out_filter
from pyx.headers cimport Costs


cdef enum:
    MOST_WIDTH = 32  # of a group
    MOST_TERMS = 1024  # of one result, as they are added in a single level
    MOST_POSITIONS = 1024  # of a box
    FEWEST_POSITIONS = 48
    SPAN = 8  # chunks, which are each many passes
    WIDENED_CHANNELS = 128  # so that a box has many cells, and few are widened again for the next
    WIDENED_COLUMNS = 32


cdef inline int64_t count_weights(const Correlation *c) noexcept nogil:
    """Returns how many each output channel has."""
    return volume((&c.result if c.results_are_taps else &c.filter).shape, ROW)


cdef inline double streamed_bytes(const Correlation *c) noexcept nogil:
    cdef const View *positions = &c.filter if c.results_are_taps else &c.result
    return (<double>count_of(&c.source) + count_of(positions)) * c.kernels.itemsize


cdef bint has_whole_groups_between_cells(const Correlation *c) noexcept nogil:
    """A shuffle reads its channel from an offset's low bits, so no other stride may touch those."""
    cdef int axis
    if has_halves(c):
        return True
    for axis in range(ROW, X + 1):
        if axis != source_channel_axis(c) and c.source.shape[axis] > 1:
            if c.source.strides[axis] % (source_width(c) * c.kernels.itemsize):
                return False
    return True


cdef bint fills_lanes(const Correlation *c) noexcept nogil:
    """Whether the kernel has a way to give each lane a source channel of its own group."""
    cdef int64_t width = c.result.shape[COLUMN]
    cdef bint can_shuffle = c.kernels.itemsize == 4 and c.kernels.lanes >= 8
    if width % min(c.kernels.lanes, 2 * piece_lanes(c.kernels)) == 0:
        return max(width, source_width(c)) <= MOST_WIDTH
    if width != source_width(c):
        return False
    return width == 1 or width in (2, 4) and can_shuffle and has_whole_groups_between_cells(c)


cdef bint takes_interleaved(const Correlation *c) noexcept nogil:
    cdef int axis
    for axis in range(Z, X + 1):  # so that no offset can overflow
        if max(c.result_step[axis], c.filter_step[axis], c.source_step[axis]) > (
            max(c.source.shape[axis], c.result.shape[axis]) + 1
        ):
            return False
    return (
        c.result.shape[GROUP] > 1 and c.source.dtype == c.filter.dtype and fills_lanes(c)
        and count_weights(c) <= MOST_TERMS
        and is_channels_last(&c.source, source_channel_axis(c))
        and is_channels_last(&c.filter if c.results_are_taps else &c.result, COLUMN)
    )


cdef inline Tiling *boxes_of(Layout *layout, const Correlation *c) noexcept nogil:
    return &layout.chunks if c.results_are_taps else &layout.blocks


cdef inline int64_t groups_in_a_tile(const Correlation *c) noexcept nogil:
    return 2 * c.kernels.lanes // gcd(2 * c.kernels.lanes, c.result.shape[COLUMN])


cdef void cut_groups(Layout *layout, const Correlation *c, int64_t most) noexcept nogil:
    cdef int64_t groups = c.result.shape[GROUP], step = even_step(groups, max(most, 1))
    layout.blocks.step[GROUP] = min(round_up(step, groups_in_a_tile(c)), groups)


cdef void cut_positions(Tiling *boxes, const Correlation *c, int64_t most) noexcept nogil:
    cdef int64_t columns = WIDENED_COLUMNS if has_halves(c) and boxes.size[Y] > 1 else most
    fit_axis(boxes, X, min(columns, most))
    cdef int axis
    most //= boxes.step[X]
    for axis in range(Y, ROW - 1, -1):
        most = fit_axis(boxes, axis, most)


cdef Limits cut_interleaved_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    """Cuts the largest boxes whose weights, and whose positions, fit the second cache."""
    cdef int64_t reals = tuning().bytes.panel // c.kernels.itemsize, width = c.result.shape[COLUMN]
    cdef int64_t channels = reals // max(count_weights(c), <int64_t>FEWEST_POSITIONS // 2)
    fit_boxes(&layout.blocks if c.results_are_taps else &layout.chunks, ROW, INT64_MAX)
    layout.blocks.step[COLUMN] = width
    if has_halves(c):
        channels = min(channels, <int64_t>WIDENED_CHANNELS)
    cut_groups(layout, c, channels // width)
    cut_positions(boxes_of(layout, c), c, clip(
        reals // (layout.blocks.step[GROUP] * width), FEWEST_POSITIONS, MOST_POSITIONS
    ))
    cdef Sides most = Sides(volume(layout.blocks.step, ROW), 1, layout.blocks.step[GROUP], 1)
    return Limits(most, Sides(1, 1, groups_in_a_tile(c), 1), most, 1, SPAN)


cdef double widened_bytes(Layout *layout, const Correlation *c) noexcept nogil:
    """Returns the most that a chunk's source takes as reals."""
    cdef View cell = c.source
    cdef double cells = 1, reach
    cdef int axis
    cell.shape[GROUP] = layout.blocks.step[GROUP]
    cell.shape[ROW], cell.shape[TERM] = layout.blocks.step[ROW], layout.chunks.step[TERM]
    for axis in range(Z, X + 1):
        reach = (layout.blocks.step[axis] - 1) * c.result_step[axis]
        reach += (layout.chunks.step[axis] - 1) * c.filter_step[axis]
        cells *= min(<int64_t>reach // c.source_step[axis] + 1, c.source.shape[axis])
        cell.shape[axis] = 1
    return cells * lay_source_out(c, &cell)


cdef double lay_out_interleaved(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef InterleavedPlan *own = <InterleavedPlan *>room_for(layout.room, sizeof(InterleavedPlan))
    cut_groups(layout, c, size.groups)
    if c.results_are_taps:
        size.rows = 1  # its blocks have all the taps
    else:
        cut_positions(&layout.blocks, c, size.rows)
    own.cell_bytes = odd_lines(
        layout.blocks.step[GROUP] * c.result.shape[COLUMN] * c.kernels.itemsize
    )
    layout.sums_in_place = not c.results_are_taps and not has_halves(c)
    layout.reduction.sums_bytes = (
        LINE if layout.sums_in_place else volume(layout.blocks.step, ROW) * own.cell_bytes
    )
    cdef int64_t terms = volume(layout.chunks.step, TERM)
    cdef int64_t source_channels = layout.blocks.step[GROUP] * source_width(c)
    start_scratch(layout, source_channels * c.kernels.itemsize if c.results_are_taps else 0)
    own.is_streamed = not has_halves(c) and layout.blocks.step[GROUP] == c.result.shape[GROUP] and (
        streamed_bytes(c) > tuning().bytes.kept
    )
    own.table_length = max(volume(layout.blocks.step, ROW), terms)
    own.tables_at = reserve(layout, 4 * own.table_length * sizeof(int64_t))
    if has_halves(c):
        own.source_at = reserve(layout, <int64_t>min(widened_bytes(layout, c), 1e15))
        layout.excess = widened_bytes(layout, c) / tuning().bytes.largest_patch
    if has_halves(c) or not c.results_are_taps:
        lay_out_filter(layout, c, c.result.shape[COLUMN], terms * own.cell_bytes, INT64_MAX)
    return estimate_interleaved(layout, c)


cdef double estimate_interleaved(Layout *layout, const Correlation *c) noexcept nogil:
    cdef const View *positions = &c.filter if c.results_are_taps else &c.result
    cdef const Costs *cost = &tuning().cycles
    cdef int64_t width = c.result.shape[COLUMN], itemsize = c.kernels.itemsize
    cdef double vectors = <double>count_of(positions) / c.result.shape[GROUP] / width * ceil_div(
        c.result.shape[GROUP] * width, c.kernels.lanes
    )
    cdef double terms = count_weights(c), regions = count_all_chunks(layout)
    cdef int axis
    for axis in range(Z, X + 1):
        terms /= c.source_step[axis]
        regions *= min(c.source_step[axis], boxes_of(layout, c).step[axis])
    cdef bint fills_vectors = width == 1 or width % c.kernels.lanes == 0
    cdef double each = cost.multiply_add * (1.3 if fills_vectors else 1.6)
    if c.result.shape[GROUP] * width < c.kernels.lanes:  # every load and store is masked
        each *= 4
    if c.results_are_taps and width > 4:  # each channel of a tap is a row, so there are many strips
        each *= 1.3
    cdef double cycles = (
        vectors * (terms * each + cost.tile / 12) + count_all_chunks(layout) * cost.chunk / 2
        + regions * cost.chunk / 8
        + streamed_bytes(c) * cost.streamed_byte
    )
    if layout.threads > 1 and layout.blocks.step[GROUP] < c.result.shape[GROUP]:
        # Threads then take parts of the same cells, and prefetch each other's lines.
        cycles *= 1 + (4.0 if c.results_are_taps else 32.0) / (layout.blocks.step[GROUP] * width)
    if has_halves(c):
        cycles += cost.copied_byte * (
            count_all_chunks(layout) * widened_bytes(layout, c) + count_of(positions) * itemsize
        )
    return cycles


cdef public Method interleaved_row() noexcept nogil:
    return Method(
        name="interleaved", algorithm=GRADOPS_DIRECT, takes_phases=False, takes_prepared=False,
        restate=NULL, applies=takes_interleaved, cut_chunks=cut_interleaved_chunks,
        lay_out=lay_out_interleaved, pack=pack_interleaved, sum_chunks=sum_interleaved,
        view_sums=view_interleaved, view_powers=NULL, mends=NO_PASS,
    )
