# The lanewise product, for groups whose few columns would leave most lanes of the product empty.
#
# Each lane holds a group instead, and so is a small product of its own. That covers depthwise
# layers of any kernel size, stride, dilation and rank. The panels, the patch and the tables of
# offsets are those of direct.pyx, with a vector of groups in the place of each element.

from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.boxes cimport count_boxes, fit_axis, fit_boxes, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, clip, even_step, odd_lines, round_up
from pyx.base.view cimport AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, X, Y, Z, set_axis
from pyx.conv.correlation cimport Correlation, swap_channel_axes
from pyx.conv.method cimport NO_PASS, Block, Job, Layout, Limits, Method, chunk_of, move_cycles
from pyx.conv.methods.direct cimport Direct, give_source, pack_direct, strip_of, view_direct
from pyx.conv.methods.direct_plan cimport (
    CHUNK_TERMS, FEWEST_ROWS, direct_limits, is_wide, lay_out_scratch, overhead_cycles, uncrowded,
)
from pyx.conv.packing cimport panels_for
from pyx.conv.patch cimport shape_patch
from pyx.conv.product cimport multiply_with, product_cycles
from pyx.headers cimport Strip


# Planes are read fastest as one vector of long ones. Interleaved groups, which are adjacent in
# memory, are read fastest as a few cells of many groups.
cdef enum:
    MOST_ROWS = 1024
    MOST_COLUMNS = 8
    PLANAR_TERMS = 2048
    INTERLEAVED_GROUP_BYTES = 1024
    INTERLEAVED_PASS_TERMS = 64  # that fit the first cache


cdef void fill_lanes_with_rows(Correlation *c) noexcept nogil:
    """If the groups are too few to fill the lanes, the rows become groups that share one filter."""
    cdef int64_t groups = c.result.shape[GROUP]
    if 2 * groups > c.kernels.lanes or c.result.shape[ROW] <= groups:
        return
    if groups > 1:
        if c.result.shape[SAMPLE] > 1:
            return
        swap_channel_axes(c, SAMPLE, GROUP)
    swap_channel_axes(c, GROUP, ROW)
    set_axis(&c.filter, GROUP, c.result.shape[GROUP], 0)


cdef inline bint is_interleaved(const Correlation *c) noexcept nogil:
    return 0 < c.source.strides[GROUP] <= c.kernels.itemsize


cdef inline int64_t cells_per_step(const int64_t *steps) noexcept nogil:
    """Returns roughly how many times larger these strides make a patch."""
    return min(steps[Y], 2) * min(steps[X], 2)


