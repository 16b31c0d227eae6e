# Takes a correlation of any float dtype and any steps to a method. It knows none of them by name.
#
# First the results and the taps that meet only padding are trimmed off. What is left runs as a
# series of real correlations: one for each phase, and four of those for complex numbers. One
# layout, which is made for the largest of them, serves them all.

from libc.math cimport INFINITY, ceil
from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_DIRECT, GRADOPS_FFT, GRADOPS_WINOGRAD
from pyx.base.boxes cimport count_boxes
from pyx.base.dtypes cimport is_complex
from pyx.base.numbers cimport clip
from pyx.base.reduction cimport Reduction, reduction_bytes
from pyx.base.threads cimport threads_for
from pyx.base.view cimport SAMPLE, X, Z, count_of
from pyx.conv.correlation cimport (
    EVERY_AXIS, NO_AXIS, count_phases, last_cell_read, suppose_adjacent, take_both_turns,
    take_phase, take_real_product, trim,
)
from pyx.conv.finish cimport finish_gaps
from pyx.conv.method cimport DATA_PASSES, EVERY_PASS, Job, count_tasks, uncut_layout
from pyx.conv.methods.table cimport METHODS, method_at, methods_of
from pyx.conv.shares cimport cut_shares
from pyx.conv.tasks cimport run_job


cdef enum:
    BRIEF_CYCLES = 10000000  # for each thread; a prepared layer that takes fewer runs in shares
    MENDING_BYTES = 768 * 1024

cdef struct Winner:
    int index  # of a method
    double cycles


cdef inline bint is_empty(const Correlation *c) noexcept nogil:
    return not count_of(&c.result) or not count_of(&c.filter)


cdef Correlation trimmed_real(const Correlation *whole) noexcept nogil:
    cdef Correlation real = whole[0]
    take_real_product(&real, 0, 0)
    trim(&real)
    return real


cdef void restate_for(const Method *method, Correlation *c) noexcept nogil:
    if c.prepared and not (method.takes_prepared and c.prepared.method in (NULL, <void *>method)):
        c.prepared = NULL
    if method.restate:
        method.restate(c)


cdef inline bint has_phases(const Method *method, const Correlation *c, int axis) noexcept nogil:
    return method.takes_phases and c.source_step[axis] > 1 and c.filter.shape[axis] > 0


cdef Correlation form_for(const Method *method, const Correlation *c, bint last) noexcept nogil:
    """Returns the first phase, which is the largest, or else the last, in the method's form."""
    cdef Correlation form = c[0]
    cdef int axis
    for axis in range(Z, X + 1):
        if has_phases(method, c, axis):
            form.origin[axis] = c.origin[axis] if last else 0
            take_phase(&form, axis, count_phases(c, axis) - 1 if last else 0)
            if not last:
                form.origin[axis] = -1  # it stands for all phases, and some may have a border
    restate_for(method, &form)
    return form


cdef double estimate(const Method *method, const Correlation *c) noexcept nogil:
    """Returns the cycles of all the phases, or INFINITY if the method does not apply to them."""
    cdef Correlation form = form_for(method, c, False), last = form
    cdef double taps, phases, repeats = 1
    cdef int axis
    for axis in range(Z, X + 1):
        if has_phases(method, c, axis):
            # Later phases may have a tap fewer, which saves a direct method some of its time.
            phases = count_phases(c, axis)
            taps = c.filter.shape[axis] / ceil(c.filter.shape[axis] / phases)
            repeats *= (3 * taps + phases) / 4 if method.algorithm == GRADOPS_DIRECT else phases
            last = form_for(method, c, True)
    if method.applies and not (method.applies(&form) and method.applies(&last)):
        return INFINITY
    return 0 if is_empty(&form) else repeats * method.estimate(&form)


cdef Winner cheapest(const Correlation *c, MethodSet allowed) noexcept nogil:
    """Trimming can leave an algorithm too few taps to apply. Then a direct method is chosen."""
    cdef Winner best = Winner(0, INFINITY)
    cdef double cycles
    cdef int index
    for index in range(METHODS):
        cycles = estimate(method_at(index), c) if allowed >> index & 1 else INFINITY
        if cycles < best.cycles:
            best = Winner(index, cycles)
    return best if best.cycles < INFINITY else cheapest(c, methods_of(GRADOPS_DIRECT))


