# Runs long sums in parallel, with the same bits on any number of threads.
#
# The result is cut into blocks and the summed axes into chunks. A slab is a range of chunks, and
# a task sums one slab of one block. Chunks and slabs come from the shapes alone, and slabs are
# added in order, so it does not matter who ran which task, nor how the result was cut.
#
# It is also what blocks the sums: terms add up within a chunk, chunks within a span, spans
# within a slab, and slabs in double precision.

from cython.parallel cimport prange, threadid
from libc.stdint cimport uint8_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport MIB, ceil_div, clip, part_start
from pyx.base.threads cimport team_for


cdef enum:
    MOST_TASKS = 64  # that slabs are cut for
    TASK_CYCLES = 100000  # the least that is worth a task
    SLAB_BYTES = 8 * MIB  # for the sums of all slabs
    SEGMENT = 1024  # sums that one task adds across slabs


cdef int64_t choose_slabs(
    double cycles, int64_t finest_blocks, int64_t most_slabs, double result_bytes
) noexcept nogil:
    """As few slabs as give enough tasks when the result is cut as finely as it can be."""
    cdef double tasks = min(cycles / TASK_CYCLES, <double>MOST_TASKS)
    cdef int64_t slabs = 1
    while (
        1.5 * slabs * finest_blocks <= tasks
        and 2 * slabs <= most_slabs
        and (2 * slabs * result_bytes <= SLAB_BYTES)
    ):
        slabs *= 2
    return slabs


cdef inline int64_t thread_bytes(const Reduction *reduction) noexcept nogil:
    """A thread has its scratch, then a block's sums, then as many bytes to spare."""
    return reduction.scratch_bytes + 2 * reduction.sums_bytes


cdef double reduction_bytes(const Reduction *reduction, int threads) noexcept nogil:
    cdef double slab_sums = <double>reduction.blocks * reduction.slabs * reduction.sums_bytes
    return <double>threads * thread_bytes(reduction) + (slab_sums if reduction.slabs > 1 else 0)


cdef void add_row(real[::1] sums, const real[::1] more, real sign) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(sums.shape[0]):
        sums[at] = sign * sums[at] + more[at]


cdef void add_sums(
    char *sums, const char *more, int64_t size, int itemsize, int sign
) noexcept nogil:
    """sums = sign * sums + more, over `size` bytes."""
    if itemsize == 4:
        add_row[float](
            borrow_rows(<float *>sums, 1, size // 4)[0],
            borrow_rows(<float *>more, 1, size // 4)[0], sign,
        )
    else:
        add_row[double](
            borrow_rows(<double *>sums, 1, size // 8)[0],
            borrow_rows(<double *>more, 1, size // 8)[0], sign,
        )


cdef void add_segment(real[:, ::1] slabs, int64_t start) noexcept nogil:
    cdef double totals[SEGMENT]
    cdef Py_ssize_t slab, at, length = min(<int64_t>SEGMENT, slabs.shape[1] - start)
    for at in range(length):
        totals[at] = slabs[0, start + at]
    for slab in range(1, slabs.shape[0]):
        for at in range(length):
            totals[at] += slabs[slab, start + at]
    for at in range(length):
        slabs[0, start + at] = <real>totals[at]


cdef enum Stage:
    SUM_SLABS
    ADD_SLABS  # into each block's first
    STORE_BLOCKS

cdef struct Run:
    Reduction reduction
    char *slab_sums  # [block][slab]
    int64_t segments  # in a block
    int threads


cdef inline char *sums_of(const Run *run, int64_t block, int64_t slab) noexcept nogil:
    return run.slab_sums + (block * run.reduction.slabs + slab) * run.reduction.sums_bytes


cdef void sum_slab(const Run *run, int64_t task, char *scratch) noexcept nogil:
    cdef const Reduction *r = &run.reduction
    cdef int64_t block = task % r.blocks, slab = task // r.blocks
    cdef int64_t first = part_start(r.chunks, r.slabs, slab)
    cdef int64_t last = part_start(r.chunks, r.slabs, slab + 1)
    cdef char *sums = sums_of(run, block, slab) if r.slabs > 1 else scratch + r.scratch_bytes
    cdef char *spare = scratch + r.scratch_bytes + r.sums_bytes
    r.sum_chunks(r.plan, block, first, min(first + r.span, last), sums, scratch)
    while first + r.span < last:
        first += r.span
        r.sum_chunks(r.plan, block, first, min(first + r.span, last), spare, scratch)
        add_sums(sums, spare, r.sums_bytes, r.itemsize, 1)
    if r.slabs == 1:
        r.store_block(r.plan, block, sums, spare)


cdef void add_slabs(const Run *run, int64_t task) noexcept nogil:
    cdef char *sums = sums_of(run, task // run.segments, 0)
    cdef int64_t slabs = run.reduction.slabs, start = task % run.segments * SEGMENT
    if run.reduction.itemsize == 4:
        add_segment(borrow_rows(<float *>sums, slabs, run.reduction.sums_bytes // 4), start)
    else:
        add_segment(borrow_rows(<double *>sums, slabs, run.reduction.sums_bytes // 8), start)


cdef void run_task(const Run *run, Stage stage, int64_t task, uint8_t *scratch) noexcept nogil:
    cdef const Reduction *r = &run.reduction
    if stage == SUM_SLABS:
        sum_slab(run, task, <char *>scratch)
    elif stage == ADD_SLABS:
        add_slabs(run, task)
    else:
        r.store_block(r.plan, task, sums_of(run, task, 0), <char *>scratch + r.scratch_bytes)


cdef void run_stage(
    const Run *run, Stage stage, int64_t tasks, uint8_t[:, ::1] scratch
) noexcept nogil:
    # A thread takes neighbouring tasks, so it can prefetch the next and reuse what it packed.
    cdef int64_t task, neighbours = clip(tasks // (8 * run.threads), 1, 32)
    if run.threads == 1 or tasks == 1:
        for task in range(tasks):
            run_task(run, stage, task, &scratch[0, 0])
        return
    for task in prange(tasks, num_threads=run.threads, schedule="dynamic", chunksize=neighbours):
        run_task(run, stage, task, &scratch[threadid(), 0])


cdef void run_reduction(const Reduction *reduction, int threads, char *memory) noexcept nogil:
    """Needs at least one block and one chunk, and reduction_bytes() of memory."""
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>memory, threads, thread_bytes(reduction)
    )
    cdef int thread
    for thread in range(threads):
        memset(&scratch[thread, 0], 0, STATE_BYTES)
    cdef Run run = Run(
        reduction=reduction[0],
        slab_sums=memory + threads * thread_bytes(reduction),
        segments=ceil_div(reduction.sums_bytes // reduction.itemsize, SEGMENT),
        threads=team_for(threads),
    )
    run_stage(&run, SUM_SLABS, reduction.blocks * reduction.slabs, scratch)
    if reduction.slabs > 1:
        run_stage(&run, ADD_SLABS, reduction.blocks * run.segments, scratch)
        run_stage(&run, STORE_BLOCKS, reduction.blocks, scratch)
