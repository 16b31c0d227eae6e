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

/* What a source element is: a real, a vector, or two bfloat16 terms for either kernel of pairs. */
enum { REALS, LANEWISE, PAIRS, DOTTED_PAIRS };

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

INLINE vec add_pairs(vec sum, vec source, vec filter, int kind) {
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
    if (kind == DOTTED_PAIRS) { /* as assembly, it needs no flag and so no table of its own */
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(source), "v"(filter));
        return sum;
    }
#endif
    sum += (vec)((Lanes)source >> 16 << 16) * (vec)((Lanes)filter >> 16 << 16);
    return (void)kind, sum + (vec)((Lanes)source << 16) * (vec)((Lanes)filter << 16);
}

INLINE void add_term(vec *sums, const char *const *sources, int64_t offset, const char *filter,
                     int rows, int vectors, int kind) {
    vec columns[TILE_VECTORS];
    FOR_UNROLLED (v, vectors)
        columns[v] = load(filter + v * VECTOR_BYTES);
    FOR_UNROLLED (row, rows) {
        const char *source = sources[row] + offset;
        vec cell = kind == LANEWISE ? load(source)
                   : kind == REALS  ? broadcast(source)
                                    : broadcast_bits(source);
        FOR_UNROLLED (v, vectors)
            sums[row * vectors + v] =
                kind >= PAIRS ? add_pairs(sums[row * vectors + v], cell, columns[v], kind)
                              : sums[row * vectors + v] + cell * columns[v];
    }
}

/* `at` counts the bytes of the reals before a column. */
INLINE char *target_of(const Strip *s, int64_t row, int64_t at) {
    return s->targets ? s->results + s->targets[row] + (at >> s->narrows)
                      : s->sums + row * s->sums_stride + at;
}

INLINE void finish_rows(const Strip *s, vec *sums, int64_t first, int rows, int64_t at,
                        int vectors) {
    char *targets[NARROW_ROWS];
    FOR_UNROLLED (row, rows)
        targets[row] = target_of(s, first + row, at);
    if (s->unsigned_zeros)
        FOR_TILE (row, rows, v, vectors)
            sums[row * vectors + v] += 0;
    if (s->continues)
        FOR_TILE (row, rows, v, vectors)
            sums[row * vectors + v] +=
                load(s->sums + (first + row) * s->sums_stride + at + v * VECTOR_BYTES);
    Epilogue epilogue = s->epilogue;
    epilogue.bias = epilogue.bias ? epilogue.bias + at : NULL;
    if (REAL_BYTES == 4 && s->narrows)
        finish_tile(sums, rows, vectors, targets, epilogue, GRADOPS_BFLOAT16, NULL);
    else
        finish_tile(sums, rows, vectors, targets, epilogue, REAL_DTYPE, NULL);
}

INLINE void store_lanewise(const Strip *s, const vec *sums, int rows) {
    FOR_UNROLLED (row, rows) {
        char *to = s->sums + row * s->sums_stride;
        store(to, s->epilogue.overwrite ? sums[row] : sums[row] + load(to));
    }
}

INLINE void multiply_tile(const Strip *s, const char *filter, int64_t column, Cursor *cursor,
                          int rows, int vectors, int kind) {
    int lanewise = kind == LANEWISE;
    vec sums[NARROW_ROWS * TILE_VECTORS];
    const char *sources[NARROW_ROWS];
    int64_t term_stride = s->term_stride;
    FOR_UNROLLED (row, rows) {
        sources[row] = s->source + s->rows[row];
        __asm__("" : "+r"(sources[row])); /* or the compiler adds s->source anew for each term */
        if (!lanewise && s->targets)
            FOR_UNROLLED (line, (vectors * VECTOR_BYTES + 63) / 64)
                __builtin_prefetch(target_of(s, row, column + 64 * line), 1);
        else if (!lanewise)
            __builtin_prefetch(target_of(s, row, column), 1);
        FOR_UNROLLED (v, vectors)
            sums[row * vectors + v] = (vec){0};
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
            add_term(sums, sources, term[i], filter, rows, vectors, kind);
            filter += term_stride;
        }
    }
    cursor->at = at;
#pragma GCC unroll 1
    for (; term != end; term++, filter += term_stride)
        add_term(sums, sources, *term, filter, rows, vectors, kind);

    lanewise ? store_lanewise(s, sums, rows) : finish_rows(s, sums, 0, rows, column, vectors);
}

INLINE void multiply_rows(const Strip *s, int rows, int kind) {
    Cursor cursor = spread_prefetches(s, (s->vectors + TILE_VECTORS - 1) / TILE_VECTORS);
    const char *filter = s->filter;
    int64_t column = 0;
    int64_t left = s->vectors;
    for (; rows <= TILE_ROWS && left >= TILE_VECTORS; left -= TILE_VECTORS) {
        multiply_tile(s, filter, column, &cursor, rows, TILE_VECTORS, kind);
        filter += s->panel_stride;
        column += TILE_VECTORS * VECTOR_BYTES;
    }
    if (left == 1)
        multiply_tile(s, filter, column, &cursor, rows, 1, kind);
#if VECTOR_REGISTERS == 32
    if (left == 2)
        multiply_tile(s, filter, column, &cursor, rows, 2, kind);
    if (rows <= TILE_ROWS && left == 3)
        multiply_tile(s, filter, column, &cursor, rows, 3, kind);
#endif
}

/* One function for each row count, so that each gets the registers to itself. */
#define DEFINE_MULTIPLY(rows)                                                                      \
    static void multiply_##rows(const Strip *s) { multiply_rows(s, rows, REALS); }
#define DEFINE_LANEWISE(rows)                                                                      \
    static void lanewise_##rows(const Strip *s) {                                                  \
        Cursor cursor = {0};                                                                       \
        multiply_tile(s, s->filter, 0, &cursor, rows, 1, LANEWISE);                                \
    }
#define EACH_HEIGHT(DO) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9)
EACH_HEIGHT(DEFINE_MULTIPLY)
EACH_HEIGHT(DEFINE_LANEWISE)

#define BOTH_KINDS(rows) {multiply_##rows, lanewise_##rows},
static void (*const by_height[NARROW_ROWS][2])(const Strip *) = {EACH_HEIGHT(BOTH_KINDS)};

static void multiply(const Strip *s) { by_height[s->row_count - 1][0](s); }
static void multiply_lanewise(const Strip *s) { by_height[s->row_count - 1][1](s); }

#if REAL_BYTES == 4
/* No plan chooses this one for its speed. It lets any CPU test all that leads up to dot_pairs. */
static void multiply_pairs(const Strip *s) {
    for (int64_t row = 0; row < s->row_count; row++) {
        Strip one = *s;
        one.rows += row;
        one.sums += row * s->sums_stride;
        one.targets = s->targets ? s->targets + row : NULL;
        multiply_rows(&one, 1, PAIRS);
    }
}

#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define DEFINE_DOTS(rows)                                                                          \
    static void dot_pairs_##rows(const Strip *s) { multiply_rows(s, rows, DOTTED_PAIRS); }
#define NAME_DOTS(rows) dot_pairs_##rows,
EACH_HEIGHT(DEFINE_DOTS)
static void (*const dots_by_height[])(const Strip *) = {EACH_HEIGHT(NAME_DOTS)};
static void dot_pairs(const Strip *s) { dots_by_height[s->row_count - 1](s); }
#else
static void dot_pairs(const Strip *s) { multiply_pairs(s); }
#endif
#endif

#endif
