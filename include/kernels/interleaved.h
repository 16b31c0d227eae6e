/* The register tile for grouped layers in channels-last memory. Its lanes hold neighbouring
 * channels of a cell, as they lie, and it moves along the cell until all channels are done. */
#ifndef GRADOPS_INTERLEAVED_H
#define GRADOPS_INTERLEAVED_H

#include "epilogue.h"

/* How a lane gets the source channel that it needs from its own group:
 * - OWN_LANE: a group has one channel.
 * - ONE_GROUP: a vector lies within one group, so that channel is broadcast.
 * - PICKED_BY_*: a group lies within a piece, which is shuffled. The low bits of a term's or a
 *   row's offset say which of its channels is meant. */
enum { OWN_LANE, ONE_GROUP, PICKED_BY_TERM, PICKED_BY_ROW, LANE_KINDS };

INLINE vec pick_in_pieces(vec value, lane_integers lanes) {
#if REAL_BYTES == 4 && VECTOR_BYTES == 64 && defined(__AVX512F__)
    return _mm512_permutevar_ps(value, (__m512i)lanes);
#elif REAL_BYTES == 4 && VECTOR_BYTES == 32
    return _mm256_permutevar_ps(value, (__m256i)lanes);
#else
    vec picked = {0};
    FOR_UNROLLED (lane, LANES)
        picked[lane] = value[lanes[lane]];
    return picked;
#endif
}

/* `at` counts the bytes of a result's cell before the tile, and `from` those of a source's. */
INLINE void interleaved_tile(const Interleaved *s, int64_t at, const int64_t *from, int rows,
                             int vectors, int kind, const Mask *lanes) {
    int64_t low = kind >= PICKED_BY_TERM ? s->width * REAL_BYTES - 1 : 0;
    lane_integers firsts = lane_numbers() & (lane_integer)-s->width;
    vec sums[2 * INTERLEAVED_ROWS];
    const char *sources[INTERLEAVED_ROWS], *filter = s->filter + at;
    char *targets[INTERLEAVED_ROWS];
    lane_integers picks[INTERLEAVED_ROWS];
    FOR_UNROLLED (row, rows) {
        sources[row] = s->source + (s->rows[row] & ~low) + from[0];
        __asm__("" : "+r"(sources[row])); /* or the compiler adds it up anew for each term */
        picks[row] = firsts + (lane_integer)((s->rows[row] & low) / REAL_BYTES);
        FOR_UNROLLED (v, vectors)
            sums[row * vectors + v] = (vec){0};
    }
    for (int64_t term = 0; term < s->term_count; term++) {
        int64_t offset = s->terms[term] & ~low;
        lane_integers pick = firsts + (lane_integer)((s->terms[term] & low) / REAL_BYTES);
        FOR_UNROLLED (v, vectors) {
            vec weights = load_some(filter + s->weights[term] + v * VECTOR_BYTES, lanes);
            int64_t shift = offset + (kind == ONE_GROUP ? from[v] - from[0] : v * VECTOR_BYTES);
            FOR_UNROLLED (row, rows) {
                vec cell = kind == ONE_GROUP ? broadcast(sources[row] + shift)
                                             : load_some(sources[row] + shift, lanes);
                if (kind >= PICKED_BY_TERM)
                    cell = pick_in_pieces(cell, kind == PICKED_BY_ROW ? picks[row] : pick);
                sums[row * vectors + v] += cell * weights;
            }
        }
    }
    FOR_UNROLLED (row, rows)
        targets[row] = s->results + s->targets[row] + at;
    Epilogue epilogue = s->epilogue;
    epilogue.bias = epilogue.bias ? epilogue.bias + at : NULL;
    finish_tile(sums, rows, vectors, targets, epilogue, REAL_DTYPE, lanes);
}

INLINE void prefetch_streams(Stream *streams) {
    FOR_UNROLLED (i, 2)
        for (int64_t line = 0; line < streams[i].lines; line++, streams[i].next += 64)
            __builtin_prefetch(streams[i].next, 0, 2);
}

/* The lanes that a cell has left, if those are so many bytes. */
INLINE Mask lanes_in(int64_t bytes) {
    return mask_of(bytes < VECTOR_BYTES ? (1 << bytes / REAL_BYTES) - 1 : (1 << LANES) - 1);
}

INLINE void interleaved_rows(const Interleaved *given, int rows, int kind) {
    Interleaved s = *given;
    int64_t at = 0, end = s.channels * REAL_BYTES, group = 0, column = 0, from[2];
    while (at < end) {
        int vectors = at + 2 * VECTOR_BYTES <= end ? 2 : 1;
        FOR_UNROLLED (v, 2) {
            from[v] = kind == ONE_GROUP ? group * s.source_width * REAL_BYTES : at;
            if ((column += LANES) == s.width)
                group++, column = 0;
        }
        prefetch_streams(s.streams);
        Mask rest = lanes_in(end - at);
        if (vectors == 2)
            interleaved_tile(&s, at, from, rows, 2, kind, NULL);
        else
            interleaved_tile(&s, at, from, rows, 1, kind, kind == ONE_GROUP ? NULL : &rest);
        at += vectors * VECTOR_BYTES;
    }
}

/* Neighbouring positions share most of their cells, so this tile loads each just once. It adds in
 * the order of the other tile, and so has the same bits. `inside` has a bit for each cell. */
