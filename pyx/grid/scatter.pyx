# The input's gradient.
#
# A task owns a band of one sample: a range of the outermost spatial axis, in a few channels. It
# goes through the points in order, and adds only to its own cells. So each cell's sum has the same
# order however the bands are cut, and no thread needs a copy of the whole result. A task skips the
# chunks that do not reach its band, which on a smooth grid are most.
#
# Any number of points may meet on one cell, so a band's sums are float64.

from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, fit_boxes, tiling_of
from pyx.base.call cimport Call
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport is_half
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, ceil_div, even_step, round_up
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, View, X, Z, cells_of, count_of, crop, scalar_view
from pyx.grid.grid cimport (
    GRAD_INPUT, INPUT, VALUES, Lists, Reach, as_lists, as_rows, chunk_of, entries_of, lists_of,
    locate_chunk, some_channels,
)
from pyx.headers cimport GRID_POINTS, ROW_BYTES, Entries, GridPoints, Kernels


cdef enum:
    BAND_CHANNELS = ROW_BYTES // 8
    CACHED_BYTES = 256 * KIB  # of a band


cdef inline int outer_axis(const Grid *g) noexcept nogil:
    return X + 1 - g.points.axes


cdef inline int64_t count_columns(const Grid *g) noexcept nogil:
    """A column is the bands that lie on top of each other."""
    cdef const View *input = &g.views[INPUT]
    return input.shape[SAMPLE] * input.shape[SPARE] * ceil_div(input.shape[CHANNEL], BAND_CHANNELS)


cdef inline int64_t layer_bytes(const Grid *g) noexcept nogil:
    """Of a band that is one cell high."""
    cdef const View *input = &g.views[INPUT]
    cdef int64_t cells = cells_of(input) // input.shape[outer_axis(g)]
    return cells * min(input.shape[CHANNEL], <int64_t>BAND_CHANNELS) * sizeof(double)


cdef double plan_bands(Grid *g) noexcept nogil:
    """Returns the bytes of all threads' bands, which are also enough for fewer threads."""
    cdef int64_t size = g.views[INPUT].shape[outer_axis(g)], columns = count_columns(g)
    g.band_height = max(size // ceil_div(g.threads, columns), 1)
    g.band_bytes = round_up(g.band_height * layer_bytes(g), LINE)
    return <double>min(<int64_t>g.threads, columns) * size * layer_bytes(g) + g.threads * LINE


cdef View load_wide(const Grid *g, Lists *lists, View array) noexcept nogil:
    """Returns rows of doubles. Only floats have a fast way there, so halves go by those."""
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef View stage = as_rows(g.kernels, array, lists.spare)
    if is_half(array.dtype):
        load_view(g.kernels, &stage, &array)
        array = stage
    stage = as_rows(doubles, array, lists.values)
    load_view(doubles, &stage, &array)
    return stage


cdef void store_band(const Grid *g, Lists *lists, View result, View sums) noexcept nogil:
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef Tiling boxes = tiling_of(&result, Z)
    fit_boxes(&boxes, Z, GRID_POINTS * BAND_CHANNELS // result.shape[CHANNEL])
    cdef View some_results, some_sums, old, singles
    cdef Box box
    cdef int64_t number
    for number in range(count_boxes(&boxes, Z)):
        box, some_results, some_sums = box_at(&boxes, number), result, sums
        crop_to_box(&some_results, &box, Z, X)
        crop_to_box(&some_sums, &box, Z, X)
        if g.accumulates:
            old = load_wide(g, lists, some_results)
            doubles.add(some_sums.data, old.data, count_of(&old))
        if is_half(result.dtype):
            singles = as_rows(g.kernels, some_sums, lists.spare)
            store_view(doubles, &singles, &some_sums)
            store_view(g.kernels, &some_results, &singles)
        else:
            store_view(doubles, &some_results, &some_sums)


cdef void scatter_chunk(
    const Grid *g, Lists *lists, const Box *chunk, View gradient, const View *sums, int64_t first
) noexcept nogil:
    """The band starts at cell `first` of the outer axis."""
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef int64_t width = sums.shape[CHANNEL]
    cdef GridPoints points = locate_chunk(g, chunk, lists, sums, sizeof(double), first)
    cdef View wide, weights = scalar_view(NULL, 0)
    weights.shape[CHANNEL], weights.shape[X] = g.fan if points.is_linear else 1, points.count
    weights = as_lists(g.kernels, weights, points.weights)
    wide = as_lists(doubles, weights, <char *>lists.wide_weights)
    load_view(doubles, &wide, &weights)
    points.weights = wide.data
    cdef Entries entries = entries_of(g, &points, width)
    entries.table, entries.values = sums.data, load_wide(g, lists, gradient).data
    doubles.scatter_add(&entries)


cdef int scatter_band(const Call *call, const void *work, int64_t task, int seat) noexcept nogil:
    cdef const Grid *g = <const Grid *>work
    cdef View result = g.views[GRAD_INPUT]
    cdef int64_t size = result.shape[outer_axis(g)], bands = ceil_div(size, g.band_height)
    cdef int64_t first = task % bands * g.band_height, end = min(first + g.band_height, size)
    cdef int64_t column = task // bands, per_sample = count_columns(g) // result.shape[SAMPLE]
    cdef int64_t sample = column // per_sample
    cdef int64_t channel = column % per_sample // result.shape[SPARE] * BAND_CHANNELS
    cdef int part = <int>(column % result.shape[SPARE])
    crop(&result, SAMPLE, sample, 1)
    crop(&result, outer_axis(g), first, end - first)
    result = some_channels(result, part, channel, BAND_CHANNELS)
    cdef char *memory = g.workspace + g.shared_at + seat * g.band_bytes
    cdef View gradient, sums = as_rows(kernels_for(GRADOPS_FLOAT64), result, memory)
    memset(memory, 0, count_of(&sums) * sizeof(double))

    cdef const Reach *reaches = <const Reach *>(g.workspace + g.reaches_at)
    cdef int64_t number, chunks = count_boxes(&g.chunks, Z) if count_of(&g.views[VALUES]) else 0
    cdef Box chunk
    for number in range(sample * chunks, (sample + 1) * chunks):
        if reaches[number].lowest < end and reaches[number].highest >= first:
            chunk = box_at(&g.chunks, number)
            gradient = some_channels(chunk_of(g, VALUES, &chunk), part, channel, BAND_CHANNELS)
            scatter_chunk(g, lists_of(g, seat), &chunk, gradient, &sums, first)
    store_band(g, lists_of(g, seat), result, sums)
    return 0


cdef void scatter_points(Grid *g) noexcept nogil:
    """Lower bands stay in the cache. They are cut while few chunks would reach into two."""
    cdef const Reach *reaches = <const Reach *>(g.workspace + g.reaches_at)
    cdef int64_t number, size = g.views[INPUT].shape[outer_axis(g)], spread = 0
    cdef int64_t chunks = count_boxes(&g.chunks, SAMPLE) if count_of(&g.views[VALUES]) else 0
    for number in range(chunks):
        spread += reaches[number].highest - reaches[number].lowest
    cdef int64_t height = max(CACHED_BYTES // layer_bytes(g), 4 * spread // (chunks + 1), 1)
    g.band_height = even_step(g.band_height, height)
    run_tasks(scatter_band, NULL, g, count_columns(g) * ceil_div(size, g.band_height), g.threads)
