# The ways to take a part of a correlation, or to restate it. Each changes it in place.

from pyx.base.boxes cimport crop_to_box
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport ceil_div, gcd
from pyx.base.view cimport (
    COLUMN, GROUP, ROW, SAMPLE, TERM, X, Z, count_of, crop, part_of, subsample, swap_axes,
)


cdef Correlation correlation_of(View source, View filter, View result) noexcept nogil:
    cdef Correlation c
    cdef int axis
    c.kernels = kernels_for(filter.dtype)
    c.source, c.filter, c.result, c.addend = source, filter, result, result
    c.adds = c.subtracts = c.conjugates_source = c.conjugates_filter = c.results_are_taps = False
    c.accumulates, c.bounds, c.prepared, c.filter_part, c.second = 0, NULL, NULL, 0, Turn(0, 0, 0)
    c.activation, c.slope = 0, 0
    for axis in range(AXES):
        c.origin[axis], c.result_step[axis], c.filter_step[axis], c.source_step[axis] = 0, 1, 1, 1
    return c


cdef void crop_results(Correlation *c, const Box *box) noexcept nogil:
    cdef int axis
    crop_to_box(&c.result, box, SAMPLE, X)
    crop_to_box(&c.addend, box, SAMPLE, X)
    crop_to_box(&c.filter, box, SAMPLE, COLUMN)
    crop_to_box(&c.source, box, SAMPLE, GROUP)
    crop_to_box(&c.source, box, ROW, ROW)
    for axis in range(Z, X + 1):
        c.origin[axis] += box.start[axis] * c.result_step[axis]


cdef void crop_terms(Correlation *c, const Box *box) noexcept nogil:
    cdef int axis
    crop_to_box(&c.filter, box, TERM, X)
    crop_to_box(&c.source, box, TERM, TERM)
    for axis in range(Z, X + 1):
        c.origin[axis] += box.start[axis] * c.filter_step[axis]


cdef int64_t last_source_cell(const Correlation *c, int axis) noexcept nogil:
    """Returns where the source's last cell lies, counting the zeros between its cells."""
    return (c.source.shape[axis] - 1) * c.source_step[axis]


cdef inline int64_t keep_reaching(
    View *view, int axis, int64_t origin, int64_t step, int64_t reach, int64_t last
) noexcept nogil:
    """Cell n of the view reads the source from origin + n * step to `reach` cells further. This
    keeps the cells that may read between 0 and `last`, and returns how many lay before them."""
    cdef int64_t first = min(ceil_div(-(origin + reach), step), view.shape[axis])
    cdef int64_t end = view.shape[axis]
    if origin + (end - 1) * step > last:
        end = ceil_div(last - origin + 1, step)
    if first >= end:
        first = end = 0
    crop(view, axis, first, end - first)
    return first


cdef int64_t trim_results(Correlation *c, int axis) noexcept nogil:
    """Drops the results along an axis that meet only padding. Returns how many it dropped first."""
    cdef int64_t last = last_source_cell(c, axis)
    cdef int64_t reach = (c.filter.shape[axis] - 1) * c.filter_step[axis]
    cdef int64_t first = keep_reaching(
        &c.result, axis, c.origin[axis], c.result_step[axis], reach, last
    )
    if last < 0:
        c.result.shape[axis] = 0
    crop(&c.addend, axis, first, c.result.shape[axis])
    c.origin[axis] += first * c.result_step[axis]
    return first


cdef bint trim(Correlation *c) noexcept nogil:
    """Drops the results and the taps that meet only padding. Returns whether any result went."""
    cdef int64_t first, reach, results = count_of(&c.result)
    cdef int axis
    if not results or not count_of(&c.filter):
        return False
    for axis in range(Z, X + 1):
        trim_results(c, axis)
        if not c.result.shape[axis]:
            break
        if not c.results_are_taps:  # a weight gradient has to show a NaN at any position
            reach = (c.result.shape[axis] - 1) * c.result_step[axis]
            first = keep_reaching(
                &c.filter, axis, c.origin[axis], c.filter_step[axis], reach,
                last_source_cell(c, axis),
            )
            c.origin[axis] += first * c.filter_step[axis]
    return count_of(&c.result) < results


cdef int64_t last_cell_read(const Correlation *c, int axis) noexcept nogil:
    return c.origin[axis] + (c.result.shape[axis] - 1) * c.result_step[axis] + (
        (c.filter.shape[axis] - 1) * c.filter_step[axis]
    )


cdef inline int64_t tap_period(const Correlation *c, int axis) noexcept nogil:
    return c.source_step[axis] // gcd(c.source_step[axis], c.filter_step[axis])


cdef int64_t count_phases(const Correlation *c, int axis) noexcept nogil:
    """Only phases that have taps count. The results outside them meet no source cell."""
    return min(tap_period(c, axis), c.filter.shape[axis])


cdef void take_phase(Correlation *c, int axis, int64_t phase) noexcept nogil:
    """Keeps every so many taps from `phase` on, and the results at which they meet source cells.

    Then no zero between the cells is multiplied. The result may be empty.
    """
    cdef int64_t step = c.source_step[axis], period = tap_period(c, axis)
    cdef int64_t shift = c.origin[axis] + phase * c.filter_step[axis]
    cdef int64_t first = -(shift % step) + (step if shift % step > 0 else 0)
    cdef int64_t results = ceil_div(c.result.shape[axis] - first, step)
    subsample(&c.filter, axis, phase, ceil_div(c.filter.shape[axis] - phase, period), period)
    subsample(&c.result, axis, first if results else 0, results, step)
    subsample(&c.addend, axis, first if results else 0, results, step)
    c.origin[axis] = shift // step + (shift % step > 0)
    c.filter_step[axis], c.source_step[axis] = c.filter_step[axis] // (step // period), 1


cdef void take_real_product(Correlation *c, int part, int turn) noexcept nogil:
    """Each part of a complex result is two real products, which are added in turns 0 and 1. With a
    real source, turn 0 is all there is."""
    cdef int source_part = turn ^ (part & c.conjugates_filter)  # turn 1 is the one that subtracts
    cdef int filter_part = part ^ source_part
    c.source, c.filter = part_of(&c.source, source_part), part_of(&c.filter, filter_part)
    c.result = part_of(&c.result, part)
    c.addend = c.result if turn else part_of(&c.addend, part)
    c.adds |= turn
    c.accumulates &= not turn
    c.filter_part = filter_part
    c.subtracts = (
        (source_part & filter_part)
        ^ (source_part & c.conjugates_source)
        ^ (filter_part & c.conjugates_filter)
    )


cdef void take_both_turns(Correlation *c, int part) noexcept nogil:
    cdef Correlation second = c[0]
    take_real_product(&second, part, 1)
    take_real_product(c, part, 0)
    c.second = Turn(
        -1 if second.subtracts else 1, second.source.data - c.source.data,
        second.filter.data - c.filter.data,
    )


cdef void take_second_turn(Correlation *c) noexcept nogil:
    """Takes its operands. The caller adds or subtracts their sums."""
    c.source.data += c.second.source_shift
    c.filter.data += c.second.filter_shift
    c.filter_part, c.second.sign = 1 - c.filter_part, 0


cdef void swap_channel_axes(Correlation *c, int a, int b) noexcept nogil:
    swap_axes(&c.source, a, b)
    swap_axes(&c.filter, a, b)
    swap_axes(&c.result, a, b)
    swap_axes(&c.addend, a, b)
