#include "runtime.h"

#include <stdarg.h>
#include <stdio.h>

#include "../gradops.h"

static _Thread_local char message[768];

int fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

const char *gradops_last_error(void) { return message; }

#if defined(__x86_64__)
#include <cpuid.h>

extern const Kernels baseline_4, baseline_8, avx2_4, avx2_8, avx512_4, avx512_8;
static const InstructionSet sets[] = {{"baseline", &baseline_4, &baseline_8},
                                      {"avx2", &avx2_4, &avx2_8},
                                      {"avx512", &avx512_4, &avx512_8}};

static int count_usable_sets(void) {
    unsigned a, b, c = 0, d;
    __builtin_cpu_init();
    __get_cpuid(1, &a, &b, &c, &d);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(c & bit_F16C))
        return 1;
#ifdef GRADOPS_AVX512_ON_AVX2
    return 3;
#else
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                   __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")
               ? 3
               : 2;
#endif
}
#else
extern const Kernels neon_4, neon_8;
static const InstructionSet sets[] = {{"neon", &neon_4, &neon_8}};

static int count_usable_sets(void) { return 1; }
#endif

static int usable_sets;

const InstructionSet *instruction_set_at(int index) {
    return index >= 0 && index < usable_sets ? &sets[index] : NULL;
}

void choose_instruction_set(void); /* pyx/base/isa.pyx */
void read_cpu_quota(void);         /* pyx/base/threads.pyx */

__attribute__((constructor)) static void start(void) {
    usable_sets = count_usable_sets();
    choose_instruction_set();
    read_cpu_quota();
}
