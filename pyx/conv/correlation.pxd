# The one sum behind the convolution and both its gradients. For each sample and group:
#
#   result[row, column, i] = sum over term and j of
#       source[row, term, origin + i * result_step + j * filter_step] * filter[column, term, j]
#
# where i and j run over three spatial axes, and the source is zero outside its bounds.
#
#                    row      column   term     i          j
#   convolution      sample   output   input    position   tap
#   weight gradient  input    output   sample   tap        position
#   input gradient   sample   input    output   position   tap, flipped; one phase at a time
#
# The two channel indices of each view are its OUTER and INNER axes.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box, Tiling
from pyx.base.kernels cimport Kernels
from pyx.base.view cimport View


cdef struct Correlation:
    View source, filter, result
    View addend  # added to the result, if `adds`
    bint adds
    bint subtracts  # the sum is taken from the addend
    bint may_spread  # a NaN may reach every i of its row and column: those are one filter's taps
    int64_t origin[3]
    int64_t result_step[3]
    int64_t filter_step[3]

# How the result is cut into blocks. Rows include the spatial axes.
cdef struct Blocking:
    int64_t groups, columns
    Tiling rows

# One block: the correlation cropped to its sample, groups, rows and columns.
cdef struct Share:
    Correlation part
    Box rows
    int64_t filter_number  # the same for blocks that have the same filter


cdef extern int64_t count_blocks(const Correlation *whole, const Blocking *blocking) noexcept nogil
cdef extern void take_share(
    Share *share, const Correlation *whole, const Blocking *blocking, int64_t block
) noexcept nogil
cdef extern void store_share(
    const Kernels *kernels, const Share *share, const View *sums, int64_t size, char *spare
) noexcept nogil
