from libc.stdint cimport INT32_MAX, int32_t, uint32_t, uint64_t

from gradops.capi cimport GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid, borrow_offsets
from pyx.base.copy cimport load_view
from pyx.base.dtypes cimport index, part_dtype
from pyx.base.numbers cimport MIB
from pyx.base.tensor cimport (
    FLOATS, INDICES, READ, REAL_FLOATS, WRITTEN, expect_axes, expect_dtype, expect_shape,
    read_tensor,
)
from pyx.base.threads cimport threads_for
from pyx.base.view cimport X, Y, scalar_view, set_axis
from pyx.planes.planes cimport order_for_loops


cdef int read_cloud(
    Call *call, Cloud *cloud, Result result, const gradops_tensor *values,
    const gradops_tensor *features, const gradops_tensor *idx, const gradops_tensor *weights,
) noexcept nogil:
    cdef const Tensor *given = &cloud.features if result == VALUES else &cloud.values
    cdef int status = (
        read_tensor(
            call, &cloud.values, values, "output" if result == VALUES else "grad_output",
            WRITTEN if result == VALUES else READ, FLOATS,
        )
        or read_tensor(
            call, &cloud.features, features, "grad_features" if result == FEATURES else "features",
            WRITTEN if result == FEATURES else READ, FLOATS,
        )
        or read_tensor(call, &cloud.idx, idx, "idx", READ, INDICES)
        or read_tensor(
            call, &cloud.weights, weights, "grad_weight" if result == WEIGHTS else "weight",
            WRITTEN if result == WEIGHTS else READ, REAL_FLOATS,
        )
        or expect_axes(given, 3, 3, "(B, C, M)" if result == VALUES else "(B, C, N)")
        or expect_axes(&cloud.idx, 3, 3, "(B, N, 3)")
        or expect_axes(&cloud.features, 3, 3, "(B, C, M)")
    )
    if status:
        return status
    cloud.batches, cloud.channels = given.shape[0], given.shape[1]
    cloud.points = cloud.idx.shape[1] if result == VALUES else cloud.values.shape[2]
    cloud.sources = cloud.features.shape[2]
    cloud.cycles = cloud.batches * (cloud.channels + 16.0) * (cloud.points + 0.5 * cloud.sources)
    cloud.threads, cloud.accumulate = threads_for(call.threads, cloud.cycles), call.accumulate
    cdef int64_t shapes[9]
    shapes[:] = [
        cloud.batches, cloud.points, 3, cloud.batches, cloud.channels, cloud.points,
        cloud.batches, cloud.channels, cloud.sources,
    ]
    return (
        expect_shape(&cloud.idx, 3, shapes)
        or expect_shape(&cloud.weights, 3, shapes)
        or expect_shape(&cloud.values, 3, &shapes[3])
        or expect_shape(&cloud.features, 3, &shapes[6])
        or expect_dtype(&cloud.features, cloud.values.dtype)
        or result == WEIGHTS and expect_dtype(&cloud.weights, part_dtype(cloud.values.dtype))
    )


cdef View slice_of(
    const Tensor *tensor, int64_t batch, int64_t row, int64_t rows, int64_t column, int64_t columns
) noexcept nogil:
    """Part of one batch of a tensor of three axes, as (Y, X)."""
    cdef View view = scalar_view(tensor.data, tensor.dtype)
    view.data += batch * tensor.strides[0] + row * tensor.strides[1] + column * tensor.strides[2]
    set_axis(&view, Y, rows, tensor.strides[1])
    set_axis(&view, X, columns, tensor.strides[2])
    return view


cdef View rows_view(const Kernels *kernels, char *memory) noexcept nogil:
    """The strides of (channel, point) in scratch, with a row of channels for each point."""
    cdef View view = scalar_view(memory, kernels.dtype)
    view.strides[Y], view.strides[X] = kernels.itemsize, ROW_BYTES
    return view


cdef View triples_view(const Kernels *kernels, char *memory) noexcept nogil:
    """The strides of (point, 3) in scratch."""
    cdef View view = scalar_view(memory, kernels.dtype)
    view.strides[Y], view.strides[X] = 3 * kernels.itemsize, kernels.itemsize
    return view


cdef void list_rows(int64_t[::1] rows, index[:, :, :, :] idx, int64_t last) noexcept nogil:
    """The indices were checked. The bound is for those that another thread has changed since."""
    cdef Py_ssize_t y, x
    cdef const int32_t *narrow = <const int32_t *>&idx[0, 0, 0, 0]
    if index is int32_t and idx.shape[2] == 1 and idx.strides[3] == 4 and last <= INT32_MAX:
        for x in range(idx.shape[3]):  # in 32 bits, this loop vectorizes
            rows[x] = <int64_t>min(<uint32_t>narrow[x], <uint32_t>last) * ROW_BYTES
        return
    for y in range(idx.shape[2]):
        for x in range(idx.shape[3]):
            rows[y * idx.shape[3] + x] = min(<uint64_t>idx[0, 0, y, x], <uint64_t>last) * ROW_BYTES


cdef Triples take_triples(
    const Cloud *cloud, int64_t batch, int64_t first, int64_t count, char *table, char *scratch
) noexcept nogil:
    """Lays a chunk out in CHUNK_BYTES of scratch, and fills in its rows."""
    cdef int64_t[::1] rows = borrow_offsets(<int64_t *>(scratch + CHUNK * ROW_BYTES), 3 * CHUNK)
    cdef View idx = slice_of(&cloud.idx, batch, first, count, 0, 3)
    order_for_loops(&idx, 1, True)
    if idx.dtype == GRADOPS_INT32:
        list_rows(rows, borrow_grid(<int32_t *>NULL, &idx), cloud.sources - 1)
    else:
        list_rows(rows, borrow_grid(<int64_t *>NULL, &idx), cloud.sources - 1)
    return Triples(
        table, scratch, &rows[0], <char *>(&rows[0] + 3 * CHUNK), count,
        large=cloud.sources > MIB // ROW_BYTES, next=NULL, next_stride=0,
    )


cdef void load_weights(
    const Kernels *kernels, const Cloud *cloud, int64_t batch, int64_t first, const Triples *triples
) noexcept nogil:
    cdef View target = triples_view(kernels, triples.weights)
    cdef View source = slice_of(&cloud.weights, batch, first, triples.count, 0, 3)
    load_view(kernels, &target, &source)
