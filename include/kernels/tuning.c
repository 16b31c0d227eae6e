/* Each instruction set: its two kernel tables and its tuning record. tuning.h has the units. */
#include "kernels.h"

enum { KIB = 1024, L1 = 32 * KIB, L2 = 512 * KIB, L3 = 8 * KIB * KIB };
#define BUDGETS {L1 / 4, 13 * L1 / 16, L2 / 4, L2 / 2, L2, L3 / 4, L3}

/* Each cost, for 16-byte vectors, AVX2 and AVX-512. They were fitted on Zen 4, but for the last
 * two, which are set by hand. NEON has never been timed, and borrows the baseline's. */
#define COSTS(OF, pairs)                                                                           \
    {.multiply_add = OF(1.28, 0.559, 0.887),                                                       \
     .load = OF(0.4, 0.4, 0.5),                                                                    \
     .shifted_load = OF(1.38, 1.15, 1.93),                                                         \
     .dot = OF(2.28, 3.19, 4.83),                                                                  \
     .latency = OF(4.8, 6.05, 9.77),                                                               \
     .tile = OF(52.4, 23.2, 66.5),                                                                 \
     .copied_byte = OF(0.143, 0.107, 0.104),                                                       \
     .transposed_byte = OF(0.655, 0.311, 0.268),                                                   \
     .lone_element = OF(0.854, 0.873, 0.761),                                                      \
     .chunk = OF(3620, 3610, 2920),                                                                \
     .splat_run = OF(8.71, 11.6, 10.4),                                                            \
     .splat_byte = OF(0.242, 0.0438, 0.0408),                                                      \
     .point_product = OF(1.17, 1.11, 1.1),                                                         \
     .point_vector = OF(4.13, 3.47, 5.99),                                                         \
     .butterfly = OF(1.15, 0.856, 1.48),                                                           \
     .stencil_pass = OF(4.92, 3.43, 9.65),                                                         \
     .stencil_row = OF(3.65, 2.22, 0.721),                                                         \
     .streamed_byte = OF(0.0266, 0.0655, 0.0418),                                                  \
     .fetched_byte = 0.2,                                                                          \
     .pair_product = pairs}
#define NARROW(narrow, avx2, avx512) narrow
#define AVX2(narrow, avx2, avx512) avx2
#define AVX512(narrow, avx2, avx512) avx512

extern const Kernels baseline_4, baseline_8, avx2_4, avx2_8, avx512_4, avx512_8, neon_4, neon_8;

InstructionSet instruction_sets[] = {
#if defined(__x86_64__)
    {"baseline", &baseline_4, &baseline_8, 0, {COSTS(NARROW, 8), BUDGETS}},
    {"avx2", &avx2_4, &avx2_8, 0, {COSTS(AVX2, 8), BUDGETS}},
    {"avx512", &avx512_4, &avx512_8, 0, {COSTS(AVX512, 8), BUDGETS}},
    {"avx512_bf16", &avx512_4, &avx512_8, 1, {COSTS(AVX512, 0.8), BUDGETS}},
#else
    {"neon", &neon_4, &neon_8, 0, {COSTS(NARROW, 8), BUDGETS}},
#endif
};
