# Takes a correlation of any float dtype and any steps to a method. It knows none of them by name.
#
# First the results and the taps that meet only padding are trimmed off. What is left runs as a
# series of real correlations: one for each phase, and four of those for complex numbers. One
# layout, which is made for the largest of them, serves them all.
#
# Each thread has a fixed room in the workspace, which follows from the shapes alone. Blocks shrink
# until they fit it, and a method whose blocks cannot does not apply. The product's always can. So
# the size that a caller is told holds for any strides, and for any method.

from libc.math cimport INFINITY, ceil
from libc.stdint cimport int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_DIRECT, GRADOPS_FFT, GRADOPS_WINOGRAD
from pyx.base.boxes cimport Tiling, count_boxes, tiling_of, volume
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport is_complex
from pyx.base.numbers cimport LINE, MIB, ceil_div, clip, log2_of
from pyx.base.reduction cimport Reduction, choose_slabs, cut_of, reduction_bytes
from pyx.base.threads cimport threads_for
from pyx.base.view cimport SAMPLE, TERM, X, Z, c_order, count_of, packed
from pyx.conv.correlation cimport (
    count_phases, last_cell_read, take_both_turns, take_phase, take_real_product, trim,
)
from pyx.conv.finish cimport finish_gaps
from pyx.conv.method cimport DATA_PASSES, EVERY_PASS, Job, Limits
from pyx.conv.methods.table cimport METHODS, method_at, methods_of
from pyx.conv.panels cimport ONE_CHUNK
from pyx.conv.tasks cimport run_job


cdef enum:
    LEAST_ROOM = MIB  # of a thread
    MOST_ROOM = 12 * MIB - 4096
    MENDING_PARTS = 4  # of the room, of which a fallback gets one

cdef struct Winner:
    int index  # of a method
    double cycles

cdef struct Cutting:
    const Method *method
    const Correlation *form
    Layout *layout
    double room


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


cdef double room_of(const Correlation *c) noexcept nogil:
    cdef double cells = <double>count_of(&c.source) + count_of(&c.filter) + count_of(&c.result)
    return min(LEAST_ROOM + 16 * cells * c.kernels.itemsize, <double>MOST_ROOM)


cdef double share_of_a_block(const Tiling *blocks) noexcept nogil:
    cdef double share = 1
    cdef int axis
    for axis in range(SAMPLE, X + 1):
        share *= min(<double>blocks.step[axis] / max(blocks.size[axis], 1), 1)
    return share


cdef Cut try_layout(void *work, Sides *size, int threads) noexcept nogil:
    cdef const Cutting *c = <const Cutting *>work
    cdef Layout *layout = c.layout
    cdef Reduction *r = &layout.reduction
    layout.threads, layout.excess, layout.sums_in_place = threads, 0, False
    layout.filter.lifetime, layout.filter.shared_bytes = ONE_CHUNK, 0
    r.scratch_bytes = r.state_bytes = LINE
    cdef double cycles = c.method.lay_out(layout, c.form, size)
    if c.method.algorithm != GRADOPS_DIRECT:  # mending takes the place of the method's own scratch
        r.scratch_bytes = max(r.scratch_bytes, <int64_t>(c.room / MENDING_PARTS / LINE + 1) * LINE)
    r.scratch_bytes += r.sums_bytes  # for one spare block of sums
    r.blocks = count_boxes(&layout.blocks, SAMPLE)
    cdef Cut cut = cut_of(r, size, threads, cycles)
    # A prepared layer has few blocks. The last may be small, but the call waits for the largest.
    if c.form.prepared != NULL and 1 < cut.tasks <= threads:
        cut.cycles *= r.blocks * share_of_a_block(&layout.blocks)
    cut.excess = max(layout.excess, layout_bytes(layout) / (threads * c.room))
    return cut


cdef inline double layout_bytes(const Layout *layout) noexcept nogil:
    return reduction_bytes(&layout.reduction) + layout.filter.shared_bytes


