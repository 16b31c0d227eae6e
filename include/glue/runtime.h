/* What Cython cannot say: thread-local storage, variadic functions, CPU features, and code that
 * runs when the library loads. */
#ifndef GRADOPS_RUNTIME_H
#define GRADOPS_RUNTIME_H

#include "../kernels/kernels.h"

/* Sets this thread's message and returns `status`. */
int fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef struct {
    char *name;
    const Kernels *singles, *doubles;
} InstructionSet;

/* This CPU's instruction sets, the best last, then NULL. */
const InstructionSet *instruction_set_at(int index);

#endif