cdef void size_blocks(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef Direct *own = <Direct *>layout.room
    cdef int64_t *block = &layout.blocks.step[0]
    cdef int64_t cells[AXES]
    fit_boxes(&layout.blocks, ROW, size.rows)
    fit_axis(&layout.blocks, COLUMN, MOST_COLUMNS)
    block[GROUP] = round_up(even_step(c.result.shape[GROUP], size.groups), c.kernels.lanes)
    size.rows, size.groups = volume(block, ROW), block[GROUP]
    own.panel_lanes, own.column_stride = block[GROUP], block[GROUP] * c.kernels.itemsize
    own.term_stride = uncrowded(own.column_stride)
    own.sums_stride = uncrowded(block[COLUMN] * own.column_stride)
    layout.reduction.sums_bytes = round_up(volume(block, ROW) * own.sums_stride, LINE)
    shape_patch(&own.patch, c, block, layout.chunks.step, cells)
    own.patch.view.strides[GROUP] = c.kernels.itemsize
    own.patch.view.strides[ROW] = odd_lines(pack_box(&own.patch.view, cells, TERM, own.term_stride))
    own.patch.size = block[ROW] * own.patch.view.strides[ROW]


cdef Limits cut_lanewise_chunks(Layout *layout, const Correlation *c) noexcept nogil:
    cdef Direct *own = <Direct *>room_for(layout.room, sizeof(Direct))
    cdef int64_t itemsize = c.kernels.itemsize, lanes = c.kernels.lanes, terms = PLANAR_TERMS
    cdef int64_t channels = round_up(c.result.shape[GROUP] * c.result.shape[COLUMN], lanes)
    cdef Sides most = Sides(MOST_ROWS, 1, lanes, 1)
    own.lane_axis, own.filter_stride, own.pass_terms = GROUP, 0, CHUNK_TERMS
    if is_interleaved(c):
        # A stride takes fewer rows and terms. Otherwise a large patch would leave a block few
        # groups, and each block would read only a part of every cell.
        terms = clip(tuning().bytes.panel // itemsize // channels, 256, 1024)
        terms //= cells_per_step(c.filter_step)
        most.rows //= cells_per_step(c.result_step) ** 2 if is_wide(c) else 1
        most.groups = max(INTERLEAVED_GROUP_BYTES // itemsize // c.result.shape[COLUMN], lanes)
        own.pass_terms = INTERLEAVED_PASS_TERMS
    fit_boxes(&layout.chunks, TERM, terms)
    return direct_limits(layout, most, Sides(FEWEST_ROWS, 1, most.groups, 1), Sides(1, 1, lanes, 1))


cdef double lay_out_lanewise(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    size_blocks(layout, c, size)
    lay_out_scratch(layout, c, 1, volume(layout.chunks.step, TERM))
    cdef const Direct *own = <const Direct *>layout.room
    cdef int64_t groups = c.result.shape[GROUP], chunks = count_boxes(&layout.chunks, TERM)
    cdef int64_t down = count_boxes(&layout.blocks, ROW)
    cdef double products = <double>c.result.shape[SAMPLE] * c.result.shape[COLUMN] * down
    cdef int64_t rows = ceil_div(volume(c.result.shape, ROW), down)
    products *= ceil_div(groups, c.kernels.lanes)
    products *= product_cycles(c.kernels, rows, 1, volume(c.filter.shape, TERM), chunks)
    cdef double patches = <double>count_boxes(&layout.blocks, SAMPLE) * chunks
    cdef double cells = patches * layout.blocks.step[ROW] * layout.chunks.step[TERM]
    cdef int axis
    for axis in range(Z, X + 1):
        cells *= min(own.patch.axes[axis].cells, c.source.shape[axis])
    return (
        products + overhead_cycles(layout, c)
        + patches * own.patch.size * tuning().cycles.copied_byte / 4
        + move_cycles(c, &c.source, cells * min(groups, own.panel_lanes), GROUP, groups)
    )


cdef void multiply_chunk(const Direct *own, const Correlation *chunk, Strip *whole) noexcept nogil:
    """Runs one product for each vector of groups and each column, in passes over the terms."""
    cdef int64_t vector, column, offset, done = 0
    cdef int64_t step = even_step(whole.term_count, own.pass_terms)
    cdef Strip one = whole[0]
    one.vectors = 1
    while done < whole.term_count:
        one.terms, one.term_count = whole.terms + done, min(step, whole.term_count - done)
        one.epilogue.overwrite = whole.epilogue.overwrite and not done
        for vector in range(whole.vectors):
            offset = vector * chunk.kernels.lanes * chunk.kernels.itemsize
            one.source = whole.source + offset
            one.filter = whole.filter + done * whole.term_stride + offset
            for column in range(chunk.filter.shape[COLUMN]):
                one.sums = whole.sums + column * own.column_stride + offset
                multiply_with(chunk.kernels.multiply_lanewise, chunk.kernels, &one, NULL)
                one.filter += whole.panel_stride
        done += step


cdef void sum_lanewise(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef Strip product = strip_of(job, block, sums, scratch)
    cdef Correlation chunk
    cdef int64_t number
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        product.filter = panels_for(job, block, number, scratch)
        product.epilogue.overwrite = number == first
        give_source(&product, job, &chunk, scratch)
        multiply_chunk(<const Direct *>job.layout.room, &chunk, &product)


cdef public Method lanewise_row() noexcept nogil:
    return Method(
        name="lanewise", algorithm=GRADOPS_DIRECT, takes_phases=True, takes_prepared=False,
        restate=fill_lanes_with_rows, applies=NULL, cut_chunks=cut_lanewise_chunks,
        lay_out=lay_out_lanewise, pack=pack_direct, sum_chunks=sum_lanewise, view_sums=view_direct,
        view_powers=NULL, mends=NO_PASS,
    )
