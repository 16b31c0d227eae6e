from libc.stdint cimport int64_t

from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Block, Job
from pyx.conv.patch cimport Patch, PatchState
from pyx.conv.product cimport Lookahead, Matrix
from pyx.headers cimport Strip


# The layout of the product, and of the lanewise product.
cdef struct Direct:
    int lane_axis  # COLUMN, or lanewise GROUP
    bint skips_zeros  # in the chunks that have enough of them
    bint skips_padding  # by taking one tap at a time
    double share_multiplied  # of the products, if it skips the padding
    int64_t filter_stride  # between its terms, if the filter is read where it lies, and else 0
    Patch patch
    int64_t pass_terms  # the most that are summed in registers
    int64_t panel_lanes, term_stride
    int64_t sums_stride, column_stride  # between the rows of the sums, and between their columns
    # In a thread's scratch:
    int64_t patch_at, rows_at, terms_at, targets_at, bias_at, ahead_at, sparse_at

cdef struct DirectState:
    PatchState patch
    Lookahead ahead


cdef extern void pack_direct(const Job *, const Correlation *, char *, char *) noexcept nogil
cdef extern bint reads_source_in_place(const Direct *, const Correlation *) noexcept nogil
cdef extern int64_t stride_in_place(
    const Direct *, const Correlation *, int64_t rows
) noexcept nogil
cdef extern Strip strip_of(const Job *, const Block *, char *sums, char *scratch) noexcept nogil
cdef extern Matrix load_source(const Direct *, const Correlation *, char *scratch) noexcept nogil
cdef extern Matrix give_source(Strip *, const Job *, const Correlation *, char *) noexcept nogil
cdef extern Lookahead *look_ahead_from(
    const Job *, const Block *, int64_t number, int64_t first, int64_t end, char *scratch
) noexcept nogil
cdef extern void sum_product(
    const Job *, const Block *, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil
cdef extern View view_direct(const Job *, const Block *, char *sums) noexcept nogil
