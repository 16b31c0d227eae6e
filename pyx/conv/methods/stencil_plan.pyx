# The sizes and the estimate of the stencil.
#
# The taps of a plane are never cut. So the weight gradient has chunks of positions, and the other
# passes have blocks of positions, each of which is summed in one go.

from libc.stdint cimport INT64_MAX, int64_t

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.boxes cimport Tiling, count_boxes, fit_axis, fit_boxes, volume
from pyx.base.call cimport room_for
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport KIB, LINE, ceil_div, clip, round_up
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM, View, X, Y, Z, cells_of, count_of
from pyx.conv.correlation cimport Correlation, WindowAxis, axis_of
from pyx.conv.method cimport DATA_PASSES, Layout, Limits, Method, limits_of, reserve
from pyx.conv.methods.stencil cimport StencilPlan, positions_per_column, sum_stencil, view_stencil
from pyx.conv.methods.whole_planes cimport PLANE_MASKS_BYTES
from pyx.headers cimport Costs, Kernels, StencilColumn


cdef enum:
    MOST_TAPS = 1024  # in a plane
    MOST_SUMMED_TAPS = 4096  # of one result, as they are added in a single level
    MOST_ROWS = 128  # of a plane, in a block or a chunk
    FEWEST_ROWS = 8
    MOST_ROW_BYTES = 4096
    MOST_GROUPS = 48
    FEWEST_GROUPS = 8  # before slabs are cut
    CHANNELS = 8  # of a group, each way, in a block
    SPAN_PASSES = 256


cdef bint takes_stencil(const Correlation *c) noexcept nogil:
    """The arrays are read where they lie, since a copy would lose the gain."""
    cdef const View *positions = &c.filter if c.results_are_taps else &c.result
    cdef WindowAxis y = axis_of(c, Y), x = axis_of(c, X)
    cdef int axis
    for axis in range(Z, X + 1):
        if max(c.result_step[axis], c.filter_step[axis]) > c.source.shape[axis] + 1:
            return False
    if not (
        c.source.dtype == c.filter.dtype == c.kernels.dtype and c.source_step[Z] == 1
        and c.source.strides[X] == positions.strides[X] == c.kernels.itemsize
        and min(y.stride, y.dilation) == 1 and y.taps * x.taps <= MOST_TAPS
        and (c.results_are_taps or volume(c.filter.shape, TERM) <= MOST_SUMMED_TAPS)
    ):
        return False
    if x.stride == c.source_step[X] == c.source_step[Y] == 1:
        return True
    return (
        y.taps == x.taps == 3 and y.dilation == x.dilation == 1 and y.stride == x.stride
        and c.source_step[Y] == c.source_step[X] and x.stride * c.source_step[X] == 2
    )


