/* The lanewise tile for groups of 2, 4 or 8 channels that lie side by side in a vector.
 *
 * A lane is one column of one group. It needs one channel of its own group, so the vector that
 * holds the source's channels is shuffled. Which channel it is shows in the low bits of its offset.
 */
#ifndef GRADOPS_NARROW_GROUPS_H
#define GRADOPS_NARROW_GROUPS_H

#include "multiply.h"

INLINE vec pick_lanes(vec value, lane_integers lanes) {
#if REAL_BYTES == 4 && VECTOR_BYTES == 64 && defined(__AVX512F__)
    return _mm512_permutexvar_ps((__m512i)lanes, value);
#elif REAL_BYTES == 4 && VECTOR_BYTES == 32
    return _mm256_permutevar8x32_ps(value, (__m256i)lanes);
#else
    vec picked = {0};
    FOR_UNROLLED (lane, LANES)
        picked[lane] = value[lanes[lane]];
    return picked;
#endif
}

INLINE void narrow_tile(const Strip *s, int rows, int rows_pick) {
    int64_t low = s->group_width * REAL_BYTES - 1;
    lane_integers firsts = lane_numbers() & -s->group_width, picks[NARROW_ROWS];
    const char *sources[NARROW_ROWS], *filter = s->filter;
    vec sums[NARROW_ROWS];
    FOR_UNROLLED (row, rows) {
        sources[row] = s->source + (s->rows[row] & ~low);
        __asm__("" : "+r"(sources[row]));
        picks[row] = firsts + (lane_integer)((s->rows[row] & low) / REAL_BYTES);
        sums[row] = (vec){0};
    }
    for (const int64_t *term = s->terms, *end = term + s->term_count; term != end; term++) {
        lane_integers pick = firsts + (lane_integer)((*term & low) / REAL_BYTES);
        vec columns = load(filter);
        FOR_UNROLLED (row, rows)
            sums[row] +=
                pick_lanes(load(sources[row] + (*term & ~low)), rows_pick ? picks[row] : pick) *
                columns;
        filter += s->term_stride;
    }
    store_lanewise(s, sums, rows);
}

/* Two groups that fill a wide vector are faster as its two halves, which need no shuffle. */
INLINE void halves_tile(const Strip *s, int rows) {
    typedef real half __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
    const char *sources[NARROW_ROWS], *filter = s->filter;
    half sums[NARROW_ROWS][2];
    FOR_TILE (row, rows, h, 2) {
        sources[row] = s->source + s->rows[row];
        __asm__("" : "+r"(sources[row]));
        sums[row][h] = (half){0};
    }
    for (const int64_t *term = s->terms, *end = term + s->term_count; term != end; term++) {
        FOR_TILE (row, rows, h, 2)
            sums[row][h] +=
                ((const real *)(sources[row] + *term))[h * LANES / 2] * ((const half *)filter)[h];
        filter += s->term_stride;
    }
    FOR_TILE (row, rows, h, 2) {
        half *to = (half *)(s->sums + row * s->sums_stride) + h;
        if (!s->epilogue.overwrite)
            sums[row][h] += *to;
        *to = sums[row][h];
    }
}

static void multiply_narrow_groups(const Strip *s) {
    if (VECTOR_BYTES == 64 && 2 * s->group_width == LANES) {
        FOR_UNROLLED (height, NARROW_ROWS)
            if (s->row_count == height + 1)
                halves_tile(s, height + 1);
        return;
    }
    FOR_TILE (height, NARROW_ROWS, rows_pick, 2)
        if (s->row_count == height + 1 && s->rows_are_channels == rows_pick)
            narrow_tile(s, height + 1, rows_pick);
}

#endif
