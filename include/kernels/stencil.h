/* A small tile of taps, slid down a column of vectors, on arrays where they lie.
 *
 * The taps stay in registers, as weights or as sums. Each source row is loaded once for each tap
 * of a row, and meets the last few rows of positions, which roll through registers too. Masks make
 * the border, so nothing outside the arrays is touched. */
#ifndef GRADOPS_STENCIL_H
#define GRADOPS_STENCIL_H

#include "epilogue.h"

enum { SIDE = VECTOR_BYTES == 64 ? MOST_STENCIL_SIDE : 3 };

/* Shuffles of two vectors, by where each lane comes from. */
#define EVENS(lane) 2 * (lane)
#define ODDS(lane) 2 * (lane) + 1
#define NEXT_EVENS(lane) 2 * ((lane) + 1) % (2 * LANES)

INLINE void load_taps(vec taps[][SIDE], const Stencil *s, const char *from, int rows, int columns) {
    FOR_TILE (y, rows, x, columns)
        taps[y][x] = broadcast(from + y * s->taps.row_stride + x * s->taps.column_stride);
}

/* The sums start from the bias, which saves the epilogue an addition in every row. */
INLINE vec load_bias(const Stencil *s, int64_t plane) {
    return s->epilogue.bias ? broadcast(s->epilogue.bias + plane * s->bias_stride) : (vec){0};
}

INLINE void store_result(char *to, Mask wanted, vec value, const Stencil *s) {
    Epilogue rest = {NULL, s->epilogue.overwrite, s->epilogue.bounds};
    finish_tile(&value, 1, 1, &to, rest, REAL_DTYPE, &wanted);
}

/* A kernel's constant arguments. */
typedef struct {
    int rows, columns, stride, sums_taps;
} Variant;

typedef struct {
    vec taps[SIDE][SIDE], rolling[SIDE], fresh;
    Mask inside[SIDE], wanted;
    const char *source;
    char *position;
} Slide;

INLINE void meet_cells(Slide *at, Variant v, int phase, int x, vec cells) {
    FOR_UNROLLED (y, v.rows) {
        if (y % v.stride == phase && v.sums_taps)
            at->taps[y][x] += cells * at->rolling[y / v.stride];
        else if (y % v.stride == phase)
            at->rolling[y / v.stride] += cells * at->taps[y][x];
    }
}

/* At stride 2, two vectors hold the cells of all three taps, for all lanes but the last. */
INLINE void meet_row(Slide *at, const Stencil *s, Variant v, int phase) {
    FOR_UNROLLED (x, v.stride)
        __builtin_prefetch(at->source + x * VECTOR_BYTES + s->source.ahead, 0, 2);
    if (v.stride == 2) {
        vec low = load_lanes(at->source, at->inside[0]);
        vec high = load_lanes(at->source + VECTOR_BYTES, at->inside[1]);
        meet_cells(at, v, phase, 0, SHUFFLE(low, high, EACH_LANE(EVENS)));
        meet_cells(at, v, phase, 1, SHUFFLE(low, high, EACH_LANE(ODDS)));
        meet_cells(at, v, phase, 2, SHUFFLE(low, high, EACH_LANE(NEXT_EVENS)));
    } else {
        FOR_UNROLLED (x, v.columns)
            meet_cells(at, v, phase, x,
                       load_lanes(at->source + x * s->source.column_stride, at->inside[x]));
    }
}

/* Starts one row of positions and ends an earlier one. Away from the edges, all rows exist. */
INLINE void take_step(Slide *at, const Stencil *s, Variant v, int64_t step, int at_edge) {
    int last = (v.rows - 1) / v.stride;
    if (v.sums_taps || !at_edge || step >= last)
        __builtin_prefetch(at->position + s->positions.ahead, 0, 2);
    vec newer = at->fresh;
    FOR_UNROLLED (y, last + 1) { /* a plainer shift becomes a memmove in Clang */
        vec older = at->rolling[y];
        at->rolling[y] = newer;
        newer = older;
    }
    if (v.sums_taps && (!at_edge || step < s->height))
        at->rolling[0] = load_lanes(at->position, at->wanted);
    FOR_UNROLLED (phase, v.stride) {
        if (!at_edge || (uint64_t)(step * v.stride + phase - s->top) < (uint64_t)s->rows)
            meet_row(at, s, v, phase);
        else if (v.sums_taps) /* a NaN in a gradient shows in every tap */
            FOR_UNROLLED (x, v.columns)
                meet_cells(at, v, phase, x, (vec){0});
        at->source += s->source.row_stride;
    }
    if (!v.sums_taps && (!at_edge || step >= last))
        store_result(at->position, at->wanted, at->rolling[last], s);
    at->position += s->positions.row_stride;
}

INLINE void slide(const Stencil *s, int64_t plane, const StencilColumn *column, Variant v) {
    int64_t last = (v.rows - 1) / v.stride, steps = s->height + last;
    int64_t inner = (s->top + v.stride - 1) / v.stride, outer = (s->top + s->rows) / v.stride;
    inner = !v.sums_taps && inner < last ? last : inner;
    outer = v.sums_taps && outer > s->height ? s->height : outer;
    char *tile = s->taps.data + plane * s->taps.plane_stride;
    Slide at = {.wanted = mask_of(column->wanted[0])};
    at.source = s->source.data + plane * s->source.plane_stride + column->source;
    at.position = s->positions.data + plane * s->positions.plane_stride + column->positions;
    FOR_UNROLLED (x, v.columns)
        at.inside[x] = mask_of(column->inside[x]);
    if (!v.sums_taps) {
        load_taps(at.taps, s, tile, v.rows, v.columns);
        at.fresh = load_bias(s, plane);
        at.position -= last * s->positions.row_stride;
    }
    for (int64_t step = 0; step < steps;) {
        if (step == inner && inner < outer)
            for (; step < outer; step++)
                take_step(&at, s, v, step, 0);
        else
            take_step(&at, s, v, step++, 1);
    }
    if (!v.sums_taps)
        return;
    FOR_TILE (y, v.rows, x, v.columns) {
        char *sums = tile + y * s->taps.row_stride + x * s->taps.column_stride;
        store(sums, load(sums) + at.taps[y][x]);
    }
}

