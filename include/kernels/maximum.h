/* Max pooling, for any ordered dtype that fits a lane.
 *
 * An element's bits are held at the top of its lane. Integers then compare as the lane's integer
 * does, and floats as its real does, except that a narrow float may have its own NaNs. */
#ifndef GRADOPS_MAXIMUM_H
#define GRADOPS_MAXIMUM_H

#include "masks.h"
#include "move.h"

#define DEFINE_LANES(type)                                                                         \
    typedef type lanes_of_##type                                                                   \
        __attribute__((vector_size(sizeof(type) * LANES), aligned(1), may_alias));
DEFINE_LANES(uint8_t)
DEFINE_LANES(uint16_t)
DEFINE_LANES(uint32_t)
DEFINE_LANES(uint64_t)
#define BY_SIZE(size, DO)                                                                          \
    (size == 1 ? DO(uint8_t) : size == 2 ? DO(uint16_t) : size == 4 ? DO(uint32_t) : DO(uint64_t))

/* A kernel's constant arguments. The lanes' elements lie `step` apart, or anyhow if that is 0.
 */
typedef struct {
    int size, step, order;
} Elements;

/* For each lane, the maximum so far and its cell, counted from the window's first. */
typedef struct {
    Lanes value, cell;
} Best;

INLINE Lanes load_adjacent(const char *from, int size, int count) {
#define WIDEN(type) __builtin_convertvector(*(const lanes_of_##type *)from, Lanes)
    if (count < LANES)
        return (Lanes)load_lanes(from, mask_of((1 << count) - 1));
    if (size == 2 && REAL_BYTES == 4) /* any 16 bits pass through this as they are */
        return (Lanes)load_as(from, GRADOPS_BFLOAT16);
    return BY_SIZE(size, WIDEN) << 8 * (REAL_BYTES - size);
}

INLINE Lanes load_elements(const char *from, int64_t stride, int count, Elements e) {
#define EVERY_SECOND(lane) 2 * (lane) + ((lane) >= LANES / 2)
#define ONE(type) *(const type *)(from + (lane < count ? lane : 0) * stride)
    if (e.step == 1)
        return load_adjacent(from, e.size, count);
    if (e.step == 2) /* the second load starts one early, to end on the last element */
        return SHUFFLE(load_adjacent(from, e.size, 2 * count - 1),
                       load_adjacent(from + (LANES - 1) * e.size, e.size,
                                     2 * count > LANES ? 2 * count - LANES : 0),
                       EACH_LANE(EVERY_SECOND));
    Lanes bits = {0};
    FOR_UNROLLED (lane, LANES)
        bits[lane] = (lane_bits)BY_SIZE(e.size, ONE);
    return bits << 8 * (REAL_BYTES - e.size);
}

/* Whether a later value is larger than an earlier one, or is NaN. */
INLINE Lanes beats(Lanes later, Lanes earlier, const Maxima *m, Elements e) {
    lane_bits top = (lane_bits)(m->special << 8 * (REAL_BYTES - e.size));
    if (e.order == AS_INTEGERS)
        return (Lanes)((lane_integers)(later ^ top) > (lane_integers)(earlier ^ top));
    if (e.order == AS_REALS)
        return (Lanes)(((vec)later > (vec)earlier) | ((vec)later != (vec)later));
    return (Lanes)((((vec)later > (vec)earlier) & (earlier << 1 <= top << 1)) |
                   (later << 1 > top << 1));
}

INLINE Best choose(Lanes wins, Best a, Best b) {
    return (Best){(Lanes)either((lane_integers)wins, (vec)a.value, (vec)b.value),
                  (Lanes)either((lane_integers)wins, (vec)a.cell, (vec)b.cell)};
}

/* The vectors mostly follow each other in memory, so only one in each cache line prefetches. */
INLINE Lanes load_tap(const char **from, int v, int64_t at, const Maxima *m, int count,
                      Elements e) {
    if (e.step && v * LANES * e.size * e.step % 64 == 0)
        __builtin_prefetch(from[v] + at + m->ahead, 0, 2);
    return load_elements(from[v] + at, m->input.strides[2], count, e);
}

/* Each lane meets every tap of a window, or if it scans, every so many taps of one window. */
INLINE void meet_taps(Best *best, const char **from, int vectors, const Maxima *m, int count,
                      int scans, Elements e) {
    int64_t width = scans ? LANES : 1, last = m->taps[2] - width, next = width;
    FOR_UNROLLED (v, vectors)
        best[v] = (Best){load_tap(from, v, 0, m, count, e), {0}};
    for (int64_t z = 0; z < m->taps[0]; z++)
        for (int64_t y = 0; y < m->taps[1]; y++, next = 0)
            for (; next < m->taps[2]; next += width) {
                int64_t x = scans && next > last ? last : next;
                int64_t at = z * m->tap_strides[0] + y * m->tap_strides[1] + x * m->tap_strides[2];
                int64_t cell = z * m->tap_cells[0] + y * m->tap_cells[1] + x * m->tap_cells[2];
                FOR_UNROLLED (v, vectors) {
                    Best tap = {load_tap(from, v, at, m, count, e), (Lanes){0} + (lane_bits)cell};
                    best[v] = choose(beats(tap.value, best[v].value, m, e), tap, best[v]);
                }
            }
}

