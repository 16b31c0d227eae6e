/* Each instruction set: its two kernel tables and its tuning record. tuning.h has the units. */
#include "kernels.h"

enum { KIB = 1024 };
#define COSTS {0.5, 0.5, 4, 30, 0.036, 0.09, 1.3, 3000, 1.1, 4.5, 15, 6}

#if defined(__x86_64__)
extern const Kernels baseline_4, baseline_8, avx2_4, avx2_8, avx512_4, avx512_8;

InstructionSet instruction_sets[] = {
    {"baseline", &baseline_4, &baseline_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
    {"avx2", &avx2_4, &avx2_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
    {"avx512", &avx512_4, &avx512_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
};
#else
extern const Kernels neon_4, neon_8;

InstructionSet instruction_sets[] = {
    {"neon", &neon_4, &neon_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
};
#endif
