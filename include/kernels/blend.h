/* The leaves of the resampler. A row that is no multiple of the vector ends with a vector that
 * overlaps the one before. */
#ifndef GRADOPS_BLEND_H
#define GRADOPS_BLEND_H

#include "move.h"
#include "rows.h"

INLINE void blend_vectors(char *to, const char *from, int64_t stride, const real *weights,
                          int64_t count, real divisor, int vectors) {
    vec sums[4];
    FOR_UNROLLED (v, vectors)
        sums[v] = settled(weights[0] * load(from + v * VECTOR_BYTES));
    for (int64_t term = 1; term < count; term++)
        FOR_UNROLLED (v, vectors)
            sums[v] += weights[term] * load(from + term * stride + v * VECTOR_BYTES);
    if (divisor != 1)
        FOR_UNROLLED (v, vectors)
            sums[v] /= divisor;
    FOR_UNROLLED (v, vectors)
        store(to + v * VECTOR_BYTES, sums[v]);
}

INLINE void blend_row(char *restrict to, const char *from, int64_t stride,
                      const real *restrict weights, int64_t count, real divisor, int64_t size) {
    int64_t at = 0;
    for (; at + 4 * VECTOR_BYTES <= size; at += 4 * VECTOR_BYTES)
        blend_vectors(to + at, from + at, stride, weights, count, divisor, 4);
    for (; at < size; at += VECTOR_BYTES) {
        at = at < size - VECTOR_BYTES ? at : size - VECTOR_BYTES;
        blend_vectors(to + at, from + at, stride, weights, count, divisor, 1);
    }
}

INLINE void blend_singly(char *to, const char *from, int64_t stride, const real *weights,
                         int64_t count, real divisor, int64_t size) {
    for (int64_t at = 0; at < size; at += REAL_BYTES) {
        real sum = weights[0] * *(const real *)(from + at);
        for (int64_t term = 1; term < count; term++)
            sum += weights[term] * *(const real *)(from + term * stride + at);
        *(real *)(to + at) = divisor != 1 ? sum / divisor : sum;
    }
}

static __attribute__((noinline)) void blend_nonzero(char *to, const char *from, int64_t stride,
                                                    const real *weights, int64_t count,
                                                    int64_t size) {
    memset(to, 0, size);
    for (int64_t term = 0; term < count; term++)
        if (weights[term] != 0)
            add_scaled((real *)to, (const real *)(from + term * stride), weights[term],
                       size / REAL_BYTES);
}

static void blend_rows(const Move *given, const Window *windows, const char *all_weights,
                       double divisor) {
    Move m = *given;
    int64_t size = m.shape[2] * REAL_BYTES, stride = m.from_.strides[1];
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            Window window = windows[row];
            char *to = row_of(&m.to, plane, row);
            const char *from = row_of(&m.from_, plane, window.first);
            const real *weights = (const real *)all_weights + window.weights;
            if (window.count == 0 || window.has_zeros) /* a mean has none, so nothing divides */
                blend_nonzero(to, from, stride, weights, window.count, size);
            else if (size < VECTOR_BYTES)
                blend_singly(to, from, stride, weights, window.count, (real)divisor, size);
            else if (window.count == 1)
                blend_row(to, from, stride, weights, 1, (real)divisor, size);
            else if (window.count == 2)
                blend_row(to, from, stride, weights, 2, (real)divisor, size);
            else
                blend_row(to, from, stride, weights, window.count, (real)divisor, size);
        }
}

static void divide_rows(const Move *given) {
    Move m = *given;
    int64_t step = m.from_.strides[2];
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            real *to = (real *)row_of(&m.to, plane, row);
            const char *from = row_of(&m.from_, plane, row);
            int64_t at = 0;
            for (; at + LANES <= m.shape[2]; at += LANES)
                *(unaligned_vec *)(to + at) /= step ? load(from + at * step) : broadcast(from);
            for (; at < m.shape[2]; at++)
                to[at] /= *(const real *)(from + at * step);
        }
}

#endif
