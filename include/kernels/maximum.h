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
    return count < LANES ? (Lanes)load_lanes(from, mask_of((1 << count) - 1))
                         : BY_SIZE(size, WIDEN);
}

INLINE Lanes load_elements(const char *from, int64_t stride, int count, Elements e) {
#define EVERY_SECOND(lane) 2 * (lane) + ((lane) >= LANES / 2)
#define ONE(type) *(const type *)(from + (lane < count ? lane : 0) * stride)
    Lanes bits = {0};
    if (e.step == 1)
        bits = load_adjacent(from, e.size, count);
    else if (e.step == 2) /* the second load starts one early, to end on the last element */
        bits = SHUFFLE(load_adjacent(from, e.size, 2 * count - 1),
                       load_adjacent(from + (LANES - 1) * e.size, e.size,
                                     2 * count > LANES ? 2 * count - LANES : 0),
                       EACH_LANE(EVERY_SECOND));
    else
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
    return (Best){(wins & a.value) | (~wins & b.value), (wins & a.cell) | (~wins & b.cell)};
}

/* Each lane meets every tap of a window, or if it scans, every so many taps of one window. */
INLINE void meet_taps(Best *best, const char **from, int vectors, const Maxima *m, int count,
                      int scans, Elements e) {
    int64_t stride = m->input.strides[2];
    FOR_UNROLLED (v, vectors)
        best[v] = (Best){load_elements(from[v], stride, count, e), {0}};
    for (int64_t z = 0; z < m->taps[0]; z++)
        for (int64_t y = 0; y < m->taps[1]; y++)
            FOR_OVERLAPPING (x, m->taps[2], (scans ? LANES : 1)) {
                int64_t at = z * m->tap_strides[0] + y * m->tap_strides[1] + x * m->tap_strides[2];
                int64_t cell = z * m->tap_cells[0] + y * m->tap_cells[1] + x * m->tap_cells[2];
                FOR_UNROLLED (v, vectors) {
                    if (e.step == 1)
                        __builtin_prefetch(from[v] + at + m->ahead, 0, 2);
                    if (!cell)
                        continue;
                    Best next = {load_elements(from[v] + at, stride, count, e),
                                 (Lanes){0} + (lane_bits)cell};
                    best[v] = choose(beats(next.value, best[v].value, m, e), next, best[v]);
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

INLINE void store_best(const Maxima *m, int64_t row, int64_t at, int count, Best best, int size) {
#define NARROW(type) (void)(*(lanes_of_##type *)to = __builtin_convertvector(bits, lanes_of_##type))
#define NARROW_ONE(type) (void)(*(type *)(to + lane * m->output.strides[2]) = (type)bits[lane])
    char *to = row_of(&m->output, 0, row) + at * m->output.strides[2];
    char *where = row_of(&m->indices, 0, row) + at * m->indices.strides[2];
    Lanes bits = best.value >> 8 * (REAL_BYTES - size);
    Lanes cells =
        best.cell + (Lanes)lane_numbers() * (lane_bits)m->cells.strides[2] +
        (lane_bits)((intptr_t)m->cells.data + row * m->cells.strides[1] + at * m->cells.strides[2]);
    if (count == LANES && m->output.strides[2] == size && m->indices.strides[2] == 8) {
        BY_SIZE(size, NARROW);
        store(where,
              (vec)(REAL_BYTES == 8 ? cells : SHUFFLE(cells, (Lanes){0}, EACH_LANE(LOW_HALVES))));
        if (REAL_BYTES == 4)
            store(where + VECTOR_BYTES, (vec)SHUFFLE(cells, (Lanes){0}, EACH_LANE(HIGH_HALVES)));
        return;
    }
    for (int lane = 0; lane < count; lane++) {
        BY_SIZE(size, NARROW_ONE);
        *(uint64_t *)(where + lane * m->indices.strides[2]) = cells[lane];
    }
}

/* A few vectors go through the taps together, to share the loops. The last ones may repeat. */
INLINE void pool_rows(Maxima m, int count, int scans, Elements e) {
    enum { TOGETHER = 4 };
    int vectors = e.step && !scans ? TOGETHER : 1;
    for (int64_t row = 0, at = 0, last = m.columns - count; row < m.rows;) {
        int64_t rows[TOGETHER], ats[TOGETHER];
        const char *from[TOGETHER];
        Best best[TOGETHER];
        FOR_UNROLLED (v, vectors) {
            rows[v] = row < m.rows ? row : m.rows - 1, ats[v] = at < last ? at : last;
            from[v] = row_of(&m.input, 0, rows[v]) + ats[v] * m.input.strides[2];
            row += at >= last, at = at >= last ? 0 : at + LANES;
        }
        meet_taps(best, from, vectors, &m, scans ? LANES : count, scans, e);
        FOR_UNROLLED (v, vectors)
            store_best(&m, rows[v], ats[v], count, scans ? best_of_lanes(best[v], &m, e) : best[v],
                       e.size);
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