cdef void cut_positions(Tiling *tiling, const Correlation *c) noexcept nogil:
    cdef int64_t itemsize = c.kernels.itemsize
    cdef int64_t rows = clip(
        tuning().bytes.panel // itemsize // tiling.size[X], MOST_ROWS // 3, MOST_ROWS
    )
    fit_axis(tiling, X, MOST_ROW_BYTES // itemsize)
    tiling.step[X] = round_up(tiling.step[X], positions_per_column(c))
    fit_axis(tiling, Y, rows * min(axis_of(c, Y).dilation, <int64_t>MOST_ROWS))


cdef double estimate_stencil(const Tiling *boxes, const Correlation *c) noexcept nogil:
    cdef const View *positions = &c.filter if c.results_are_taps else &c.result
    cdef const Kernels *kernels = c.kernels
    cdef WindowAxis y = axis_of(c, Y), x = axis_of(c, X)
    cdef bint is_strided = x.stride * c.source_step[X] == 2
    cdef int64_t phases = 1 if is_strided else min(y.stride, y.taps)
    cdef double down = phases * ceil_div(ceil_div(y.taps, phases), kernels.stencil_side)
    cdef double across = ceil_div(x.taps, kernels.stencil_side)
    cdef double planes = (
        <double>count_of(&c.result) // cells_of(&c.result) * c.filter.shape[TERM]
        * c.result.shape[Z] * c.filter.shape[Z]
    )
    cdef double calls = planes / c.result.shape[GROUP] * count_boxes(boxes, Y) * down * across
    cdef double columns = planes * ceil_div(x.positions, positions_per_column(c))
    cdef double passes = ceil_div(y.positions, boxes.step[Y]) * min(y.dilation, y.positions)

    cdef const Costs *cost = &tuning().cycles
    cdef double taps = y.taps * x.taps / down / across
    cdef bint adds = not c.results_are_taps and (
        down * across * c.filter.shape[TERM] * c.filter.shape[Z] > 1
    )
    cdef double loads = 6 if is_strided else x.taps / across + (3 if adds else 1)
    cdef double step = max(taps * cost.multiply_add, loads * cost.shifted_load) + cost.stencil_row
    if adds and c.source_step[X] == 2:  # each step then loads and stores two rows of two vectors
        step *= 3
    if adds and x.positions < kernels.lanes:
        step += 2 * cost.latency  # a row's load waits for the store of the row that it overlaps
    if x.positions * kernels.itemsize > KIB:  # a column leaves the first cache
        step = max(step, (1.3 if c.results_are_taps else 2.2) * cost.latency)
    cdef double steps = y.positions / c.source_step[Y] + passes * (y.taps / down - 1) / 2
    return (
        columns * down * across * (steps * step + passes * (cost.stencil_pass + 2 * taps))
        + calls * cost.chunk / 8
        + (count_of(&c.source) + count_of(positions)) * kernels.itemsize * cost.streamed_byte
        + (count_of(&c.result) * kernels.lanes if c.results_are_taps else 0)
    )


cdef int64_t size_blocks(
    Layout *layout, const Correlation *c, int64_t groups, int64_t channels
) noexcept nogil:
    """Cuts blocks of at most so many groups and channels. Returns the bytes of their taps."""
    cdef const Kernels *kernels = c.kernels
    cdef Tiling *blocks = &layout.blocks
    cdef int64_t size = kernels.lanes * kernels.itemsize * (
        volume(blocks.size, Y) if c.results_are_taps else volume(layout.chunks.step, TERM)
    )
    cdef int64_t room = max(tuning().bytes.patch // size, 1)
    fit_axis(blocks, GROUP, min(groups, room))
    fit_axis(blocks, COLUMN, min(room // blocks.step[GROUP], channels))
    size *= blocks.step[GROUP] * blocks.step[COLUMN]
    layout.reduction.sums_bytes = LINE
    if c.results_are_taps:
        room = fit_axis(blocks, Z, max(tuning().bytes.patch // size, 1))
        fit_axis(blocks, ROW, min(room, channels))
        size *= blocks.step[Z] * blocks.step[ROW]
        layout.reduction.sums_bytes = round_up(size // kernels.lanes, LINE)
    return size


cdef Limits cut_stencil_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    """The rows of a block are those of its planes, and its columns are channels, each way."""
    cdef Tiling *positions = &layout.chunks if c.results_are_taps else &layout.blocks
    if c.results_are_taps:
        fit_boxes(&layout.blocks, Y, INT64_MAX)
    else:
        fit_boxes(&layout.chunks, TERM, INT64_MAX)
    cut_positions(positions, c)
    cdef int64_t groups = tuning().bytes.panel // c.kernels.itemsize // volume(positions.step, Y)
    cdef Sides most = Sides(layout.blocks.step[Y], CHANNELS, clip(groups, 1, MOST_GROUPS), 1)
    cdef Limits limits = limits_of(most, most, Sides(FEWEST_ROWS, 1, 1, 1))
    limits.small.groups = clip(groups, 1, FEWEST_GROUPS)
    limits.span = max(SPAN_PASSES * positions_per_column(c) // positions.step[X], 1)
    return limits


cdef double lay_out_stencil(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef StencilPlan *own = <StencilPlan *>room_for(layout.room, sizeof(StencilPlan))
    cdef Tiling *positions = &layout.chunks if c.results_are_taps else &layout.blocks
    cdef int64_t columns = positions.step[X] // positions_per_column(c) + 1
    if not c.results_are_taps:
        fit_axis(positions, Y, size.rows)
    own.columns_at = reserve(layout, columns * sizeof(StencilColumn) + PLANE_MASKS_BYTES)
    own.taps_at = reserve(layout, size_blocks(layout, c, size.groups, size.columns))
    size.groups, layout.sums_in_place = layout.blocks.step[GROUP], not c.results_are_taps
    return estimate_stencil(positions, c)


cdef public Method stencil_row() noexcept nogil:
    return Method(
        name="stencil", algorithm=GRADOPS_DIRECT, takes_phases=False, takes_prepared=False,
        restate=NULL, applies=takes_stencil, cut_chunks=cut_stencil_chunks, lay_out=lay_out_stencil,
        pack=NULL, sum_chunks=sum_stencil, view_sums=view_stencil, view_powers=NULL,
        mends=DATA_PASSES,
    )
