/* Two matters of the OpenMP runtime: forks, and sharing one with another library.
 *
 * A wheel carries its own libgomp, and PyTorch has another. After a parallel region each one's
 * threads spin for milliseconds, on the cores that the other then needs. So the calls that a
 * prange makes are wrapped at link time, and gradops.torch points them at PyTorch's runtime.
 *
 * Those threads and the fork hook outlive a dlclose(), so linux.link keeps the library loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdbool.h>

#include "../glue/private.h"

static int (*pause_adopted)(omp_pause_resource_t);

/* A child would wait forever for pool threads that it does not have, so the forking thread's
 * pool is ended first. It starts again at the next threaded call. */
static void before_fork(void) {
    omp_pause_resource_all(omp_pause_soft);
    if (pause_adopted)
        pause_adopted(omp_pause_soft);
}

#ifdef __clang__ /* LLVM's runtime has other entry points, and is never shared */
void gradops_private_adopt_openmp(const char *library) { (void)library; }
static void in_child(void) {}
#else

/* Those that size a team or run inside one. setup.py wraps each name in this file that starts a
 * row. */
#define ENTRY_POINTS(ROW)                                                                          \
    ROW(GOMP_barrier, void, (void), ())                                                            \
    ROW(GOMP_loop_end_nowait, void, (void), ())                                                    \
    ROW(GOMP_loop_nonmonotonic_dynamic_next, bool, (long *first, long *last), (first, last))       \
    ROW(GOMP_loop_nonmonotonic_dynamic_start, bool,                                                \
        (long start, long end, long step, long chunk, long *first, long *last),                    \
        (start, end, step, chunk, first, last))                                                    \
    ROW(omp_get_active_level, int, (void), ())                                                     \
    ROW(omp_get_max_active_levels, int, (void), ())                                                \
    ROW(omp_get_max_threads, int, (void), ())                                                      \
    ROW(omp_get_num_threads, int, (void), ())                                                      \
    ROW(omp_get_thread_num, int, (void), ())
#define REGION(ROW)                                                                                \
    ROW(GOMP_parallel, void, (void (*body)(void *), void *data, unsigned threads, unsigned flags), \
        ())

#define DECLARE(name, type, parameters, arguments)                                                 \
    type __real_##name parameters;                                                                 \
    static type(*current_##name) parameters = __real_##name;
#define FORWARD(name, type, parameters, arguments)                                                 \
    type __wrap_##name parameters { return current_##name arguments; }
#define IS_FOUND(name, ...) &&dlsym(handle, #name)
#define ADOPT(name, ...) current_##name = dlsym(handle, #name);

REGION(DECLARE)
ENTRY_POINTS(DECLARE)
ENTRY_POINTS(FORWARD)

/* Held for reading by each region, so that none changes runtime halfway. */
static pthread_rwlock_t regions = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

void __wrap_GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags) {
    pthread_rwlock_rdlock(&regions);
    current_GOMP_parallel(body, data, threads, flags);
    pthread_rwlock_unlock(&regions);
}

void gradops_private_adopt_openmp(const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle REGION(IS_FOUND) ENTRY_POINTS(IS_FOUND)) {
        pthread_rwlock_wrlock(&regions);
        REGION(ADOPT)
        ENTRY_POINTS(ADOPT)
        pause_adopted = dlsym(handle, "omp_pause_resource_all");
        pthread_rwlock_unlock(&regions);
    }
}

static void in_child(void) {
    regions = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}
#endif

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, NULL, in_child);
}
