/* The register tiles. Each sums all its terms in registers, in order, and then touches its
 * sums once: that is both the speed and the first level of blocked summation.
 *
 * Each size of tile is a small function of its own, which stores its sums in one step. Given
 * more to do, compilers keep some of the sums on the stack. A test reads the machine code for that.
 *
 * Between multiplications a tile prefetches the lines that the engine will want next, so that
 * memory and arithmetic overlap. A lanewise tile is over too soon for that. */
#ifndef GRADOPS_MULTIPLY_H
#define GRADOPS_MULTIPLY_H

#include "epilogue.h"

enum { TILE_VECTORS = VECTOR_REGISTERS / 8 };
enum { TURN_TERMS = 2, LINE_BYTES = 64 };

/* What a source element is: a real, a vector, or two bfloat16 terms for either kernel of pairs. */
enum { REALS, LANEWISE, PAIRS, DOTTED_PAIRS };

/* Tiles that lie side by side in a strip. Each row's sums go to `to`, after they are added to what
 * `from` holds, if they `add`. Those may also be clipped to `bounds`. */
typedef struct {
    const Strip *strip;
    const char *filter;
    int64_t column; /* the bytes of a row before the next tile */
    char *to[NARROW_ROWS];
    const char *from[NARROW_ROWS];
    int adds;
    const char *bounds;
    const int64_t *ahead; /* the next of the strip's lines to prefetch */
    int64_t tile_lines;
} TileRun;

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
        /* Left to themselves, compilers load many rows' cells early, and run out of registers. */
        FOR_UNROLLED (v, vectors)
            __asm__ volatile("" : HELD(sums[row * vectors + v])::"memory");
    }
}

/* Adding zero makes a sum that underflows +0, whether or not sparse.h has skipped its zeros. */
INLINE void store_sums(const TileRun *t, const vec *sums, int rows, int vectors, int adds,
                       int clips) {
    int64_t column = t->column;
    const char *bounds = t->bounds;
    FOR_UNROLLED (row, rows) {
        char *to = t->to[row] + column;
        const char *from = t->from[row];
        FOR_UNROLLED (v, vectors) {
            vec sum = sums[row * vectors + v] + 0;
            if (adds)
                sum += load(from + column + v * VECTOR_BYTES);
            store(to + v * VECTOR_BYTES, clips ? clip(sum, bounds) : sum);
        }
    }
}

INLINE void run_tile(TileRun *t, int rows, int vectors, int kind) {
    const Strip *s = t->strip;
    vec sums[NARROW_ROWS * TILE_VECTORS];
    const char *sources[NARROW_ROWS], *filter = t->filter, *base = s->ahead;
    int64_t term_stride = s->term_stride;
    FOR_UNROLLED (row, rows) {
        sources[row] = s->source + s->rows[row];
        __asm__("" : "+r"(sources[row])); /* or the compiler adds s->source anew for each term */
        if (kind != LANEWISE)
            FOR_UNROLLED (line, (vectors * VECTOR_BYTES - 1) / LINE_BYTES + 1)
                __builtin_prefetch(t->to[row] + t->column + line * LINE_BYTES, 1);
        FOR_UNROLLED (v, vectors)
            sums[row * vectors + v] = (vec){0};
    }
    const int64_t *term = s->terms, *end = term + s->term_count, *ahead = t->ahead;
    if (kind != LANEWISE) {
        int64_t left = s->ahead_offsets + s->ahead_count - ahead;
        int64_t lines = t->tile_lines < left ? t->tile_lines : left;
        t->ahead += lines;
        for (; lines > s->term_count; lines--)
            __builtin_prefetch(base + *ahead++, 0, 2);
#pragma GCC unroll 1
        for (const int64_t *stop = term + lines; term != stop; term++, filter += term_stride) {
            __builtin_prefetch(base + *ahead++, 0, 2);
            add_term(sums, sources, *term, filter, rows, vectors, kind);
        }
    }
#pragma GCC unroll 1
    for (; end - term >= TURN_TERMS; term += TURN_TERMS)
        FOR_UNROLLED (i, TURN_TERMS) {
            add_term(sums, sources, term[i], filter, rows, vectors, kind);
            filter += term_stride;
        }
    if (term != end)
        add_term(sums, sources, *term, filter, rows, vectors, kind);

    if (kind != LANEWISE && t->bounds)
        store_sums(t, sums, rows, vectors, 1, 1);
    else if (t->adds)
        store_sums(t, sums, rows, vectors, 1, 0);
    else
        store_sums(t, sums, rows, vectors, 0, 0);
    t->filter += s->panel_stride;
    t->column += vectors * VECTOR_BYTES;
}

