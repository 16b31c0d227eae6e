/* Three matters of the OpenMP runtime: forks, idle threads, and sharing it with another library.
 *
 * A wheel carries its own libgomp, and PyTorch has another. After a parallel region each one's
 * threads spin for milliseconds, on the cores that the other then needs. So the calls that a
 * prange makes are wrapped at link time, and gradops.torch points them at PyTorch's runtime.
 *
 * Clang's calls are not libgomp's, so there our threads sleep instead. On macOS the link shares the
 * runtime, and Windows has neither forks nor spinning.
 *
 * Those threads and the fork hook outlive a dlclose(), so the link keeps the library loaded. */
#define _GNU_SOURCE
#include <omp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../glue/private.h"

#ifndef _WIN32
/* LLVM's runtime sees to forks itself, unless a variable forbids it, which scikit-learn sets. A
 * child would then wait forever for threads that it does not have, so it runs without any. */
void kmp_set_defaults(const char *) __attribute__((weak)); /* null in GCC's runtime */

static void stay_on_one_thread(void) { omp_set_max_active_levels(0); }

__attribute__((constructor)) static void watch_forks_that_llvm_ignores(void) {
    const char *is_watched = getenv("KMP_INIT_AT_FORK");
    if (kmp_set_defaults && is_watched && !strchr("1tTyY", is_watched[0]))
        pthread_atfork(NULL, NULL, stay_on_one_thread);
}

/* libgomp reads its settings only when it loads. But it hardly spins while it has more threads than
 * CPUs, and it keeps a thread's team until that thread ends. */
void gradops_private_stop_spinning(void) {
    if (kmp_set_defaults) {
        kmp_set_defaults("KMP_BLOCKTIME=0");
        return;
    }
#pragma omp parallel num_threads(omp_get_num_procs() + 1)
    __asm__ volatile("");
}
#else
void gradops_private_stop_spinning(void) {}
#endif

#ifndef __linux__
void gradops_private_adopt_openmp(const char *library) { (void)library; }
#else
#include <dlfcn.h>

#ifdef __clang__
static void give_way_to(void *handle) { (void)handle, kmp_set_defaults("KMP_BLOCKTIME=0"); }
static void pause_own(void) {}
static void in_child(void) {}
#else
/* Those that size a team or run inside one. setup.py wraps each one that is defined here. */
#define ENTRY_POINTS(ROW)                                                                          \
    ROW(GOMP_barrier, void, (void), ())                                                            \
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
#ifdef __GLIBC__ /* whose default lets readers starve a writer */
#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define UNLOCKED PTHREAD_RWLOCK_INITIALIZER
#endif
static pthread_rwlock_t regions = UNLOCKED;

void __wrap_GOMP_parallel(void (*body)(void *), void *data, unsigned threads, unsigned flags) {
    pthread_rwlock_rdlock(&regions);
    current_GOMP_parallel(body, data, threads, flags);
    pthread_rwlock_unlock(&regions);
}

static void give_way_to(void *handle) {
    if (true REGION(IS_FOUND) ENTRY_POINTS(IS_FOUND)) {
        pthread_rwlock_wrlock(&regions);
        REGION(ADOPT)
        ENTRY_POINTS(ADOPT)
        pthread_rwlock_unlock(&regions);
    }
}

static void pause_own(void) { omp_pause_resource_all(omp_pause_soft); }
static void in_child(void) { regions = (pthread_rwlock_t)UNLOCKED; }
#endif

static int (*pause_other)(omp_pause_resource_t);

void gradops_private_adopt_openmp(const char *library) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *global = dlopen(NULL, RTLD_LAZY);
    /* The library's own calls look in the global scope first, where a preloaded runtime is. */
    if (handle && dlsym(global, "GOMP_parallel"))
        handle = global;
    if (handle) {
        give_way_to(handle);
        pause_other = dlsym(handle, "omp_pause_resource_all");
    }
}

/* A child would wait forever for pool threads that it does not have, so the forking thread's
 * pool is ended first. It starts again at the next threaded call. */
static void before_fork(void) {
    pause_own();
    if (pause_other)
        pause_other(omp_pause_soft);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, NULL, in_child);
}
#endif
