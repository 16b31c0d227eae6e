from gradops.capi cimport GRADOPS_OK
from pyx.base.planes cimport batch_view, expect_leading, expect_planes, read_planes
from pyx.base.tensor cimport Tensor, expect_dtype, expect_shape
from pyx.base.threads cimport threads_for
from pyx.base.view cimport cells_of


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


cdef void take_batch(
    View *views, const Call *call, const Lookup *lookup, int64_t batch
) noexcept nogil:
    views[POOLED] = batch_view(&lookup.planes, call.tensors, lookup.pooled, batch)
    views[INDEX] = batch_view(&lookup.planes, call.tensors, INDEX, batch)
    views[UNPOOLED] = batch_view(&lookup.planes, call.tensors, lookup.unpooled, batch)
