/* Sets of lanes, for which each instruction set has its own instructions. */
#ifndef GRADOPS_MASKS_H
#define GRADOPS_MASKS_H

#include "vector.h"

#if REAL_BYTES == 4
#define FOR_REALS(intrinsic, suffix) intrinsic##_ps##suffix
#else
#define FOR_REALS(intrinsic, suffix) intrinsic##_pd##suffix
#endif

INLINE lane_integers lane_numbers(void) {
    lane_integers lanes = {0};
    FOR_UNROLLED (lane, LANES)
        lanes[lane] = lane;
    return lanes;
}

INLINE vec either(lane_integers lanes, vec chosen, vec other) {
#if VECTOR_BYTES == 32 /* the compiler does not see that the three operations are this one */
    return FOR_REALS(_mm256_blendv, )(other, chosen, (vec)lanes);
#else
    return (vec)((lanes & (lane_integers)chosen) | (~lanes & (lane_integers)other));
#endif
}

/* Loads and stores under a mask do not touch the other lanes' memory. Loads give zeros there. */
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
typedef uint16_t Mask;
INLINE Mask mask_of(int bits) { return (Mask)bits; }
INLINE vec load_lanes(const char *from, Mask mask) {
    return FOR_REALS(_mm512_maskz_loadu, )(mask, from);
}
INLINE void store_lanes(char *to, Mask mask, vec value) {
    FOR_REALS(_mm512_mask_storeu, )(to, mask, value);
}
#elif VECTOR_BYTES == 32
typedef __m256i Mask;
INLINE Mask mask_of(int bits) { return (Mask)((1 << lane_numbers() & bits) != 0); }
INLINE vec load_lanes(const char *from, Mask mask) {
    return FOR_REALS(_mm256_maskload, )((const real *)from, mask);
}
INLINE void store_lanes(char *to, Mask mask, vec value) {
    if (_mm256_movemask_epi8(mask) == -1) /* a masked store is slow on AMD's CPUs */
        store(to, value);
    else
        FOR_REALS(_mm256_maskstore, )((real *)to, mask, value);
}
#else
typedef int Mask;
INLINE Mask mask_of(int bits) { return bits; }
static __attribute__((noinline)) vec load_singly(const char *from, Mask mask) {
    vec value = {0};
    FOR_UNROLLED (lane, LANES)
        if (mask >> lane & 1)
            value[lane] = ((const real *)from)[lane];
    return value;
}
static __attribute__((noinline)) void store_singly(char *to, Mask mask, vec value) {
    FOR_UNROLLED (lane, LANES)
        if (mask >> lane & 1)
            ((real *)to)[lane] = value[lane];
}
INLINE vec load_lanes(const char *from, Mask mask) {
    return __builtin_expect(mask == (1 << LANES) - 1, 1) ? load(from) : load_singly(from, mask);
}
INLINE void store_lanes(char *to, Mask mask, vec value) {
    if (__builtin_expect(mask == (1 << LANES) - 1, 1))
        store(to, value);
    else
        store_singly(to, mask, value);
}
#endif

/* A bit for each lane where a comparison holds. AVX-512 needs the name of its predicate. */
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define COMPARE(a, comparison, b, predicate) FOR_REALS(_mm512_cmp, _mask)(a, b, predicate)
#else
#define COMPARE(a, comparison, b, predicate) sign_bits((vec)(a comparison b))
INLINE uint64_t sign_bits(vec value) {
#if VECTOR_BYTES == 32
    return (unsigned)FOR_REALS(_mm256_movemask, )(value);
#elif VECTOR_BYTES == 16 && defined(__x86_64__)
    return (unsigned)FOR_REALS(_mm_movemask, )(value);
#else
    uint64_t bits = 0;
    FOR_UNROLLED (lane, LANES)
        bits |= (uint64_t)(((lane_integers)value)[lane] < 0) << lane;
    return bits;
#endif
}
#endif

/* Gives the second if either is NaN. */
INLINE vec larger(vec first, vec second) {
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
    return FOR_REALS(_mm512_max, )(first, second);
#elif VECTOR_BYTES == 32
    return FOR_REALS(_mm256_max, )(first, second);
#else
    return either(first > second, first, second);
#endif
}

/* `bounds` is a low and a high real. A NaN stays. */
INLINE vec clip(vec value, const char *bounds) {
    vec low = broadcast(bounds), high = broadcast(bounds + REAL_BYTES);
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
    return FOR_REALS(_mm512_min, )(high, FOR_REALS(_mm512_max, )(low, value));
#elif VECTOR_BYTES == 32
    return FOR_REALS(_mm256_min, )(high, FOR_REALS(_mm256_max, )(low, value));
#else
    lane_integers below = value<low, above = value> high;
    return (vec)((below & (lane_integers)low) | (above & (lane_integers)high) |
                 (~(below | above) & (lane_integers)value));
#endif
}

INLINE uint64_t nonzero_lanes(vec value) { return COMPARE(value, !=, (vec){0}, _CMP_NEQ_UQ); }
INLINE uint64_t lanes_at_most(vec value, vec bound) {
    return COMPARE(value, <=, bound, _CMP_LE_OQ);
}

#endif
