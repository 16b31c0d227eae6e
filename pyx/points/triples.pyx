from pyx.base.copy cimport load_view
from pyx.base.indices cimport Numbering, list_rows
from pyx.base.planes cimport order_for_loops
from pyx.base.tensor cimport expect_axes, expect_dtype, expect_shape
from pyx.base.threads cimport threads_for
from pyx.base.view cimport X, Y, scalar_view, set_axis


cdef int read_interpolation(
    Interpolation *sizes, const Call *call, int values, int features, int idx, int weights
) noexcept nogil:
    """The first tensor is the values or the features, and gives B and C."""
    cdef const Tensor *tensors = &call.tensors[0]
    cdef int status = (
        expect_axes(tensors, 3, 3, "(B, C, N)" if values == 0 else "(B, C, M)")
        or expect_axes(&tensors[idx], 3, 3, "(B, N, 3)")
        or expect_axes(&tensors[features], 3, 3, "(B, C, M)")
    )
    if status:
        return status
    cdef int64_t batches = tensors.shape[0], channels = tensors.shape[1]
    cdef int64_t points = tensors.shape[2] if values == 0 else tensors[idx].shape[1]
    cdef int64_t sources = tensors[features].shape[2]
    cdef double cycles = batches * (channels + 16.0) * (points + 0.5 * sources)
    sizes[0] = Interpolation(
        values, features, idx, weights, batches, channels, points, sources, cycles,
        threads_for(call.threads, cycles),
    )
    cdef int64_t shapes[9]
    shapes[:] = [batches, points, 3, batches, channels, points, batches, channels, sources]
    return (
        expect_shape(&tensors[idx], 3, shapes)
        or expect_shape(&tensors[weights], 3, shapes)
        or expect_shape(&tensors[values], 3, &shapes[3])
        or expect_shape(&tensors[features], 3, &shapes[6])
        or expect_dtype(&tensors[features], tensors[values].dtype)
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


cdef Entries take_triples(
    const Kernels *kernels, const Call *call, const Interpolation *sizes, int64_t batch,
    int64_t first, int64_t end, char *scratch, bint with_weights,
) noexcept nogil:
    """Lays the next chunk of points out in CHUNK_BYTES of scratch. It still lacks its table."""
    cdef int64_t count = min(end - first, <int64_t>CHUNK)
    cdef int64_t *rows = <int64_t *>(scratch + CHUNK * ROW_BYTES)
    cdef View given = slice_of(&call.tensors[sizes.idx], batch, first, count, 0, 3)
    cdef View weights = triples_view(kernels, <char *>(rows + 3 * CHUNK))
    order_for_loops(&given, 1, True)
    list_rows(rows, &given, Numbering(0, sizes.sources - 1, 0), True)
    if with_weights:
        given = slice_of(&call.tensors[sizes.weights], batch, first, count, 0, 3)
        load_view(kernels, &weights, &given)
    return Entries(
        NULL, scratch, rows, weights.data, sizes.sources, count, fan=3,
        width=ROW_BYTES // kernels.itemsize, next=NULL, next_stride=0,
    )
