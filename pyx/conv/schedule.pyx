# Takes a correlation of any float dtype to an algorithm.

from gradops.capi cimport (
    GRADOPS_AUTO, GRADOPS_DIRECT, GRADOPS_ERROR_VALUE, GRADOPS_OK, GRADOPS_WINOGRAD,
)
from pyx.base.call cimport fail
from pyx.base.copy cimport clear_in_parallel, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.reduction cimport Reduction, reduction_bytes, run_reduction
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport X, count_of, part_of
from pyx.conv.direct cimport Direct
from pyx.conv.direct_plan cimport choose_direct, is_interleaved, lay_out_direct
from pyx.conv.stencil cimport Stencil, choose_stencil, is_planar, lay_out_stencil
from pyx.conv.winograd cimport Winograd
from pyx.conv.winograd_plan cimport MOST_INTERLEAVED, choose_winograd, lay_out_winograd

cimport pyx.base.numbers


cdef enum Method:
    PRODUCT  # direct, on a planar source
    INTERLEAVED_PRODUCT
    STENCIL  # direct too
    WINOGRAD

cdef struct Plan:
    Method method
    Direct direct
    Stencil stencil
    Winograd winograd


cdef double choose_method(
    Plan *plan, const Kernels *kernels, const Correlation *whole, int algorithm
) noexcept nogil:
    """Picks the method that is best for planes, from the shapes alone. Returns its cycles."""
    if algorithm == GRADOPS_WINOGRAD:
        plan.method = WINOGRAD
        choose_winograd(&plan.winograd, kernels, whole)
        return plan.winograd.cycles
    choose_direct(&plan.direct, kernels, whole)
    if choose_stencil(&plan.stencil, kernels, whole) and plan.stencil.cycles < plan.direct.cycles:
        plan.method = STENCIL
        return plan.stencil.cycles
    plan.method = PRODUCT
    return plan.direct.cycles


cdef void suit_strides(Plan *plan, const Correlation *whole) noexcept nogil:
    if plan.method == PRODUCT or plan.method == STENCIL and not is_planar(whole):
        plan.method = INTERLEAVED_PRODUCT if is_interleaved(&plan.direct) else PRODUCT


cdef int choose_algorithm(
    const Kernels *kernels, const Correlation *whole, int *algorithm
) noexcept nogil:
    """Resolves "auto", or checks that the algorithm can run a weight gradient."""
    cdef Plan direct
    cdef Winograd winograd
    if algorithm[0] == GRADOPS_DIRECT:
        return GRADOPS_OK
    cdef bint possible = choose_winograd(&winograd, kernels, whole)
    if algorithm[0] == GRADOPS_AUTO:
        algorithm[0] = GRADOPS_DIRECT
        if possible and winograd.cycles:
            if winograd.cycles < choose_method(&direct, kernels, whole, GRADOPS_DIRECT):
                algorithm[0] = GRADOPS_WINOGRAD
    elif not possible:
        return fail(
            GRADOPS_ERROR_VALUE,
            "algorithm 'winograd' needs stride 1, a kernel size of 2 or more and a dilation of "
            "at most %d on one of the last two axes, but the last has stride %ld, kernel size %ld "
            "and dilation %ld",
            <int>MOST_INTERLEAVED, whole.filter_step[2], whole.result.shape[X],
            whole.result_step[2],
        )
    return GRADOPS_OK


cdef const Reduction *lay_out(Plan *plan, Method method, int threads) noexcept nogil:
    """Blocks are cut for a power of two of threads, so that there are few ways to size for."""
    cdef int cut_for = 1
    while cut_for < threads:
        cut_for *= 2
    if method == WINOGRAD:
        lay_out_winograd(&plan.winograd, cut_for)
        return &plan.winograd.reduction
    if method == STENCIL:
        lay_out_stencil(&plan.stencil, cut_for)
        return &plan.stencil.reduction
    lay_out_direct(&plan.direct, cut_for, method == INTERLEAVED_PRODUCT)
    return &plan.direct.reduction


cdef double most_bytes(Plan *plan, int threads) noexcept nogil:
    """For any strides, and for fewer threads too, whose blocks are larger."""
    cdef double size = 0
    cdef int method, fewer = 0
    cdef int first = WINOGRAD if plan.method == WINOGRAD else PRODUCT
    while fewer < threads:
        fewer = min(max(2 * fewer, 1), threads)
        for method in range(first, max(<int>plan.method, <int>INTERLEAVED_PRODUCT) + 1):
            size = max(size, reduction_bytes(lay_out(plan, <Method>method, fewer), fewer))
    return size


cdef void correlate_real(
    Schedule *schedule, const Correlation *whole, int algorithm
) noexcept nogil:
    if not count_of(&whole.result):
        return
    if not count_of(&whole.filter):  # an empty sum
        if schedule.running and not whole.adds:
            clear_in_parallel(&whole.result, team_for(schedule.threads))
        elif schedule.running and whole.addend.data != whole.result.data:
            store_view(schedule.kernels, &whole.result, &whole.addend)
        return

    cdef Plan plan
    cdef int threads = threads_for(
        schedule.threads, choose_method(&plan, schedule.kernels, whole, algorithm)
    )
    if schedule.reusable and not schedule.running:
        schedule.workspace_size = max(schedule.workspace_size, most_bytes(&plan, threads))
        return
    suit_strides(&plan, whole)
    cdef const Reduction *reduction = lay_out(&plan, plan.method, threads)
    if schedule.running:
        run_reduction(reduction, threads, schedule.workspace)
    else:
        schedule.workspace_size = max(schedule.workspace_size, reduction_bytes(reduction, threads))


cdef void correlate(
    Schedule *schedule, const Correlation *whole, int algorithm, bint conjugate_source,
    bint conjugate_filter,
) noexcept nogil:
    """Complex operands take four real products, or two if the source is real."""
    cdef Correlation real = whole[0]
    cdef int part, turn, source_part, filter_part
    for part in range(1 + is_complex(whole.result.dtype)):
        real.result = part_of(&whole.result, part)
        real.adds, real.addend = whole.adds, part_of(&whole.addend, part if whole.adds else 0)
        for turn in range(1 + is_complex(whole.source.dtype)):
            source_part = turn ^ (part & conjugate_filter)  # the one to subtract comes second
            filter_part = part ^ source_part
            real.source = part_of(&whole.source, source_part)
            real.filter = part_of(&whole.filter, filter_part)
            real.subtracts = (
                (source_part & filter_part)
                ^ (source_part & conjugate_source)
                ^ (filter_part & conjugate_filter)
            )
            correlate_real(schedule, &real, algorithm)
            real.adds, real.addend = True, real.result
