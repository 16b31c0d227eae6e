/* The nine sums of a 3x3 stencil, with neighbouring positions of a row in the lanes.
 *
 * A pass goes down one vector of columns. Each source row is loaded once, at three shifts, and
 * meets the last three filter rows, which stay in registers. Lanes that lie outside a row sum
 * whatever is there, and are dropped at the end of the pass. */
#ifndef GRADOPS_STENCIL_H
#define GRADOPS_STENCIL_H

#include "kernels.h"
#include "vector.h"

INLINE lane_integers lanes_between(int64_t first, int64_t end) {
    lane_integers lanes = {0};
    FOR_UNROLLED (lane, LANES)
        lanes[lane] = lane;
    return (lanes >= (lane_integer)first) & (lanes < (lane_integer)end);
}

INLINE vec keep(vec value, lane_integers mask) { return (vec)((lane_integers)value & mask); }

INLINE void stencil_pass(const StencilSums *s, int64_t plane, int64_t column,
                         const lane_integers *inside, lane_integers wanted) {
    const char *source = s->source + plane * s->source_strides[0] + column * REAL_BYTES;
    const char *filter = s->filter + plane * s->filter_strides[0] + column * REAL_BYTES;
    /* The passes over a plane prefetch a later one in order, a run each. */
    int64_t ahead = s->ahead + column * REAL_BYTES * (s->height - 1);
    int64_t end = s->top + s->rows > s->height ? s->top + s->rows : s->height;
    vec sums[STENCIL][STENCIL] = {{{0}}}, weights[STENCIL] = {{0}};
    vec border = {0}; /* the filter times the zeros that are skipped: 0, or NaN */
    for (int64_t row = 0; row < end; row++) {
        __builtin_prefetch(source + ahead + row * VECTOR_BYTES, 0, 2);
        __builtin_prefetch(filter + ahead + row * VECTOR_BYTES, 0, 2);
        weights[2] = weights[1];
        weights[1] = weights[0];
        weights[0] = row < s->height ? load(filter + row * s->filter_strides[1]) : (vec){0};
        border += weights[0] * 0;
        if ((uint64_t)(row - s->top) >= (uint64_t)s->rows)
            continue;
        FOR_UNROLLED (x, STENCIL) {
            vec cells = load(source + row * s->source_strides[1] + x * REAL_BYTES);
            FOR_UNROLLED (y, STENCIL)
                sums[y][x] += cells * weights[y];
        }
    }
    FOR_UNROLLED (y, STENCIL)
        FOR_UNROLLED (x, STENCIL) {
            char *target = s->sums + plane * s->sums_stride + (y * STENCIL + x) * VECTOR_BYTES;
            store(target, load(target) + keep(sums[y][x], inside[x]) + keep(border, wanted));
        }
}

static void sum_stencils(const StencilSums *stencil) {
    StencilSums s = *stencil;
    lane_integers masks[STENCIL_WIDTH / VECTOR_BYTES][STENCIL + 1];
    for (int64_t column = 0; column < s.width; column += LANES) {
        lane_integers *mask = masks[column / LANES];
        mask[STENCIL] = lanes_between(0, s.width - column);
        FOR_UNROLLED (x, STENCIL)
            mask[x] = mask[STENCIL] & lanes_between(s.left - column - x, s.right - column - x);
    }
    for (int64_t plane = 0; plane < s.planes; plane++)
        for (int64_t pass = 0; pass * LANES < s.width; pass++)
            stencil_pass(&s, plane, pass * LANES, masks[pass], masks[pass][STENCIL]);
}

#endif