/* These make a function such as reals_tile_6x2 for each size, and a table of them by rows and
 * vectors. A short tile has up to TILE_ROWS rows, and a tall one more. */
typedef void Tile(TileRun *);

#if VECTOR_REGISTERS == 32
#define EACH_SHORT_WIDTH(DO, ...)                                                                  \
    DO(1, __VA_ARGS__) DO(2, __VA_ARGS__) DO(3, __VA_ARGS__) DO(4, __VA_ARGS__)
#define EACH_TALL_WIDTH(DO, ...) DO(1, __VA_ARGS__) DO(2, __VA_ARGS__)
#else
#define EACH_SHORT_WIDTH(DO, ...) DO(1, __VA_ARGS__) DO(2, __VA_ARGS__)
#define EACH_TALL_WIDTH(DO, ...) DO(1, __VA_ARGS__)
#endif
#define ONE_WIDTH(DO, ...) DO(1, __VA_ARGS__)
/* clang-format off */
#define EACH_SIZE(DO, SHORT, TALL, ...)                                                            \
    SHORT(DO, 1, __VA_ARGS__) SHORT(DO, 2, __VA_ARGS__) SHORT(DO, 3, __VA_ARGS__)                  \
    SHORT(DO, 4, __VA_ARGS__) SHORT(DO, 5, __VA_ARGS__) SHORT(DO, 6, __VA_ARGS__)                  \
    TALL(DO, 7, __VA_ARGS__) TALL(DO, 8, __VA_ARGS__) TALL(DO, 9, __VA_ARGS__)
/* clang-format on */
#define DEFINE_TILE(vectors, rows, name, kind)                                                     \
    static void name##_tile_##rows##x##vectors(TileRun *t) { run_tile(t, rows, vectors, kind); }
#define NAME_TILE(vectors, rows, name, kind)                                                       \
    [rows - 1][vectors - 1] = name##_tile_##rows##x##vectors,
#define DEFINE_TILES(name, kind, SHORT, TALL)                                                      \
    EACH_SIZE(DEFINE_TILE, SHORT, TALL, name, kind)                                                \
    static Tile *const name##_tiles[NARROW_ROWS][TILE_VECTORS] = {                                 \
        EACH_SIZE(NAME_TILE, SHORT, TALL, name, kind)};

DEFINE_TILES(reals, REALS, EACH_SHORT_WIDTH, EACH_TALL_WIDTH)
DEFINE_TILES(lanewise, LANEWISE, ONE_WIDTH, ONE_WIDTH)

INLINE char *target_of(const Strip *s, int64_t row) {
    return s->targets ? s->results + s->targets[row] : s->sums + row * s->sums_stride;
}

INLINE void finish_row_as(const Strip *s, const char *sums, char *target, int format) {
    Epilogue epilogue = s->epilogue;
    for (int64_t v = 0, vectors = s->vectors; v < vectors; v++) {
        vec sum = load(sums + v * VECTOR_BYTES);
        finish_tile(&sum, 1, 1, &target, epilogue, format, NULL);
        target += LANES * step_of(format);
        epilogue.bias += epilogue.bias ? VECTOR_BYTES : 0;
    }
}

/* Whether the epilogue has more steps than a tile takes, so that finish_row has to follow. */
INLINE int needs_finishing(const Strip *s) {
    int addends = s->continues + (s->epilogue.bias != NULL) + !s->epilogue.overwrite;
    return s->narrows || addends > 1 || (s->epilogue.bounds && !addends);
}

