from libc.stdint cimport int64_t

from pyx.base.kernels cimport Kernels, Strip
from pyx.base.view cimport AXES, View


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


cdef extern void reset_lookahead(Lookahead *ahead) noexcept nogil
cdef extern void look_ahead_to(Lines *lines, const View *view) noexcept nogil
cdef extern void pace_lookahead(Lookahead *ahead, int64_t strips) noexcept nogil
cdef extern void fill_offsets(
    int64_t *offsets, const int64_t *sizes, const int64_t *strides
) noexcept nogil
cdef extern int64_t count_strips(
    const Kernels *kernels, int64_t rows, int64_t vectors
) noexcept nogil
cdef extern void multiply(
    const Kernels *kernels, bint lanewise, const Strip *product, Lookahead *ahead
) noexcept nogil
cdef extern double product_cycles(
    const Kernels *kernels, bint lanewise, int64_t rows, int64_t vectors, double terms,
    double chunks,
) noexcept nogil
