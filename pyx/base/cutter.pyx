# Decides how large an operator's tasks are. Every operator's work is cut here.
#
# Large tasks repeat the least work, but they may not fit the cache, and a few of them leave threads
# idle. So an operator starts from its largest task, and says what each size would cost. The cutter
# takes a third off one side at a time, always the one that adds the least work for the tasks that
# it gains. Of all the sizes that it meets, it keeps the one that promises the earliest finish.
#
# The size must never change the order of a sum.

from libc.math cimport INFINITY, log

from pyx.base.numbers cimport ceil_div, even_step


cdef enum:
    SIDES = 4
    TASK_CYCLES = 2000  # to start one
    AMPLE_TASKS = 4  # for each thread; more would balance them no better

cdef struct Range:
    int64_t size, repeats, step
    double cycles


cdef inline double work_of(Cut cut) noexcept nogil:
    """A buffer that is too large counts as much more work, so that it shrinks first."""
    return (cut.cycles + <double>cut.tasks * TASK_CYCLES) * max(cut.excess, 1) ** 2


cdef inline double finishing_time(Cut cut) noexcept nogil:
    """Cores differ in speed, so on average the last one ends a part of a task after the others."""
    cdef double turns = ceil_div(cut.tasks, cut.threads) + (0.15 if cut.threads > 1 else 0)
    return turns * work_of(cut) / cut.tasks


cdef inline double harm_of(Cut before, Cut after) noexcept nogil:
    return log(work_of(after) / work_of(before)) / max(log(<double>after.tasks / before.tasks), 0.1)


cdef inline bint is_better(Cut a, Cut b) noexcept nogil:
    if (a.excess > 1) != (b.excess > 1):
        return a.excess <= 1
    return finishing_time(a) < finishing_time(b)


cdef inline int64_t *sides_in(Sides *size) noexcept nogil:
    return <int64_t *>size


cdef inline bint shrink(int64_t *side, int64_t unit) noexcept nogil:
    if side[0] <= unit:
        return False
    side[0] = max(side[0] * 2 // 3 // unit, 1) * unit
    return True


cdef Cut cut_work(
    TrySize *try_size, void *work, Sides *size, Sides unit, int threads
) noexcept nogil:
    """Leaves the best size in `size` and laid out in `work`. A side stays a multiple of its unit.
    If no size fits, the excess says so."""
    cdef Sides taken = size[0], asked = taken, next_taken = taken, less, less_taken
    cdef Cut cut = try_size(work, &taken, threads), best = cut, next_cut = cut, tried
    cdef double least_harm = 0
    cdef int at, tries = 0
    while cut.excess > 1 or cut.threads > 1 and cut.tasks < AMPLE_TASKS * cut.threads:
        least_harm = INFINITY
        for at in range(SIDES):
            less = taken
            if not shrink(&sides_in(&less)[at], sides_in(&unit)[at]):
                continue
            less_taken, tries = less, tries + 1
            tried = try_size(work, &less_taken, threads)
            if harm_of(cut, tried) < least_harm:
                least_harm, next_cut = harm_of(cut, tried), tried
                asked, next_taken = less, less_taken
        if least_harm == INFINITY:
            break
        for at in range(SIDES):
            sides_in(&taken)[at] = min(sides_in(&asked)[at], sides_in(&next_taken)[at])
        cut = next_cut
        if is_better(cut, best):
            best, size[0] = cut, asked
    taken = size[0]
    return try_size(work, &taken, threads) if tries else best


cdef Cut try_step(void *work, Sides *size, int threads) noexcept nogil:
    cdef Range *r = <Range *>work
    r.step = size.rows = even_step(r.size, size.rows)
    return Cut(max(r.repeats * ceil_div(r.size, r.step), 1), threads, r.cycles, 0)


cdef int64_t cut_range(
    int64_t size, int64_t repeats, int64_t most, int64_t unit, int threads, double cycles
) noexcept nogil:
    """Returns the step for so many ranges of this size, whose parts repeat no work."""
    cdef Range r = Range(size, repeats, 1, cycles)
    cdef Sides sides = Sides(max(most, 1), 1, 1, 1)
    cut_work(try_step, &r, &sides, Sides(unit, 1, 1, 1), threads)
    return r.step
