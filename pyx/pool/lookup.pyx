from gradops.capi cimport GRADOPS_OK
from pyx.base.boxes cimport box_at, count_boxes, crop_to_box, fit_axis, tiling_of, volume
from pyx.base.numbers cimport ceil_div
from pyx.base.planes cimport batch_view, expect_leading, expect_planes, read_planes
from pyx.base.tensor cimport Tensor, expect_dtype, expect_shape
from pyx.base.threads cimport threads_for
from pyx.base.view cimport CHANNEL, X, Y, Z, cells_of


cdef int read_lookup(Lookup *lookup, const Call *call, bint gathers) noexcept nogil:
    cdef int64_t spatial_dims = (<const LookupParameters *>call.parameters).spatial_dims
    lookup.pooled = UNPOOLED if gathers else POOLED
    lookup.unpooled = POOLED if gathers else UNPOOLED
    cdef const Tensor *pooled = &call.tensors[lookup.pooled]
    cdef const Tensor *unpooled = &call.tensors[lookup.unpooled]
    cdef const Tensor *indices = &call.tensors[INDEX]
    cdef int status = (
        expect_planes(indices, spatial_dims)
        or expect_planes(unpooled, spatial_dims)
        or expect_shape(pooled, indices.ndim, indices.shape)
        or expect_leading(unpooled, indices, <int>spatial_dims)
        or expect_dtype(pooled, unpooled.dtype)
    )
    if status:
        return status
    read_planes(&lookup.planes, <int>spatial_dims, call.tensors, 3, lookup.pooled)
    lookup.cells = cells_of(&lookup.planes.views[lookup.unpooled])
    lookup.threads = threads_for(call.threads, 3.0 * pooled.count + 0.5 * unpooled.count)
    return GRADOPS_OK


cdef Tiling cut_bands(const Lookup *lookup, int64_t most_cells) noexcept nogil:
    """A task gets as many channels as hold most_cells, and at least one."""
    cdef Tiling bands = tiling_of(&lookup.planes.views[lookup.unpooled], CHANNEL)
    cdef int64_t tasks = ceil_div(lookup.threads, lookup.planes.batches)
    cdef int axis = Z
    bands.step = bands.size
    fit_axis(&bands, CHANNEL, min(most_cells // lookup.cells, ceil_div(bands.size[CHANNEL], tasks)))
    while axis < X and bands.size[axis] == 1:
        axis += 1
    fit_axis(
        &bands, axis, ceil_div(bands.size[axis], ceil_div(tasks, count_boxes(&bands, CHANNEL)))
    )
    return bands


cdef Box take_band(
    Band *band, const Call *call, const Lookup *lookup, const Tiling *tiling, int64_t task
) noexcept nogil:
    """Returns the task's box. Of a gather's, which is one of indices, only the channels apply."""
    cdef Box box = box_at(tiling, task)
    cdef int64_t batch = task // count_boxes(tiling, CHANNEL)
    cdef int operand
    band.views[POOLED] = batch_view(&lookup.planes, call.tensors, lookup.pooled, batch)
    band.views[INDEX] = batch_view(&lookup.planes, call.tensors, INDEX, batch)
    band.views[UNPOOLED] = batch_view(&lookup.planes, call.tensors, lookup.unpooled, batch)
    for operand in range(3):
        crop_to_box(&band.views[operand], &box, CHANNEL, CHANNEL)
    band.first = (box.start[Z] * tiling.size[Y] + box.start[Y]) * tiling.size[X] + box.start[X]
    band.count = volume(box.size, Z)
    return box