/* Gives the first lane the best of them all. */
INLINE Best best_of_lanes(Best best, const Maxima *m, Elements e) {
#define NEXT_PAIRS(lane) ((lane) / 2 + (lane) % 2 * LANES / 2)
#define PARTNER(lane) ((lane) ^ LANES / 2)
    best.cell += (Lanes)lane_numbers() * (lane_bits)m->tap_cells[2];
    FOR_UNROLLED (level, __builtin_ctz(LANES)) {
        Best other = {SHUFFLE(best.value, best.value, EACH_LANE(PARTNER)),
                      SHUFFLE(best.cell, best.cell, EACH_LANE(PARTNER))};
        Lanes is_later = (Lanes)(other.cell > best.cell);
        Best later = choose(is_later, other, best), earlier = choose(is_later, best, other);
        best = choose(beats(later.value, earlier.value, m, e), later, earlier);
        best = (Best){SHUFFLE(best.value, best.value, EACH_LANE(NEXT_PAIRS)),
                      SHUFFLE(best.cell, best.cell, EACH_LANE(NEXT_PAIRS))};
    }
    return best;
}

INLINE void store_best(const Maxima *m, char *to, char *where, int64_t first_cell, int count,
                       Best best, int size) {
#define NARROW(type) (void)(*(lanes_of_##type *)to = __builtin_convertvector(bits, lanes_of_##type))
#define NARROW_ONE(type) (void)(*(type *)(to + lane * m->output.strides[2]) = (type)bits[lane])
    Lanes bits = best.value >> 8 * (REAL_BYTES - size);
    Lanes cells =
        best.cell + (Lanes)lane_numbers() * (lane_bits)m->cells.strides[2] + (lane_bits)first_cell;
    if (count == LANES && m->output.strides[2] == size && (!where || m->indices.strides[2] == 8)) {
        BY_SIZE(size, NARROW);
        if (!where)
            return;
        store(where,
              (vec)(REAL_BYTES == 8 ? cells : SHUFFLE(cells, (Lanes){0}, EACH_LANE(LOW_HALVES))));
        if (REAL_BYTES == 4)
            store(where + VECTOR_BYTES, (vec)SHUFFLE(cells, (Lanes){0}, EACH_LANE(HIGH_HALVES)));
        return;
    }
    for (int lane = 0; lane < count; lane++) {
        BY_SIZE(size, NARROW_ONE);
        if (where)
            *(uint64_t *)(where + lane * m->indices.strides[2]) = cells[lane];
    }
}

/* A few vectors go through the taps together, to share the loops. They lie side by side, unless
 * much of a row would be done twice. Then they lie in successive rows, or else are all the same. */
INLINE void pool_rows(Maxima m, int count, int scans, Elements e) {
#define OFFSET(side)                                                                               \
    (row * side.strides[1] + at * side.strides[2] +                                                \
     v * (down * side.strides[1] + right * side.strides[2]))
    enum { TOGETHER = 4 };
    int vectors = e.step && !scans ? TOGETHER : 1;
    int64_t in_row = (m.columns + count - 1) / count;
    int wastes_much = 4 * (-in_row & (vectors - 1)) > in_row;
    int64_t down = m.rows >= vectors && (wastes_much || m.columns < vectors * count);
    int64_t right = !down && m.columns >= vectors * count ? count : 0;
    FOR_OVERLAPPING (row, m.rows, 1 + (vectors - 1) * down)
        FOR_OVERLAPPING (at, m.columns, count + (vectors - 1) * right) {
            const char *from[TOGETHER];
            Best best[TOGETHER];
            FOR_UNROLLED (v, vectors)
                from[v] = m.input.data + OFFSET(m.input);
            meet_taps(best, from, vectors, &m, scans ? LANES : count, scans, e);
            FOR_UNROLLED (v, vectors)
                store_best(&m, m.output.data + OFFSET(m.output),
                           (char *)((intptr_t)m.indices.data + OFFSET(m.indices)),
                           (intptr_t)m.cells.data + OFFSET(m.cells), count,
                           scans ? best_of_lanes(best[v], &m, e) : best[v], e.size);
        }
}

INLINE void pool_as(const Maxima *m, Elements e) {
    if (e.step == 1 && m->scans)
        pool_rows(*m, 1, 1, e);
    else if (m->columns < LANES && (e.size == REAL_BYTES || !e.step))
        pool_rows(*m, (int)m->columns, 0, e);
    else
        pool_rows(*m, LANES, 0, e);
}

static void find_maxima(const Maxima *m) {
    FOR_TILE (shift, __builtin_ctz(REAL_BYTES) + 1, step, 3)
        FOR_UNROLLED (order, 3) {
            int exists = order == AS_INTEGERS ||
                         (shift > 0 && (order == AS_REALS ? REAL_BYTES == 4 || shift == 3
                                                          : 1 << shift < REAL_BYTES));
            if (exists && m->itemsize == 1 << shift && m->step == step && m->order == order)
                pool_as(m, (Elements){1 << shift, step, order});
        }
}

#endif
