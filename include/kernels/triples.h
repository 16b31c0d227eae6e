/* Three-point interpolation with channels in the lanes: an index moves a whole cache line. */
#ifndef GRADOPS_TRIPLES_H
#define GRADOPS_TRIPLES_H

#include "kernels.h"
#include "vector.h"

enum { ROW_VECTORS = ROW_BYTES / VECTOR_BYTES, ROW_REALS = ROW_BYTES / REAL_BYTES };

INLINE void prefetch_for(const Triples *t, uint64_t point) {
    enum { POINTS_AHEAD = 12 };
    if (t->next)
        __builtin_prefetch(
            t->next + point % ROW_REALS * t->next_stride + point / ROW_REALS * ROW_BYTES, 0, 2);
    if (t->large && (int64_t)point + POINTS_AHEAD < t->count)
        FOR_UNROLLED (i, 3)
            __builtin_prefetch(t->table + t->rows[3 * (point + POINTS_AHEAD) + i]);
}

static void scatter_triples(const Triples *triples) {
    Triples t = *triples;
    const real *weights = (const real *)t.weights;
    for (int64_t point = 0; point < t.count; point++) {
        prefetch_for(&t, point);
        vec value[ROW_VECTORS];
        FOR_UNROLLED (v, ROW_VECTORS)
            value[v] = load(t.values + point * ROW_BYTES + v * VECTOR_BYTES);
        FOR_UNROLLED (i, 3) {
            char *row = t.table + t.rows[3 * point + i];
            real weight = weights[3 * point + i];
            FOR_UNROLLED (v, ROW_VECTORS)
                store(row + v * VECTOR_BYTES, load(row + v * VECTOR_BYTES) + weight * value[v]);
        }
    }
}

static void gather_triples(const Triples *triples) {
    Triples t = *triples;
    const real *weights = (const real *)t.weights;
    for (int64_t point = 0; point < t.count; point++) {
        vec sum[ROW_VECTORS] = {0};
        FOR_UNROLLED (i, 3) {
            const char *row = t.table + t.rows[3 * point + i];
            FOR_UNROLLED (v, ROW_VECTORS)
                sum[v] += weights[3 * point + i] * load(row + v * VECTOR_BYTES);
        }
        FOR_UNROLLED (v, ROW_VECTORS)
            store(t.values + point * ROW_BYTES + v * VECTOR_BYTES, sum[v]);
    }
}

static void dot_triples(const Triples *triples) {
    Triples t = *triples;
    for (int64_t slot = 0; slot < 3 * t.count; slot++) {
        const char *row = t.table + t.rows[slot], *value = t.values + slot / 3 * ROW_BYTES;
        piece products = {0};
        FOR_UNROLLED (i, ROW_BYTES / 16)
            products += ((const unaligned_piece *)row)[i] * ((const unaligned_piece *)value)[i];
        real sum = 0;
        FOR_UNROLLED (lane, PIECE)
            sum += products[lane];
        ((real *)t.weights)[slot] = sum;
    }
}

#endif
