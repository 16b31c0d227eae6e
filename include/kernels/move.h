/* Data movers: copy and transpose, converting on the way.
 *
 * A length that is no multiple of the vector ends with a vector that overlaps the one before,
 * so there are no scalar tails and nothing past the end is touched. */
#ifndef GRADOPS_MOVE_H
#define GRADOPS_MOVE_H

#include "convert.h"
#include "kernels.h"

INLINE char *row_of(const MoveSide *side, int64_t plane, int64_t row) {
    return side->data + plane * side->strides[0] + row * side->strides[1];
}

/* The loads of a move. A pair's first value goes to the low half of a float. */
#define DEFINE_READ(name, type, bits, load_type)                                                   \
    INLINE type name(const char *from, int format, int64_t partner) {                              \
        if (dtype_of(format) != BFLOAT16_PAIR)                                                     \
            return load_type(from, format);                                                        \
        format += GRADOPS_BFLOAT16 - BFLOAT16_PAIR;                                                \
        return (type)((bits)load_type(from, format) >> 16 |                                        \
                      (bits)load_type(from + partner, format));                                    \
    }
DEFINE_READ(read_vector, vec, Lanes, load_as)
DEFINE_READ(read_piece, piece, four_words, load_piece)

INLINE real read_one(const char *from, int format, int64_t partner) {
    if (format != BFLOAT16_PAIR)
        return load_one(from, format);
    return float_of(*(const uint16_t *)from | (uint32_t)*(const uint16_t *)(from + partner) << 16);
}

INLINE void move_singly(Move m, int to, int from) {
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            char *target = row_of(&m.to, plane, row);
            const char *source = row_of(&m.from_, plane, row);
#pragma GCC unroll 4
            for (int64_t at = 0; at < m.shape[2]; at++)
                store_one(target + at * m.to.strides[2], to,
                          read_one(source + at * m.from_.strides[2], from, m.from_.partner));
        }
}

/* The hardware's own prefetching keeps too few lines on their way. */
enum { BYTES_AHEAD = 2048 };

/* How far on to prefetch: along a long row, or else so many whole rows. */
INLINE int64_t distance_ahead(const MoveSide *side, int64_t length) {
    int64_t row_bytes = length * side->strides[2];
    return row_bytes >= BYTES_AHEAD || !row_bytes ? BYTES_AHEAD
                                                  : BYTES_AHEAD / (int)row_bytes * side->strides[1];
}

INLINE void move_rows(Move m, int to, int from) {
    int64_t length = m.shape[2], ahead = distance_ahead(&m.from_, length);
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            char *target = row_of(&m.to, plane, row);
            const char *source = row_of(&m.from_, plane, row);
            if (length >= LANES) {
                int64_t last = length - LANES;
                for (int64_t at = 0; at < last; at += LANES) {
                    __builtin_prefetch(source + at * step_of(from) + ahead);
                    store_as(target + at * step_of(to), to,
                             read_vector(source + at * step_of(from), from, m.from_.partner));
                }
                __builtin_prefetch(source + last * step_of(from) + ahead);
                store_as(target + last * step_of(to), to,
                         read_vector(source + last * step_of(from), from, m.from_.partner));
            } else {
                FOR_OVERLAPPING (at, length, PIECE)
                    store_piece(target + at * step_of(to), to,
                                read_piece(source + at * step_of(from), from, m.from_.partner));
            }
        }
}

/* PIECE rows of LANES columns. The loads place the pieces, so no shuffle crosses one. */
INLINE void transpose_vectors(char *target, int64_t row_stride, int to, const char *source,
                              int64_t column_stride, int from, int64_t partner) {
    vec rows[PIECE];
    FOR_UNROLLED (i, PIECE) {
        piece parts[PIECES];
        const char *first = source + i * column_stride;
        __asm__("" : "+r"(first)); /* or the compiler spills an address for each column */
        FOR_UNROLLED (p, PIECES)
            parts[p] = read_piece(first + p * PIECE * column_stride, from, partner);
        rows[i] = join_pieces(parts);
    }
    TRANSPOSE(vec, rows, IN_EACH_PIECE);
    FOR_UNROLLED (i, PIECE)
        store_as(target + i * row_stride, to, rows[i]);
}

INLINE void transpose_pieces(char *target, int64_t row_stride, int to, const char *source,
                             int64_t column_stride, int from, int64_t partner) {
    piece rows[PIECE];
    FOR_UNROLLED (i, PIECE)
        rows[i] = read_piece(source + i * column_stride, from, partner);
    TRANSPOSE(piece, rows, IN_ONE_PIECE);
    FOR_UNROLLED (i, PIECE)
        store_piece(target + i * row_stride, to, rows[i]);
}

/* Where all columns fall in one set of the cache, a line would be gone before its next piece. */
INLINE void transpose_lines(char *target, int64_t row_stride, int to, const char *source,
                            int64_t column_stride) {
    char lines[LANES][64] __attribute__((aligned(64)));
    FOR_UNROLLED (i, LANES)
        FOR_UNROLLED (v, 64 / VECTOR_BYTES)
            store(lines[i] + v * VECTOR_BYTES, load(source + i * column_stride + v * VECTOR_BYTES));
    for (int p = 0; p < 4; p++)
        transpose_vectors(target + p * PIECE * row_stride, row_stride, to, lines[0] + 16 * p, 64,
                          REAL_DTYPE, 0);
}

