/* Sums of a few shifted copies of each row, as replication padding's gradient needs. */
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

/* One real at an end of a row: `terms` of them, a cell apart, at each offset. */
INLINE real fold_end(const Fold *f, const char *target, const char *source, int64_t terms,
                     int format) {
    real sum = -0.0f; /* adds nothing, not even to a zero's sign */
    for (int64_t row = 0; row < f->count; row++)
#pragma GCC unroll 2
        for (int64_t term = 0; term < terms; term++)
            sum += load_one(source + f->offsets[row] + term * f->parts * step_of(format), format);
    return f->accumulate ? sum + load_one(target, format) : sum;
}

INLINE void fold_rows(Move m, Fold f, int format) {
    int64_t step = step_of(format), length = m.shape[2], last = (length - f.parts) * step;
    int64_t before = (f.first_terms - 1) * f.parts * step;
    for (int64_t plane = 0; plane < m.shape[0]; plane++)
        for (int64_t row = 0; row < m.shape[1]; row++) {
            char *target = row_of(&m.to, plane, row);
            const char *source = row_of(&m.from_, plane, row);
            real ends[2][2] = {{0}};
            for (int part = 0; part < 2 && part < f.parts; part++) {
                int64_t at = part * step;
                ends[part][0] =
                    fold_end(&f, target + at, source + at - before, f.first_terms, format);
                ends[part][1] =
                    fold_end(&f, target + at + last, source + at + last, f.last_terms, format);
            }
            if (length >= LANES)
                fold_vectors(target, source, length, f.offsets, f.count, f.accumulate, format);
            else
                fold_pieces(target, source, length, f.offsets, f.count, f.accumulate, format);
            for (int part = 0; part < 2 && part < f.parts; part++) {
                store_one(target + part * step, format, ends[part][0]);
                store_one(target + part * step + last, format, ends[part][1]);
            }
        }
}

/* Short rows need tight loops, so the usual folds get their sizes as constants. */
INLINE void fold_by_ends(const Move *m, Fold f, int format) {
    if (f.parts == 0)
        fold_rows(*m, (Fold){f.offsets, f.count, f.accumulate, 0, 0, 0}, format);
    else if (f.parts == 1 && f.first_terms == 2 && f.last_terms == 2)
        fold_rows(*m, (Fold){f.offsets, f.count, f.accumulate, 1, 2, 2}, format);
    else
        fold_rows(*m, f, format);
}

INLINE void fold_by_count(const Move *m, Fold f, int format) {
    const int64_t pair[] = {0, f.offsets[f.count > 1]};
    if (f.count == 1 && !f.accumulate)
        fold_by_ends(m, (Fold){pair, 1, 0, f.parts, f.first_terms, f.last_terms}, format);
    else if (f.count == 2 && !f.accumulate)
        fold_by_ends(m, (Fold){pair, 2, 0, f.parts, f.first_terms, f.last_terms}, format);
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
