/* What is done to a block's finished sums. */
#ifndef GRADOPS_SUMS_H
#define GRADOPS_SUMS_H

#include "activations.h"
#include "epilogue.h"
#include "move.h"

static void add(char *sums, const char *more, int64_t count) {
    int64_t at = 0;
    for (; at + VECTOR_BYTES <= count * REAL_BYTES; at += VECTOR_BYTES)
        store(sums + at, load(sums + at) + load(more + at));
    for (; at < count * REAL_BYTES; at += REAL_BYTES)
        *(real *)(sums + at) += *(const real *)(more + at);
}

INLINE void finish_vector(const Finish *f, char *to, const char *sums, const char *addend,
                          vec repeated, const Mask *lanes, int activation) {
    vec value =
        (real)f->sign * load_some(sums, lanes) + (addend ? load_some(addend, lanes) : repeated);
    value = f->bounds && !activation ? clip(value, f->bounds)
                                     : activate(value, activation, (real)f->slope);
    lanes ? store_lanes(to, *lanes, value) : store(to, value);
}

INLINE void finish_with(Finish f, int activation) {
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
                finish_vector(&f, to + at, sums + at, varies ? addend + at : NULL, repeated, NULL,
                              activation);
            if (f.shape[2] % LANES)
                finish_vector(&f, to + whole, sums + whole, varies ? addend + whole : NULL,
                              repeated, &rest, activation);
        }
}

static void finish(const Finish *f) {
    FOR_UNROLLED (activation, GRADOPS_LEAKY_RELU + 1)
        if (f->activation == activation)
            finish_with(*f, activation);
}

/* Without their signs, the bits of reals compare as the reals do, with NaN above infinity. */
static double find_largest(const Move *m) {
    lane_integers largest = {0};
    for (int64_t plane = 0; plane < m->shape[0]; plane++)
        for (int64_t row = 0; row < m->shape[1]; row++) {
            const char *values = row_of(&m->to, plane, row);
            int64_t step = m->shape[2] < LANES ? 1 : LANES;
            FOR_OVERLAPPING (at, m->shape[2], step) {
                const char *from = values + at * REAL_BYTES;
                vec value = step == 1 ? broadcast_bits(from) : load(from);
                lane_integers bits = (lane_integers)((Lanes)value << 1 >> 1);
                largest = (lane_integers)either(bits > largest, (vec)bits, (vec)largest);
            }
        }
    FOR_UNROLLED (lane, LANES)
        largest[0] = largest[lane] > largest[0] ? largest[lane] : largest[0];
    return ((vec)largest)[0];
}

#endif
