/* What the machine can do at best: multiply-adds in registers, and a plain copy. It also has the
 * clock that times each of the library's tasks. */
#include <omp.h>
#include <string.h>

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));
enum { CHAINS = 12 }; /* enough to hide the latency */

/* Returns the floating-point operations that it did. */
double multiply_add(long turns) {
    double operations = 0;
#pragma omp parallel reduction(+ : operations)
    {
        volatile float seed = 1;
        vec sums[CHAINS], a = (vec){0} + seed, b = a * 0.5f;
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = a * seed * (float)chain;
        for (long turn = 0; turn < turns; turn++)
#pragma GCC unroll 12
            for (int chain = 0; chain < CHAINS; chain++)
                sums[chain] = sums[chain] * b + a;
        for (int chain = 0; chain < CHAINS; chain++)
            for (int lane = 0; lane < VECTOR_BYTES / 4; lane++)
                seed = sums[chain][lane];
        operations += 2.0 * turns * CHAINS * VECTOR_BYTES / 4;
    }
    return operations;
}

void copy(char *to, const char *from, long size) {
#pragma omp parallel
    {
        long start = size * omp_get_thread_num() / omp_get_num_threads();
        long end = size * (omp_get_thread_num() + 1) / omp_get_num_threads();
        memcpy(to + start, from + start, end - start);
    }
}

/* For gradops_private_watch_tasks: each note is a loop's threads, and the time. */
static double (*notes)[2];
static int noted, room;

void start_notes(double (*memory)[2], int count) { notes = memory, noted = 0, room = count; }

int count_notes(void) { return noted; }

void note_task(int threads) {
    if (noted < room)
        notes[noted][0] = threads, notes[noted++][1] = omp_get_wtime();
}
