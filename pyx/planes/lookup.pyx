from gradops.capi cimport GRADOPS_OK
from pyx.base.numbers cimport ceil_div, even_step, part_start
from pyx.base.tensor cimport INDICES, READ, WRITTEN, expect_dtype, expect_shape, read_tensor
from pyx.base.threads cimport threads_for
from pyx.base.view cimport INNER, X, Z, cells_of, crop
from pyx.planes.planes cimport batch_view, expect_leading, expect_planes, read_planes


cdef int read_lookup(
    Call *call, Lookup *lookup, int spatial_dims, const gradops_tensor *pooled,
    const char *pooled_name, const gradops_tensor *indices, const gradops_tensor *unpooled,
    const char *unpooled_name, bint writes_pooled, Dtypes dtypes,
) noexcept nogil:
    cdef int status = (
        read_tensor(call, &lookup.indices, indices, "indices", READ, INDICES)
        or read_tensor(
            call, &lookup.pooled, pooled, pooled_name, WRITTEN if writes_pooled else READ, dtypes
        )
        or read_tensor(
            call, &lookup.unpooled, unpooled, unpooled_name, READ if writes_pooled else WRITTEN,
            dtypes
        )
        or expect_planes(&lookup.indices, spatial_dims)
        or expect_planes(&lookup.unpooled, spatial_dims)
        or expect_shape(&lookup.pooled, lookup.indices.ndim, lookup.indices.shape)
        or expect_leading(&lookup.unpooled, &lookup.indices, spatial_dims)
        or expect_dtype(&lookup.pooled, lookup.unpooled.dtype)
    )
    if status:
        return status
    read_planes(&lookup.planes, spatial_dims, &lookup.pooled, &lookup.indices, &lookup.unpooled)
    lookup.cells = cells_of(&lookup.planes.views[UNPOOLED])
    lookup.threads = threads_for(
        call.threads, 3.0 * lookup.pooled.count + 0.5 * lookup.unpooled.count
    )
    return GRADOPS_OK


cdef Bands cut_bands(const Lookup *lookup, int64_t most_cells) noexcept nogil:
    """A task gets as many channels as hold most_cells, and at least one. None may be empty."""
    cdef const View *unpooled = &lookup.planes.views[UNPOOLED]
    cdef int64_t batches = lookup.planes.batches, channels = unpooled.shape[INNER]
    cdef int64_t most = max(most_cells // lookup.cells, 1)
    cdef Bands bands
    bands.channels = even_step(
        channels, min(most, ceil_div(channels, ceil_div(lookup.threads, batches)))
    )
    bands.channel_blocks = ceil_div(channels, bands.channels)
    bands.axis = Z
    while bands.axis < X and unpooled.shape[bands.axis] == 1:
        bands.axis += 1
    bands.count = min(
        ceil_div(lookup.threads, batches * bands.channel_blocks), unpooled.shape[bands.axis]
    )
    bands.tasks = batches * bands.channel_blocks * bands.count
    return bands


cdef void take_band(
    Band *band, const Lookup *lookup, const Bands *bands, int64_t task
) noexcept nogil:
    cdef int64_t number = task % bands.count, block = task // bands.count
    cdef int64_t channel = block % bands.channel_blocks * bands.channels
    cdef View *view
    cdef int operand
    for operand in range(3):
        view = &band.views[operand]
        view[0] = batch_view(&lookup.planes, operand, block // bands.channel_blocks)
        crop(view, INNER, channel, min(bands.channels, view.shape[INNER] - channel))
    band.owned = band.views[UNPOOLED]
    cdef int64_t size = band.owned.shape[bands.axis], start = part_start(size, bands.count, number)
    crop(&band.owned, bands.axis, start, part_start(size, bands.count, number + 1) - start)
    band.first, band.count = start * (lookup.cells // size), cells_of(&band.owned)
