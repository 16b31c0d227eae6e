from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.view cimport AXES, View
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job
from pyx.headers cimport Kernels, Strip


cdef enum:
    MOST_LINES = 4096
    LINES_BYTES = 8 * MOST_LINES

# A chunk's source as a matrix. An element lies at a cell of `rows` plus an offset of `terms`.
cdef struct Matrix:
    View rows, terms

# The cache lines of a view, as offsets. The next view mostly has the same, so the list is kept.
cdef struct Lines:
    int64_t shape[AXES]
    int64_t strides[AXES]
    int64_t listed, taken
    const char *data
    int64_t *offsets  # with room for MOST_LINES

# The next chunk's source and filter, to be prefetched while this one is multiplied.
cdef struct Lookahead:
    int64_t per_strip
    Lines source, filter

ctypedef void (*StripKernel)(const Strip *) noexcept nogil


cdef extern Matrix matrix_in_place(const Correlation *) noexcept nogil
cdef extern void copy_matrix(
    const Correlation *, const Matrix *, char *to, int64_t row_stride, int64_t term_stride
) noexcept nogil
cdef extern void look_ahead_to(Lines *, const View *) noexcept nogil
cdef extern void look_ahead_to_panels(
    Lines *, const Job *, const Block *, const char *packed, int64_t size
) noexcept nogil
cdef extern void pace_lookahead(Lookahead *, int64_t strips) noexcept nogil
cdef extern void take_lines(Strip *, Lookahead *) noexcept nogil
cdef extern int64_t repeat_offsets(
    int64_t *, int64_t filled, int64_t count, int64_t run, int64_t stride, int64_t run_stride
) noexcept nogil
cdef extern void fill_offsets(int64_t *, const int64_t *sizes, const int64_t *) noexcept nogil
cdef extern int64_t count_strips(const Kernels *, int64_t rows, int64_t vectors) noexcept nogil
cdef extern void multiply_with(
    StripKernel, const Kernels *, const Strip *, Lookahead *
) noexcept nogil
cdef extern double product_cycles(
    const Kernels *, int64_t rows, int64_t vectors, double terms, double chunks
) noexcept nogil


cdef inline int64_t panel_lanes(const Kernels *kernels) noexcept nogil:
    return kernels.lanes * kernels.tile_vectors


cdef inline void multiply(const Kernels *kernels, const Strip *strip, Lookahead *a) noexcept nogil:
    multiply_with(kernels.multiply, kernels, strip, a)


cdef inline bint has_whole_vectors(
    const Kernels *kernels, const View *view, int axis
) noexcept nogil:
    """Whether a kernel can take its lanes straight from this axis of the view."""
    return view.dtype == kernels.dtype and view.strides[axis] == kernels.itemsize and (
        view.shape[axis] % kernels.lanes == 0
    )


cdef inline int64_t repeat_evenly(
    int64_t *offsets, int64_t filled, int64_t count, int64_t stride
) noexcept nogil:
    return repeat_offsets(offsets, filled, count, count, stride, 0)


cdef inline Strip new_strip() noexcept nogil:
    cdef Strip strip
    memset(&strip, 0, sizeof(strip))
    return strip


cdef inline void skip_rows(Strip *strip, int64_t count) noexcept nogil:
    strip.rows += count
    strip.sums += count * strip.sums_stride
    if strip.targets:
        strip.targets += count
