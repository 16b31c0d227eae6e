# A plan can have two schedules, and a sample of each call's data picks one.
#
# A fast algorithm gives way to the direct one if it would round exact sums, or would leave most to
# be redone. Any method gives way to the product if that can skip enough of the source's zeros.

from gradops.capi cimport GRADOPS_DIRECT, GRADOPS_ERROR_VALUE, GRADOPS_OK
from pyx.base.numbers cimport trailing_zeros
from pyx.base.view cimport count_of
from pyx.conv.methods.table cimport forced_methods, method_at, methods_of
from pyx.conv.schedule cimport estimate, make_schedule, room_of, trimmed_real
from pyx.conv.sparse cimport zeros_that_save
from pyx.conv.survey cimport has_learned_weights, has_zeros, leaves_most_in_doubt, sums_exactly
from pyx.headers cimport fail


cdef enum:
    LARGE_GAIN = 4  # an algorithm this much faster wastes little, even if all its sums are redone
    THE_PRODUCT = 1  # as a set of methods


cdef void plan_other(
    Choice *choice, const Correlation *c, MethodSet methods, const Call *call
) noexcept nogil:
    make_schedule(&choice.other, c, methods, call)
    choice.workspace_bytes = max(choice.workspace_bytes, choice.other.workspace_bytes)


cdef int plan_choice(
    Choice *choice, const Correlation *c, Wish wish, const Call *call
) noexcept nogil:
    cdef MethodSet direct = methods_of(GRADOPS_DIRECT), forced = forced_methods()
    cdef const Schedule *asked = &choice.asked
    make_schedule(&choice.asked, c, forced or wish.methods, call)
    choice.reasons, choice.workspace_bytes = 0, asked.workspace_bytes
    if forced and asked.method != NULL and asked.method != method_at(trailing_zeros(forced)):
        return fail(GRADOPS_ERROR_VALUE, "the forced method does not apply")
    if forced or not asked.method or not count_of(&c.source):
        return GRADOPS_OK
    cdef bint is_fast = asked.method.algorithm != GRADOPS_DIRECT
    if is_fast:
        plan_other(choice, c, direct, call)
        choice.reasons = (
            MOST_IN_DOUBT * (choice.other.cycles < LARGE_GAIN * asked.cycles)
            | EXACT_SUMS * (wish.asked & direct == direct) | HAND_MADE_FILTER * wish.is_careful
        )
    cdef Correlation real = trimmed_real(c)
    if wish.asked & THE_PRODUCT and asked.method != method_at(0) and zeros_that_save(c, 0) < 1:
        choice.many_zeros = zeros_that_save(
            c, estimate(method_at(0), &real, room_of(c)) - asked.cycles
        )
        if choice.many_zeros < (0.7 if is_fast else 1):  # few ReLUs leave more than 0.7
            plan_other(choice, c, THE_PRODUCT, call)
            choice.reasons |= MANY_ZEROS
    return GRADOPS_OK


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
