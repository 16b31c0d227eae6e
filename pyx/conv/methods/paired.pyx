# The product on bfloat16, for CPUs that multiply two such terms in one instruction.
#
# Two terms together have the size of a float32. So the correlation is restated as one with half the
# terms, whose elements are pairs. The product then runs it like any other, with the same patches,
# panels and tiles. Only its kernel differs, and the copies, which join two values where they would
# have widened one. The sums are float32 either way.

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT32
from pyx.base.isa cimport kernels_for_pairs
from pyx.base.view cimport TERM, X, View, subsample
from pyx.conv.correlation cimport Correlation, keep_cells_met, last_cell_read
from pyx.conv.method cimport NO_PASS, Method
from pyx.headers cimport BFLOAT16_PAIR


cdef extern Method product_row() noexcept nogil


cdef bint can_pair(const Correlation *c, int axis) noexcept nogil:
    """A spatial axis will do if each of its filter cells meets just one source cell."""
    return c.filter.shape[axis] % 2 == 0 and (axis == TERM or (
        c.result.shape[axis] == 1 and c.origin[axis] >= 0
        and last_cell_read(c, axis) < c.source.shape[axis]
    ))


cdef void join_neighbours(View *view, int axis) noexcept nogil:
    """Pairs whose halves are adjacent pass for floats, and can be read where they lie."""
    view.partner = view.strides[axis]
    view.dtype = GRADOPS_FLOAT32 if view.partner == 2 else BFLOAT16_PAIR
    subsample(view, axis, 0, view.shape[axis] // 2, 2)


cdef void pair_terms(Correlation *c) noexcept nogil:
    """Takes the last axis that it can. If all are odd, it leaves the correlation as it is."""
    cdef int axis
    if not c.source.dtype == c.filter.dtype == GRADOPS_BFLOAT16:
        return
    for axis in range(X, TERM - 1, -1):
        if can_pair(c, axis):
            keep_cells_met(c, axis)
            c.kernels = kernels_for_pairs()
            join_neighbours(&c.source, axis)
            join_neighbours(&c.filter, axis)
            return


cdef bint has_pairs(const Correlation *c) noexcept nogil:
    return c.kernels == kernels_for_pairs()


cdef public Method paired_product_row() noexcept nogil:
    cdef Method row = product_row()
    row.name, row.restate, row.applies = "paired product", pair_terms, has_pairs
    row.mends = NO_PASS
    return row
