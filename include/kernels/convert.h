/* Loads and stores between vectors of reals and the formats that callers' arrays have. */
#ifndef GRADOPS_CONVERT_H
#define GRADOPS_CONVERT_H

#include "half.h"
#include "kernels.h"
#include "vector.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

/* A format is a real float dtype with adjacent elements. Those that are only ever read may also be
 * BFLOAT16_PAIR, one real that is REPEATED, or a dtype plus EVERY_OTHER, which has gaps of one
 * element, as stride 2 and the parts of complex numbers have. */
enum { REPEATED = 0, EVERY_OTHER = 1 << 16 };

INLINE int dtype_of(int format) { return format == REPEATED ? REAL_DTYPE : format % EVERY_OTHER; }
INLINE int64_t step_of(int format) { return format % 256 / 8 * (1 + format / EVERY_OTHER); }

INLINE real load_one(const char *from, int format) {
    switch (dtype_of(format)) {
    case GRADOPS_FLOAT16:
#if defined(__F16C__)
        return _cvtsh_ss(*(const uint16_t *)from);
#else
        return widen_float16(*(const uint16_t *)from);
#endif
    case GRADOPS_BFLOAT16:
        return widen_bfloat16(*(const uint16_t *)from);
    case GRADOPS_FLOAT32: { /* two bfloat16 values that pass for one may not be aligned as it is */
        float value;
        memcpy(&value, from, sizeof value);
        return value;
    }
    default:
        return (real) * (const double *)from;
    }
}

INLINE void store_one(char *to, int format, real value) {
    if (format == GRADOPS_FLOAT32) {
        *(float *)to = (float)value;
    } else if (format == GRADOPS_FLOAT64) {
        *(double *)to = value;
    } else {
        float single = REAL_BYTES == 4 ? (float)value : narrow_to_odd(value);
#if defined(__F16C__)
        uint16_t half = _cvtss_sh(single, _MM_FROUND_TO_NEAREST_INT);
#else
        uint16_t half = narrow_float16(single);
#endif
        *(uint16_t *)to = format == GRADOPS_FLOAT16 ? half : narrow_bfloat16(single);
    }
}

typedef uint16_t four_halves __attribute__((vector_size(8), aligned(1), may_alias));
typedef uint32_t four_words __attribute__((vector_size(16)));

INLINE piece load_adjacent_piece(const char *from, int format) {
    if (format == REAL_DTYPE)
        return *(const unaligned_piece *)from;
#if REAL_BYTES == 4
    if (format == GRADOPS_BFLOAT16) {
        typedef uint16_t eight_halves __attribute__((vector_size(16)));
        typedef uint64_t two_longs __attribute__((vector_size(16)));
        eight_halves zero = {0},
                     halves = (eight_halves)(two_longs){(uint64_t)*(const four_halves *)from, 0};
#if defined(__clang__)
        return (piece)SHUFFLE(zero, halves, 0, 8, 1, 9, 2, 10, 3, 11);
#else
        return (piece)__builtin_shuffle(zero, halves, (eight_halves){0, 8, 1, 9, 2, 10, 3, 11});
#endif
    }
#if defined(__F16C__)
    if (format == GRADOPS_FLOAT16)
        return (piece)_mm_cvtph_ps(_mm_loadl_epi64((const __m128i *)from));
#elif defined(__aarch64__)
    if (format == GRADOPS_FLOAT16)
        return (piece)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const uint16_t *)from)));
#endif
#endif
    piece value = {0};
    FOR_UNROLLED (lane, PIECE)
        value[lane] = load_one(from + lane * step_of(format), format);
    return value;
}

INLINE piece load_piece(const char *from, int format) {
    if (format < EVERY_OTHER)
        return load_adjacent_piece(from, format);
    /* The second load starts one early, to end on the last element. */
    piece first = load_adjacent_piece(from, dtype_of(format));
    piece second = load_adjacent_piece(from + (PIECE - 1) * step_of(format) / 2, dtype_of(format));
#if REAL_BYTES == 4
    return SHUFFLE(first, second, 0, 2, 5, 7);
#else
    return SHUFFLE(first, second, 0, 3);
#endif
}

INLINE void store_piece(char *to, int format, piece value) {
    if (format == REAL_DTYPE) {
        *(unaligned_piece *)to = value;
        return;
    }
#if REAL_BYTES == 4
    if (format == GRADOPS_BFLOAT16) {
        four_words bits = (four_words)value, nan = (four_words)(value != value);
        bits = (nan & (bits | 0x400000)) | (~nan & (bits + 0x7fff + (bits >> 16 & 1)));
        *(four_halves *)to = __builtin_convertvector(bits >> 16, four_halves);
        return;
    }
#if defined(__F16C__)
    if (format == GRADOPS_FLOAT16) {
        _mm_storel_epi64((__m128i *)to, _mm_cvtps_ph((__m128)value, _MM_FROUND_TO_NEAREST_INT));
        return;
    }
#elif defined(__aarch64__)
    if (format == GRADOPS_FLOAT16) {
        vst1_u16((uint16_t *)to, vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)value)));
        return;
    }
