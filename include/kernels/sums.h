/* What is done to a block's finished sums. */
#ifndef GRADOPS_SUMS_H
#define GRADOPS_SUMS_H

#include "epilogue.h"
#include "move.h"

static void add(char *sums, const char *more, int64_t count) {
    int64_t at = 0;
    for (; at + VECTOR_BYTES <= count * REAL_BYTES; at += VECTOR_BYTES)
        store(sums + at, load(sums + at) + load(more + at));
    for (; at < count * REAL_BYTES; at += REAL_BYTES)
        *(real *)(sums + at) += *(const real *)(more + at);
}

/* An addend that varies along the row is the epilogue's bias. */
INLINE void finish_vector(const Finish *f, char *to, const char *sums, const char *bias,
                          vec repeated, const Mask *lanes) {
    vec value = (real)f->sign * load_some(sums, lanes) + repeated;
    finish_tile(&value, 1, 1, &to, (Epilogue){bias, 1, f->bounds}, REAL_DTYPE, lanes);
}

static void finish(const Finish *given) {
    Finish f = *given;
    int64_t whole = f.shape[2] / LANES * VECTOR_BYTES;
    Mask rest = mask_of((1 << f.shape[2] % LANES) - 1);
    for (int64_t plane = 0; plane < f.shape[0]; plane++)
        for (int64_t row = 0; row < f.shape[1]; row++) {
            char *to = row_of(&f.to, plane, row);
            const char *sums = row_of(&f.sums, plane, row);
            const char *addend = f.addend.data ? row_of(&f.addend, plane, row) : NULL;
            int varies = addend && f.addend.strides[2];
            vec repeated = addend && !varies ? broadcast(addend) : -(vec){0};
            for (int64_t at = 0; at < whole; at += VECTOR_BYTES)
                finish_vector(&f, to + at, sums + at, varies ? addend + at : NULL, repeated, NULL);
            if (f.shape[2] % LANES)
                finish_vector(&f, to + whole, sums + whole, varies ? addend + whole : NULL,
                              repeated, &rest);
        }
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
