from libc.stdint cimport int64_t

from pyx.base.view cimport View, X
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job


cdef struct StencilPlan:
    int64_t columns_at, taps_at  # in a thread's scratch

# An axis of a correlation in the convolution's own words, whichever of i and j counts the taps.
cdef struct StencilAxis:
    int64_t taps, dilation, positions, stride


cdef extern void sum_stencil(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern View view_stencil(const Job *, const Block *, char *sums) noexcept nogil


cdef inline StencilAxis axis_of(const Correlation *c, int axis) noexcept nogil:
    cdef int64_t results = c.result.shape[axis], filters = c.filter.shape[axis]
    if c.results_are_taps:
        return StencilAxis(results, c.result_step[axis], filters, c.filter_step[axis])
    return StencilAxis(filters, c.filter_step[axis], results, c.result_step[axis])


cdef inline int64_t positions_per_column(const Correlation *c) noexcept nogil:
    if c.has_group_lanes:
        return 1
    return c.kernels.lanes * c.source_step[X] - (axis_of(c, X).stride == 2)
