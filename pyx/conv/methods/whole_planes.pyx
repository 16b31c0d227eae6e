# How the stencil sums the usual depthwise weight gradient: 3x3 taps, padding 1, small planes.
#
# A row of such a plane would fill few lanes, so the whole plane is read as one run of cells.
# Shifting the source by a cell either way, and the gradient by a row either way, gives all nine
# products from six loads. Masks drop the lanes that a shift takes past a border.

from pyx.base.numbers cimport LINE, ceil_div, round_up
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM, X, Y, Z, cells_of
from pyx.headers cimport WholePlanes


cdef enum:
    SAMPLES_AT_ONCE = 8  # the hardware prefetches only so many runs of each array


cdef bint has_whole_planes(const Correlation *c, const int64_t *chunk) noexcept nogil:
    """`chunk` has the sizes of a chunk, which has to be the plane of one sample."""
    cdef int axis
    if not c.kernels.sum_whole_planes or c.origin[Z] != 0:
        return False
    for axis in range(Y, X + 1):
        if c.result.shape[axis] != 3 or c.origin[axis] != -1:
            return False
        if c.result_step[axis] > 1 or c.filter_step[axis] > 1:
            return False
        if not c.source.shape[axis] == c.filter.shape[axis] <= chunk[axis]:
            return False
    return (
        c.source.shape[Z] == c.filter.shape[Z] == c.result.shape[Z] == 1
        and c.source.strides[Y] == c.filter.strides[Y] == c.source.shape[X] * c.kernels.itemsize
        and cells_of(&c.filter) <= MOST_PLANE_VECTORS * c.kernels.lanes
    )


cdef inline uint16_t lanes_below(int64_t end) noexcept nogil:
    return (1 << min(max(end, 0), 16)) - 1


cdef void list_masks(uint16_t *masks, int64_t cells, int64_t width, int lanes) noexcept nogil:
    """Lists, for each vector, the lanes of the source's three loads and then of the gradient's."""
    cdef int64_t vector, start, row_start = 0
    cdef int inside, starts
    for vector in range(ceil_div(cells, lanes)):
        start, starts = vector * lanes, 0
        while row_start <= start + lanes:  # a bit for each lane that starts a row, and one more
            starts |= 1 << row_start - start
            row_start += width
        row_start -= width * (starts >> lanes)
        inside = lanes_below(min(cells - start, lanes))
        masks[0], masks[1], masks[2] = inside & ~starts, inside, inside & ~(starts >> 1)
        masks[3], masks[4] = inside & lanes_below(cells - width - start), inside
        masks[5] = inside & ~lanes_below(width - start)
        masks += 6


cdef void sum_whole_planes(
    const Correlation *c, int64_t first, int64_t end, const View *taps, uint16_t *masks
) noexcept nogil:
    """Adds the samples from `first` to `end` to the taps, each of which is a vector."""
    cdef WholePlanes w
    cdef int64_t group, column, row, cells = cells_of(&c.filter)
    w.masks, w.vectors, w.row_bytes = masks, ceil_div(cells, c.kernels.lanes), c.filter.strides[Y]
    w.source_stride, w.gradient_stride = c.source.strides[TERM], c.filter.strides[TERM]
    w.ahead = round_up(w.row_bytes + 6 * LINE, LINE)
    list_masks(masks, cells, c.filter.shape[X], c.kernels.lanes)
    while first < end:
        w.samples = min(end - first, <int64_t>SAMPLES_AT_ONCE)
        for group in range(c.result.shape[GROUP]):
            for column in range(c.result.shape[COLUMN]):
                for row in range(c.result.shape[ROW]):
                    w.source = plane_of(&c.source, group, ROW, row) + first * w.source_stride
                    w.gradient = plane_of(&c.filter, group, COLUMN, column)
                    w.gradient += first * w.gradient_stride
                    w.taps = plane_of(taps, group, COLUMN, column) + row * taps.strides[ROW]
                    c.kernels.sum_whole_planes(&w)
        first += w.samples


cdef inline char *plane_of(const View *view, int64_t group, int axis, int64_t at) noexcept nogil:
    return view.data + group * view.strides[GROUP] + at * view.strides[axis]
