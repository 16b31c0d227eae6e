# The table of methods. Of those that apply to a correlation, the one with the lowest estimate runs.
# The first applies to all of them. It also redoes the sums that another algorithm has spoiled.

from gradops.capi cimport GRADOPS_AUTO
from pyx.base.operator cimport forget_plans


ctypedef Method MakeRow() noexcept nogil

# Each method's file defines its row.
cdef extern MakeRow product_row, exchanged_product_row, paired_product_row, lanewise_row, dots_row
cdef extern MakeRow stencil_row, interleaved_row, positions_row, splat_row
cdef extern MakeRow winograd_row, inner_product_row, fft_row

cdef Method methods[METHODS]
cdef MethodSet forced


cdef void list_methods() noexcept nogil:
    methods[:] = [
        product_row(), exchanged_product_row(), paired_product_row(), lanewise_row(), stencil_row(),
        interleaved_row(), positions_row(), dots_row(), splat_row(), winograd_row(),
        inner_product_row(), fft_row(),
    ]


cdef const Method *method_at(int index) noexcept nogil:
    return &methods[index] if 0 <= index < METHODS else NULL


cdef MethodSet methods_of(int algorithm) noexcept nogil:
    cdef int index, chosen = 0
    for index in range(METHODS):
        chosen |= (algorithm in (GRADOPS_AUTO, methods[index].algorithm)) << index
    return chosen


cdef MethodSet forced_methods() noexcept nogil:
    return forced


cdef public const char *method_name "gradops_private_method"(int index) noexcept nogil:
    return method_at(index).name if method_at(index) else NULL


cdef public void force_method "gradops_private_force_method"(int index) noexcept nogil:
    global forced
    forced = 1 << index if method_at(index) else 0
    forget_plans()
