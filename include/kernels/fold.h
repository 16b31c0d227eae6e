/* Sums of a few shifted copies of each row, as padding's gradient needs. */
#ifndef GRADOPS_FOLD_H
#define GRADOPS_FOLD_H

#include "move.h"

/* One row of a fold, in vectors or in pieces. The overlapping last one is summed first and
 * stored last, so that it adds to the old values. */
#define DEFINE_FOLD_ROW(name, type, width, load_type, store_type)                                  \
    INLINE type name##_sum(const char *target, const char *source, const int64_t *offsets,         \
                           int64_t count, int accumulate, int format) {                            \
        type sum = load_type(source, format);                                                      \
        for (int64_t term = 1; term < count; term++)                                               \
            sum += load_type(source + offsets[term], format);                                      \
        if (accumulate)                                                                            \
            sum += load_type(target, format);                                                      \
        return sum;                                                                                \
    }                                                                                              \
    INLINE void name(char *target, const char *source, int64_t length, const int64_t *offsets,     \
                     int64_t count, int accumulate, int format) {                                  \
        int64_t last = (length - width) * step_of(format);                                         \
        type tail = name##_sum(target + last, source + last, offsets, count, accumulate, format);  \
        for (int64_t at = 0; at < last; at += width * step_of(format)) {                           \
            __builtin_prefetch(source + at + BYTES_AHEAD);                                         \
            store_type(target + at, format,                                                        \
                       name##_sum(target + at, source + at, offsets, count, accumulate, format));  \
        }                                                                                          \
        store_type(target + last, format, tail);                                                   \
    }
DEFINE_FOLD_ROW(fold_vectors, vec, LANES, load_as, store_as)
DEFINE_FOLD_ROW(fold_pieces, piece, PIECE, load_piece, store_piece)

INLINE real fold_end(const Fold *f, const FoldEnd *end, const char *target, const char *source,
                     int format) {
    real sum = -0.0f; /* adds nothing, not even to a zero's sign */
    for (int64_t row = 0; row < f->count; row++)
#pragma GCC unroll 2
        for (int64_t term = 0; term < end->terms; term++)
            sum += load_one(source + f->offsets[row] + end->sources[term], format);
    return f->accumulate ? sum + load_one(target + end->at, format) : sum;
}

INLINE void fold_rows(Move m, Fold f, int format) {
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            char *target = row_of(&m.to, plane, row);
            const char *source = row_of(&m.from_, plane, row);
            real ends[MOST_FOLD_ENDS];
#pragma GCC unroll 2
            for (int64_t end = 0; end < f.end_count; end++)
                ends[end] = fold_end(&f, &f.ends[end], target, source, format);
            if (m.shape[2] >= LANES)
                fold_vectors(target, source, m.shape[2], f.offsets, f.count, f.accumulate, format);
            else
                fold_pieces(target, source, m.shape[2], f.offsets, f.count, f.accumulate, format);
#pragma GCC unroll 2
            for (int64_t end = 0; end < f.end_count; end++)
                store_one(target + f.ends[end].at, format, ends[end]);
        }
}

/* Short rows need tight loops, so the usual folds get their sizes as constants. */
INLINE void fold_by_ends(const Move *m, Fold f, int format) {
    if (f.end_count == 0) {
        fold_rows(*m, (Fold){f.offsets, f.count, f.accumulate, 0, NULL}, format);
    } else if (f.end_count == 2 && f.ends[0].terms == 2 && f.ends[1].terms == 2) {
        const FoldEnd ends[] = {{f.ends[0].at, 2, {f.ends[0].sources[0], f.ends[0].sources[1]}},
                                {f.ends[1].at, 2, {f.ends[1].sources[0], f.ends[1].sources[1]}}};
        fold_rows(*m, (Fold){f.offsets, f.count, f.accumulate, 2, ends}, format);
    } else {
        fold_rows(*m, f, format);
    }
}

INLINE void fold_by_count(const Move *m, Fold f, int format) {
    const int64_t pair[] = {0, f.offsets[f.count > 1]};
    if (f.count == 1 && !f.accumulate)
        fold_by_ends(m, (Fold){pair, 1, 0, f.end_count, f.ends}, format);
    else if (f.count == 2 && !f.accumulate)
        fold_by_ends(m, (Fold){pair, 2, 0, f.end_count, f.ends}, format);
    else
        fold_rows(*m, f, format);
}

static void fold(const Move *m, const Fold *f) {
    if (REAL_BYTES == 4 && m->to.dtype == GRADOPS_FLOAT16)
        fold_by_count(m, *f, GRADOPS_FLOAT16);
    else if (REAL_BYTES == 4 && m->to.dtype == GRADOPS_BFLOAT16)
        fold_by_count(m, *f, GRADOPS_BFLOAT16);
    else
        fold_by_count(m, *f, REAL_DTYPE);
}

#endif
