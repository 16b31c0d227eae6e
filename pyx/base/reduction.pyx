from cython.parallel cimport prange, threadid

from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport MIB, ceil_div, clip
from pyx.base.threads cimport team_for


cdef enum:
    MOST_TASKS = 64  # that slabs are cut for
    TASK_CYCLES = 250000  # the least that is worth a task
    SLAB_BYTES = 8 * MIB  # for the sums of all slabs
    SEGMENT = 1024  # sums that one task adds across slabs


cdef int64_t choose_slabs(
    double cycles, int64_t finest_blocks, int64_t most_slabs, int64_t block_bytes
) noexcept nogil:
    """As few slabs as give enough tasks when the result is cut as finely as it can be."""
    cdef double tasks = min(cycles / TASK_CYCLES, <double>MOST_TASKS)
    cdef int64_t slabs = 1
    while (
        1.5 * slabs * finest_blocks <= tasks
        and 2 * slabs <= most_slabs
        and 2.0 * slabs * finest_blocks * block_bytes <= SLAB_BYTES
    ):
        slabs *= 2
    return slabs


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


cdef void add_task(const Reduction *r, char *sums, int itemsize, int64_t task) noexcept nogil:
    cdef int64_t length = r.sums_bytes // itemsize, segments = ceil_div(length, SEGMENT)
    sums += task // segments * r.slabs * r.sums_bytes
    if itemsize == 4:
        add_segment(borrow_rows(<float *>sums, r.slabs, length), task % segments * SEGMENT)
    else:
        add_segment(borrow_rows(<double *>sums, r.slabs, length), task % segments * SEGMENT)


cdef void add_slabs(const Reduction *r, char *sums, int itemsize, int threads) noexcept nogil:
    """Adds each block's slabs into its first, in double precision."""
    cdef int64_t task, tasks = r.blocks * ceil_div(r.sums_bytes // itemsize, SEGMENT)
    if threads == 1 or tasks == 1:
        for task in range(tasks):
            add_task(r, sums, itemsize, task)
    else:
        for task in prange(tasks, num_threads=threads, schedule="static"):
            add_task(r, sums, itemsize, task)


cdef inline bint stores_later(const Reduction *r, const Reducer *reducer) noexcept nogil:
    return r.slabs > 1 or reducer.pieces > 1


cdef void run_task(
    const Reduction *r, const Reducer *reducer, int64_t task, uint8_t[:, ::1] sums, int64_t row,
    uint8_t[::1] scratch,
) noexcept nogil:
    """`row` is where the sums go if the task stores them at once."""
    cdef int64_t block = task % r.blocks, slab = task // r.blocks
    if stores_later(r, reducer):
        row = block * r.slabs + slab
    reducer.sum_slab(reducer.work, slab_at(r, block, slab), sums[row], scratch)
    if not stores_later(r, reducer):
        reducer.store(reducer.work, block, sums[row], scratch)


cdef void run_reduction(
    const Reduction *r, Reducer reducer, char *workspace, int threads
) noexcept nogil:
    """Sums each slab of each block, adds each block's slabs, and stores it."""
    cdef uint8_t[:, ::1] scratch = borrow_scratch(<uint8_t *>workspace, threads, r.scratch_bytes)
    cdef uint8_t[:, ::1] sums = borrow_scratch(
        <uint8_t *>workspace + threads * r.scratch_bytes, count_sums(r, threads), r.sums_bytes
    )
    threads = team_for(threads)
    cdef int64_t owner, task, tasks = r.blocks * r.slabs
    # A thread takes neighbouring tasks, so it can prefetch the next and reuse what it packed.
    cdef int64_t neighbours = clip(tasks // (8 * threads), 1, 32)
    if threads == 1 or tasks == 1:
        for task in range(tasks):
            run_task(r, &reducer, task, sums, 0, scratch[0])
    elif r.owners:
        for owner in prange(r.owners, num_threads=threads, schedule="static"):
            for task in range(
                part_start(tasks, r.owners, owner), part_start(tasks, r.owners, owner + 1)
            ):
                run_task(r, &reducer, task, sums, owner, scratch[owner])
    else:
        for task in prange(tasks, num_threads=threads, schedule="dynamic", chunksize=neighbours):
            run_task(r, &reducer, task, sums, threadid(), scratch[threadid()])
    if not stores_later(r, &reducer) or not reducer.store:
        return
    if r.slabs > 1:
        add_slabs(r, <char *>&sums[0, 0], reducer.itemsize, threads)
    tasks = r.blocks * reducer.pieces
    if threads == 1 or tasks == 1:
        for task in range(tasks):
            reducer.store(reducer.work, task, sums[task // reducer.pieces * r.slabs], scratch[0])
    else:
        for task in prange(tasks, num_threads=threads, schedule="dynamic"):
            reducer.store(
                reducer.work, task, sums[task // reducer.pieces * r.slabs], scratch[threadid()]
            )
