/* The weight gradient of a 3x3 filter with a padding of 1, on planes that are read as one run.
 * conv/methods/whole_planes.pyx has the idea. */
#ifndef GRADOPS_WHOLE_PLANES_H
#define GRADOPS_WHOLE_PLANES_H

#include "kernels.h"
#include "masks.h"

static void sum_whole_planes(const WholePlanes *given) {
    WholePlanes w = *given;
    vec sums[3][3] = {0};
    for (int64_t at = 0; at < w.vectors; at++) {
        const char *source = w.source + at * VECTOR_BYTES,
                   *gradient = w.gradient + at * VECTOR_BYTES;
        Mask columns[3], rows[3];
        FOR_UNROLLED (i, 3)
            columns[i] = mask_of(w.masks[6 * at + i]), rows[i] = mask_of(w.masks[6 * at + 3 + i]);
        for (int64_t sample = 0; sample < w.samples; sample++) {
            vec cells[3], positions[3];
            __builtin_prefetch(source + w.ahead);
            __builtin_prefetch(gradient + w.ahead);
            FOR_UNROLLED (i, 3) {
                cells[i] = load_lanes(source + (i - 1) * REAL_BYTES, columns[i]);
                positions[i] = load_lanes(gradient - (i - 1) * w.row_bytes, rows[i]);
            }
            FOR_TILE (y, 3, x, 3)
                sums[y][x] += positions[y] * cells[x];
            source += w.source_stride, gradient += w.gradient_stride;
        }
    }
    /* Only the middle tap has met every position, and a NaN in a gradient has to show in all. */
    vec spoiled = sums[1][1] - sums[1][1];
    FOR_TILE (y, 3, x, 3) {
        char *tap = w.taps + (3 * y + x) * VECTOR_BYTES;
        store(tap, load(tap) + (sums[y][x] + spoiled));
    }
}

#endif
