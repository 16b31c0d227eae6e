/* Dot products. The last vector overlaps the one before, and its repeated lanes are dropped. */
#ifndef GRADOPS_DOTS_H
#define GRADOPS_DOTS_H

#include "kernels.h"
#include "masks.h"

INLINE vec keep(vec value, lane_integers mask) { return (vec)((lane_integers)value & mask); }

INLINE vec filter_at(const Dots *d, int64_t at) {
    return d->repeats ? broadcast(d->filter) : load(d->filter + at);
}

INLINE void dot_rows(const Dots *d, int64_t first, int rows, lane_integers fresh) {
    const int64_t *starts = d->rows + first;
    int64_t last = (d->length - LANES) * REAL_BYTES;
    vec sums[DOT_ROWS];
    FOR_UNROLLED (row, rows)
        sums[row] = keep(load(d->source + starts[row] + last) * filter_at(d, last), fresh);
    for (int64_t at = 0; at < last; at += VECTOR_BYTES)
        FOR_UNROLLED (row, rows)
            sums[row] += load(d->source + starts[row] + at) * filter_at(d, at);
    FOR_UNROLLED (row, rows) {
        piece folded = piece_of(sums[row], 0);
        for (int i = 1; i < PIECES; i++)
            folded += piece_of(sums[row], i);
        real sum = folded[0];
        for (int lane = 1; lane < PIECE; lane++)
            sum += folded[lane];
        ((real *)d->sums)[first + row] += sum;
    }
}

static void add_dots(const Dots *given) {
    Dots d = *given;
    lane_integers fresh = lane_numbers() >= (lane_integer)((LANES - d.length % LANES) % LANES);
    int64_t row = 0;
    for (; d.length >= LANES && row + DOT_ROWS <= d.count; row += DOT_ROWS)
        dot_rows(&d, row, DOT_ROWS, fresh);
    for (; d.length >= LANES && row < d.count; row++)
        dot_rows(&d, row, 1, fresh);
    for (; row < d.count; row++)
        for (int64_t at = 0; at < d.length; at++)
            ((real *)d.sums)[row] += ((const real *)(d.source + d.rows[row]))[at] *
                                     ((const real *)d.filter)[d.repeats ? 0 : at];
}

#endif
