/* Leaves for the loops of pyx/base/scatter.pyx, on rows of `width` reals. */
#ifndef GRADOPS_ROWS_H
#define GRADOPS_ROWS_H

#include "vector.h"

/* to += weight * from */
INLINE void add_scaled(real *to, const real *from, real weight, int64_t width) {
    int64_t at = 0;
#pragma GCC unroll 4
    for (; at + LANES <= width; at += LANES)
        *(unaligned_vec *)(to + at) += weight * *(const unaligned_vec *)(from + at);
    for (; at + PIECE <= width; at += PIECE)
        *(unaligned_piece *)(to + at) += weight * *(const unaligned_piece *)(from + at);
    for (; at < width; at++)
        to[at] += weight * from[at];
}

/* The width is whole pieces. */
INLINE real dot(const real *first, const real *second, int64_t width) {
    piece products = {0};
#pragma GCC unroll 4
    for (int64_t at = 0; at < width; at += PIECE)
        products +=
            *(const unaligned_piece *)(first + at) * *(const unaligned_piece *)(second + at);
    real sum = 0;
    FOR_UNROLLED (lane, PIECE)
        sum += products[lane];
    return sum;
}

#endif