cdef double lay_out(Cutting c, int threads, bint has_slabs) noexcept nogil:
    """Returns the cycles on one thread, or INFINITY if even the smallest blocks do not fit."""
    cdef Layout *layout = c.layout
    cdef Reduction *r = &layout.reduction
    layout.blocks = tiling_of(&c.form.result, SAMPLE)
    layout.chunks = tiling_of(&c.form.filter, TERM)
    layout.threads, layout.shared_room, r.slabs, r.scratch_bytes = 1, 0, 1, LINE
    cdef Limits limits = c.method.cut_chunks(layout, c.form)
    cdef Cut cut
    r.chunks = count_boxes(&layout.chunks, TERM)
    if has_slabs and r.chunks >= 2 * limits.slab_chunks:
        cut = try_layout(&c, &limits.small, 1)
        r.slabs = choose_slabs(cut.cycles, cut.tasks, r.chunks // limits.slab_chunks)
    r.slabs = max(r.slabs, <int64_t>1 << log2_of(ceil_div(r.chunks, limits.span)))
    limits.largest.slabs = r.slabs
    cdef Sides unit = limits.unit
    unit.slabs = r.slabs
    cut = cut_work(try_layout, &c, &limits.largest, unit, 1)
    if layout_bytes(layout) > c.room:
        return INFINITY
    threads = threads_for(threads, cut.cycles)
    if threads > 1:
        layout.shared_room = threads * (c.room - layout_bytes(layout))
        cut_work(try_layout, &c, &limits.largest, limits.unit, threads)
    return cut.cycles


cdef double estimate(const Method *method, const Correlation *c, double room) noexcept nogil:
    """Returns the cycles of all the phases, or INFINITY if the method does not apply to them."""
    cdef Layout layout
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
    return 0 if is_empty(&form) else repeats * lay_out(Cutting(method, &form, &layout, room), 1, 1)


cdef Winner cheapest(const Correlation *c, MethodSet allowed, double room) noexcept nogil:
    """If none of those methods applies, it chooses a direct one."""
    cdef Winner best = Winner(0, INFINITY)
    cdef MethodSet direct = methods_of(GRADOPS_DIRECT)
    cdef double cycles
    cdef int index
    for index in range(METHODS):
        cycles = estimate(method_at(index), c, room) if allowed >> index & 1 else INFINITY
        if cycles < best.cycles:
            best = Winner(index, cycles)
    return best if best.cycles < INFINITY or allowed == direct else cheapest(c, direct, room)


cdef MethodSet choose_algorithm(const Correlation *whole, MethodSet asked) noexcept nogil:
    """Narrows the methods to those of the algorithm that is fastest on contiguous planes. A
    ConvPlan names that algorithm before it has seen any strides."""
    cdef Correlation c = trimmed_real(whole)
    c.source = packed(c.source, c_order(X), c.source.dtype, NULL)
    c.filter = packed(c.filter, c_order(X), c.filter.dtype, NULL)
    c.result = packed(c.result, c_order(X), c.result.dtype, NULL)
    cdef int algorithm = method_at(cheapest(&c, asked, room_of(whole)).index).algorithm
    return asked & methods_of(algorithm) or asked


cdef void plan_fallback(Fallback *fallback, Correlation c, double room) noexcept nogil:
    cdef int index, menders = 0, needed = EVERY_PASS if c.results_are_taps else DATA_PASSES
    c.prepared = NULL
    memset(c.result.strides, 0, sizeof(c.result.strides))  # it writes to a buffer instead
    for index in range(METHODS):
        menders |= (method_at(index).mends >= needed) << index
    fallback.method = method_at(cheapest(&c, menders, room).index)
    lay_out(Cutting(fallback.method, &c, &fallback.layout, room), 1, False)


cdef void make_schedule(
    Schedule *schedule, const Correlation *whole, MethodSet allowed, const Call *call
) noexcept nogil:
    cdef Correlation real = trimmed_real(whole)
    schedule.method, schedule.workspace_bytes = NULL, 0
    if is_empty(&real):
        return
    # A rough count of the cycles, from the shapes alone, bounds the threads too.
    cdef int threads = threads_for(call.threads, count_of(&real.source) + count_of(&real.filter) + (
        count_of(&real.result) * (1 + volume(real.filter.shape, TERM) / 2.0)
    ))
    cdef double room = room_of(whole)
    cdef Winner winner = cheapest(&real, allowed, room)
    schedule.method, schedule.cycles = method_at(winner.index), winner.cycles
    cdef Correlation form = form_for(schedule.method, &real, False)
    lay_out(Cutting(schedule.method, &form, &schedule.layout, room), threads, True)
    if schedule.method.algorithm != GRADOPS_DIRECT:
        plan_fallback(&schedule.fallback, form, room / MENDING_PARTS)
    schedule.workspace_bytes = max(layout_bytes(&schedule.layout), call.reusable * threads * room)


cdef void summarize(Summary *summary, const Schedule *schedule) noexcept nogil:
    cdef const Layout *layout = &schedule.layout
    if schedule.method:
        summary[0] = Summary(
            schedule.method.name, schedule.cycles, layout.reduction.blocks * layout.reduction.parts,
            layout.reduction.slabs, layout.blocks, layout.chunks, layout.filter.shared_bytes,
        )


cdef void run_phases(
    const Schedule *schedule, const Correlation *c, int axis, const Call *call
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
        run_job(&job, call)
        return
    for phase in range(count_phases(c, axis)):
        job.whole = c[0]
        take_phase(&job.whole, axis, phase)
        if job.whole.result.shape[axis]:
            run_phases(schedule, &job.whole, axis + 1, call)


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
        finish_gaps(whole, not schedule.method, call)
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
            run_phases(schedule, &real, Z, call)
