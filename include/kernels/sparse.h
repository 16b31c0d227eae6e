/* The register tile that skips the source's zeros: one row by up to SPARSE_VECTORS vectors.
 *
 * A row's nonzero terms are the bits of a word. They are added in the order of multiply.h, from
 * zero and through all passes, so both tiles give the same bits wherever the filter is finite. */
#ifndef GRADOPS_SPARSE_H
#define GRADOPS_SPARSE_H

#include "masks.h"
#include "multiply.h"

enum { ROWS_AHEAD = 4 };

/* Needs a vector of terms or more. */
INLINE uint64_t nonzero_terms(const char *source, int64_t count) {
    uint64_t bits = nonzero_lanes(load(source + (count - LANES) * REAL_BYTES)) << (count - LANES);
    FOR_UNROLLED (v, SPARSE_TERMS / LANES - 1)
        if ((v + 1) * LANES < count)
            bits |= nonzero_lanes(load(source + v * VECTOR_BYTES)) << v * LANES;
    return bits;
}

INLINE void sparse_rows(const Strip *given, SparsePass pass, int vectors) {
    Strip s = *given;
    uint64_t next = nonzero_terms(s.source + s.rows[0], s.term_count);
    int64_t fetched = 0, per_row = (s.ahead_count + s.row_count - 1) / s.row_count;
    for (int64_t row = 0, last = s.row_count - 1; row <= last; row++) {
        const real *source = (const real *)(s.source + s.rows[row]);
        char *partial = pass.partial + row * SPARSE_VECTORS * VECTOR_BYTES;
        uint64_t bits = next;
        /* A row early, so that a mispredicted end does not wait for it. */
        next = nonzero_terms(s.source + s.rows[row < last ? row + 1 : row], s.term_count);
        const char *later = s.source + s.rows[row + ROWS_AHEAD < last ? row + ROWS_AHEAD : last];
        FOR_UNROLLED (line, SPARSE_TERMS * REAL_BYTES / LINE_BYTES)
            __builtin_prefetch(later + line * LINE_BYTES);
        if (pass.is_last)
            FOR_UNROLLED (line, vectors * VECTOR_BYTES / LINE_BYTES)
                __builtin_prefetch(target_of(&s, row) + line * LINE_BYTES, 1);
        for (int64_t i = 0; i < per_row && fetched < s.ahead_count; i++)
            __builtin_prefetch(s.ahead + s.ahead_offsets[fetched++], 0, 2);

        vec sums[SPARSE_VECTORS];
        FOR_UNROLLED (v, vectors)
            sums[v] = pass.is_first ? (vec){0} : load(partial + v * VECTOR_BYTES);
        for (; bits; bits &= bits - 1) {
            int64_t term = __builtin_ctzll(bits);
            const char *filter = s.filter + term * TILE_VECTORS * VECTOR_BYTES;
            __asm__("" : "+r"(filter)); /* or each vector takes a register for its address */
            FOR_UNROLLED (v, vectors)
                sums[v] += source[term] * load(filter + v / TILE_VECTORS * s.panel_stride +
                                               v % TILE_VECTORS * VECTOR_BYTES);
        }
        char *to = partial;
        const char *from = NULL;
        int finishes = pass.is_last && needs_finishing(&s);
        if (pass.is_last)
            aim_row(&s, row, partial, &to, &from);
        if (from)
            FOR_UNROLLED (v, vectors)
                sums[v] = sums[v] + 0 + load(from + v * VECTOR_BYTES);
        else
            FOR_UNROLLED (v, vectors)
                sums[v] += 0;
        if (pass.is_last && !finishes && s.epilogue.bounds)
            FOR_UNROLLED (v, vectors)
                sums[v] = clip(sums[v], s.epilogue.bounds);
        FOR_UNROLLED (v, vectors)
            store(to + v * VECTOR_BYTES, sums[v]);
        if (finishes)
            finish_row(given, row, to);
    }
}

#define DEFINE_SPARSE(vectors)                                                                     \
    static void sparse_tile_1x##vectors(const Strip *s, const SparsePass *pass) {                  \
        sparse_rows(s, *pass, vectors);                                                            \
    }
#define NAME_SPARSE(vectors) sparse_tile_1x##vectors,
#define EACH_SPARSE(DO) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8)
EACH_SPARSE(DEFINE_SPARSE)

static void multiply_sparse(const Strip *s, const SparsePass *pass) {
    static void (*const tiles[])(const Strip *, const SparsePass *) = {EACH_SPARSE(NAME_SPARSE)};
    tiles[s->vectors - 1](s, pass);
}

#endif
