/* The instruction sets, and one record for each kind of CPU. tuning.h has the fields and units. */
#include "kernels.h"

extern const Kernels baseline_4, baseline_8, avx2_4, avx2_8, avx512_4, avx512_8, neon_4, neon_8;

const InstructionSet instruction_sets[] = {
#if defined(__x86_64__)
    {"baseline", &baseline_4, &baseline_8, 0},
    {"avx2", &avx2_4, &avx2_8, 0},
    {"avx512", &avx512_4, &avx512_8, 0},
    {"avx512_bf16", &avx512_4, &avx512_8, 1},
#else
    {"neon", &neon_4, &neon_8, 0},
#endif
};

/* From a core's first two caches, in KiB, and its share of the third. */
enum { KIB = 1024, L3 = 8 * KIB * KIB };
#define CACHES(l1, l2)                                                                             \
    {l1 * KIB / 4, l1 * KIB * 13 / 16, l2 * KIB / 4, l2 * KIB / 2, 512 * KIB, L3 / 4, L3}

/* clang-format off */
#define ZEN_3_COSTS { \
    .multiply_add = 0.562, .inner_term = 0.58, .load = 0.4, .shifted_load = 1.22, .dot = 6.23, .latency = 6.28, \
    .tile = 27.2, .copied_byte = 0.155, .transposed_byte = 0.364, .lone_element = 1.14, \
    .chunk = 4820, .splat_run = 13.5, .splat_byte = 0.0476, .point_product = 1.19, \
    .point_vector = 5.95, .butterfly = 1.25, .stencil_pass = 13.1, .stencil_row = 6.01, \
    .streamed_byte = 0.111, .fetched_byte = 0.2, .pair_product = 1}

Tuning records[] = {
#if defined(__x86_64__)
    {   /* Fitted on Zen 4, but meant for CPUs without AVX2. */
        .name = "x86", .vector_bytes = 16, .least_amd_family = 0, .is_fitted = 0,
        .bytes = CACHES(32, 512), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 0},
        .cycles = {
            .multiply_add = 1.28, .inner_term = 9, .load = 0.4, .shifted_load = 1.38, .dot = 2.28, .latency = 4.8,
            .tile = 52.4, .copied_byte = 0.143, .transposed_byte = 0.655, .lone_element = 0.854,
            .chunk = 3620, .splat_run = 8.71, .splat_byte = 0.242, .point_product = 1.17,
            .point_vector = 4.13, .butterfly = 1.15, .stencil_pass = 4.92, .stencil_row = 3.65,
            .streamed_byte = 0.0266, .fetched_byte = 0.2, .pair_product = 1},
    },
    {   /* Zen 3's, whose loads and multiply-adds are as wide. The second cache is between the
         * 256 KiB of Intel's older cores and the 1.25 MiB of its newer ones. */
        .name = "intel_avx2", .vector_bytes = 32, .least_amd_family = 0, .is_fitted = 0,
        .bytes = CACHES(32, 512), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 0},
        .cycles = ZEN_3_COSTS,
    },
    {
        .name = "zen3", .vector_bytes = 32, .least_amd_family = 0x17, .is_fitted = 1,
        .bytes = CACHES(32, 512), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 0},
        .cycles = ZEN_3_COSTS,
    },
    {   /* Zen 4's, with Ice Lake's caches, and its tile that is 1.5 times as fast. llvm-mca gives a
         * pair of bfloat16 the time of two multiply-adds. */
        .name = "intel_avx512", .vector_bytes = 64, .least_amd_family = 0, .is_fitted = 0,
        .bytes = CACHES(48, 1280), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 0},
        .cycles = {
            .multiply_add = 0.59, .inner_term = 9, .load = 0.5, .shifted_load = 1.93, .dot = 4.83, .latency = 6.5,
            .tile = 66.5, .copied_byte = 0.104, .transposed_byte = 0.268, .lone_element = 0.761,
            .chunk = 2920, .splat_run = 10.4, .splat_byte = 0.0408, .point_product = 1.1,
            .point_vector = 5.99, .butterfly = 1.48, .stencil_pass = 9.65, .stencil_row = 0.721,
            .streamed_byte = 0.0418, .fetched_byte = 0.2, .pair_product = 1.6},
    },
    {
        .name = "zen4", .vector_bytes = 64, .least_amd_family = 0x19, .is_fitted = 1,
        .bytes = CACHES(32, 1024), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 0},
        .cycles = {
            .multiply_add = 0.887, .inner_term = 0.72, .load = 0.5, .shifted_load = 1.93, .dot = 4.83, .latency = 9.77,
            .tile = 66.5, .copied_byte = 0.104, .transposed_byte = 0.268, .lone_element = 0.761,
            .chunk = 2920, .splat_run = 10.4, .splat_byte = 0.0408, .point_product = 1.1,
            .point_vector = 5.99, .butterfly = 1.48, .stencil_pass = 9.65, .stencil_row = 0.721,
            .streamed_byte = 0.0418, .fetched_byte = 0.2, .pair_product = 0.8},
    },
    {   /* Zen 4's, but a vector of AVX-512 costs what one of AVX2 does there, as the units are
         * twice as wide. */
        .name = "zen5", .vector_bytes = 64, .least_amd_family = 0x1A, .is_fitted = 0,
        .bytes = CACHES(48, 1024), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 1},
        .cycles = {
            .multiply_add = 0.559, .inner_term = 9, .load = 0.4, .shifted_load = 1.15, .dot = 3.19, .latency = 6.05,
            .tile = 66.5, .copied_byte = 0.104, .transposed_byte = 0.268, .lone_element = 0.761,
            .chunk = 2920, .splat_run = 10.4, .splat_byte = 0.0408, .point_product = 1.1,
            .point_vector = 3.47, .butterfly = 0.856, .stencil_pass = 9.65, .stencil_row = 0.721,
            .streamed_byte = 0.0418, .fetched_byte = 0.2, .pair_product = 0.8},
    },
#else
    {   /* Those of 16-byte vectors on Zen 4, with Neoverse N1's caches and its two multiply-adds
         * in a cycle. */
        .name = "arm", .vector_bytes = 16, .least_amd_family = 0, .is_fitted = 0,
        .bytes = CACHES(64, 1024), .tiles = {6, 9}, .peers = {1 << 18, 3 << 20, 0},
        .cycles = {
            .multiply_add = 0.6, .inner_term = 9, .load = 0.5, .shifted_load = 1.38, .dot = 2.28, .latency = 4.8,
            .tile = 52.4, .copied_byte = 0.143, .transposed_byte = 0.655, .lone_element = 0.854,
            .chunk = 3620, .splat_run = 8.71, .splat_byte = 0.242, .point_product = 1.17,
            .point_vector = 4.13, .butterfly = 1.15, .stencil_pass = 4.92, .stencil_row = 3.65,
            .streamed_byte = 0.0266, .fetched_byte = 0.2, .pair_product = 1},
    },
#endif
    {0},
};
/* clang-format on */
