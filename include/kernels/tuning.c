/* Each instruction set: its two kernel tables and its tuning record. tuning.h has the units. */
#include "kernels.h"

enum { KIB = 1024 };
#define COSTS {0.5, 0.5, 1, 6, 4, 30, 0.036, 0.09, 1.3, 3000, 5, 0.05, 1.1, 4.5, 15, 6}

#if defined(__x86_64__)
extern const Kernels baseline_4, baseline_8, avx2_4, avx2_8, avx512_4, avx512_8;

InstructionSet instruction_sets[] = {
    {"baseline", &baseline_4, &baseline_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
    {"avx2", &avx2_4, &avx2_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
    {"avx512",
     &avx512_4,
     &avx512_8,
     {{.multiply_add = 0.916,
       .load = 0.5,
       .shifted_load = 1.7,
       .dot = 3.73,
       .latency = 6.72,
       .tile = 109,
       .copied_byte = 0.133,
       .transposed_byte = 0.254,
       .lone_element = 1.39,
       .chunk = 2.47e+03,
       .scattered_run = 12.4,
       .scattered_byte = 0.0138,
       .point_product = 0.988,
       .point_vector = 6.53,
       .stencil_pass = 11.2,
       .stencil_row = 22},
      {8 * KIB, 128 * KIB, 256 * KIB}}},
};
#else
extern const Kernels neon_4, neon_8;

InstructionSet instruction_sets[] = {
    {"neon", &neon_4, &neon_8, {COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
};
#endif
