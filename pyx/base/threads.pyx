# How many threads a call gets. It is one or the whole team, because libgomp ends and starts
# threads whenever the size of the team changes.

from libc.stdint cimport int32_t, int64_t
from libc.stdio cimport FILE, fclose, fgets, fopen, fscanf, snprintf
from libc.stdlib cimport getenv
from libc.string cimport strchr, strcspn, strlen, strrchr, strstr

from pyx.base.numbers cimport ceil_div


cdef extern from "<omp.h>" nogil:
    int omp_get_max_threads()
    int omp_get_num_procs()
    int omp_get_active_level()
    int omp_get_max_active_levels()

cdef enum:
    PARALLEL_CYCLES = 60000  # below this, waking the team costs more than it saves
    MOST_THREADS = 256  # or the number of CPUs; libgomp exits if it cannot start a thread
    PATH_BYTES = 1024

cdef int64_t quota_cpus  # 0 where there is no quota, or OMP_NUM_THREADS overrides it
cdef int visible_cpus


cdef int read_numbers(const char *folder, const char *name, int64_t *numbers) noexcept nogil:
    """Reads up to two numbers from a file, and returns how many."""
    cdef char path[PATH_BYTES + 32]
    snprintf(path, sizeof(path), "%s/%s", folder, name)
    cdef FILE *file = fopen(path, "re")
    if not file:
        return 0
    cdef int count = fscanf(file, "%ld %ld", &numbers[0], &numbers[1])
    fclose(file)
    return max(count, 0)


cdef void note_quotas(const char *root, const char *group) noexcept nogil:
    """Takes the tightest quota of a control group and its parents, in version 2 or 1 files."""
    global quota_cpus
    cdef char folder[PATH_BYTES]
    cdef int64_t limit[3]  # the quota, then the period
    snprintf(folder, sizeof(folder), "%s%s", root, group)
    while strlen(folder) >= strlen(root):
        if (
            read_numbers(folder, "cpu.max", limit) == 2
            or read_numbers(folder, "cpu.cfs_quota_us", limit)
            and read_numbers(folder, "cpu.cfs_period_us", &limit[1])
        ) and limit[0] > 0 and limit[1] > 0:
            if not quota_cpus or ceil_div(limit[0], limit[1]) < quota_cpus:
                quota_cpus = ceil_div(limit[0], limit[1])
        strrchr(folder, c"/")[0] = 0


cdef void read_cpu_quota() noexcept nogil:
    global visible_cpus
    visible_cpus = omp_get_num_procs()
    if getenv("OMP_NUM_THREADS"):
        return
    cdef char line[PATH_BYTES]
    cdef FILE *groups = fopen("/proc/self/cgroup", "re")
    if not groups:
        return
    while fgets(line, sizeof(line), groups):  # number:controllers:path
        line[strcspn(line, "\n")] = 0
        if strstr(line, "::/"):
            note_quotas("/sys/fs/cgroup", strchr(line, c"/"))
        elif (strstr(line, "cpu,") or strstr(line, "cpu:")) and strchr(line, c"/"):
            note_quotas("/sys/fs/cgroup/cpu", strchr(line, c"/"))
    fclose(groups)


cdef int resolve_threads(int requested) noexcept nogil:
    if not requested:
        requested = omp_get_max_threads()
        if quota_cpus and requested == visible_cpus:  # nobody has chosen a count
            requested = <int>min(requested, quota_cpus)
    return min(requested, max(visible_cpus, <int>MOST_THREADS))


cdef int threads_for(int threads, double cycles) noexcept nogil:
    """The threads to plan for, given a rough count of one core's cycles."""
    return threads if cycles >= PARALLEL_CYCLES else 1


cdef int team_for(int threads) noexcept nogil:
    """The threads to ask OpenMP for. Inside a host's region that cannot nest, it is one."""
    return threads if threads > 1 and omp_get_active_level() < omp_get_max_active_levels() else 1


cdef public int32_t max_threads "gradops_max_threads"() noexcept nogil:
    return resolve_threads(0)
