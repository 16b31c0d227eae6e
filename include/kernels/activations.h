/* The activations of a prepared layer, other than its clip. */
#ifndef GRADOPS_ACTIVATIONS_H
#define GRADOPS_ACTIVATIONS_H

#include "masks.h"

/* Returns 1 + exp(-x). It splits -x into n * log(2) + r, where r is small enough for a short Taylor
 * series, and n becomes the exponent's bits. Past the largest real it gives infinity. */
INLINE vec one_plus_decay(vec x) {
    enum { IS_FLOAT = REAL_BYTES == 4, DEGREE = IS_FLOAT ? 6 : 13, DIGITS = IS_FLOAT ? 23 : 52 };
    static const real bounds[] = {IS_FLOAT ? -89 : -710, 40};
    static const real factorials[] = {
        1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
    /* Adding it rounds to a whole number, and leaves that in the low bits with its bias. */
    const real rounder = (real)(3LL << (DIGITS - 1)) + (IS_FLOAT ? 127 : 1023);
    x = clip(x, (const char *)bounds);
    vec rounded = rounder - x * (real)1.4426950408889634, n = rounded - rounder;
    /* The first part of log(2) has so few bits that its product is exact. */
    vec r = (n * (real)-0.693359375 - x) + n * (real)2.1219444005469058e-4;
    vec series = (vec){0} + 1 / factorials[DEGREE];
    FOR_UNROLLED (term, DEGREE)
        series = series * r + 1 / factorials[DEGREE - 1 - term];
    return series * (vec)((Lanes)rounded << DIGITS) + 1;
}

INLINE vec activate(vec x, int kind, real slope) {
    static const real ramp[] = {0, 6};
    if (kind == GRADOPS_SILU)
        return x / one_plus_decay(x);
    if (kind == GRADOPS_HARDSWISH)
        return x * (clip(x + 3, (const char *)ramp) * (real)(1.0 / 6));
    return kind == GRADOPS_LEAKY_RELU ? either(x > 0, x, x * slope) : x;
}

#endif