/* Adds a row of three taps to the even and the odd results between two source cells. */
INLINE void spread_row(vec *sums, const vec *cells, const vec *taps) {
    sums[0] += cells[0] * taps[0];
    sums[0] += cells[1] * taps[2];
    sums[1] += cells[1] * taps[1];
}

/* A source row ends an even row of results, makes an odd one and starts the next even one. */
INLINE void spread(const Stencil *s, int64_t plane, const StencilColumn *column) {
    const char *source = s->source.data + plane * s->source.plane_stride + column->source;
    char *results = s->positions.data + plane * s->positions.plane_stride + column->positions;
    Mask inside[] = {mask_of(column->inside[0]), mask_of(column->inside[1])};
    Mask wanted[] = {mask_of(column->wanted[0]), mask_of(column->wanted[1])};
    vec taps[SIDE][SIDE], fresh = load_bias(s, plane), started[2] = {fresh, fresh};
    load_taps(taps, s, s->taps.data + plane * s->taps.plane_stride, 3, 3);
    for (int64_t step = 0, first = -2 - s->starts_odd; first < s->height; step++, first += 2) {
        vec sums[2][2] = {{started[0], started[1]}, {fresh, fresh}};
        started[0] = started[1] = fresh;
        if ((uint64_t)(step - s->top) < (uint64_t)s->rows) {
            const char *row = source + step * s->source.row_stride;
            vec cells[] = {load_lanes(row, inside[0]), load_lanes(row + REAL_BYTES, inside[1])};
            __builtin_prefetch(row + s->source.ahead, 0, 2);
            spread_row(sums[0], cells, taps[2]);
            spread_row(sums[1], cells, taps[1]);
            spread_row(started, cells, taps[0]);
        }
        FOR_UNROLLED (y, 2) {
            if ((uint64_t)(first + y) >= (uint64_t)s->height)
                continue;
            char *row = results + (first + y) * s->positions.row_stride;
            FOR_UNROLLED (x, 2)
                __builtin_prefetch(row + x * VECTOR_BYTES + s->positions.ahead, 0, 2);
            vec low = SHUFFLE(sums[y][0], sums[y][1], EACH_LANE(LOW_HALVES));
            vec high = SHUFFLE(sums[y][0], sums[y][1], EACH_LANE(HIGH_HALVES));
            store_result(row, wanted[0], low, s);
            if (column->wanted[1])
                store_result(row + VECTOR_BYTES, wanted[1], high, s);
        }
    }
}

#define FOR_COLUMNS(s, plane, column)                                                              \
    for (int64_t plane = 0; plane < (s).planes; plane++)                                           \
        for (const StencilColumn *column = (s).columns; column < (s).columns + (s).count; column++)

/* One function for each variant, so that each gets the registers to itself. */
#define DEFINE_SLIDE(name, ...)                                                                    \
    static void name(const Stencil *given) {                                                       \
        Stencil s = *given;                                                                        \
        FOR_COLUMNS (s, plane, column)                                                             \
            slide(&s, plane, column, (Variant){__VA_ARGS__});                                      \
    }
#define DEFINE_SLIDES(rows, columns)                                                               \
    DEFINE_SLIDE(slide_weights_##rows##x##columns, rows, columns, 1, 0)                            \
    DEFINE_SLIDE(slide_sums_##rows##x##columns, rows, columns, 1, 1)
#define NAME_SLIDES(rows, columns)                                                                 \
    {slide_weights_##rows##x##columns, slide_sums_##rows##x##columns},
#if VECTOR_BYTES == 64
#define EACH_WIDTH(DO, rows) DO(rows, 1) DO(rows, 2) DO(rows, 3) DO(rows, 4) DO(rows, 5)
#define EACH_TILE(DO)                                                                              \
    EACH_WIDTH(DO, 1) EACH_WIDTH(DO, 2) EACH_WIDTH(DO, 3) EACH_WIDTH(DO, 4) EACH_WIDTH(DO, 5)
#else
#define EACH_WIDTH(DO, rows) DO(rows, 1) DO(rows, 2) DO(rows, 3)
#define EACH_TILE(DO) EACH_WIDTH(DO, 1) EACH_WIDTH(DO, 2) EACH_WIDTH(DO, 3)
#endif
EACH_TILE(DEFINE_SLIDES)
DEFINE_SLIDE(skip_weights, 3, 3, 2, 0)
DEFINE_SLIDE(skip_sums, 3, 3, 2, 1)

static void (*const slides[SIDE * SIDE + 1][2])(const Stencil *) = {
    EACH_TILE(NAME_SLIDES){skip_weights, skip_sums}};

static void run_stencil(const Stencil *given) {
    if (!given->spreads) {
        int64_t tile = (given->tile_rows - 1) * SIDE + given->tile_columns - 1;
        slides[given->skips ? SIDE * SIDE : tile][given->sums_taps](given);
        return;
    }
    Stencil s = *given;
    FOR_COLUMNS (s, plane, column)
        spread(&s, plane, column);
}

#endif
