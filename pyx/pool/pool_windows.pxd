from libc.stdint cimport int64_t

from gradops.capi cimport gradops_pool_desc
from pyx.base.numbers cimport ceil_div
from pyx.base.tensor cimport Tensor


cdef struct PoolAxis:
    int64_t size, kernel, stride, dilation, padding, out

# The taps of a window that lie inside the input.
cdef struct Taps:
    int64_t first_cell, count


cdef extern int read_axes(
    PoolAxis *axes, int64_t *shape, const gradops_pool_desc *desc, const Tensor *input
) noexcept nogil


cdef inline PoolAxis unpooled_axis(int64_t size) noexcept nogil:
    return PoolAxis(size, kernel=1, stride=1, dilation=1, padding=0, out=size)


cdef inline Taps taps_inside(const PoolAxis *axis, int64_t window) noexcept nogil:
    cdef int64_t start = window * axis.stride - axis.padding
    if start >= 0 and start + (axis.kernel - 1) * axis.dilation < axis.size:
        return Taps(start, axis.kernel)
    cdef int64_t before = ceil_div(-start, axis.dilation)
    return Taps(
        start + before * axis.dilation,
        min(ceil_div(axis.size - start, axis.dilation), axis.kernel) - before,
    )