#endif
#endif
    FOR_UNROLLED (lane, PIECE)
        store_one(to + lane * step_of(format), format, value[lane]);
}

typedef float singles __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

/* Where there are instructions that convert a whole vector of halves, WIDE names them. */
typedef uint16_t unaligned_halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
#if REAL_BYTES == 4 && VECTOR_BYTES == 64 && defined(__AVX512F__)
#define WIDE(name) _mm512_##name
typedef __m256i Halves;
#elif REAL_BYTES == 4 && VECTOR_BYTES == 32
#define WIDE(name) _mm256_##name
typedef __m128i Halves;
#endif

#if REAL_BYTES == 8 && VECTOR_BYTES > 16
/* Doubles go to and from the half types by way of floats, four at a time. */
#define FOURS
typedef double four_doubles __attribute__((vector_size(32)));

INLINE four_doubles load_four(const char *from, int format) {
    __m128i halves = _mm_loadl_epi64((const __m128i *)from);
    return _mm256_cvtps_pd(format == GRADOPS_FLOAT16
                               ? _mm_cvtph_ps(halves)
                               : (__m128)_mm_unpacklo_epi16(_mm_setzero_si128(), halves));
}

/* The bits that a float lacks are folded into its last one, so only the second step rounds. */
INLINE void store_four(char *to, int format, four_doubles value) {
    typedef uint64_t four_longs __attribute__((vector_size(32)));
    four_longs wide = (four_longs)value;
    uint64_t lost = (1 << 29) - 1;
    __m128 narrow = _mm256_cvtpd_ps((four_doubles)((wide | ((wide & lost) + lost)) & ~lost));
    four_words bits = (four_words)narrow, nan = (four_words)(narrow != narrow);
    bits = ((nan & bits) | (~nan & (bits + 0x7fff + (bits >> 16 & 1)))) >> 16;
    _mm_storel_epi64((__m128i *)to, format == GRADOPS_FLOAT16
                                        ? _mm_cvtps_ph(narrow, _MM_FROUND_TO_NEAREST_INT)
                                        : _mm_packus_epi32((__m128i)bits, (__m128i)bits));
}
#endif

INLINE vec load_as(const char *from, int format) {
    if (format == REAL_DTYPE)
        return load(from);
    if (format == GRADOPS_FLOAT32)
        return __builtin_convertvector(*(const singles *)from, vec);
#ifdef WIDE
    if (format == GRADOPS_BFLOAT16)
        return (vec)((Lanes)WIDE(cvtepu16_epi32)((Halves) * (const unaligned_halves *)from) << 16);
    if (format == GRADOPS_FLOAT16)
        return WIDE(cvtph_ps)((Halves) * (const unaligned_halves *)from);
#endif
    piece parts[PIECES];
#ifdef FOURS
    if (step_of(format) == 2) {
        FOR_UNROLLED (i, LANES / 4) {
            four_doubles four = load_four(from + 8 * i, format);
            memcpy(parts + 2 * i, &four, sizeof four);
        }
        return join_pieces(parts);
    }
#endif
    FOR_UNROLLED (i, PIECES)
        parts[i] = load_piece(from + i * PIECE * step_of(format), format);
    return join_pieces(parts);
}

INLINE void store_as(char *to, int format, vec value) {
    if (format == REAL_DTYPE) {
        store(to, value);
        return;
    }
    if (format == GRADOPS_FLOAT32) {
        *(singles *)to = __builtin_convertvector(value, singles);
        return;
    }
#ifdef WIDE
    Lanes bits = (Lanes)value, nan = (Lanes)(value != value);
    bits = ((nan & (bits | 0x400000)) | (~nan & (bits + 0x7fff + (bits >> 16 & 1)))) >> 16;
    *(unaligned_halves *)to =
        format == GRADOPS_BFLOAT16
            ? __builtin_convertvector(bits, unaligned_halves)
            : (unaligned_halves)WIDE(cvtps_ph)(value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(FOURS)
    FOR_UNROLLED (i, LANES / 4)
        store_four(
            to + 8 * i, format,
            (four_doubles){value[4 * i], value[4 * i + 1], value[4 * i + 2], value[4 * i + 3]});
#else
    FOR_UNROLLED (i, PIECES)
        store_piece(to + i * PIECE * step_of(format), format, piece_of(value, i));
#endif
}

#endif
