# The one sum behind the convolution and both its gradients. For each sample and group:
#
#   result[column, row, i] = sum over term and j of
#       source[row, term, origin + i * result_step + j * filter_step] * filter[column, term, j]
#
# where i and j run over three spatial axes. The source's cells lie source_step apart, and it is
# zero between them and outside its bounds. Each pass gives the names other meanings:
#
#                    row      column   term     i          j               stride is the
#   convolution      sample   output   input    position   tap             result_step
#   weight gradient  input    output   sample   tap        position        filter_step
#   input gradient   sample   input    output   position   tap, flipped    source_step
#
# A part of a correlation is a correlation too. A block is a box of the result, and a chunk is a box
# of the terms and j. Where source_step is above 1, only some taps of a result meet source cells. A
# phase is the results that meet the same taps, and its source_step is 1.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box
from pyx.base.view cimport AXES, View, subsample
from pyx.conv.panels cimport PackedFilter
from pyx.headers cimport Kernels


# A part of a complex result is two real products, which are summed in two turns. The second has the
# other part of each operand.
cdef struct Turn:
    int sign  # with which it is added, or 0 if there is no such turn
    int64_t source_shift, filter_shift  # in bytes

cdef struct Correlation:
    const Kernels *kernels
    View source, filter, result
    View addend  # a bias or the result itself, which is added to the sums if `adds` is set
    bint adds
    bint subtracts  # the sums are taken from the addend instead
    bint accumulates  # the addend is a bias, and what the result holds is added as well
    const char *bounds  # NULL, or a low and a high real that the results are clipped to at the end
    int activation  # or else they go through this gradops_activation
    double slope
    const PackedFilter *prepared  # NULL, or the filter as a method has packed it beforehand
    int filter_part  # 1 if the filter is the imaginary part of a complex one
    Turn second  # that belongs to the same sums, so that they are checked as a whole
    bint conjugates_source, conjugates_filter
    bint results_are_taps  # it is a weight gradient, so i counts taps and j counts positions
    int64_t origin[AXES]
    int64_t result_step[AXES]
    int64_t filter_step[AXES]
    int64_t source_step[AXES]

# An axis of a correlation in the convolution's own words, whichever of i and j counts the taps.
cdef struct WindowAxis:
    int64_t taps, dilation, positions, stride


cdef extern Correlation correlation_of(View source, View filter, View result) noexcept nogil
cdef extern void crop_results(Correlation *, const Box *) noexcept nogil
cdef extern void crop_terms(Correlation *, const Box *) noexcept nogil
cdef extern int64_t trim_results(Correlation *, int axis) noexcept nogil
cdef extern bint trim(Correlation *) noexcept nogil
cdef extern int64_t last_source_cell(const Correlation *, int axis) noexcept nogil
cdef extern int64_t last_cell_read(const Correlation *, int axis) noexcept nogil
cdef extern int64_t count_phases(const Correlation *, int axis) noexcept nogil
cdef extern void take_phase(Correlation *, int axis, int64_t phase) noexcept nogil
cdef extern void take_real_product(Correlation *, int part, int turn) noexcept nogil
cdef extern void take_both_turns(Correlation *, int part) noexcept nogil
cdef extern void take_second_turn(Correlation *) noexcept nogil
cdef extern void swap_channel_axes(Correlation *, int a, int b) noexcept nogil


cdef inline WindowAxis axis_of(const Correlation *c, int axis) noexcept nogil:
    cdef int64_t results = c.result.shape[axis], filters = c.filter.shape[axis]
    if c.results_are_taps:
        return WindowAxis(results, c.result_step[axis], filters, c.filter_step[axis])
    return WindowAxis(filters, c.filter_step[axis], results, c.result_step[axis])


cdef inline void keep_cells_met(Correlation *c, int axis) noexcept nogil:
    """Leaves the source one cell for each of the filter's, those that the first result meets."""
    subsample(&c.source, axis, c.origin[axis], c.filter.shape[axis], c.filter_step[axis])
    c.origin[axis], c.filter_step[axis] = 0, 1