cdef MethodSet choose_algorithm(const Correlation *whole, MethodSet asked) noexcept nogil:
    """Narrows the methods to those of one algorithm. Returns none if none of them applies.

    A ConvPlan names its algorithm before it has seen any strides, so the choice assumes planes.
    """
    cdef MethodSet direct = methods_of(GRADOPS_DIRECT)
    if asked == direct:
        return asked
    cdef bint is_free = asked & direct == direct
    cdef Correlation c = trimmed_real(whole) if is_free else whole[0]
    suppose_adjacent(&c, X if is_free else EVERY_AXIS)
    cdef int best = cheapest(&c, asked).index
    return asked & methods_of(method_at(best).algorithm) if asked >> best & 1 else 0


cdef void lay_out_method(
    Layout *layout, const Method *method, const Correlation *form, double cycles, int threads
) noexcept nogil:
    layout[0] = uncut_layout(form)
    method.lay_out(layout, form, cycles, threads)
    layout.reduction.blocks = count_boxes(&layout.blocks, SAMPLE)
    layout.reduction.scratch_bytes += layout.reduction.sums_bytes  # for one spare block of sums


cdef int64_t plan_fallback(Fallback *fallback, Correlation c) noexcept nogil:
    """Returns its bytes. Those are the product's, or at least MENDING_BYTES, so they do not depend
    on which method the strides allow."""
    c.prepared = NULL
    memset(c.result.strides, 0, sizeof(c.result.strides))  # it writes to a buffer instead
    fallback.method = method_at(0)
    lay_out_method(&fallback.layout, fallback.method, &c, 0, 1)
    cdef double size = max(reduction_bytes(&fallback.layout.reduction, 1), MENDING_BYTES)
    cdef int index, menders = 0, needed = EVERY_PASS if c.results_are_taps else DATA_PASSES
    for index in range(METHODS):
        menders |= (method_at(index).mends >= needed) << index
    cdef Fallback fastest
    fastest.method = method_at(cheapest(&c, menders).index)
    lay_out_method(&fastest.layout, fastest.method, &c, 0, 1)
    if reduction_bytes(&fastest.layout.reduction, 1) <= size:
        fallback[0] = fastest
    return <int64_t>size


cdef void lay_out(Schedule *schedule, const Correlation *form, int threads) noexcept nogil:
    """Blocks are cut for a power of two of threads, so that most_bytes has few layouts to try."""
    cdef Layout *layout = &schedule.layout
    cdef Reduction *reduction = &layout.reduction
    cdef Correlation ideal = form[0]
    cdef int64_t mending_bytes
    cdef int cut_for = 1
    suppose_adjacent(&ideal, EVERY_AXIS)
    cdef double cycles = schedule.method.estimate(&ideal)
    schedule.threads = threads_for(threads, cycles)
    while cut_for < schedule.threads:
        cut_for *= 2
    cdef bint has_shares = form.is_inference and cycles < BRIEF_CYCLES * <double>cut_for
    if has_shares:  # each thread then works through its share in the blocks that suit one thread
        lay_out_method(layout, schedule.method, form, cycles, 1)
        layout.has_shares = has_shares = reduction.slabs == 1 and layout.units[X] != 0
    if not has_shares:
        lay_out_method(layout, schedule.method, form, cycles, cut_for)
    if schedule.method.algorithm != GRADOPS_DIRECT:
        mending_bytes = plan_fallback(&schedule.fallback, form[0]) + reduction.sums_bytes
        reduction.scratch_bytes = max(reduction.scratch_bytes, mending_bytes)
    schedule.workspace_bytes = reduction_bytes(reduction, schedule.threads)


cdef double most_bytes(const Correlation *real, MethodSet allowed, int threads) noexcept nogil:
    """Returns a workspace that does for any strides, and for fewer threads too. The first method
    counts, and any other if its best strides let it beat the winner under the worst strides."""
    cdef Correlation form, best_case = real[0], worst_case = real[0]
    cdef Schedule schedule
    suppose_adjacent(&best_case, EVERY_AXIS)
    suppose_adjacent(&worst_case, NO_AXIS)
    cdef Winner worst = cheapest(&worst_case, allowed)
    cdef double size = 0
    if not allowed >> worst.index & 1:  # then any direct method may stand in
        size = most_bytes(real, methods_of(GRADOPS_DIRECT), threads)
    cdef int adjacent, fewer, index
    for index in range(METHODS):
        schedule.method = method_at(index)
        if index not in (0, worst.index) and (
            allowed >> index & 1 == 0 or estimate(schedule.method, &best_case) > worst.cycles
        ):
            continue
        form = form_for(schedule.method, &best_case, False)
        for adjacent in range(EVERY_AXIS, NO_AXIS + 1):
            suppose_adjacent(&form, adjacent)
            fewer = 0
            while fewer < threads:
                fewer = min(max(2 * fewer, 1), threads)
                lay_out(&schedule, &form, fewer)
                size = max(size, schedule.workspace_bytes)
    return size


