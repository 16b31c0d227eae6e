# A plan can have two schedules, and a sample of each call's data picks one.
#
# A fast algorithm gives way to the direct one if it would round exact sums, or would leave most to
# be redone. Any method gives way to the product if that can skip enough of the source's zeros.

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.dtypes cimport itemsize_of
from pyx.base.view cimport X, count_of
from pyx.conv.methods.table cimport forced_methods, method_at, methods_of
from pyx.conv.schedule cimport estimate, make_schedule, trimmed_real
from pyx.conv.sparse cimport zeros_that_save
from pyx.conv.survey cimport has_learned_weights, has_zeros, leaves_most_in_doubt, sums_exactly


cdef enum:
    LARGE_GAIN = 4  # an algorithm this much faster wastes little, even if all its sums are redone
    THE_PRODUCT = 1  # as a set of methods


cdef void plan_other(
    Choice *choice, const Correlation *c, MethodSet methods, const Call *call
) noexcept nogil:
    make_schedule(&choice.other, c, methods, call)
    choice.workspace_bytes = max(choice.workspace_bytes, choice.other.workspace_bytes)


cdef void plan_choice(
    Choice *choice, const Correlation *c, Wish wish, const Call *call
) noexcept nogil:
    cdef MethodSet direct = methods_of(GRADOPS_DIRECT), asked = wish.asked
    cdef MethodSet methods = wish.for_planes, others = asked
    choice.reasons, choice.workspace_bytes = 0, 0
    if asked != methods and not wish.keeps_algorithm and not forced_methods():
        # Other strides may favour another algorithm, and a workspace has to do for both.
        if not 0 <= c.source.strides[X] <= itemsize_of(c.source.dtype):
            methods, others = asked, methods
        if call.reusable:
            make_schedule(&choice.asked, c, others, call)
            choice.workspace_bytes = choice.asked.workspace_bytes
    make_schedule(&choice.asked, c, methods, call)
    choice.workspace_bytes = max(choice.workspace_bytes, choice.asked.workspace_bytes)
    if not choice.asked.method or forced_methods():
        return
    cdef bint is_fast = choice.asked.method.algorithm != GRADOPS_DIRECT
    if is_fast or call.reusable and asked != direct:
        plan_other(choice, c, direct, call)
    if not count_of(&c.source):
        return
    if is_fast:
        choice.reasons = (
            MOST_IN_DOUBT * (choice.other.cycles < LARGE_GAIN * choice.asked.cycles)
            | EXACT_SUMS * (asked & direct == direct) | HAND_MADE_FILTER * wish.is_careful
        )
    cdef Correlation real = trimmed_real(c)
    cdef double product_cycles
    if asked & THE_PRODUCT and choice.asked.method != method_at(0) and zeros_that_save(c, 0) < 1:
        product_cycles = estimate(method_at(0), &real)
        choice.many_zeros = zeros_that_save(c, product_cycles - choice.asked.cycles)
        if choice.many_zeros < (0.7 if is_fast else 1):  # few ReLUs leave more than 0.7
            plan_other(choice, c, THE_PRODUCT, call)
            choice.reasons |= MANY_ZEROS


cdef const Schedule *choose(const Choice *choice, const Correlation *c) noexcept nogil:
    if choice.reasons & HAND_MADE_FILTER and not has_learned_weights(c):
        return &choice.other
    if choice.reasons & EXACT_SUMS and sums_exactly(c):
        return &choice.other
    if choice.reasons & MOST_IN_DOUBT and leaves_most_in_doubt(c, choice.other.cycles):
        return &choice.other
    if choice.reasons & MANY_ZEROS and has_zeros(c, choice.many_zeros):
        return &choice.other
    return &choice.asked
