# Runs tasks on the threads. Every operator's parallel loop is the prange here.
#
# Each thread has a run of neighbouring tasks, and the same run on every call. So it can prefetch
# its next task, and finds in its cache what an earlier operator left there. A thread that has
# finished helps with the others' runs.

from cython.parallel cimport prange
from libc.stdint cimport int32_t
from libc.stdlib cimport atoi, getenv
from libc.string cimport memset

from pyx.base.borrow cimport borrow_scratch
from pyx.base.numbers cimport ceil_div
from pyx.headers cimport read_cpu_quota


cdef extern from "<omp.h>" nogil:
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_thread_limit()
    int omp_get_active_level()
    int omp_get_max_active_levels()

cdef enum:
    THREAD_CYCLES = 30000  # of work, which pay for waking one more thread
    MOST_THREADS = 256  # libgomp exits if it cannot start a thread

# What is left of a thread's run. It has a cache line to itself.
cdef struct Run:
    int64_t next, end
    int64_t unused[6]

ctypedef void Watcher(int threads) noexcept nogil

cdef Watcher *watcher
cdef int64_t quota_cpus  # 0 where there is no quota, or OMP_NUM_THREADS overrides it
cdef int visible_cpus


cdef void count_cpus() noexcept nogil:
    global quota_cpus, visible_cpus
    cdef const char *chosen = getenv("OMP_NUM_THREADS")
    visible_cpus = omp_get_num_procs()
    quota_cpus = 0 if chosen and atoi(chosen) > 0 else read_cpu_quota()


cdef int resolve_threads(int requested) noexcept nogil:
    if not requested:
        requested = omp_get_max_threads()
        if quota_cpus and requested == visible_cpus:  # nobody has chosen a count
            requested = <int>min(requested, quota_cpus)
    return min(requested, max(visible_cpus, <int>MOST_THREADS), omp_get_thread_limit())


cdef int threads_for(int threads, double cycles) noexcept nogil:
    """Returns how many of these threads so many of one core's cycles are worth."""
    return <int>max(min(cycles / THREAD_CYCLES, threads, <int>MOST_THREADS), 1)


cdef inline bint can_open_a_team() noexcept nogil:
    return omp_get_active_level() < omp_get_max_active_levels()


cdef int run_thread(
    RunTask *run, const Call *call, const void *work, const Tasks *tasks, Run *runs, int thread,
    uint8_t[::1] scratch,
) noexcept nogil:
    """The first to touch a thread's scratch is that thread, so the pages lie near its core."""
    cdef int64_t task
    cdef int turn, flags = 0
    cdef Run *left
    if tasks.state_bytes:
        memset(&scratch[0], 0, tasks.state_bytes)
    for turn in range(tasks.threads):
        left = &runs[(thread + turn) % tasks.threads]
        while peek(&left.next) < left.end:
            task = add_atomically(&left.next, 1)
            flags |= run(call, work, task, scratch) if task < left.end else 0
    return flags


cdef int run_on_team(RunTask *run, const Call *call, const void *work, Tasks tasks) noexcept nogil:
    """The team is always the call's whole one, even if only some of it has work. That is because
    libgomp ends and starts threads whenever the team's size changes."""
    cdef uint8_t[:, ::1] scratch = borrow_scratch(
        <uint8_t *>call.workspace, tasks.threads, tasks.scratch_bytes
    )
    cdef Run runs[MOST_THREADS]
    cdef int thread, flags = 0
    for thread in range(tasks.threads):
        runs[thread].next = ceil_div(tasks.count * thread, tasks.threads)
        runs[thread].end = ceil_div(tasks.count * (thread + 1), tasks.threads)
    for thread in prange(tasks.threads, num_threads=call.threads, schedule="static", chunksize=1):
        flags |= run_thread(run, call, work, &tasks, runs, thread, scratch[thread])
    return flags


cdef int run_tasks(RunTask *run, const Call *call, const void *work, Tasks tasks) noexcept nogil:
    """Returns the flags of all the tasks. Inside a host's region that cannot nest, they all run on
    the calling thread."""
    tasks.threads = <int>min(tasks.threads, tasks.count)
    # A call without parameters is a part of another call's task, which is being watched already.
    cdef bint is_watched = watcher != NULL and call.parameters != NULL
    if tasks.threads > 1 and not is_watched and can_open_a_team():
        return run_on_team(run, call, work, tasks)
    cdef uint8_t[::1] scratch = borrow_scratch(<uint8_t *>call.workspace, 1, tasks.scratch_bytes)[0]
    cdef int64_t task
    cdef int flags = 0
    if tasks.state_bytes:
        memset(&scratch[0], 0, tasks.state_bytes)
    for task in range(tasks.count):
        if is_watched:
            watcher(tasks.threads)
        flags |= run(call, work, task, scratch)
    if is_watched:
        watcher(0)
    return flags


cdef void note_call(bint has_ended) noexcept nogil:
    if watcher:
        watcher(-has_ended)


cdef public void watch_tasks "gradops_private_watch_tasks"(void *function) noexcept nogil:
    global watcher
    watcher = <Watcher *>function


cdef public int32_t max_threads "gradops_max_threads"() noexcept nogil:
    return resolve_threads(0)
