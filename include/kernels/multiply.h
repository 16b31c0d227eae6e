/* The register tiles. Each sums all its terms in registers, in order, and then touches its
 * sums once: that is both the speed and the first level of blocked summation.
 *
 * Between multiplications a tile prefetches, evenly, the lines that the engine will want
 * next, so that memory and arithmetic overlap. A lanewise tile is over too soon for that. */
#ifndef GRADOPS_MULTIPLY_H
#define GRADOPS_MULTIPLY_H

#include "epilogue.h"

/* Rows are limited by the integer registers, which hold one pointer each. A tile of half the
 * width takes more of them, or it would have too few sums to hide the latency. */
enum { TILE_ROWS = 6, TILE_VECTORS = VECTOR_REGISTERS / 8, NARROW_ROWS = 9 };
enum { UNROLLED_TERMS = 4, FRACTION_BITS = 16 };

/* A position in Strip.ahead_offsets, in fixed point. */
typedef struct {
    int64_t at, step;
    int64_t per_turn; /* one, or a multiple of UNROLLED_TERMS for few channels or few rows */
} Cursor;

INLINE Cursor spread_prefetches(const Strip *s, int64_t tiles) {
    int64_t turns = tiles * (s->term_count / UNROLLED_TERMS);
    int64_t per_turn = s->ahead_count <= turns                    ? 1
                       : s->ahead_count <= UNROLLED_TERMS * turns ? UNROLLED_TERMS
                                                                  : 2 * UNROLLED_TERMS;
    turns *= per_turn;
    return (Cursor){0, turns && s->ahead_count ? (s->ahead_count << FRACTION_BITS) / turns : 0,
                    per_turn};
}

INLINE void add_term(vec sums[][TILE_VECTORS], const char *const *sources, int64_t offset,
                     const char *filter, int rows, int vectors, int lanewise) {
    vec columns[TILE_VECTORS];
    FOR_UNROLLED (v, vectors)
        columns[v] = load(filter + v * VECTOR_BYTES);
    FOR_UNROLLED (row, rows) {
        const char *source = sources[row] + offset;
        FOR_UNROLLED (v, vectors)
            sums[row][v] +=
                lanewise ? load(source) * columns[v] : *(const real *)source * columns[v];
    }
}

INLINE char *sums_of(const Strip *s, char *first, int64_t row) {
    return first + (s->targets ? s->targets[row] : row * s->sums_stride);
}

INLINE void multiply_tile(const Strip *s, const char *filter, char *target, Cursor *cursor,
                          int rows, int vectors, int lanewise) {
    vec sums[NARROW_ROWS][TILE_VECTORS];
    const char *sources[NARROW_ROWS];
    int64_t term_stride = s->term_stride;
    FOR_UNROLLED (row, rows) {
        sources[row] = s->source + s->rows[row];
        __asm__("" : "+r"(sources[row])); /* or the compiler adds s->source anew for each term */
        if (!lanewise)
            __builtin_prefetch(sums_of(s, target, row), 1);
        FOR_UNROLLED (v, vectors)
            sums[row][v] = (vec){0};
    }

    const int64_t *term = s->terms, *end = term + s->term_count;
    const int64_t *whole_turns = end - s->term_count % UNROLLED_TERMS;
    int64_t at = cursor->at;
    for (; term != whole_turns; term += UNROLLED_TERMS) {
        FOR_UNROLLED (i, 2 * UNROLLED_TERMS) {
            if (lanewise || ((i == 1 || i == UNROLLED_TERMS) && i == cursor->per_turn))
                break;
            __builtin_prefetch(s->ahead + s->ahead_offsets[at >> FRACTION_BITS], 0, 2);
            at += cursor->step;
        }
        FOR_UNROLLED (i, UNROLLED_TERMS) {
            add_term(sums, sources, term[i], filter, rows, vectors, lanewise);
            filter += term_stride;
        }
    }
    cursor->at = at;
#pragma GCC unroll 1
    for (; term != end; term++, filter += term_stride)
        add_term(sums, sources, *term, filter, rows, vectors, lanewise);

    if (s->unsigned_zeros)
        FOR_TILE (row, rows, v, vectors)
            sums[row][v] += 0;
    char *targets[NARROW_ROWS];
    FOR_UNROLLED (row, rows)
        targets[row] = sums_of(s, target, row);
    Epilogue epilogue = lanewise ? (Epilogue){.overwrite = s->epilogue.overwrite} : s->epilogue;
    if (epilogue.bias)
        epilogue.bias += target - s->sums;
    finish_tile((vec *)sums, TILE_VECTORS, rows, vectors, targets, epilogue, NULL);
}

INLINE void multiply_rows(const Strip *s, int rows) {
    Cursor cursor = spread_prefetches(s, (s->vectors + TILE_VECTORS - 1) / TILE_VECTORS);
    const char *filter = s->filter;
    char *target = s->sums;
    int64_t left = s->vectors;
    for (; rows <= TILE_ROWS && left >= TILE_VECTORS; left -= TILE_VECTORS) {
        multiply_tile(s, filter, target, &cursor, rows, TILE_VECTORS, 0);
        filter += s->panel_stride;
        target += TILE_VECTORS * VECTOR_BYTES;
    }
    if (left == 1)
        multiply_tile(s, filter, target, &cursor, rows, 1, 0);
#if VECTOR_REGISTERS == 32
    if (left == 2)
        multiply_tile(s, filter, target, &cursor, rows, 2, 0);
    if (rows <= TILE_ROWS && left == 3)
        multiply_tile(s, filter, target, &cursor, rows, 3, 0);
#endif
}

/* One function for each row count, so that each gets the registers to itself. */
#define DEFINE_MULTIPLY(rows)                                                                      \
    static void multiply_##rows(const Strip *s) { multiply_rows(s, rows); }
#define DEFINE_LANEWISE(rows)                                                                      \
    static void lanewise_##rows(const Strip *s) {                                                  \
        Cursor cursor = {0};                                                                       \
        multiply_tile(s, s->filter, s->sums, &cursor, rows, 1, 1);                                 \
    }
#define EACH_HEIGHT(DO) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9)
EACH_HEIGHT(DEFINE_MULTIPLY)
EACH_HEIGHT(DEFINE_LANEWISE)

#define BOTH_KINDS(rows) {multiply_##rows, lanewise_##rows},
static void (*const by_height[NARROW_ROWS][2])(const Strip *) = {EACH_HEIGHT(BOTH_KINDS)};

static void multiply(const Strip *s) { by_height[s->row_count - 1][0](s); }
static void multiply_lanewise(const Strip *s) { by_height[s->row_count - 1][1](s); }

#endif
