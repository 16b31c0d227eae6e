/* Leaves for the loops of pyx/scatter/rows.pyx, on rows of `width` reals. */
#ifndef GRADOPS_ROWS_H
#define GRADOPS_ROWS_H

#include "convert.h"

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

/* to += from, which has this dtype. Meanwhile it prefetches as much from `next` on. */
INLINE void add_stored(real *to, const char *from, const char *next, int dtype, int64_t width) {
    int64_t at = 0, size = step_of(dtype);
    for (; at + LANES <= width; at += LANES) {
        __builtin_prefetch(next + at * size);
        *(unaligned_vec *)(to + at) += load_as(from + at * size, dtype);
    }
    __builtin_prefetch(next + width * size - 1);
    if (at < width)
        __builtin_prefetch(next + at * size);
    for (; at + PIECE <= width; at += PIECE)
        *(unaligned_piece *)(to + at) += load_piece(from + at * size, dtype);
    for (; at < width; at++)
        to[at] += load_one(from + at * size, dtype);
}

INLINE void add_repeated(real *to, const char *from, int dtype, int64_t width) {
    real value = load_one(from, dtype);
    for (int64_t at = 0; at < width; at++)
        to[at] += value;
}

/* to += weight * (high - low) */
INLINE void add_rise(real *to, const real *low, const real *high, real weight, int64_t width) {
    int64_t at = 0;
#pragma GCC unroll 4
    for (; at + LANES <= width; at += LANES)
        *(unaligned_vec *)(to + at) +=
            weight * (*(const unaligned_vec *)(high + at) - *(const unaligned_vec *)(low + at));
    for (; at + PIECE <= width; at += PIECE)
        *(unaligned_piece *)(to + at) +=
            weight * (*(const unaligned_piece *)(high + at) - *(const unaligned_piece *)(low + at));
    for (; at < width; at++)
        to[at] += weight * (high[at] - low[at]);
}

INLINE real dot(const real *first, const real *second, int64_t width) {
    vec wide = {0};
    int64_t at = 0;
#pragma GCC unroll 4
    for (; at + LANES <= width; at += LANES)
        wide += *(const unaligned_vec *)(first + at) * *(const unaligned_vec *)(second + at);
    piece products = fold_to_piece(wide);
    for (; at + PIECE <= width; at += PIECE)
        products +=
            *(const unaligned_piece *)(first + at) * *(const unaligned_piece *)(second + at);
    real sum = at ? sum_of_piece(products) : 0;
    for (; at < width; at++)
        sum += first[at] * second[at];
    return sum;
}

#endif
