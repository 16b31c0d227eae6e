/* What is done to a block's finished sums. */
#ifndef GRADOPS_SUMS_H
#define GRADOPS_SUMS_H

#include "move.h"

static void add(char *sums, const char *more, int64_t count, int sign) {
    int64_t at = 0;
    for (; at + VECTOR_BYTES <= count * REAL_BYTES; at += VECTOR_BYTES)
        store(sums + at, (real)sign * load(sums + at) + load(more + at));
    for (; at < count * REAL_BYTES; at += REAL_BYTES)
        *(real *)(sums + at) = (real)sign * *(real *)(sums + at) + *(const real *)(more + at);
}

static int is_within(const Move *m, double limit) {
    real most = (real)limit;
    lane_integers within = ~(lane_integers){0};
    for (int64_t plane = 0; plane < m->shape[0]; plane++)
        for (int64_t row = 0; row < m->shape[1]; row++) {
            const real *values = (const real *)row_of(&m->to, plane, row);
            for (int64_t at = 0; m->shape[2] < LANES && at < m->shape[2]; at++)
                if (!(__builtin_fabs(values[at]) <= most))
                    return 0;
            FOR_OVERLAPPING (at, m->shape[2] < LANES ? 0 : m->shape[2], LANES) {
                vec value = load((const char *)(values + at));
                within &= (value <= most) & (value >= -most);
            }
        }
    FOR_UNROLLED (lane, LANES)
        if (!within[lane])
            return 0;
    return 1;
}

#endif
