/* The leaves of conv/methods/inner.pyx, which has the idea.
 *
 * Terms come in turns of six: a pair, a plain term, a pair with the other sign, and a plain term.
 * Those that are left over are plain. */
#ifndef GRADOPS_INNER_H
#define GRADOPS_INNER_H

#include <float.h>

#include "dots.h"
#include "multiply.h"

/* With AVX-512 each broadcast has one use, so it is an operand in memory and takes no pipe. */
enum { INNER_VECTORS = VECTOR_BYTES == 64 ? 1 : 2, INNER_TURN = 6 };
enum { INNER_ROWS = VECTOR_BYTES == 64 ? 16 : VECTOR_REGISTERS / 4 };
enum { SOURCE_STEP = BALANCED_ROWS * REAL_BYTES, FILTER_STEP = INNER_VECTORS * VECTOR_BYTES };

enum { FRACTION_BITS = (REAL_BYTES == 4 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1 };
enum { EXPONENT_OF_ONE = (REAL_BYTES == 4 ? FLT_MAX_EXP : DBL_MAX_EXP) - 1 };

INLINE lane_integers exponent_of(vec size) {
    return ((lane_integers)size >> FRACTION_BITS) - EXPONENT_OF_ONE;
}

INLINE vec two_to_the(lane_integers exponent) {
    return (vec)((exponent + EXPONENT_OF_ONE) << FRACTION_BITS);
}

/* The excess is the sum of the pairs' products. A tile's sums carry it along, so their noise
 * follows its squares along the way. The unit brings the sum of those squares near to 1. */
static void balance(const Balance *given) {
    Balance b = *given;
    lane_integers exists = lane_numbers() < (lane_integer)b.lanes;
    vec largest[2] = {0};
    for (int64_t term = 0; term < b.terms; term++) {
        vec value = keep(load(b.from_ + term * b.from_stride), exists), older = largest[1];
        store(b.to + term * b.to_stride, value);
        largest[1] = largest[0], largest[0] = larger((vec)((Lanes)value << 1 >> 1), older);
    }
    vec size = larger(largest[0], largest[1]);
    const real limits[2] = {REAL_BYTES == 4 ? 0x1p-100 : 0x1p-980,
                            REAL_BYTES == 4 ? 0x1p126 : 0x1p1022};
    lane_integers coarse = exponent_of(clip(size, (const char *)limits));

    vec scale = two_to_the(-coarse), excess = {0}, squares = 0x1p-40f - (vec){0};
    for (int64_t term = 0; term + INNER_TURN <= b.terms; term += INNER_TURN) {
        vec pairs[2];
        FOR_UNROLLED (i, 2) {
            const char *first = b.to + (term + 3 * i) * b.to_stride;
            pairs[i] = (load(first) * scale) * (load(first + b.to_stride) * scale);
        }
        vec between = excess + pairs[0];
        excess = between - pairs[1];
        squares += between * between + excess * excess;
    }
    /* Only a NaN or an infinity makes the squares large. It spoils the sums, whatever the unit. */
    lane_integers fine = ((exponent_of((vec)((Lanes)squares << 1 >> 1)) + 66) >> 2 & 31) - 16;
    vec rescale = two_to_the(-fine), unit = two_to_the(coarse) * two_to_the(fine);
    for (int64_t term = 0; term < b.terms; term++)
        store(b.to + term * b.to_stride, load(b.to + term * b.to_stride) * scale * rescale);
    store(b.to + b.terms * b.to_stride, excess * rescale * rescale);
    store(b.to + (b.terms + 1) * b.to_stride, keep(unit, size != 0));
}

/* Left to themselves, compilers move each sum to another register, and Clang then spills one. */
INLINE vec add_in_place(vec sum, vec a, vec b, int subtracts) {
#if defined(__AVX512F__) || defined(__FMA__) && VECTOR_BYTES == 32
#if REAL_BYTES == 4
#define IN_PLACE(name)                                                                             \
    __asm__ volatile(name "ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b) : "memory")
#else
#define IN_PLACE(name)                                                                             \
    __asm__ volatile(name "pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b) : "memory")
#endif
    if (subtracts)
        IN_PLACE("vfnmadd231");
    else
        IN_PLACE("vfmadd231");
#else
    sum = subtracts ? sum - a * b : sum + a * b;
    __asm__ volatile("" : HELD(sum)::"memory");
#endif
    return sum;
}

INLINE void add_pair(vec *sums, const char *source, const char *filter, int flips) {
    vec first[INNER_VECTORS], second[INNER_VECTORS];
    FOR_UNROLLED (v, INNER_VECTORS) {
        first[v] = settled(load(filter + v * VECTOR_BYTES));
        second[v] = settled(load(filter + FILTER_STEP + v * VECTOR_BYTES));
    }
    FOR_UNROLLED (row, INNER_ROWS) {
        vec one = broadcast(source + row * REAL_BYTES);
        vec other = broadcast(source + SOURCE_STEP + row * REAL_BYTES);
        FOR_UNROLLED (v, INNER_VECTORS) {
            vec *sum = &sums[row * INNER_VECTORS + v];
            *sum = flips ? add_in_place(*sum, second[v] - one, first[v] - other, 1)
                         : add_in_place(*sum, second[v] + one, first[v] + other, 0);
        }
    }
}

INLINE void add_plain(vec *sums, const char *source, const char *filter) {
    const char *sources[INNER_ROWS];
    FOR_UNROLLED (row, INNER_ROWS)
        sources[row] = source + row * REAL_BYTES;
    add_term(sums, sources, 0, filter, INNER_ROWS, INNER_VECTORS, REALS);
}

static void inner_tile(const InnerTile *t) {
    vec sums[INNER_ROWS * INNER_VECTORS];
    const char *source = t->source, *filter = t->filter;
    char *to = t->sums;
    int64_t left = t->terms, stride = t->sums_stride, powers = t->powers;
    FOR_UNROLLED (row, INNER_ROWS) {
        __builtin_prefetch(to + row * stride, 1);
        __builtin_prefetch(to + row * stride + powers, 1);
        FOR_UNROLLED (v, INNER_VECTORS)
            sums[row * INNER_VECTORS + v] = (vec){0};
    }
#pragma GCC unroll 1
    for (; left >= INNER_TURN; left -= INNER_TURN)
        FOR_UNROLLED (flips, 2) {
            add_pair(sums, source, filter, flips);
            add_plain(sums, source + 2 * SOURCE_STEP, filter + 2 * FILTER_STEP);
            source += 3 * SOURCE_STEP, filter += 3 * FILTER_STEP;
        }
#pragma GCC unroll 1
    for (; left; left--, source += SOURCE_STEP, filter += FILTER_STEP)
        add_plain(sums, source, filter);

    lane_integers kept = (lane_integers){0} - !t->overwrites;
    FOR_TILE (row, INNER_ROWS, v, INNER_VECTORS) {
        const char *of_row = source + row * REAL_BYTES, *of_columns = filter + v * VECTOR_BYTES;
        char *cell = to + row * stride + v * VECTOR_BYTES;
        vec sum = sums[row * INNER_VECTORS + v] - broadcast(of_row) - load(of_columns);
        vec unit = broadcast(of_row + SOURCE_STEP) * load(of_columns + FILTER_STEP);
        store(cell, keep(load(cell), kept) + sum * unit);
        store(cell + powers, keep(load(cell + powers), kept) + unit * unit);
    }
}

#endif
