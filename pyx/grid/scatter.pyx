# The input's gradient.
#
# It is cut into bands along the outermost spatial axis, each with a few channels of one sample.
# Any number of points may meet on one cell, so a band's sums are float64.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT64
from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, crop_to_box, fit_boxes, tiling_of
from pyx.base.copy cimport load_view, store_view
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB
from pyx.base.threads cimport run_tasks
from pyx.base.view cimport CHANNEL, SAMPLE, SPARE, X, Z, View, cells_of, count_of, scalar_view
from pyx.grid.grid cimport (
    GRAD_INPUT, INPUT, VALUES, Lists, as_lists, as_rows, chunk_of, entries_of, locate_chunk,
    some_channels,
)
from pyx.headers cimport ROW_BYTES, Entries, GridPoints, Kernels
from pyx.scatter.bands cimport Bands, Reach, cut_bands, reaches_into


cdef enum:
    BAND_CHANNELS = ROW_BYTES // 8
    CACHED_BYTES = 256 * KIB  # of a band


cdef inline int outer_axis(const Grid *g) noexcept nogil:
    return X + 1 - g.points.axes


cdef double plan_bands(Grid *g) noexcept nogil:
    """Each thread has room for a whole stack, as long as that is no more than all the sums."""
    cdef const View *input = &g.views[INPUT]
    cdef Bands *b = &g.bands
    b.stacks, b.layers = input.shape[SAMPLE] * input.shape[SPARE], input.shape[outer_axis(g)]
    b.channels, b.layer_bytes = input.shape[CHANNEL], cells_of(input) // b.layers * sizeof(double)
    b.width = min(b.channels, <int64_t>BAND_CHANNELS)
    b.points, b.fan = cells_of(&g.views[VALUES]), g.fan
    b.height = CACHED_BYTES // b.layer_bytes // b.width
    return 8.0 * min(1.0 * g.threads * b.width * cells_of(input), count_of(input))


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
    wide = as_rows(doubles, gradient, lists.values)
    load_view(doubles, &wide, &gradient)
    entries.table, entries.values = sums.data, wide.data
    doubles.scatter_add(&entries)


cdef int scatter_band(
    const Call *call, const void *work, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Grid *g = <const Grid *>work
    cdef const Kernels *doubles = kernels_for(GRADOPS_FLOAT64)
    cdef Lists *lists = <Lists *>&scratch[0]
    cdef View gradient, result = g.views[GRAD_INPUT]
    cdef Tiling bands = tiling_of(&result, SAMPLE)
    fit_boxes(&bands, Z, INT64_MAX)
    bands.step[CHANNEL], bands.step[outer_axis(g)] = g.bands.width, g.bands.height
    cdef Box chunk, band = box_at(&bands, task)
    crop_to_box(&result, &band, SAMPLE, SPARE)
    cdef View sums = as_rows(doubles, result, <char *>(lists + 1))
    if call.accumulate:
        load_view(doubles, &sums, &result)
    else:
        memset(sums.data, 0, count_of(&sums) * sizeof(double))
    cdef const Reach *reaches = <const Reach *>(call.workspace + g.reaches_at)
    cdef int64_t number, chunks = count_boxes(&g.chunks, Z), first = band.start[outer_axis(g)]
    for number in range(band.start[SAMPLE] * chunks, (band.start[SAMPLE] + 1) * chunks):
        if reaches_into(reaches[number], first, first + g.bands.height):
            chunk = box_at(&g.chunks, number)
            gradient = some_channels(
                chunk_of(g, VALUES, &chunk), band.start[SPARE], band.start[CHANNEL], g.bands.width
            )
            scatter_chunk(g, lists, &chunk, gradient, &sums, first)
    store_view(doubles, &result, &sums)
    return 0


cdef void scatter_points(Grid *g, const Call *call) noexcept nogil:
    cdef const Reach *reaches = <const Reach *>(call.workspace + g.reaches_at)
    cut_bands(&g.bands, reaches, count_boxes(&g.chunks, SAMPLE), g.threads)
    g.bands.tasks.scratch_bytes += sizeof(Lists)
    run_tasks(scatter_band, call, g, g.bands.tasks)
