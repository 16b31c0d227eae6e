# The table of methods. Of those that apply, the one with the lowest estimate runs.
#
# The first takes anything. It also redoes the sums that another algorithm has spoiled.

from gradops.capi cimport GRADOPS_DIRECT, GRADOPS_FFT, GRADOPS_WINOGRAD
from pyx.conv.methods.direct cimport pack_direct, sum_direct, view_direct
from pyx.conv.methods.direct_plan cimport (
    estimate_lanewise, estimate_product, estimate_sparse, lay_out_lanewise, lay_out_product,
    lay_out_sparse, takes_any, takes_exchanged, takes_rows_as_groups, takes_sparse,
)
from pyx.conv.methods.dots cimport estimate_dots, lay_out_dots, sum_dots, takes_dots, view_dots
from pyx.conv.methods.fft cimport estimate_fft, lay_out_fft, pack_fft, sum_fft, takes_fft, view_fft
from pyx.conv.methods.positions cimport (
    estimate_positions, lay_out_positions, sum_positions, view_positions,
)
from pyx.conv.methods.scatter cimport (
    estimate_scatter, lay_out_scatter, sum_scatter, takes_scatter, view_scatter,
)
from pyx.conv.methods.stencil cimport sum_stencil, view_stencil
from pyx.conv.methods.stencil_plan cimport (
    estimate_groups, estimate_rows, lay_out_groups, lay_out_rows, takes_groups, takes_rows,
)
from pyx.conv.methods.tapwise cimport (
    estimate_tapwise, lay_out_tapwise, sum_tapwise, takes_tapwise, view_tapwise,
)
from pyx.conv.methods.winograd cimport pack_winograd, sum_winograd, view_winograd
from pyx.conv.methods.winograd_plan cimport estimate_winograd, lay_out_winograd, takes_winograd


cdef enum:
    METHODS = 13
    WHOLE = 0
    IN_PHASES = 1

cdef Method methods[METHODS]
cdef const Method *forced


cdef void list_methods() noexcept nogil:
    methods[:] = [
        Method(
            "product", GRADOPS_DIRECT, IN_PHASES,
            takes_any, estimate_product, lay_out_product, sum_direct, view_direct, pack_direct,
        ),
        Method(
            "sparse product", GRADOPS_DIRECT, IN_PHASES,
            takes_sparse, estimate_sparse, lay_out_sparse, sum_direct, view_direct, pack_direct,
        ),
        Method(
            "lanewise", GRADOPS_DIRECT, IN_PHASES,
            takes_any, estimate_lanewise, lay_out_lanewise, sum_direct, view_direct, NULL,
        ),
        Method(
            "exchanged product", GRADOPS_DIRECT, IN_PHASES,
            takes_exchanged, estimate_product, lay_out_product, sum_direct, view_direct, NULL,
        ),
        Method(
            "lanewise rows", GRADOPS_DIRECT, IN_PHASES,
            takes_rows_as_groups, estimate_lanewise, lay_out_lanewise, sum_direct, view_direct,
            NULL,
        ),
        Method(
            "stencil", GRADOPS_DIRECT, WHOLE,
            takes_rows, estimate_rows, lay_out_rows, sum_stencil, view_stencil, NULL,
        ),
        Method(
            "lanewise stencil", GRADOPS_DIRECT, IN_PHASES,
            takes_groups, estimate_groups, lay_out_groups, sum_stencil, view_stencil, NULL,
        ),
        Method(
            "positions", GRADOPS_DIRECT, IN_PHASES,
            takes_any, estimate_positions, lay_out_positions, sum_positions, view_positions, NULL,
        ),
        Method(
            "dots", GRADOPS_DIRECT, IN_PHASES,
            takes_dots, estimate_dots, lay_out_dots, sum_dots, view_dots, NULL,
        ),
        Method(
            "tapwise", GRADOPS_DIRECT, IN_PHASES,
            takes_tapwise, estimate_tapwise, lay_out_tapwise, sum_tapwise, view_tapwise, NULL,
        ),
        Method(
            "scatter", GRADOPS_DIRECT, WHOLE,
            takes_scatter, estimate_scatter, lay_out_scatter, sum_scatter, view_scatter, NULL,
        ),
        Method(
            "winograd", GRADOPS_WINOGRAD, IN_PHASES,
            takes_winograd, estimate_winograd, lay_out_winograd, sum_winograd, view_winograd,
            pack_winograd,
        ),
        Method(
            "fft", GRADOPS_FFT, WHOLE,
            takes_fft, estimate_fft, lay_out_fft, sum_fft, view_fft, pack_fft,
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
