/* Each instruction set: its two kernel tables and its tuning record. tuning.h has the units. */
#include "kernels.h"

enum { KIB = 1024 };

/* The costs were fitted on Zen 4, but for fetched_byte, which is set by hand.
 * NEON has never been timed, and borrows the baseline's. */
#define NARROW_COSTS                                                                               \
    {.multiply_add = 1.35,                                                                         \
     .load = 0.4,                                                                                  \
     .shifted_load = 1.27,                                                                         \
     .dot = 3.03,                                                                                  \
     .latency = 3.29,                                                                              \
     .tile = 84.4,                                                                                 \
     .copied_byte = 0.173,                                                                         \
     .transposed_byte = 0.231,                                                                     \
     .lone_element = 1,                                                                            \
     .chunk = 3.54e+03,                                                                            \
     .scattered_run = 11.5,                                                                        \
     .scattered_byte = 0.029,                                                                      \
     .point_product = 1.19,                                                                        \
     .point_vector = 3.91,                                                                         \
     .butterfly = 1,                                                                               \
     .stencil_pass = 30,                                                                           \
     .stencil_row = 2.64,                                                                          \
     .streamed_byte = 0.142,                                                                       \
     .fetched_byte = 0.2}

#if defined(__x86_64__)
extern const Kernels baseline_4, baseline_8, avx2_4, avx2_8, avx512_4, avx512_8;

InstructionSet instruction_sets[] = {
    {"baseline", &baseline_4, &baseline_8, {NARROW_COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
    {"avx2",
     &avx2_4,
     &avx2_8,
     {{.multiply_add = 0.613,
       .load = 0.4,
       .shifted_load = 1.05,
       .dot = 3.33,
       .latency = 6.87,
       .tile = 48.1,
       .copied_byte = 0.172,
       .transposed_byte = 0.19,
       .lone_element = 1.1,
       .chunk = 3.96e+03,
       .scattered_run = 12,
       .scattered_byte = 0.014,
       .point_product = 1.06,
       .point_vector = 4.33,
       .butterfly = 0.73,
       .stencil_pass = 21.3,
       .stencil_row = 4.2,
       .streamed_byte = 0.073,
       .fetched_byte = 0.2},
      {8 * KIB, 128 * KIB, 256 * KIB}}},
    {"avx512",
     &avx512_4,
     &avx512_8,
     {{.multiply_add = 0.903,
       .load = 0.5,
       .shifted_load = 1.88,
       .dot = 3.28,
       .latency = 9.77,
       .tile = 123,
       .copied_byte = 0.166,
       .transposed_byte = 0.25,
       .lone_element = 1.34,
       .chunk = 2.73e+03,
       .scattered_run = 12.8,
       .scattered_byte = 0.0227,
       .point_product = 0.995,
       .point_vector = 7.73,
       .butterfly = 1.16,
       .stencil_pass = 32.8,
       .stencil_row = 3.22,
       .streamed_byte = 0.0681,
       .fetched_byte = 0.2},
      {8 * KIB, 128 * KIB, 256 * KIB}}},
};
#else
extern const Kernels neon_4, neon_8;

InstructionSet instruction_sets[] = {
    {"neon", &neon_4, &neon_8, {NARROW_COSTS, {8 * KIB, 128 * KIB, 256 * KIB}}},
};
#endif
