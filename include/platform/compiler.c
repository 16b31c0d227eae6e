/* What Cython cannot say: thread-local storage, variadic functions, CPU features, and code that
 * runs when the library loads. */
#include <stdarg.h>
#include <stdio.h>

#include "../gradops.h"
#include "platform.h"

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

int count_usable_sets(void) {
    unsigned a, b, c = 0, d;
    __builtin_cpu_init();
    __get_cpuid(1, &a, &b, &c, &d);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(c & bit_F16C) ||
        !__builtin_cpu_supports("bmi"))
        return 1;
#ifdef GRADOPS_AVX512_ON_AVX2
    return 3;
#else
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
        return 2;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVX512BF16 ? 4 : 3;
#endif
}

int amd_family(void) {
    unsigned a, b, c, d;
    if (!__builtin_cpu_is("amd") || !__get_cpuid(1, &a, &b, &c, &d))
        return 0;
    return (int)((a >> 8 & 0xf) + (a >> 20 & 0xff));
}
#else
int count_usable_sets(void) { return 1; }
int amd_family(void) { return 0; }
#endif

__attribute__((constructor)) static void start(void) { start_engine(); }