cdef void make_schedule(
    Schedule *schedule, const Correlation *whole, MethodSet allowed, const Call *call
) noexcept nogil:
    cdef Correlation real = trimmed_real(whole)
    cdef double size
    schedule.method, schedule.workspace_bytes = NULL, 0
    if is_empty(&real):
        return
    cdef Winner winner = cheapest(&real, allowed)
    schedule.method, schedule.cycles = method_at(winner.index), winner.cycles
    cdef Correlation form = form_for(schedule.method, &real, False)
    lay_out(schedule, &form, call.threads)
    if call.reusable:
        # The size that a caller is told follows from the shapes alone. A schedule that would not
        # fit it gives way to the first method, whose layout for no strides does for any.
        size = most_bytes(&real, allowed, call.threads)
        if schedule.workspace_bytes > size:
            suppose_adjacent(&real, NO_AXIS)
            schedule.method, form = method_at(0), form_for(method_at(0), &real, False)
            lay_out(schedule, &form, call.threads)
        schedule.workspace_bytes = size
    if schedule.layout.has_shares:
        cut_shares(&schedule.layout, schedule.method, &form, schedule.threads)


cdef void summarize(Summary *summary, const Schedule *schedule) noexcept nogil:
    cdef const Layout *layout = &schedule.layout
    if schedule.method:
        summary[0] = Summary(
            schedule.method.name, schedule.cycles, count_tasks(layout), layout.reduction.slabs,
            layout.blocks, layout.chunks,
        )


cdef void run_phases(
    const Schedule *schedule, const Correlation *c, int axis, char *workspace
) noexcept nogil:
    """Splits this axis and the following ones into their phases, and runs a job for each."""
    cdef Job job
    cdef int64_t phase, cells
    while axis <= X and not has_phases(schedule.method, c, axis):
        axis += 1
    if axis > X:
        job.method, job.whole, job.layout = schedule.method, c[0], schedule.layout
        job.fallback = NULL
        if job.method.algorithm != GRADOPS_DIRECT:
            job.fallback = &schedule.fallback
            for axis in range(Z, X + 1):  # a tile must not see the cells past the last window
                cells = last_cell_read(c, axis) + 1
                job.whole.source.shape[axis] = clip(cells, 0, c.source.shape[axis])
        restate_for(job.method, &job.whole)
        run_job(&job, schedule.threads, workspace)
        return
    for phase in range(count_phases(c, axis)):
        job.whole = c[0]
        take_phase(&job.whole, axis, phase)
        if job.whole.result.shape[axis]:
            run_phases(schedule, &job.whole, axis + 1, workspace)


cdef void correlate(
    const Schedule *schedule, const Correlation *whole, const Call *call
) noexcept nogil:
    cdef Correlation real, trimmed = whole[0]
    cdef bint has_gaps = trim(&trimmed) or not schedule.method  # results that no job writes
    cdef int axis, part, turn
    if not count_of(&whole.result):
        return
    for axis in range(Z, X + 1):
        if not has_gaps and schedule.method.takes_phases:
            has_gaps = count_phases(&trimmed, axis) < whole.source_step[axis]
    if has_gaps:
        finish_gaps(whole, not schedule.method, call.threads)
    if not schedule.method:
        return
    cdef bint checks_both_turns = is_complex(whole.source.dtype) and (
        schedule.method.algorithm == GRADOPS_WINOGRAD
        or schedule.method.algorithm == GRADOPS_FFT and whole.results_are_taps
    )
    for part in range(1 + is_complex(whole.result.dtype)):
        for turn in range(1 + is_complex(whole.source.dtype) - checks_both_turns):
            real = trimmed
            if checks_both_turns:
                take_both_turns(&real, part)
            else:
                take_real_product(&real, part, turn)
            run_phases(schedule, &real, Z, call.workspace)
