# The input's gradient.
#
# A task owns a band of one sample: a range of the outermost spatial axis, in a few channels. It
# goes through the points in order, and adds only to its own cells. So each cell's sum has the same
# order however the bands are cut, and no thread needs a copy of the whole result. A task skips the
# chunks that do not reach its band, which on a smooth grid are most.
#
# Any number of points may meet on one cell, so a band's sums are float64.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, fit_boxes, tiling_of
from pyx.base.copy cimport load_view, store_view
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport is_half
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, ceil_div, even_step, round_up
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, View, X, Z, cells_of, count_of, crop, scalar_view
from pyx.grid.grid cimport (
    GRAD_INPUT, INPUT, VALUES, Lists, Reach, as_lists, as_rows, chunk_of, entries_of, locate_chunk,
    some_channels,
)
from pyx.headers cimport GRID_POINTS, ROW_BYTES, Entries, GridPoints, Kernels


cdef enum:
    BAND_CHANNELS = ROW_BYTES // 8
    CACHED_BYTES = 256 * KIB  # of a band

cdef struct Banding:
    Grid *grid
    double spread  # of an average chunk's points, in cells of the outer axis
    Tasks tasks


cdef inline int outer_axis(const Grid *g) noexcept nogil:
    return X + 1 - g.points.axes


cdef inline int64_t count_columns(const Grid *g) noexcept nogil:
    """A column is the bands that lie on top of each other."""
    cdef const View *input = &g.views[INPUT]
    cdef int64_t samples = input.shape[SAMPLE] * input.shape[SPARE]
    return samples * ceil_div(input.shape[CHANNEL], g.band_channels)


cdef inline int64_t layer_bytes(const Grid *g, int64_t channels) noexcept nogil:
    """Returns the bytes of a band that is one cell high."""
    cdef const View *input = &g.views[INPUT]
    cdef int64_t cells = cells_of(input) // input.shape[outer_axis(g)]
    return cells * min(input.shape[CHANNEL], channels) * sizeof(double)


cdef double bands_bytes(const Grid *g) noexcept nogil:
    """Each thread has room for a whole column, as long as that is no more than all the sums."""
    cdef const View *input = &g.views[INPUT]
    cdef double column = input.shape[outer_axis(g)] * <double>layer_bytes(g, BAND_CHANNELS)
    return min(g.threads * column, 8.0 * count_of(input)) + g.threads * LINE


cdef View load_wide(const Grid *g, Lists *lists, View array) noexcept nogil:
    """Copies an array to rows of doubles. A half type is widened to float32 first, because the
    kernels convert only float32 to float64 in vectors."""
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
    """Adds a chunk's points to a band, which starts at cell `first` of the outer axis."""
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


cdef int scatter_band(
    const Call *call, const void *work, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Grid *g = <const Grid *>work
    cdef Lists *lists = <Lists *>&scratch[0]
    cdef View result = g.views[GRAD_INPUT]
    cdef int64_t size = result.shape[outer_axis(g)], bands = ceil_div(size, g.band_height)
    cdef int64_t first = task % bands * g.band_height, end = min(first + g.band_height, size)
    cdef int64_t column = task // bands, per_sample = count_columns(g) // result.shape[SAMPLE]
    cdef int64_t sample = column // per_sample
    cdef int64_t channel = column % per_sample // result.shape[SPARE] * g.band_channels
    cdef int part = <int>(column % result.shape[SPARE])
    crop(&result, SAMPLE, sample, 1)
    crop(&result, outer_axis(g), first, end - first)
    result = some_channels(result, part, channel, g.band_channels)
    cdef char *memory = <char *>(lists + 1)
    cdef View gradient, sums = as_rows(kernels_for(GRADOPS_FLOAT64), result, memory)
    memset(memory, 0, count_of(&sums) * sizeof(double))

    cdef const Reach *reaches = <const Reach *>(call.workspace + g.reaches_at)
    cdef int64_t number, chunks = count_boxes(&g.chunks, Z) if count_of(&g.views[VALUES]) else 0
    cdef Box chunk
    for number in range(sample * chunks, (sample + 1) * chunks):
        if reaches[number].lowest < end and reaches[number].highest >= first:
            chunk = box_at(&g.chunks, number)
            gradient = some_channels(chunk_of(g, VALUES, &chunk), part, channel, g.band_channels)
            scatter_chunk(g, lists, &chunk, gradient, &sums, first)
    store_band(g, lists, result, sums)
    return 0


cdef Cut try_bands(void *work, Sides *size, int threads) noexcept nogil:
    """Each band locates the points of all the chunks that reach it, in each of its columns."""
    cdef Banding *b = <Banding *>work
    cdef Grid *g = b.grid
    cdef int64_t height = g.views[INPUT].shape[outer_axis(g)]
    g.band_height, g.band_channels = even_step(height, size.rows), size.columns
    cdef int64_t bands = ceil_div(height, g.band_height), tasks = bands * count_columns(g)
    cdef int64_t band_bytes = round_up(g.band_height * layer_bytes(g, size.columns), LINE)
    cdef double visits = min(1 + b.spread / g.band_height, bands)
    cdef double cycles = <double>count_columns(g) * cells_of(&g.views[VALUES]) * (
        visits * (g.fan + 8 + size.columns) + 4 * g.fan
    )
    if min(threads, tasks) * band_bytes > g.shared_bytes:
        threads = <int>(g.shared_bytes // band_bytes)
    b.tasks = Tasks(tasks, threads, sizeof(Lists) + band_bytes, 0)
    return Cut(tasks, threads, cycles + count_of(&g.views[INPUT]), 0)


cdef void scatter_points(Grid *g, const Call *call) noexcept nogil:
    """Low bands stay in the cache. They are preferred as long as few chunks reach into two."""
    cdef const Reach *reaches = <const Reach *>(call.workspace + g.reaches_at)
    cdef int64_t number
    cdef int64_t chunks = count_boxes(&g.chunks, SAMPLE) if count_of(&g.views[VALUES]) else 0
    cdef Banding b = Banding(g, 0, Tasks(0, 0, 0, 0))
    for number in range(chunks):
        b.spread += <double>max(reaches[number].highest - reaches[number].lowest, 0) / chunks
    cdef Sides size = Sides(1, min(g.views[INPUT].shape[CHANNEL], <int64_t>BAND_CHANNELS), 1, 1)
    size.rows = max(CACHED_BYTES // layer_bytes(g, size.columns), <int64_t>(4 * b.spread), 1)
    size.rows = min(size.rows, g.views[INPUT].shape[outer_axis(g)])
    cut_work(try_bands, &b, &size, Sides(1, BAND_CHANNELS // 2, 1, 1), g.threads)
    run_tasks(scatter_band, call, g, b.tasks)