/* Works in bands of a cache line of rows, so that each line on either side is used whole while it
 * is near, whatever the strides. The side with the longer stride is the caller's array, and has
 * too many streams for the hardware's prefetching. */
INLINE void move_transposed(Move m, int to, int from) {
    int64_t rows = m.shape[1], columns = m.shape[2];
    int64_t row_stride = m.to.strides[1], column_stride = m.from_.strides[2];
    int is_crowded = LANES >= 8 && column_stride % 4096 == 0;
    for (int64_t plane = 0; plane < m.shape[0]; plane++) {
        char *target = row_of(&m.to, plane, 0);
        const char *source = row_of(&m.from_, plane, 0);
        if (columns < LANES) {
            FOR_OVERLAPPING (row, rows, PIECE)
                FOR_OVERLAPPING (at, columns, PIECE)
                    transpose_pieces(target + row * row_stride + at * step_of(to), row_stride, to,
                                     source + row * step_of(from) + at * column_stride,
                                     column_stride, from, m.from_.partner);
            continue;
        }
        for (int64_t band = 0; band < rows; band += 4 * PIECE) {
            int64_t end = band + 4 * PIECE < rows ? band + 4 * PIECE : rows;
            FOR_OVERLAPPING (at, columns, LANES) {
                if (column_stride > row_stride)
                    FOR_UNROLLED (i, LANES)
                        __builtin_prefetch(source + (band + 8 * PIECE) * step_of(from) +
                                           (at + i) * column_stride);
                if (from == REAL_DTYPE && is_crowded && end - band == 4 * PIECE) {
                    transpose_lines(target + band * row_stride + at * step_of(to), row_stride, to,
                                    source + band * REAL_BYTES + at * column_stride, column_stride);
                    continue;
                }
                for (int64_t next = band; next < end; next += PIECE) {
                    int64_t row = next < rows - PIECE ? next : rows - PIECE;
                    if (column_stride < row_stride)
                        FOR_UNROLLED (i, PIECE)
                            __builtin_prefetch(target + (row + i) * row_stride +
                                                   (at + 3 * LANES) * step_of(to),
                                               1);
                    transpose_vectors(target + row * row_stride + at * step_of(to), row_stride, to,
                                      source + row * step_of(from) + at * column_stride,
                                      column_stride, from, m.from_.partner);
                }
            }
        }
    }
}

/* Returns 0, having done nothing, unless the move has these formats and suits vectors. */
INLINE int move_vectors(const Move *m, int to, int from) {
    if (m->to.dtype != to || m->from_.dtype != dtype_of(from) || m->to.strides[2] != step_of(to) ||
        m->shape[2] < PIECE)
        return 0;
    if (m->from_.strides[2] == step_of(from))
        move_rows(*m, to, from);
    else if (from != REPEATED && m->from_.strides[1] == step_of(from) && m->shape[1] >= PIECE)
        move_transposed(*m, to, from);
    else
        return 0;
    return 1;
}

INLINE int move_loading(const Move *m, int format) {
    return move_vectors(m, REAL_DTYPE, format) || move_vectors(m, REAL_DTYPE, format + EVERY_OTHER);
}

/* Each of these is a function of its own, which keeps the compiler quick. */
#define NO_INLINE static __attribute__((noinline))
NO_INLINE int move_reals(const Move *m) {
    return move_loading(m, REAL_DTYPE) || move_vectors(m, REAL_DTYPE, REPEATED);
}
INLINE int move_either_way(const Move *m, int dtype) {
    return (REAL_BYTES == 4 ? move_loading(m, dtype) : move_vectors(m, REAL_DTYPE, dtype)) ||
           move_vectors(m, dtype, REAL_DTYPE);
}
NO_INLINE int move_narrow(const Move *m) {
    return move_either_way(m, GRADOPS_BFLOAT16) || move_either_way(m, GRADOPS_FLOAT16) ||
           (REAL_BYTES == 4 ? move_loading(m, BFLOAT16_PAIR) : move_either_way(m, GRADOPS_FLOAT32));
}

static void move(const Move *m) {
    if (move_reals(m) || move_narrow(m))
        return;
    if (m->to.dtype == REAL_DTYPE && m->from_.dtype == REAL_DTYPE)
        move_singly(*m, REAL_DTYPE, REAL_DTYPE);
    else if (m->to.dtype == REAL_DTYPE && m->from_.dtype == GRADOPS_BFLOAT16)
        move_singly(*m, REAL_DTYPE, GRADOPS_BFLOAT16);
    else if (m->to.dtype == GRADOPS_BFLOAT16 && m->from_.dtype == REAL_DTYPE)
        move_singly(*m, GRADOPS_BFLOAT16, REAL_DTYPE);
    else
        move_singly(*m, m->to.dtype, m->from_.dtype);
}

#endif
