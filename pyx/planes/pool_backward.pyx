# The gradient of max pooling. Any number of indices may name one cell, so a task adds them up
# in double precision, in order, and rounds once.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_INT32, GRADOPS_OK,
)
from pyx.base.borrow cimport borrow_grid, borrow_rows, borrow_scratch
from pyx.base.boxes cimport pack_box
from pyx.base.call cimport reserve
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport Bfloat, Half, index, is_complex, stored, widen
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport KIB, LINE, round_up
from pyx.base.tensor cimport FLOATS
from pyx.base.threads cimport team_for
from pyx.base.view cimport INNER, View, part_of, scalar_view
from pyx.planes.indices cimport check_indices
from pyx.planes.lookup cimport INDEX, POOLED, Band, Bands, Lookup, cut_bands, read_lookup, take_band
from pyx.planes.planes cimport order_for_loops


cdef enum:
    PLANAR_CELLS = 16 * KIB  # in a task
    INTERLEAVED_CELLS = 256 * KIB  # more, to use whole cache lines of channels


cdef void add_up(
    double[:, ::1] sums, stored[:, :, :, :] gradient, index[:, :, :, :] indices, uint64_t first,
    bint channels_first,
) noexcept nogil:
    cdef Py_ssize_t a, b, c, d
    cdef uint64_t cell
    for a in range(indices.shape[0]):
        for b in range(indices.shape[1]):
            for c in range(indices.shape[2]):
                for d in range(indices.shape[3]):
                    cell = <uint64_t><int64_t>indices[a, b, c, d] - first
                    if cell < <uint64_t>sums.shape[1]:
                        sums[a if channels_first else d, cell] += widen(gradient[a, b, c, d])


cdef inline void add_up_as(
    stored *like, double *memory, const Band *band, const View *views, bint channels_first
) noexcept nogil:
    cdef double[:, ::1] sums = borrow_rows(memory, band.owned.shape[INNER], band.count)
    cdef stored[:, :, :, :] gradient = borrow_grid(like, &views[POOLED])
    if views[INDEX].dtype == GRADOPS_INT32:
        add_up(
            sums, gradient, borrow_grid(<int32_t *>NULL, &views[INDEX]), band.first, channels_first
        )
    else:
        add_up(
            sums, gradient, borrow_grid(<int64_t *>NULL, &views[INDEX]), band.first, channels_first
        )


cdef void sum_band(
    const Lookup *lookup, const Bands *bands, int64_t task, bint accumulate, uint8_t *scratch
) noexcept nogil:
    cdef Band band
    take_band(&band, lookup, bands, task)
    cdef bint channels_first = lookup.planes.channels_first
    cdef double *memory = <double *>scratch
    cdef View result, sums = scalar_view(memory, GRADOPS_FLOAT64)
    cdef View views[2]
    cdef int64_t size = pack_box(&sums, INNER, &band.owned.shape[INNER], sizeof(double))
    cdef int part
    for part in range(1 + is_complex(lookup.pooled.dtype)):
        result = part_of(&band.owned, part)
        if accumulate:
            load_view(kernels_for(GRADOPS_FLOAT64), &sums, &result)
        else:
            memset(memory, 0, size)
        views[POOLED], views[INDEX] = part_of(&band.views[POOLED], part), band.views[INDEX]
        order_for_loops(views, 2, channels_first)
        if result.dtype == GRADOPS_FLOAT16:
            add_up_as(<Half *>NULL, memory, &band, views, channels_first)
        elif result.dtype == GRADOPS_BFLOAT16:
            add_up_as(<Bfloat *>NULL, memory, &band, views, channels_first)
        elif result.dtype == GRADOPS_FLOAT32:
            add_up_as(<float *>NULL, memory, &band, views, channels_first)
        else:
            add_up_as(<double *>NULL, memory, &band, views, channels_first)
        store_view(kernels_for(GRADOPS_FLOAT64), &result, &sums)


cdef inline int64_t scratch_bytes(const Lookup *lookup) noexcept nogil:
    return round_up(
        min(max(lookup.cells, <int64_t>INTERLEAVED_CELLS), lookup.unpooled.count) * sizeof(double),
        LINE
    )


cdef int run(const Call *call, const Lookup *lookup) noexcept nogil:
    if not lookup.unpooled.count:
        return GRADOPS_OK
    cdef Bands bands = cut_bands(
        lookup, PLANAR_CELLS if lookup.planes.channels_first else INTERLEAVED_CELLS
    )
    cdef int threads = team_for(lookup.threads)
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>call.workspace, threads, scratch_bytes(lookup)
    )
    cdef int64_t task
    if threads == 1:
        for task in range(bands.tasks):
            sum_band(lookup, &bands, task, call.accumulate, &scratch[0, 0])
    else:
        for task in prange(bands.tasks, num_threads=threads, schedule="static"):
            sum_band(lookup, &bands, task, call.accumulate, &scratch[threadid(), 0])
    return GRADOPS_OK


cdef int max_pool_backward(
    Call *call, int32_t spatial_dims, const gradops_tensor *grad_output,
    const gradops_tensor *indices, const gradops_tensor *grad_input,
) noexcept nogil:
    cdef Lookup lookup
    return (
        read_lookup(
            call, &lookup, spatial_dims, grad_output, "grad_output", indices, grad_input,
            "grad_input", False, FLOATS
        )
        or reserve(call, <double>lookup.threads * scratch_bytes(&lookup))
        or check_indices(&lookup.indices, lookup.cells, call.threads)
        or run(call, &lookup)
    )
