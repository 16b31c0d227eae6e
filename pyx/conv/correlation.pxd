# The one sum behind the convolution and both its gradients. For each sample and group:
#
#   result[column, row, i] = sum over term and j of
#       source[row, term, origin + i * result_step + j * filter_step] * filter[column, term, j]
#
# where i and j run over three spatial axes. The source's cells lie source_step apart, and it is
# zero between them and outside its bounds.
#
#                    row      column   term     i          j               stride is the
#   convolution      sample   output   input    position   tap             result_step
#   weight gradient  input    output   sample   tap        position        filter_step
#   input gradient   sample   input    output   position   tap, flipped    source_step
#
# A part of a correlation is a correlation too. A block is a box of the result, and a chunk a box
# of the terms and j. A phase has the results that meet the same taps, and a source_step of 1.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box
from pyx.base.view cimport AXES, View
from pyx.headers cimport Kernels


cdef enum:
    NO_AXIS = -1
    EVERY_AXIS = -2

cdef struct Correlation:
    const Kernels *kernels
    View source, filter, result
    View addend  # added to the result, if `adds`
    bint adds
    bint subtracts  # the sum is taken from the addend
    bint accumulates  # what the result holds is added too, after an addend that is a bias
    const char *bounds  # NULL, or a low and a high real to clip to, last
    bint is_prepared  # so its plan is kept, and it runs among other layers
    bint is_packed  # a method that packs its filter finds that done
    char *packed[2]  # the filter's real and imaginary parts, in that method's layout
    bint conjugates_source, conjugates_filter
    bint results_are_taps  # of one filter, so a NaN may reach every i of its row and column
    int64_t origin[AXES]
    int64_t result_step[AXES]
    int64_t filter_step[AXES]
    int64_t source_step[AXES]


cdef extern Correlation correlation_of(View source, View filter, View result) noexcept nogil
cdef extern void crop_results(Correlation *, const Box *) noexcept nogil
cdef extern void crop_terms(Correlation *, const Box *) noexcept nogil
cdef extern int64_t trim_results(Correlation *, int axis) noexcept nogil
cdef extern bint trim(Correlation *) noexcept nogil
cdef extern int64_t last_source_cell(const Correlation *, int axis) noexcept nogil
cdef extern void crop_unread_source(Correlation *) noexcept nogil
cdef extern int64_t count_phases(const Correlation *, int axis) noexcept nogil
cdef extern void take_phase(Correlation *, int axis, int64_t phase) noexcept nogil
cdef extern void take_real_product(Correlation *, int part, int turn) noexcept nogil
cdef extern void suppose_adjacent(Correlation *c, int adjacent) noexcept nogil
cdef extern void swap_spatial(Correlation *, int a, int b) noexcept nogil
