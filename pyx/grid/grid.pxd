# grid_sample is an interpolation whose indices and weights follow from each point's place.
#
# They are found for a chunk of points at a time, and then go to the loops that three_interpolate
# has: a gather for the output, a gather of slopes for the grid's gradient, and a scatter-add
# for the input's.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from pyx.base.boxes cimport Box, Tiling, crop_to_box, pack_box
from pyx.base.copy cimport load_view
from pyx.base.numbers cimport LINE
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, X, Z, View, c_order, cells_of, crop, packed
from pyx.headers cimport CORNER_PITCH, GRID_POINTS, ROW_BYTES, Entries, GridPoints, Kernels
from pyx.scatter.bands cimport Bands


cdef enum:  # the views
    INPUT
    GRID  # with a point's coordinates as its channels
    VALUES  # the output, or its gradient
    GRAD_INPUT
    GRAD_GRID
    TABLE  # the input, or else a copy that suits the gathers
    VIEWS

# A thread's scratch. The lists are as long as doubles need.
cdef struct Lists:
    int64_t rows[CORNER_PITCH]
    int32_t outside[CORNER_PITCH]
    double weights[8 * CORNER_PITCH]
    double wide_weights[8 * CORNER_PITCH]
    double coordinates[3 * CORNER_PITCH]
    double slopes[3 * CORNER_PITCH]
    char values[CORNER_PITCH * ROW_BYTES]
    char spare[CORNER_PITCH * ROW_BYTES]
    char corners[8 * GRID_POINTS * ROW_BYTES]  # of a chunk, if they are staged

cdef struct Grid:
    View views[VIEWS]  # they are real, with the parts of a complex number in SPARE
    GridPoints points  # all but what depends on the chunk
    bint is_gradient, accumulates, gathers, copies
    bint stages  # a half type's few corners are widened, and not the whole input
    bint has_rows  # the table's channels are adjacent, and are gathered together
    int fan, threads
    const Kernels *kernels
    const Kernels *locator  # has more precision where an axis is too long for float32
    Tiling chunks
    Bands bands
    int64_t reaches_at  # in the workspace


cdef inline View chunk_of(const Grid *g, int role, const Box *chunk) noexcept nogil:
    cdef View view = g.views[role]
    crop(&view, SAMPLE, chunk.start[SAMPLE], 1)
    crop_to_box(&view, chunk, Z, X)
    return view


cdef inline View some_channels(View view, int part, int64_t first, int64_t most) noexcept nogil:
    crop(&view, SPARE, part, 1)
    crop(&view, CHANNEL, first, min(most, view.shape[CHANNEL] - first))
    return view


cdef inline View as_rows(const Kernels *kernels, View view, char *memory) noexcept nogil:
    """A view of that shape, with a row of channels for each cell."""
    return packed(view, c_order(CHANNEL), kernels.dtype, memory)


cdef inline View as_lists(const Kernels *kernels, View view, char *memory) noexcept nogil:
    """A view of a chunk's shape, with a list of the points for each channel."""
    view.data, view.dtype = memory, kernels.dtype
    pack_box(&view, view.shape, SAMPLE, kernels.itemsize)
    view.strides[CHANNEL] = CORNER_PITCH * kernels.itemsize
    return view


cdef inline void narrow_lists(char *lists, int count, int64_t length) noexcept nogil:
    """Turns doubles into floats, in place."""
    cdef int64_t at, row
    for row in range(count):
        for at in range(row * CORNER_PITCH, row * CORNER_PITCH + length):
            (<float *>lists)[at] = <float>(<double *>lists)[at]


cdef inline GridPoints locate_chunk(
    const Grid *g, const Box *chunk, Lists *lists, const View *table, int64_t itemsize,
    int64_t first,
) noexcept nogil:
    """Lists the corners of a chunk's points, as rows of a table.

    The table may be a band of the input, from cell `first` of the outermost axis.
    """
    cdef GridPoints points = g.points
    cdef View grid = chunk_of(g, GRID, chunk)
    cdef View coordinates = as_lists(g.locator, grid, <char *>lists.coordinates)
    cdef int axis
    for axis in range(points.axes):  # the last vector may have lanes past the points
        memset(
            coordinates.data + (axis * CORNER_PITCH + cells_of(&grid)) * g.locator.itemsize, 0, LINE
        )
    load_view(g.locator, &coordinates, &grid)
    points.coordinates, points.slopes = coordinates.data, <char *>lists.slopes
    points.rows, points.weights = &lists.rows[0], <char *>lists.weights
    points.count, points.outside = cells_of(&grid), &lists.outside[0]
    points.band[:] = [<int32_t>first, <int32_t>table.shape[X + 1 - points.axes]]
    for axis in range(points.axes):
        points.strides[axis] = table.strides[X - axis] // itemsize
    g.locator.locate_points(&points)
    if g.locator != g.kernels:
        narrow_lists(points.coordinates, points.axes, points.count)
        narrow_lists(points.slopes, points.axes, points.count)
        narrow_lists(points.weights, g.fan if points.is_linear else 1, points.count)
    return points


cdef inline Entries entries_of(
    const Grid *g, const GridPoints *points, int64_t width
) noexcept nogil:
    """They still lack their table and their values."""
    return Entries(
        NULL, NULL, points.rows, points.weights, 0, points.count, g.fan, width, pitch=1, next=NULL,
        next_stride=0, outside=points.outside, corners=&points.corners[0],
        shares=points.coordinates,
    )
