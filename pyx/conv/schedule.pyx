# Takes a correlation of any float dtype and steps to a method. It knows none of them by name.
#
# What meets only padding is trimmed off. The rest runs as a series of real correlations: four for
# complex numbers, times its phases. One layout, made for the largest of them, serves all.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_AUTO, GRADOPS_DIRECT, GRADOPS_FFT
from pyx.base.boxes cimport count_boxes
from pyx.base.copy cimport clear_in_parallel, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.reduction cimport Reduction, reduction_bytes
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport SAMPLE, X, Z, count_of
from pyx.conv.correlation cimport (
    EVERY_AXIS, NO_AXIS, count_phases, crop_unread_source, suppose_adjacent, take_phase,
    take_real_product, trim,
)
from pyx.conv.finish cimport finish_padding
from pyx.conv.method cimport Job, count_tasks, uncut_layout
from pyx.conv.methods.table cimport forced_method, method_at
from pyx.conv.shares cimport cut_shares
from pyx.conv.tasks cimport run_job


cdef enum:
    BRIEF_CYCLES = 10000000  # for each thread

cdef struct Choice:
    const Method *method
    double cycles


cdef inline bint is_empty(const Correlation *c) noexcept nogil:
    return not count_of(&c.result) or not count_of(&c.filter)


cdef Correlation trimmed_real(const Correlation *whole) noexcept nogil:
    cdef Correlation real = whole[0]
    take_real_product(&real, 0, 0)
    trim(&real)
    return real


cdef double take_form(Correlation *form, const Method *method, const Correlation *c) noexcept nogil:
    """Restates a real correlation as what a method is planned for, which may be its largest phase.
    Returns about how many times that it is, or 0 if the method does not apply."""
    cdef Correlation smallest = c[0]
    cdef double times = 1, taps, phases
    cdef int axis
    form[0] = c[0]
    form.is_packed &= method.pack != NULL
    for axis in range(Z, X + 1):
        if method.takes_phases and c.source_step[axis] > 1 and c.filter.shape[axis]:
            form.origin[axis], phases = 0, count_phases(c, axis)
            take_phase(form, axis, 0)
            take_phase(&smallest, axis, count_phases(c, axis) - 1)
            form.origin[axis] = -1  # some phase may have a border
            taps = <double>c.filter.shape[axis] / form.filter.shape[axis]
            times *= (taps + phases) / 2 if method.algorithm == GRADOPS_DIRECT else phases
    return times if method.applies(form) and method.applies(&smallest) else 0


cdef inline bint is_allowed(
    const Method *method, int algorithm, const Method *forced
) noexcept nogil:
    if forced:
        return method == forced
    if algorithm == AUTO_WITHOUT_FFT:
        return method.algorithm != GRADOPS_FFT
    return algorithm in (GRADOPS_AUTO, method.algorithm)


cdef double estimate(const Method *method, const Correlation *c) noexcept nogil:
    """INFINITY if the method does not apply. A near tie goes to the earlier, plainer one."""
    cdef Correlation form
    cdef double times = take_form(&form, method, c)
    if not times or is_empty(&form):
        return 0 if times else INFINITY
    return times * method.estimate(&form) * (1 + 0.01 * (method - method_at(0)))


cdef Choice cheapest(const Correlation *c, int algorithm, const Method *forced) noexcept nogil:
    """Trimming can leave an algorithm too few taps. Then the direct one runs."""
    cdef Choice best = Choice(NULL, INFINITY)
    cdef double cycles
    cdef int index = 0
    while method_at(index):
        if is_allowed(method_at(index), algorithm, forced):
            cycles = estimate(method_at(index), c)
            if cycles < best.cycles:
                best = Choice(method_at(index), cycles)
        index += 1
    return best if best.method else cheapest(c, GRADOPS_DIRECT, NULL)


cdef int choose_algorithm(const Correlation *whole, int algorithm) noexcept nogil:
    """Resolves GRADOPS_AUTO as for planes. Gives GRADOPS_AUTO if the algorithm does not apply."""
    cdef const Method *forced = forced_method()
    if algorithm == GRADOPS_DIRECT and not forced:
        return algorithm
    cdef bint is_free = algorithm in (GRADOPS_AUTO, AUTO_WITHOUT_FFT) and not forced
    cdef Correlation c = trimmed_real(whole) if is_free else whole[0]
    suppose_adjacent(&c, X if is_free else EVERY_AXIS)
    cdef const Method *method = cheapest(&c, algorithm, forced).method
    return method.algorithm if is_allowed(method, algorithm, forced) else GRADOPS_AUTO


cdef void lay_out_method(
    Layout *layout, const Method *method, const Correlation *form, double cycles, int threads
) noexcept nogil:
    layout[0] = uncut_layout(form)
    method.lay_out(layout, form, cycles, threads)
    layout.reduction.blocks = count_boxes(&layout.blocks, SAMPLE)
    layout.reduction.scratch_bytes += layout.reduction.sums_bytes  # a spare block


