from cython.parallel cimport prange

from pyx.base.borrow cimport borrow_rows
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport MIB, ceil_div


cdef enum:
    MOST_TASKS = 64  # that slabs are cut for
    TASK_CYCLES = 250000  # the least that is worth a task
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
