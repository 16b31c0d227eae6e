# How many threads a call gets. It is one or the whole team, because libgomp ends and starts
# threads whenever the size of the team changes.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t
from libc.stdlib cimport atoi, getenv

from pyx.headers cimport read_cpu_quota


cdef extern from "<omp.h>" nogil:
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_thread_limit()
    int omp_get_active_level()
    int omp_get_max_active_levels()

cdef enum:
    PARALLEL_CYCLES = 60000  # below this, waking the team costs more than it saves
    MOST_THREADS = 256  # or the number of CPUs; libgomp exits if it cannot start a thread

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
    """The threads to plan for, given a rough count of one core's cycles."""
    return threads if cycles >= PARALLEL_CYCLES else 1


cdef int team_for(int threads) noexcept nogil:
    """The threads to ask OpenMP for. Inside a host's region that cannot nest, it is one."""
    return threads if threads > 1 and omp_get_active_level() < omp_get_max_active_levels() else 1


cdef int run_tasks(
    RunTask *run, const Call *call, const void *work, int64_t tasks, int threads
) noexcept nogil:
    """Returns the flags of all the tasks. There are no more seats than threads or tasks."""
    cdef int64_t task, neighbours = max(tasks // (8 * threads), 1)
    cdef int flags = 0
    if team_for(threads) == 1 or tasks <= 1:
        for task in range(tasks):
            flags |= run(call, work, task, 0)
    else:
        for task in prange(tasks, num_threads=threads, schedule="dynamic", chunksize=neighbours):
            flags |= run(call, work, task, <int>task if tasks < threads else threadid())
    return flags


cdef public int32_t max_threads "gradops_max_threads"() noexcept nogil:
    return resolve_threads(0)
