# The product with its source and its filter exchanged, so that the lanes hold what were its rows.
#
# That suits a product of few columns. It also suits a 1x1 layer on planes: the lanes then hold
# positions, which are adjacent in the input and in the output, so neither has to be transposed.

from pyx.base.dtypes cimport itemsize_of
from pyx.base.view cimport COLUMN, ROW, SAMPLE, X, Z, View, cells_of, join_axes, set_axis, swap_axes
from pyx.conv.correlation cimport keep_cells_met, swap_channel_axes
from pyx.conv.method cimport NO_PASS, Method
from pyx.conv.patch cimport lies_inside


cdef extern Method product_row() noexcept nogil


cdef bint is_plain_product(const Correlation *c) noexcept nogil:
    """Whether it has one result for each row and column, and no padding."""
    return cells_of(&c.result) == 1 and lies_inside(c)


cdef void exchange_operands(Correlation *c) noexcept nogil:
    """Makes the source of a plain product its filter, and the reverse. It leaves any other."""
    cdef int axis
    if not is_plain_product(c):
        return
    for axis in range(Z, X + 1):
        keep_cells_met(c, axis)
    c.source, c.filter = c.filter, c.source
    swap_channel_axes(c, COLUMN, ROW)


cdef bint make_cells_rows(View *view) noexcept nogil:
    """Makes the rows samples, and the cells rows. Returns whether the cells were evenly spaced."""
    swap_axes(view, SAMPLE, ROW)
    cdef bint is_even = join_axes(view, Z)
    swap_axes(view, ROW, X)
    return is_even


cdef void flatten_planes(Correlation *c) noexcept nogil:
    """Makes a plain product of each sample of a 1x1 layer, unless it has a stride or padding."""
    cdef Correlation flat = c[0]
    cdef int axis
    for axis in range(Z, X + 1):
        if c.origin[axis] != 0 or c.source.shape[axis] != c.result.shape[axis]:
            return
        if c.result_step[axis] > 1:
            return
    if c.results_are_taps or cells_of(&c.filter) > 1 or cells_of(&c.result) == 1:
        return
    set_axis(&flat.filter, SAMPLE, c.result.shape[ROW], 0)
    make_cells_rows(&flat.addend)  # it is a bias, or else the result
    cdef bint is_even = make_cells_rows(&flat.source) & make_cells_rows(&flat.result)
    if is_even and flat.source.strides[ROW] == itemsize_of(c.source.dtype):
        c[0] = flat


cdef void restate_exchanged(Correlation *c) noexcept nogil:
    flatten_planes(c)
    exchange_operands(c)


cdef public Method exchanged_product_row() noexcept nogil:
    cdef Method row = product_row()
    row.name, row.takes_prepared, row.mends = "exchanged product", False, NO_PASS
    row.restate, row.applies = restate_exchanged, is_plain_product
    return row