INLINE void line_tile(const Interleaved *s, const char *source, char *results, int64_t at,
                      int count, unsigned inside, int taps, int vectors, const Mask *lanes) {
    vec sums[LINE_POSITIONS][2], weights[7][2];
    FOR_TILE (i, LINE_POSITIONS, v, vectors)
        sums[i][v] = (vec){0};
    for (int64_t term = 0; term < s->term_count; term++) {
        const char *from = source + s->terms[term] + at,
                   *filter = s->filter + s->weights[term] + at;
        FOR_TILE (tap, taps, v, vectors)
            weights[tap][v] = load_some(filter + tap * s->line.tap_bytes + v * VECTOR_BYTES, lanes);
        FOR_UNROLLED (cell, LINE_POSITIONS - 1 + taps) {
            if (__builtin_expect(inside >> cell & 1, 1))
                FOR_UNROLLED (v, vectors) {
                    vec value = settled(load_some(from + v * VECTOR_BYTES, lanes));
                    FOR_UNROLLED (i, LINE_POSITIONS)
                        if (i <= cell && cell - i < taps)
                            sums[i][v] += value * weights[cell - i][v];
                }
            from += s->line.cell_bytes;
            __asm__("" : "+r"(from), "+r"(inside)); /* or each cell takes registers for these */
        }
    }
    Epilogue epilogue = s->epilogue;
    epilogue.bias = epilogue.bias ? epilogue.bias + at : NULL;
    results += at;
    FOR_UNROLLED (i, LINE_POSITIONS)
        if (i < count) {
            finish_tile(sums[i], 1, vectors, &results, epilogue, REAL_DTYPE, lanes);
            results += s->line.position_bytes;
        }
}

/* The lines are the innermost loop, so each finds most of its cells in the first cache. */
INLINE void slide_lines(Interleaved s, int taps) {
    enum { VECTORS = VECTOR_REGISTERS / 16 };
    for (int64_t first = 0; first < s.line.positions; first += LINE_POSITIONS) {
        int64_t left = s.line.positions - first, cell = s.line.first_cell + first;
        int count = left < LINE_POSITIONS ? (int)left : LINE_POSITIONS;
        int64_t low = cell < 0 ? -cell : 0, high = s.line.cells - cell;
        high = high < count - 1 + taps ? high : count - 1 + taps;
        unsigned inside = low < high ? (1u << high) - (1u << low) : 0;
        for (int64_t at = 0, end = s.channels * REAL_BYTES; at < end;) {
            Mask rest = lanes_in(end - at);
            int is_whole = at + VECTORS * VECTOR_BYTES <= end;
            for (int64_t row = 0; row < s.row_count; row++) {
                const char *source = s.source + s.rows[row] + cell * s.line.cell_bytes;
                char *results = s.results + s.targets[row] + first * s.line.position_bytes;
                if (at % (2 * VECTOR_BYTES) == 0)
                    prefetch_streams(s.streams);
                if (is_whole)
                    line_tile(&s, source, results, at, count, inside, taps, VECTORS, NULL);
                else
                    line_tile(&s, source, results, at, count, inside, taps, 1, &rest);
            }
            at += (is_whole ? VECTORS : 1) * VECTOR_BYTES;
        }
    }
}

static void interleaved_line_3(const Interleaved *s) { slide_lines(*s, 3); }
static void interleaved_line_5(const Interleaved *s) { slide_lines(*s, 5); }
static void interleaved_line_7(const Interleaved *s) { slide_lines(*s, 7); }

/* One function for each variant, so that each gets the registers to itself. */
enum { PICKS_LANES = REAL_BYTES == 4 && LANES >= 8 };
#define DEFINE_INTERLEAVED(rows, kind)                                                             \
    static void interleaved_##kind##_##rows(const Interleaved *s) {                                \
        if (kind < PICKED_BY_TERM || PICKS_LANES)                                                  \
            interleaved_rows(s, rows, kind);                                                       \
    }
#define NAME_INTERLEAVED(rows, kind) interleaved_##kind##_##rows,
#define EACH_KIND(DO, rows)                                                                        \
    DO(rows, OWN_LANE) DO(rows, ONE_GROUP) DO(rows, PICKED_BY_TERM) DO(rows, PICKED_BY_ROW)
#define EACH_INTERLEAVED(DO)                                                                       \
    EACH_KIND(DO, 1)                                                                               \
    EACH_KIND(DO, 2) EACH_KIND(DO, 3) EACH_KIND(DO, 4) EACH_KIND(DO, 5) EACH_KIND(DO, 6)
EACH_INTERLEAVED(DEFINE_INTERLEAVED)
static void (*const interleaved_tiles[])(const Interleaved *) = {
    EACH_INTERLEAVED(NAME_INTERLEAVED)};

static void multiply_interleaved(const Interleaved *s) {
    static void (*const lines[])(const Interleaved *) = {interleaved_line_3, interleaved_line_5,
                                                         interleaved_line_7};
    if (VECTOR_BYTES >= 32 && s->line.positions) {
        lines[s->line.taps / 2 - 1](s);
        return;
    }
#if VECTOR_BYTES == 64
    /* A shuffle across pieces would be slower than broadcasts into vectors of half the width. */
    extern const Kernels avx2_4, avx2_8;
    if (s->width % LANES == LANES / 2) {
        (REAL_BYTES == 4 ? &avx2_4 : &avx2_8)->multiply_interleaved(s);
        return;
    }
#endif
    int kind = s->width == 1           ? OWN_LANE
               : s->width % LANES == 0 ? ONE_GROUP
               : s->rows_are_taps      ? PICKED_BY_ROW
                                       : PICKED_BY_TERM;
    interleaved_tiles[(s->row_count - 1) * LANE_KINDS + kind](s);
}

#endif
