/* The register tiles whose lanes hold neighbouring results: vectors of the source, at each term's
 * offset, meet single reals of the filter. */
#ifndef GRADOPS_LONG_ROWS_H
#define GRADOPS_LONG_ROWS_H

#include "multiply.h"

/* Few rows take more vectors, to have enough sums to hide the latency. */
INLINE int vectors_for(int rows) {
    int fit = (VECTOR_REGISTERS * 3 / 4) / rows;
    return fit >= POSITION_VECTORS ? POSITION_VECTORS : fit >= 4 ? 4 : 2;
}

INLINE void long_tile(const Strip *r, int64_t first, int64_t at, int rows, int vectors) {
    vec sums[TILE_ROWS][POSITION_VECTORS];
    FOR_TILE (row, rows, v, vectors)
        sums[row][v] = (vec){0};
    const real *filter = (const real *)r->filter + first;
    for (int64_t term = 0; term < r->term_count; term++, filter += r->row_count) {
        const char *source = r->source + at + r->terms[term];
        FOR_UNROLLED (v, vectors) {
            vec cells = settled(load(source + v * VECTOR_BYTES)); /* one load serves every row */
            FOR_UNROLLED (row, rows)
                sums[row][v] += filter[row] * cells;
        }
    }
    FOR_TILE (row, rows, v, vectors) {
        char *target = r->sums + (first + row) * r->sums_stride + at + v * VECTOR_BYTES;
        store(target, r->epilogue.overwrite ? sums[row][v] : sums[row][v] + load(target));
    }
}

INLINE void long_strip(const Strip *r, int64_t first, int64_t at, int rows) {
    int vectors = vectors_for(rows);
#pragma GCC unroll 1
    for (int v = 0; v < POSITION_VECTORS; v += vectors)
        long_tile(r, first, at + v * VECTOR_BYTES, rows, vectors);
}

static void multiply_long_rows(const Strip *given) {
    Strip r = *given;
    int64_t strips = (r.row_count + TILE_ROWS - 1) / TILE_ROWS;
    int64_t least = r.row_count / strips, taller = r.row_count % strips;
    for (int64_t at = 0; at < r.vectors * VECTOR_BYTES; at += POSITION_VECTORS * VECTOR_BYTES)
        for (int64_t strip = 0, first = 0; strip < strips; strip++) {
            int64_t rows = least + (strip < taller);
            FOR_UNROLLED (height, TILE_ROWS)
                if (rows == height + 1)
                    long_strip(&r, first, at, height + 1);
            first += rows;
        }
}

#endif