/* Says where a tile puts a row's sums, and what it adds to them. */
INLINE void aim_row(const Strip *s, int64_t row, char *spare, char **to, const char **from) {
    const Epilogue *e = &s->epilogue;
    char *sums = s->sums + row * s->sums_stride;
    if (needs_finishing(s)) {
        *to = s->continues ? sums : spare;
        *from = s->continues ? sums : NULL;
    } else {
        *to = target_of(s, row);
        *from = s->continues ? sums : e->bias ? e->bias : e->overwrite ? NULL : *to;
    }
}

static void finish_row(const Strip *s, int64_t row, const char *sums) {
    if (REAL_BYTES == 4 && s->narrows)
        finish_row_as(s, sums, target_of(s, row), GRADOPS_BFLOAT16);
    else
        finish_row_as(s, sums, target_of(s, row), REAL_DTYPE);
}

INLINE void multiply_strip(const Strip *given, Tile *const *by_width) {
    const Strip copy = *given, *s = &copy; /* which no store can change */
    int64_t whole = s->vectors / TILE_VECTORS, rest = s->vectors % TILE_VECTORS;
    int finishes = needs_finishing(s);
    TileRun t;
    t.strip = given, t.filter = s->filter, t.column = 0, t.ahead = s->ahead_offsets;
    t.tile_lines = s->ahead_count ? (s->ahead_count - 1) / (whole + (rest != 0)) + 1 : 0;
    for (int64_t row = 0; row < s->row_count; row++)
        aim_row(s, row, s->spare + row * s->sums_stride, &t.to[row], &t.from[row]);
    t.adds = t.from[0] != NULL, t.bounds = finishes ? NULL : s->epilogue.bounds;
    for (int64_t row = 0; finishes && row < s->row_count; row++)
        for (int64_t at = 0; at < s->vectors * VECTOR_BYTES >> s->narrows; at += LINE_BYTES)
            __builtin_prefetch(target_of(s, row) + at, 1);
    for (; whole; whole--)
        by_width[TILE_VECTORS - 1](&t);
    if (rest)
        by_width[rest - 1](&t);
    for (int64_t row = 0; finishes && row < s->row_count; row++)
        finish_row(given, row, t.to[row]);
}

static void multiply(const Strip *s) { multiply_strip(s, reals_tiles[s->row_count - 1]); }

static void multiply_lanewise(const Strip *s) {
    TileRun t;
    t.strip = s, t.filter = s->filter, t.column = 0, t.adds = !s->epilogue.overwrite;
    t.bounds = NULL;
    for (int64_t row = 0; row < s->row_count; row++)
        t.from[row] = t.to[row] = s->sums + row * s->sums_stride;
    lanewise_tiles[s->row_count - 1][0](&t);
}

#if REAL_BYTES == 4
/* No plan chooses this one for its speed. It lets any CPU test all that leads up to dot_pairs. */
EACH_SHORT_WIDTH(DEFINE_TILE, 1, widened, PAIRS)
static void multiply_pairs(const Strip *s) {
    static Tile *const tiles[1][TILE_VECTORS] = {EACH_SHORT_WIDTH(NAME_TILE, 1, widened, PAIRS)};
    for (int64_t row = 0; row < s->row_count; row++) {
        Strip one = *s;
        one.rows += row, one.row_count = 1;
        one.sums += row * s->sums_stride;
        one.targets = s->targets ? s->targets + row : NULL;
        multiply_strip(&one, tiles[0]);
    }
}

#if VECTOR_BYTES == 64 && defined(__AVX512F__)
DEFINE_TILES(pairs, DOTTED_PAIRS, EACH_SHORT_WIDTH, EACH_TALL_WIDTH)
static void dot_pairs(const Strip *s) { multiply_strip(s, pairs_tiles[s->row_count - 1]); }
#else
static void dot_pairs(const Strip *s) { multiply_pairs(s); }
#endif
#endif

#endif
