from libc.stdint cimport int64_t

from pyx.base.view cimport View, X
from pyx.conv.correlation cimport Correlation, axis_of
from pyx.conv.method cimport Block, Job


cdef struct StencilPlan:
    int64_t columns_at, taps_at  # in a thread's scratch


cdef extern void sum_stencil(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern View view_stencil(const Job *, const Block *, char *sums) noexcept nogil


cdef inline int64_t positions_per_column(const Correlation *c) noexcept nogil:
    return c.kernels.lanes * c.source_step[X] - (axis_of(c, X).stride == 2)
