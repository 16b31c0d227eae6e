from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.view cimport AXES, View
from pyx.conv.method cimport Block, Job
from pyx.headers cimport Kernels, Strip


cdef enum:
    MOST_LINES = 4096

# The cache lines of a view. The list is kept, since the next view mostly has the same layout.
cdef struct Lines:
    int64_t shape[AXES]
    int64_t strides[AXES]
    int64_t listed
    const char *data
    int64_t taken
    int64_t offsets[MOST_LINES]

# The next chunk's source and filter, to be prefetched while this one is multiplied.
cdef struct Lookahead:
    int64_t per_strip
    Lines operands[2]


cdef extern void reset_lookahead(Lookahead *) noexcept nogil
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
cdef extern void multiply(const Kernels *, bint lanewise, const Strip *, Lookahead *) noexcept nogil
cdef extern double product_cycles(
    const Kernels *, bint lanewise, int64_t rows, int64_t vectors, double terms, double chunks
) noexcept nogil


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
    if strip.targets:
        strip.targets += count
    else:
        strip.sums += count * strip.sums_stride
