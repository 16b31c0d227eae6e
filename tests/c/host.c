/* What a host program relies on. On Linux it replaces the allocator, to watch it.
 *
 * usage: host CHECK
 */
#include "problems.h"

#include <dirent.h>
#include <omp.h>
#include <pthread.h>

enum { PROBLEMS = 100 };

static _Atomic long allocations;
static _Thread_local int out_of_memory;

#ifdef __linux__
/* Each block follows its size, and is never used again. So it starts as zeros. */
void *memalign(size_t to, size_t size) {
    static _Alignas(4096) char heap[1 << 30];
    static _Atomic size_t used;
    size_t start = (used += size + to + 16) - size;
    allocations++;
    if (out_of_memory || start + size > sizeof heap)
        return NULL;
    size_t *block = (size_t *)(heap + start / to * to);
    block[-1] = size;
    return block;
}
void *aligned_alloc(size_t to, size_t size) { return memalign(to, size); }
void *malloc(size_t size) { return memalign(16, size); }
void *calloc(size_t count, size_t size) { return memalign(16, count * size); }
void free(void *block) { (void)block; }
void *realloc(void *old, size_t size) {
    void *block = memalign(16, size);
    size_t kept = old && block ? ((size_t *)old)[-1] : 0;
    return kept ? memcpy(block, old, kept < size ? kept : size) : block;
}
#endif

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int entries = 0;
    while (readdir(tasks))
        entries++;
    closedir(tasks);
    return entries - 2;
}

/* Solves a problem in a workspace, and returns how often that call allocated. */
static long solve(int number, int threads) {
    Problem p;
    size_t size;
    make_problem(&p, number);
    p.options.num_threads = threads;
    if (number % 2)
        prepare_problem(&p);
    REQUIRE(call(&p, &size, NULL, 0) == GRADOPS_OK);
    void *workspace = malloc(size + 1);
    long before = allocations;
    REQUIRE(call(&p, NULL, workspace, size) == GRADOPS_OK);
    long made = allocations - before;
    check_answer(&p);
    free(workspace);
    free_problem(&p);
    return made;
}

static void no_allocation(void) {
    for (int number = 0; number < PROBLEMS; number++)
        REQUIRE(solve(number, 1) == 0);
    REQUIRE(count_threads() == 1);
    for (int number = 0; number < PROBLEMS; number++) /* OpenMP starts its threads */
        solve(number, 2);
    REQUIRE(count_threads() == 2);
    for (int number = 0; number < PROBLEMS; number++)
        REQUIRE(solve(number, 2) == 0);
}

/* Each thread also fails in its own way, and must read its own message. */
static void *solve_some(void *first) {
    char own[32];
    int number = (int)(intptr_t)first;
    gradops_options options = {sizeof options, -1 - number, 0, 0};
    REQUIRE(gradops_three_nn(NULL, NULL, NULL, NULL, &options, NULL, 0) == GRADOPS_ERROR_VALUE);
    snprintf(own, sizeof own, "is %d,", options.num_threads);
    for (; number < PROBLEMS; number += 4)
        solve(number, 2);
    REQUIRE(strstr(gradops_last_error(), own));
    return NULL;
}

static void host_threads(void) {
    pthread_t threads[4];
    for (intptr_t at = 0; at < 4; at++)
        REQUIRE(pthread_create(&threads[at], NULL, solve_some, (void *)at) == 0);
    for (int at = 0; at < 4; at++)
        pthread_join(threads[at], NULL);
}

static void openmp_region(void) {
    for (int levels = 1; levels <= 2; levels++) {
        omp_set_max_active_levels(levels);
#pragma omp parallel for num_threads(4)
        for (intptr_t at = 0; at < 4; at++)
            solve_some((void *)at);
    }
}

static void failed_allocation(void) {
    for (int number = 0; number < PROBLEMS; number++) {
        Problem p;
        size_t size;
        make_problem(&p, number);
        p.options.num_threads = 1;
        int is_prepared = number % 2 && prepare_problem(&p);
        REQUIRE(call(&p, &size, NULL, 0) == GRADOPS_OK);
        out_of_memory = 1;
        REQUIRE(!is_prepared || create_layer(&p) == GRADOPS_ERROR_MEMORY);
        gradops_status status = call(&p, NULL, NULL, 0);
        if (size && status == GRADOPS_OK) { /* only other strides would need the workspace */
            REQUIRE(p.kind == TAKE);
            check_answer(&p);
        } else
            REQUIRE(status == (size ? GRADOPS_ERROR_MEMORY : GRADOPS_OK));
        out_of_memory = 0;
        free_problem(&p);
    }
}

int main(int count, char **arguments) {
    const char *names[] = {"no_allocation", "host_threads", "openmp_region", "failed_allocation"};
    void (*checks[])(void) = {no_allocation, host_threads, openmp_region, failed_allocation};
    for (int at = 0; count == 2 && at < 4; at++)
        if (strcmp(arguments[1], names[at]) == 0) {
            checks[at]();
            return 0;
        }
    return 2;
}
