/* Dot products. The last vector overlaps the one before, and its repeated lanes are dropped. */
#ifndef GRADOPS_DOTS_H
#define GRADOPS_DOTS_H

#include "convert.h"
#include "masks.h"

INLINE vec keep(vec value, lane_integers mask) { return (vec)((lane_integers)value & mask); }

INLINE vec filter_at(const Dots *d, int64_t at, vec repeated, int format) {
    return d->repeats ? repeated : load_as(d->filter + at, format);
}

INLINE void dot_rows(const Dots *d, int64_t first, int rows, lane_integers fresh, int format) {
    const int64_t *starts = d->rows + first;
    int64_t last = (d->length - LANES) * step_of(format);
    vec sums[DOT_ROWS], repeated = load_one(d->filter, d->filter_dtype) - (vec){0};
    FOR_UNROLLED (row, rows)
        sums[row] = keep(load_as(d->source + starts[row] + last, format) *
                             filter_at(d, last, repeated, format),
                         fresh);
    for (int64_t at = 0; at < last; at += LANES * step_of(format))
        FOR_UNROLLED (row, rows)
            sums[row] +=
                load_as(d->source + starts[row] + at, format) * filter_at(d, at, repeated, format);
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

INLINE void dot_all_rows(Dots d, int format) {
    lane_integers fresh = lane_numbers() >= (lane_integer)((LANES - d.length % LANES) % LANES);
    int64_t row = 0;
    for (; d.length >= LANES && row + DOT_ROWS <= d.count; row += DOT_ROWS)
        dot_rows(&d, row, DOT_ROWS, fresh, format);
    for (; d.length >= LANES && row < d.count; row++)
        dot_rows(&d, row, 1, fresh, format);
    for (; row < d.count; row++)
        for (int64_t at = 0; at < d.length * step_of(format); at += step_of(format))
            ((real *)d.sums)[row] += load_one(d.source + d.rows[row] + at, format) *
                                     load_one(d.filter + (d.repeats ? 0 : at), d.filter_dtype);
}

static void add_dots(const Dots *d) {
    if (REAL_BYTES == 4 && d->dtype == GRADOPS_BFLOAT16)
        dot_all_rows(*d, GRADOPS_BFLOAT16);
    else if (REAL_BYTES == 4 && d->dtype == GRADOPS_FLOAT16)
        dot_all_rows(*d, GRADOPS_FLOAT16);
    else
        dot_all_rows(*d, REAL_DTYPE);
}

#endif
