/* The leaves of conv/mending.pyx, which finds and redoes the results that noise may have ruined. */
#ifndef GRADOPS_DOUBTS_H
#define GRADOPS_DOUBTS_H

#include <float.h>

#include "dots.h"
#include "epilogue.h"
#include "move.h"

/* Below this a square loses its bits, so such a result is doubted whatever its power. */
static const real LEAST_SQUARE = REAL_BYTES == 4 ? FLT_MIN : DBL_MIN;
static const real LARGEST = REAL_BYTES == 4 ? FLT_MAX : DBL_MAX;

INLINE uint64_t lanes_in_doubt(vec result, vec power, real share) {
    uint64_t is_large = lanes_at_most(share * power + (share ? LEAST_SQUARE : 0), result * result);
    return ~is_large & (nonzero_lanes(power) | nonzero_lanes(result));
}

static int64_t find_doubts(Doubts *d, int64_t lane) {
    real shares[MOST_TEETH];
    for (int64_t at = 0; at < d->count; at++)
        shares[at] = (real)d->shares[at];
    for (; lane < d->lanes; lane += LANES) {
        const char *results = d->results + lane * REAL_BYTES;
        int is_whole = lane + LANES <= d->lanes;
        uint64_t exists = (1 << (is_whole ? LANES : d->lanes - lane)) - 1;
        vec power = d->power_stride ? load(d->powers + lane * REAL_BYTES) : broadcast(d->powers);
        uint64_t spoiled = exists & ~lanes_at_most(power, LARGEST - (vec){0});
        if (is_whole && !spoiled) { /* most vectors have no doubt, and this shows it quickly */
            lane_integers are_large = ~(lane_integers){0};
            vec padded = power + LEAST_SQUARE / (shares[0] ? shares[0] : 1) * 8;
            for (int64_t at = 0; at < d->count; at++) {
                vec result = load(results + d->offsets[at]);
                are_large &= result * result >= shares[at] * padded;
            }
            if (nonzero_lanes((vec)are_large) == exists)
                continue;
        }
        d->marked = 0;
        for (int64_t at = 0; at < d->count; at++) {
            vec result = load_lanes(results + d->offsets[at], mask_of((int)exists));
            d->marks[at] = spoiled ? exists : exists & lanes_in_doubt(result, power, shares[at]);
            d->marked += __builtin_popcount(d->marks[at]);
        }
        if (d->marked)
            return lane;
    }
    return d->lanes;
}

INLINE double sum_adjacent_products(Move m, int format) {
    lane_integers fresh = lane_numbers() >= (lane_integer)((LANES - m.shape[2] % LANES) % LANES);
    int64_t last = (m.shape[2] - LANES) * step_of(format);
    vec total = {0};
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            const char *a = row_of(&m.to, plane, row), *b = row_of(&m.from_, plane, row);
            vec sum = keep(load_as(a + last, format) * load_as(b + last, format), fresh);
            for (int64_t at = 0; at < last; at += LANES * step_of(format))
                sum += load_as(a + at, format) * load_as(b + at, format);
            total += sum;
        }
    return sum_of_piece(fold_to_piece(total));
}

INLINE real product_at(const Move *m, const char *a, const char *b, int64_t at, int format) {
    return load_one(a + at * m->to.strides[2], format) *
           load_one(b + at * m->from_.strides[2], format);
}

/* A plane is one channel's taps, whose chain of sums overlaps those of the next planes. */
INLINE double sum_small_planes(Move m, int64_t rows, int64_t columns, int format) {
    enum { PLANES_AHEAD = 12 };
    double total = 0;
    for (int64_t plane = 0; plane < m.shape[0]; plane++) {
        real sum = 0;
        __builtin_prefetch(row_of(&m.from_, plane + PLANES_AHEAD, rows / 2));
        FOR_UNROLLED (row, rows)
            __builtin_prefetch(row_of(&m.to, plane + PLANES_AHEAD, row));
        FOR_UNROLLED (row, rows)
            FOR_UNROLLED (at, columns)
                sum += product_at(&m, row_of(&m.to, plane, row), row_of(&m.from_, plane, row), at,
                                  format);
        total += sum;
    }
    return total;
}

INLINE double sum_products_as(Move m, int format) {
    int64_t a_step = m.to.strides[2], b_step = m.from_.strides[2];
    if (a_step == step_of(format) && b_step == a_step && m.shape[2] >= LANES)
        return sum_adjacent_products(m, format);
    FOR_TILE (rows, 3, columns, 2)
        if (m.shape[1] == rows + 1 && m.shape[2] == columns + 2)
            return sum_small_planes(m, rows + 1, columns + 2, format);
    double total = 0;
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            const char *a = row_of(&m.to, plane, row), *b = row_of(&m.from_, plane, row);
            real sums[2] = {0};
            int64_t left = m.shape[2];
            for (; left >= 2; left -= 2, a += 2 * a_step, b += 2 * b_step)
                FOR_UNROLLED (i, 2)
                    sums[i] += product_at(&m, a, b, i, format);
            if (left)
                sums[0] += product_at(&m, a, b, 0, format);
            total += sums[0] + sums[1];
        }
    return total;
}

static double sum_products(const Move *m) {
    if (REAL_BYTES == 4 && m->to.dtype == GRADOPS_BFLOAT16)
        return sum_products_as(*m, GRADOPS_BFLOAT16);
    if (REAL_BYTES == 4 && m->to.dtype == GRADOPS_FLOAT16)
        return sum_products_as(*m, GRADOPS_FLOAT16);
    return sum_products_as(*m, REAL_DTYPE);
}

static void replace_nans(const Move *given) {
    Move m = *given;
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            real *to = (real *)row_of(&m.to, plane, row);
            const real *from = (const real *)row_of(&m.from_, plane, row);
            int64_t at = 0;
            for (; at + LANES <= m.shape[2]; at += LANES) {
                vec old = load((char *)(to + at));
                store((char *)(to + at), either(old != old, load((const char *)(from + at)), old));
            }
            for (; at < m.shape[2]; at++)
                to[at] = to[at] != to[at] ? from[at] : to[at];
        }
}

#endif
