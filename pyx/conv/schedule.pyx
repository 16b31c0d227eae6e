# Takes a correlation of any float dtype and steps to a method. It knows none of them by name.
#
# The correlation runs as a series of real ones: four for complex numbers, times its phases.
# One layout, made for the largest of them, serves all.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_AUTO, GRADOPS_DIRECT
from pyx.base.boxes cimport count_boxes, tiling_of
from pyx.base.copy cimport clear_in_parallel, store_view
from pyx.base.dtypes cimport is_complex
from pyx.base.reduction cimport reduction_bytes
from pyx.base.threads cimport team_for, threads_for
from pyx.base.view cimport AXES, SAMPLE, TERM, X, Z, count_of
from pyx.conv.correlation cimport count_phases, crop_unread_source, take_phase, take_real_product
from pyx.conv.method cimport Job
from pyx.conv.methods.table cimport forced_method, method_at
from pyx.conv.tasks cimport run_job


cdef enum:
    NO_AXIS = -1
    EVERY_AXIS = -2

cdef struct Choice:
    const Method *method
    double cycles


cdef inline bint is_empty(const Correlation *c) noexcept nogil:
    return not count_of(&c.result) or not count_of(&c.filter)


cdef Correlation largest_part(const Correlation *whole) noexcept nogil:
    cdef Correlation part = whole[0]
    cdef int axis
    take_real_product(&part, 0, 0)
    for axis in range(Z, X + 1):
        if whole.source_step[axis] > 1:
            part.origin[axis] = 0
            take_phase(&part, axis, 0)
            part.origin[axis] = -1  # some phase may have a border
    return part


cdef void suppose_adjacent(Correlation *c, int adjacent) noexcept nogil:
    """Replaces the operands' strides, to plan from the shapes alone."""
    cdef int axis
    for axis in range(AXES):
        c.source.strides[axis] = c.filter.strides[axis] = (
            c.kernels.itemsize if adjacent in (axis, EVERY_AXIS) else 0
        )


cdef inline bint is_allowed(
    const Method *method, int algorithm, const Method *forced
) noexcept nogil:
    return method == forced if forced else algorithm in (GRADOPS_AUTO, method.algorithm)


cdef Choice cheapest(const Correlation *part, int algorithm, const Method *forced) noexcept nogil:
    cdef Choice best = Choice(NULL, INFINITY)
    cdef Correlation form
    cdef double cycles
    cdef int index = 0
    while method_at(index):
        form = part[0]
        if is_allowed(method_at(index), algorithm, forced) and method_at(index).applies(&form):
            cycles = 0 if is_empty(&form) else method_at(index).estimate(&form)
            if cycles < best.cycles or not best.method:
                best = Choice(method_at(index), cycles)
        index += 1
    return best


cdef int choose_algorithm(const Correlation *whole, int algorithm) noexcept nogil:
    """Resolves GRADOPS_AUTO as for planes. Gives GRADOPS_AUTO if the algorithm does not apply."""
    if algorithm == GRADOPS_DIRECT and not forced_method():
        return algorithm
    cdef Correlation part = largest_part(whole)
    suppose_adjacent(&part, X)
    cdef const Method *method = cheapest(&part, algorithm, forced_method()).method
    return method.algorithm if method else GRADOPS_AUTO


cdef double lay_out(
    Layout *layout, const Method *method, const Correlation *form, double cycles, int threads
) noexcept nogil:
    """Returns the bytes. Blocks are cut for a power of two of threads, to have few sizes."""
    cdef int cut_for = 1
    while cut_for < threads:
        cut_for *= 2
    layout.blocks, layout.chunks = tiling_of(&form.result, SAMPLE), tiling_of(&form.filter, TERM)
    method.lay_out(layout, form, cycles, cut_for)
    layout.reduction.blocks = count_boxes(&layout.blocks, SAMPLE)
    layout.reduction.scratch_bytes += layout.reduction.sums_bytes  # a spare block
    return reduction_bytes(&layout.reduction, threads)


cdef double most_bytes(
    const Correlation *part, int algorithm, const Method *forced, int threads
) noexcept nogil:
    """For each method that some strides could favour, and on fewer threads too."""
    cdef Correlation form = part[0]
    cdef Layout layout
    suppose_adjacent(&form, NO_AXIS)
    cdef double cycles, size = 0, slowest = cheapest(&form, algorithm, forced).cycles
    cdef int adjacent, fewer, index = 0
    threads = threads_for(threads, slowest)
    while method_at(index):
        form = part[0]
        if is_allowed(method_at(index), algorithm, forced) and method_at(index).applies(&form):
            suppose_adjacent(&form, EVERY_AXIS)
            cycles = method_at(index).estimate(&form)
            for adjacent in range(EVERY_AXIS, NO_AXIS + 1 if cycles <= slowest else EVERY_AXIS):
                suppose_adjacent(&form, adjacent)
                fewer = 0
                while fewer < threads:
                    fewer = min(max(2 * fewer, 1), threads)
                    size = max(size, lay_out(&layout, method_at(index), &form, cycles, fewer))
        index += 1
    return size


cdef void make_schedule(
    Schedule *schedule, const Correlation *whole, int algorithm, const Method *forced,
    const Call *call,
) noexcept nogil:
    """Needs an algorithm that applies."""
    schedule.method, schedule.workspace_bytes = NULL, 0
    if is_empty(whole):
        return
    cdef Correlation part = largest_part(whole), form = part
    cdef const Method *method = cheapest(&part, algorithm, forced).method
    method.applies(&form)
    cdef Correlation ideal = form
    suppose_adjacent(&ideal, EVERY_AXIS)
    schedule.method, schedule.cycles = method, method.estimate(&ideal)
    schedule.threads = threads_for(call.threads, schedule.cycles)
    schedule.workspace_bytes = lay_out(
        &schedule.layout, method, &form, schedule.cycles, schedule.threads
    )
    if call.reusable:
        schedule.workspace_bytes = most_bytes(&part, algorithm, forced, call.threads)


cdef void run_phases(
    const Schedule *schedule, const Correlation *c, int axis, char *workspace
) noexcept nogil:
    """Splits this axis and the following ones."""
    cdef Job job
    cdef int64_t phase
    while axis <= X and c.source_step[axis] == 1:
        axis += 1
    if axis > X:
        job.whole, job.layout = c[0], schedule.layout
        crop_unread_source(&job.whole)
        schedule.method.applies(&job.whole)
        run_job(&job, schedule.method, schedule.threads, workspace)
        return
    for phase in range(count_phases(c, axis)):
        job.whole = c[0]
        take_phase(&job.whole, axis, phase)
        if job.whole.result.shape[axis]:
            run_phases(schedule, &job.whole, axis + 1, workspace)


cdef void correlate(
    const Schedule *schedule, const Correlation *whole, const Call *call
) noexcept nogil:
    cdef Correlation real
    cdef bint gaps = not schedule.method  # results that no job writes
    cdef int axis, part, turn
    for axis in range(Z, X + 1):
        gaps |= count_phases(whole, axis) < whole.source_step[axis]
    if gaps and not whole.adds:
        clear_in_parallel(&whole.result, team_for(call.threads))
    for part in range(1 + is_complex(whole.result.dtype) if count_of(&whole.result) else 0):
        for turn in range(1 + is_complex(whole.source.dtype)):
            real = whole[0]
            take_real_product(&real, part, turn)
            if gaps and real.adds and real.addend.data != real.result.data:
                store_view(real.kernels, &real.result, &real.addend)
            if schedule.method:
                run_phases(schedule, &real, Z, call.workspace)