cdef void lay_out(Schedule *schedule, const Correlation *form, int threads) noexcept nogil:
    """Blocks are cut for a power of two of threads, so that there are few ways to size for."""
    cdef Reduction *reduction = &schedule.layout.reduction
    cdef Correlation ideal = form[0], unpacked = form[0]
    cdef int cut_for = 1
    suppose_adjacent(&ideal, EVERY_AXIS)
    cdef double cycles = schedule.method.estimate(&ideal)
    schedule.threads = threads_for(threads, cycles)
    while cut_for < schedule.threads:
        cut_for *= 2
    cdef bint is_brief = form.is_prepared and cycles < BRIEF_CYCLES * <double>cut_for
    if is_brief:
        lay_out_method(&schedule.layout, schedule.method, form, cycles, 1)
        schedule.layout.in_shares = reduction.slabs == 1 and schedule.layout.units[X] != 0
    if not (is_brief and schedule.layout.in_shares):
        lay_out_method(&schedule.layout, schedule.method, form, cycles, cut_for)
    if schedule.method.algorithm != GRADOPS_DIRECT:
        unpacked.is_packed = False
        lay_out_method(&schedule.fallback, method_at(0), &unpacked, 0, 1)
        reduction.scratch_bytes = max(
            reduction.scratch_bytes,
            <int64_t>reduction_bytes(&schedule.fallback.reduction, 1) + reduction.sums_bytes,
        )
    schedule.workspace_bytes = reduction_bytes(reduction, schedule.threads)


cdef double most_bytes(
    const Correlation *real, int algorithm, const Method *forced, int threads
) noexcept nogil:
    """For each method that some strides could favour, and on fewer threads too."""
    cdef Correlation form, best_case = real[0], worst_case = real[0]
    cdef Schedule schedule
    suppose_adjacent(&best_case, EVERY_AXIS)
    suppose_adjacent(&worst_case, NO_AXIS)
    cdef Choice worst = cheapest(&worst_case, algorithm, forced)
    cdef double size = 0
    if not is_allowed(worst.method, algorithm, forced):  # then any direct one may stand in
        size = most_bytes(real, GRADOPS_DIRECT, NULL, threads)
    cdef int adjacent, fewer, index = 0
    while method_at(index):
        schedule.method = method_at(index)
        index += 1
        if schedule.method != worst.method and not (
            is_allowed(schedule.method, algorithm, forced)
            and estimate(schedule.method, &best_case) <= worst.cycles
        ):
            continue
        take_form(&form, schedule.method, real)
        for adjacent in range(EVERY_AXIS, NO_AXIS + 1):
            suppose_adjacent(&form, adjacent)
            fewer = 0
            while fewer < threads:
                fewer = min(max(2 * fewer, 1), threads)
                lay_out(&schedule, &form, fewer)
                size = max(size, schedule.workspace_bytes)
    return size


cdef void make_schedule(
    Schedule *schedule, const Correlation *whole, int algorithm, const Method *forced,
    const Call *call,
) noexcept nogil:
    cdef Correlation form, real = trimmed_real(whole)
    schedule.method, schedule.workspace_bytes = NULL, 0
    if is_empty(&real):
        return
    cdef Choice choice = cheapest(&real, algorithm, forced)
    schedule.method = choice.method
    take_form(&form, schedule.method, &real)
    lay_out(schedule, &form, call.threads)
    if schedule.layout.in_shares:
        cut_shares(&schedule.layout, schedule.method, &form, schedule.threads)
    schedule.cycles = choice.cycles
    if call.reusable:
        schedule.workspace_bytes = max(
            schedule.workspace_bytes, most_bytes(&real, algorithm, forced, call.threads)
        )


cdef Summary summary_of(const Schedule *schedule) noexcept nogil:
    cdef const Layout *layout = &schedule.layout
    cdef Summary summary
    summary.method = NULL
    if not schedule.method:
        return summary
    return Summary(
        schedule.method.name, schedule.cycles, count_tasks(layout), layout.reduction.slabs,
        layout.blocks, layout.chunks,
    )


cdef void run_phases(
    const Schedule *schedule, const Correlation *c, int axis, char *workspace
) noexcept nogil:
    """Splits this axis and the following ones."""
    cdef const Method *method = schedule.method
    cdef Job job
    cdef int64_t phase
    while axis <= X and (c.source_step[axis] == 1 or not method.takes_phases):
        axis += 1
    if axis > X:
        job.whole, job.layout = c[0], schedule.layout
        job.whole.is_packed &= method.pack != NULL
        job.fallback = NULL
        if method.algorithm != GRADOPS_DIRECT:
            job.fallback = &schedule.fallback
            crop_unread_source(&job.whole)
        method.applies(&job.whole)
        run_job(&job, method, schedule.threads, workspace)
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
    cdef bint gaps = trim(&trimmed) or not schedule.method  # results that no job writes
    cdef int axis, part, turn
    for axis in range(Z, X + 1):
        if not gaps and schedule.method.takes_phases:
            gaps = count_phases(&trimmed, axis) < whole.source_step[axis]
    cdef bint is_plain = not whole.accumulates and not whole.bounds  # as any with phases is
    if gaps and is_plain and not whole.adds:
        clear_in_parallel(&whole.result, team_for(call.threads))
    for part in range(1 + is_complex(whole.result.dtype) if count_of(&whole.result) else 0):
        real = whole[0]
        take_real_product(&real, part, 0)
        if gaps and not is_plain:
            finish_padding(&real, not schedule.method)
        elif gaps and whole.adds and whole.addend.data != whole.result.data:
            store_view(real.kernels, &real.result, &real.addend)
        for turn in range(1 + is_complex(whole.source.dtype) if schedule.method else 0):
            real = trimmed
            take_real_product(&real, part, turn)
            run_phases(schedule, &real, Z, call.workspace)
