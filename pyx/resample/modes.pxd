from libc.stdint cimport int64_t

from gradops.capi cimport gradops_resize_desc
from pyx.pool.pool_windows cimport PoolAxis


# The cells from `first` to `end`, exclusive.
cdef struct Range:
    int64_t first, end

# How the outputs along one axis follow from its inputs.
cdef struct Axis:
    # Returns an output's window. Neither end of it may move back from one output to the next.
    # Unless `weights` is NULL, it also writes those of the `wanted` part of the window.
    Range (*mode)(const Axis *, int64_t output, Range wanted, double *weights) noexcept nogil
    int64_t inputs, outputs
    double scale, width  # in inputs: from one window to the next, and at most of one window
    double inputs_per_step, outputs_per_step  # a resize's scale, as a fraction
    bint is_weighted  # else every weight is 1
    bint align_corners, is_cubic, counts_padding
    int64_t kernel, stride, padding
    double divisor  # of every output, or 0 if that varies
    double rounder  # adding this and taking it away again rounds a weight


cdef extern Axis unchanged_axis(int64_t size) noexcept nogil
cdef extern Axis resized_axis(
    const gradops_resize_desc *, int64_t inputs, int64_t outputs, double factor
) noexcept nogil
cdef extern Axis pooled_axis(const PoolAxis *, bint counts_padding) noexcept nogil
cdef extern double divisor_of(const Axis *, int64_t output) noexcept nogil


cdef inline Range window_of(const Axis *axis, int64_t output) noexcept nogil:
    return axis.mode(axis, output, Range(0, 0), NULL)
