/* Scalar conversions of the two half types. All round to nearest, ties to even. */
#ifndef GRADOPS_HALF_H
#define GRADOPS_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float widen_bfloat16(uint16_t half) { return float_of((uint32_t)half << 16); }

static inline uint16_t narrow_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)((value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

enum { FLOAT16_REBIAS = (127 - 15) << 23 };

static inline float widen_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7fff;
    uint32_t bits = (magnitude << 13) + FLOAT16_REBIAS;
    if (magnitude >= 0x7c00) /* infinity or NaN */
        bits += FLOAT16_REBIAS;
    if (magnitude < 0x400) /* zero or subnormal */
        bits = bits_of((float)(int32_t)magnitude * 0x1p-24f);
    return float_of(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t narrow_float16(float value) {
    uint32_t magnitude = bits_of(value) & 0x7fffffff;
    uint32_t half = (magnitude - FLOAT16_REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    if (magnitude < bits_of(0x1p-14f)) /* floats just above 0.5 are spaced as subnormals are */
        half = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
    if (magnitude >= bits_of(0x1p16f))
        half = value != value ? 0x7e00 : 0x7c00;
    return (uint16_t)(half | (bits_of(value) >> 16 & 0x8000));
}

/* Rounds to a float with an odd last bit if inexact, so that a second rounding, to a half
 * type, gives what a single one would. */
static inline float narrow_to_odd(double value) {
    float near = (float)value;
    if (near == value || value != value)
        return near;
    return float_of((bits_of(near) - (__builtin_fabs(near) > __builtin_fabs(value))) | 1);
}

#endif
