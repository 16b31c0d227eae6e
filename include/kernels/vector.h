/* Vectors of this copy's width and precision. A piece is 16 bytes of one: shuffles are cheap
 * within a piece on every instruction set, and pieces cover what is too short for a vector. */
#ifndef GRADOPS_VECTOR_H
#define GRADOPS_VECTOR_H

#include <stdint.h>
#include <string.h>

#include "../gradops.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#if REAL_BYTES == 4
typedef float real;
typedef int32_t lane_integer;
typedef uint32_t lane_bits;
#define REAL_DTYPE GRADOPS_FLOAT32
#else
typedef double real;
typedef int64_t lane_integer;
typedef uint64_t lane_bits;
#define REAL_DTYPE GRADOPS_FLOAT64
#endif

enum { LANES = VECTOR_BYTES / REAL_BYTES, PIECE = 16 / REAL_BYTES, PIECES = VECTOR_BYTES / 16 };

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_integer lane_integers __attribute__((vector_size(VECTOR_BYTES)));
typedef lane_bits Lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef real piece __attribute__((vector_size(16)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef real unaligned_piece __attribute__((vector_size(16), aligned(1), may_alias));

/* Kernels take their variants as constant arguments, and rely on inlining and unrolling to
 * turn small arrays into registers. */
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(at, count) _Pragma("GCC unroll 16") for (int at = 0; at < (count); at++)
#define FOR_TILE(row, rows, v, vectors)                                                            \
    FOR_UNROLLED (row, rows)                                                                       \
        FOR_UNROLLED (v, vectors)

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...)                                                                         \
    __builtin_shuffle(a, b, (lane_integer __attribute__((vector_size(sizeof(a))))){__VA_ARGS__})
#endif

/* Runs over 0, width, 2 * width, ... and ends at length - width. Needs length >= width. */
#define FOR_OVERLAPPING(at, length, width)                                                         \
    for (int64_t next_##at = 0, at = 0; next_##at < (length); next_##at += (width),                \
                 at = next_##at < (length) - (width) ? next_##at : (length) - (width))

INLINE vec load(const char *from) { return *(const unaligned_vec *)from; }
INLINE vec broadcast(const char *from) { return *(const real *)from - (vec){0}; }
INLINE vec broadcast_bits(const char *from) { /* from any address */
    lane_bits bits;
    memcpy(&bits, from, sizeof bits);
    return (vec)((Lanes){0} + bits);
}
INLINE void store(char *to, vec value) { *(unaligned_vec *)to = value; }

/* Where inline assembly finds a vector that it reads and writes. */
#if defined(__aarch64__)
#define HELD "+w"
#elif VECTOR_BYTES == 64 && !defined(__AVX512F__)
#define HELD "+m"
#else
#define HELD "+v"
#endif

/* Makes the compiler hold a vector as it is. It can then neither load it again, nor fuse the
 * operation that made it with the next one. */
INLINE vec settled(vec value) {
    __asm__("" : HELD(value));
    return value;
}

INLINE vec join_pieces(const piece *p) {
#if VECTOR_BYTES == 16
    return p[0];
#elif VECTOR_BYTES == 64 && defined(__AVX512F__) /* so that each piece comes straight from memory  \
                                                  */
    __m512 joined = _mm512_insertf32x4(_mm512_castps128_ps512((__m128)p[0]), (__m128)p[1], 1);
    return (vec)_mm512_insertf32x4(_mm512_insertf32x4(joined, (__m128)p[2], 2), (__m128)p[3], 3);
#elif VECTOR_BYTES == 32
    return (vec)_mm256_insertf128_ps(_mm256_castps128_ps256((__m128)p[0]), (__m128)p[1], 1);
#else
    vec joined;
    memcpy(&joined, p, sizeof joined);
    return joined;
#endif
}

INLINE piece piece_of(vec whole, int index) {
    piece part;
    memcpy(&part, (const char *)&whole + 16 * index, 16);
    return part;
}

INLINE piece fold_to_piece(vec value) {
    piece folded = piece_of(value, 0);
    FOR_UNROLLED (i, PIECES - 1)
        folded += piece_of(value, i + 1);
    return folded;
}

INLINE real sum_of_piece(piece p) {
    return PIECE == 2 ? p[0] + p[1] : (p[0] + p[PIECE / 2]) + (p[1] + p[PIECE - 1]);
}

/* A shuffle's lanes: FROM(lane) for each lane. */
#define TWO_LANES(FROM, at) FROM(at), FROM(at + 1)
#define FOUR_LANES(FROM, at) TWO_LANES(FROM, at), TWO_LANES(FROM, at + 2)
#define EIGHT_LANES(FROM, at) FOUR_LANES(FROM, at), FOUR_LANES(FROM, at + 4)
#if VECTOR_BYTES / REAL_BYTES == 2
#define EACH_LANE(FROM) TWO_LANES(FROM, 0)
#elif VECTOR_BYTES / REAL_BYTES == 4
#define EACH_LANE(FROM) FOUR_LANES(FROM, 0)
#elif VECTOR_BYTES / REAL_BYTES == 8
#define EACH_LANE(FROM) EIGHT_LANES(FROM, 0)
#else
#define EACH_LANE(FROM) EIGHT_LANES(FROM, 0), EIGHT_LANES(FROM, 8)
#endif
#define LOW_HALVES(lane) (lane) / 2 + (lane) % 2 * LANES /* of two vectors, interleaved */
#define HIGH_HALVES(lane) LOW_HALVES(lane) + LANES / 2

/* A shuffle's lanes: PATTERN(first lane of the piece, lanes in an operand) for each piece. */
#define IN_ONE_PIECE(PATTERN) PATTERN(0, PIECE)
#if VECTOR_BYTES == 16
#define IN_EACH_PIECE(PATTERN) PATTERN(0, LANES)
#elif VECTOR_BYTES == 32
#define IN_EACH_PIECE(PATTERN) PATTERN(0, LANES), PATTERN(PIECE, LANES)
#else
#define IN_EACH_PIECE(PATTERN)                                                                     \
    PATTERN(0, LANES), PATTERN(PIECE, LANES), PATTERN(2 * PIECE, LANES), PATTERN(3 * PIECE, LANES)
#endif

/* Transposes the square that PIECE vectors v hold in each of their pieces. */
#if REAL_BYTES == 4
#define LOW_LANES(at, n) at, at + n, at + 1, at + 1 + n
#define HIGH_LANES(at, n) at + 2, at + 2 + n, at + 3, at + 3 + n
#define LOW_PAIRS(at, n) at, at + 1, at + n, at + 1 + n
#define HIGH_PAIRS(at, n) at + 2, at + 3, at + 2 + n, at + 3 + n
#define TRANSPOSE(type, v, WHERE)                                                                  \
    do {                                                                                           \
        type low01 = SHUFFLE(v[0], v[1], WHERE(LOW_LANES));                                        \
        type low23 = SHUFFLE(v[2], v[3], WHERE(LOW_LANES));                                        \
        type high01 = SHUFFLE(v[0], v[1], WHERE(HIGH_LANES));                                      \
        type high23 = SHUFFLE(v[2], v[3], WHERE(HIGH_LANES));                                      \
        v[0] = SHUFFLE(low01, low23, WHERE(LOW_PAIRS));                                            \
        v[1] = SHUFFLE(low01, low23, WHERE(HIGH_PAIRS));                                           \
        v[2] = SHUFFLE(high01, high23, WHERE(LOW_PAIRS));                                          \
        v[3] = SHUFFLE(high01, high23, WHERE(HIGH_PAIRS));                                         \
    } while (0)
#else
#define LOW_LANES(at, n) at, at + n
#define HIGH_LANES(at, n) at + 1, at + 1 + n
#define TRANSPOSE(type, v, WHERE)                                                                  \
    do {                                                                                           \
        type low = SHUFFLE(v[0], v[1], WHERE(LOW_LANES));                                          \
        v[1] = SHUFFLE(v[0], v[1], WHERE(HIGH_LANES));                                             \
        v[0] = low;                                                                                \
    } while (0)
#endif

#endif
