# The table of methods. Of those that apply, the one with the lowest estimate runs.

from gradops.capi cimport GRADOPS_DIRECT, GRADOPS_WINOGRAD
from pyx.conv.methods.direct cimport sum_direct, view_direct
from pyx.conv.methods.direct_plan cimport (
    estimate_lanewise, estimate_product, lay_out_lanewise, lay_out_product, takes_any,
    takes_exchanged, takes_rows_as_groups,
)
from pyx.conv.methods.stencil cimport (
    estimate_stencil, lay_out_stencil, sum_stencil, takes_stencil, view_stencil,
)
from pyx.conv.methods.winograd cimport sum_winograd, view_winograd
from pyx.conv.methods.winograd_plan cimport estimate_winograd, lay_out_winograd, takes_winograd


cdef enum:
    METHODS = 6

cdef Method methods[METHODS]
cdef const Method *forced


cdef void list_methods() noexcept nogil:
    methods[:] = [
        Method(
            "product", GRADOPS_DIRECT, takes_any, estimate_product, lay_out_product, sum_direct,
            view_direct,
        ),
        Method(
            "lanewise", GRADOPS_DIRECT, takes_any, estimate_lanewise, lay_out_lanewise, sum_direct,
            view_direct,
        ),
        Method(
            "exchanged product", GRADOPS_DIRECT, takes_exchanged, estimate_product, lay_out_product,
            sum_direct, view_direct,
        ),
        Method(
            "lanewise rows", GRADOPS_DIRECT, takes_rows_as_groups, estimate_lanewise,
            lay_out_lanewise, sum_direct, view_direct,
        ),
        Method(
            "stencil", GRADOPS_DIRECT, takes_stencil, estimate_stencil, lay_out_stencil,
            sum_stencil, view_stencil,
        ),
        Method(
            "winograd", GRADOPS_WINOGRAD, takes_winograd, estimate_winograd, lay_out_winograd,
            sum_winograd, view_winograd,
        ),
    ]


cdef const Method *method_at(int index) noexcept nogil:
    return &methods[index] if 0 <= index < METHODS else NULL


cdef const Method *forced_method() noexcept nogil:
    return forced


cdef public const char *method_name "gradops_private_method"(int index) noexcept nogil:
    return method_at(index).name if method_at(index) else NULL


cdef public void force_method "gradops_private_force_method"(int index) noexcept nogil:
    global forced
    forced = method_at(index)
