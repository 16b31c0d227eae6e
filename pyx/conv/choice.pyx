# A plan for a fast algorithm also has a direct schedule. Each call takes that one if a sample of
# its data shows that the fast algorithm would round exact sums, or would leave most to be redone.

from gradops.capi cimport GRADOPS_DIRECT
from pyx.base.dtypes cimport itemsize_of
from pyx.base.view cimport X, count_of
from pyx.conv.methods.table cimport forced_methods, methods_of
from pyx.conv.schedule cimport make_schedule
from pyx.conv.survey cimport has_learned_weights, leaves_most_in_doubt, sums_exactly


cdef enum:
    LARGE_GAIN = 4  # an algorithm this much faster wastes little, even if all its sums are redone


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
    if asked == direct or not choice.asked.method or forced_methods():
        return
    cdef bint is_fast = choice.asked.method.algorithm != GRADOPS_DIRECT
    if is_fast or call.reusable:
        make_schedule(&choice.direct, c, direct, call)
        choice.workspace_bytes = max(choice.workspace_bytes, choice.direct.workspace_bytes)
    if is_fast and count_of(&c.source) > 0:
        choice.reasons = (
            MOST_IN_DOUBT * (choice.direct.cycles < LARGE_GAIN * choice.asked.cycles)
            | EXACT_SUMS * (asked & direct == direct) | HAND_MADE_FILTER * wish.is_careful
        )


cdef const Schedule *choose(const Choice *choice, const Correlation *c) noexcept nogil:
    if choice.reasons & HAND_MADE_FILTER and not has_learned_weights(c):
        return &choice.direct
    if choice.reasons & EXACT_SUMS and sums_exactly(c):
        return &choice.direct
    if choice.reasons & MOST_IN_DOUBT and leaves_most_in_doubt(c, choice.direct.cycles):
        return &choice.direct
    return &choice.asked
