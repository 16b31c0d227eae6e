/* The leaves of the normalisations and PReLU. Each channel has a few reals of its own, which are
 * broadcast if a row is one channel, and loaded as vectors if the channels are the columns.
 *
 * A row that is no multiple of the vector ends with a vector that overlaps the one before. A row
 * that is shorter than a vector is moved under a mask, or for half types lane by lane. */
#ifndef GRADOPS_CHANNELS_H
#define GRADOPS_CHANNELS_H

#include "masks.h"
#include "move.h"

typedef struct {
    int formula, format;
    int is_short;
    int64_t ahead; /* how many bytes after a vector to prefetch */
} Case;

enum { SIDE_BY_SIDE = 4 }; /* vectors that are summed at once, to hide the latency of an addition */

enum { ROWS_AT_ONCE = 8 }; /* that are summed before they join their column's sum */

static __attribute__((noinline)) vec load_short(const char *from, int format, int64_t count) {
    vec value = {0};
    for (int lane = 0; lane < count; lane++)
        value[lane] = load_one(from + lane * step_of(format), format);
    return value;
}

static __attribute__((noinline)) void store_short(char *to, int format, int64_t count, vec value) {
    for (int lane = 0; lane < count; lane++)
        store_one(to + lane * step_of(format), format, value[lane]);
}

INLINE vec load_cells(const Channels *c, const char *row, int64_t column, Case v) {
    __builtin_prefetch(row + column * step_of(v.format) + v.ahead);
    if (!v.is_short)
        return load_as(row + column * step_of(v.format), v.format);
    return v.format == REAL_DTYPE ? load_lanes(row, mask_of((1 << c->shape[2]) - 1))
                                  : load_short(row, v.format, c->shape[2]);
}

INLINE void store_cells(const Channels *c, char *row, int64_t column, Case v, vec value) {
    __builtin_prefetch(row + column * step_of(v.format) + BYTES_AHEAD, 1);
    if (v.is_short && v.format == REAL_DTYPE)
        store_lanes(row, mask_of((1 << c->shape[2]) - 1), value);
    else if (v.is_short)
        store_short(row, v.format, c->shape[2], value);
    else
        store_as(row + column * step_of(v.format), v.format, value);
}

INLINE vec in_lanes(lane_integers lanes, vec value) { return (vec)((lane_integers)value & lanes); }

/* Where a row's last vector starts, and which of its lanes no whole vector before it has. */
INLINE int64_t last_column(const Channels *c, Case v) {
    return v.is_short ? 0 : c->shape[2] - LANES;
}
INLINE lane_integers last_lanes(const Channels *c, Case v) {
    lane_integer rest = (lane_integer)(c->shape[2] % LANES);
    return v.is_short ? lane_numbers() < rest : lane_numbers() >= LANES - rest;
}

typedef struct {
    vec sum, product;
} Terms;

typedef struct {
    vec unit, centre;
} Frame;

INLINE Frame frame_at(const Channels *c, int64_t channel, vec (*read)(const char *)) {
    return (Frame){read(c->units + channel * REAL_BYTES), read(c->centres + channel * REAL_BYTES)};
}

INLINE Terms add_terms(Terms to, const Channels *c, int64_t plane, int64_t row, int64_t column,
                       Frame frame, lane_integers lanes, Case v) {
    vec input = load_cells(c, row_of(&c->input, plane, row), column, v);
    vec deviation = in_lanes(lanes, input * frame.unit - frame.centre);
    vec term = v.formula == NORM_OUTPUT
                   ? deviation
                   : in_lanes(lanes, load_cells(c, row_of(&c->gradient, plane, row), column, v));
    if (v.formula == LAYER_GRADIENT)
        term = in_lanes(lanes, term * load(c->weights + column * REAL_BYTES));
    return (Terms){to.sum + term, to.product + term * deviation};
}

INLINE real sum_of_lanes(vec value) { return sum_of_piece(fold_to_piece(value)); }

/* Moves the running sums into the total, before they grow so large that each term is rounded. */
INLINE void settle(Terms *total, Terms *t) {
    total->sum += (t[0].sum + t[1].sum) + (t[2].sum + t[3].sum);
    total->product += (t[0].product + t[1].product) + (t[2].product + t[3].product);
    FOR_UNROLLED (i, SIDE_BY_SIDE)
        t[i] = (Terms){0};
}

INLINE void sum_rows(const Channels *c, Case v) {
    lane_integers all = ~(lane_integers){0}, rest = last_lanes(c, v);
    for (int64_t row = 0; row < c->shape[1]; row++) {
        Frame frame = frame_at(c, row, broadcast);
        Terms total = {0}, t[SIDE_BY_SIDE] = {0};
        unsigned turns = 0;
        for (int64_t plane = 0; plane < c->shape[0]; plane++) {
            int64_t at = 0;
            for (; at + SIDE_BY_SIDE * LANES <= c->shape[2]; at += SIDE_BY_SIDE * LANES) {
                FOR_UNROLLED (i, SIDE_BY_SIDE)
                    t[i] = add_terms(t[i], c, plane, row, at + i * LANES, frame, all, v);
                if (++turns % 32 == 0)
                    settle(&total, t);
            }
            for (; at + LANES <= c->shape[2]; at += LANES)
                t[0] = add_terms(t[0], c, plane, row, at, frame, all, v);
            if (at < c->shape[2])
                t[1] = add_terms(t[1], c, plane, row, last_column(c, v), frame, rest, v);
            if (++turns % 32 == 0)
                settle(&total, t);
        }
        settle(&total, t);
        ((real *)c->sums)[row] = sum_of_lanes(total.sum);
        ((real *)c->products)[row] = sum_of_lanes(total.product);
    }
}

INLINE void sum_column(const Channels *c, int64_t plane, int64_t row, int rows, int64_t column,
                       lane_integers lanes, Case v) {
    char *sums = c->sums + column * REAL_BYTES, *products = c->products + column * REAL_BYTES;
    Frame frame = frame_at(c, column, load);
    Terms t = {-(vec){0}, -(vec){0}};
    FOR_UNROLLED (i, rows) {
        /* The rows are read side by side, but the next ones are prefetched in memory's order. */
        v.ahead = BYTES_AHEAD +
                  ((rows - i) * c->shape[2] + (rows - 1) * column + i * LANES) * step_of(v.format);
        t = add_terms(t, c, plane, row + i, column, frame, lanes, v);
    }
    store(sums, load(sums) + t.sum);
    store(products, load(products) + t.product);
}

INLINE void sum_some_rows(const Channels *c, int64_t plane, int64_t row, int rows, Case v) {
    int64_t at = 0;
    for (; at + LANES <= c->shape[2]; at += LANES)
        sum_column(c, plane, row, rows, at, ~(lane_integers){0}, v);
    if (at < c->shape[2])
        sum_column(c, plane, row, rows, last_column(c, v), last_lanes(c, v), v);
}

INLINE void sum_columns(const Channels *c, Case v) {
    memset(c->sums, 0, c->shape[2] * REAL_BYTES);
    memset(c->products, 0, c->shape[2] * REAL_BYTES);
    for (int64_t plane = 0; plane < c->shape[0]; plane++) {
        int64_t row = 0;
        for (; row + ROWS_AT_ONCE <= c->shape[1]; row += ROWS_AT_ONCE)
            sum_some_rows(c, plane, row, ROWS_AT_ONCE, v);
        for (; row < c->shape[1]; row++)
            sum_some_rows(c, plane, row, 1, v);
    }
}

INLINE void sum_case(const Channels *c, Case v) {
    if (v.formula < LAYER_OUTPUT && c->are_columns)
        sum_columns(c, v);
    else
        sum_rows(c, v);
}

typedef struct {
    Frame frame;
    vec slope, offset, scale;
} Factors;

INLINE Factors factors_at(const Channels *c, int64_t channel, vec (*read)(const char *)) {
    int64_t at = channel * REAL_BYTES;
    return (Factors){frame_at(c, channel, read), read(c->slopes + at), read(c->offsets + at),
                     read(c->scales + at)};
}

/* `lanes` are those that no vector before it has had. */
INLINE void map_vector(const Channels *c, int64_t plane, int64_t row, int64_t column, vec input,
                       Factors f, lane_integers lanes, Case v) {
    int64_t at = column * REAL_BYTES;
    vec deviation = input * f.frame.unit - f.frame.centre, result = deviation * f.slope + f.offset;
    if (v.formula == LAYER_OUTPUT) {
        result = result * load(c->weights + at) + load(c->biases + at);
    } else if (v.formula != NORM_OUTPUT) {
        vec gradient = load_cells(c, row_of(&c->gradient, plane, row), column, v);
        if (v.formula == LAYER_GRADIENT) {
            vec term = gradient * (deviation * (f.scale / f.frame.unit));
            store(c->grad_weights + at, load(c->grad_weights + at) + in_lanes(lanes, term));
            store(c->grad_biases + at, load(c->grad_biases + at) + in_lanes(lanes, gradient));
            gradient *= load(c->weights + at);
        }
        result += gradient * f.scale;
        if (v.formula == PRELU_GRADIENT) {
            lane_integers passes = input > 0;
            result = either(passes, gradient, gradient * f.scale);
            store_cells(c, row_of(&c->terms, plane, row), column, v,
                        in_lanes(~passes, input * gradient));
        }
    }
    store_cells(c, row_of(&c->result, plane, row), column, v, result);
}

/* The last vector is loaded first, because the result may be the input. */
INLINE void map_row(const Channels *c, int64_t plane, int64_t row, int are_columns, Case v) {
    Factors f = factors_at(c, are_columns ? 0 : row, broadcast);
    const char *input = row_of(&c->input, plane, row);
    int64_t last = last_column(c, v);
    lane_integers all = ~(lane_integers){0};
    vec ending = load_cells(c, input, last, v);
    for (int64_t at = 0; at < last; at += LANES)
        map_vector(c, plane, row, at, load_cells(c, input, at, v),
                   are_columns ? factors_at(c, at, load) : f, all, v);
    map_vector(c, plane, row, last, ending, are_columns ? factors_at(c, last, load) : f,
               c->shape[2] % LANES ? last_lanes(c, v) : all, v);
}

INLINE void map_case(const Channels *c, Case v) {
    if (v.formula >= LAYER_OUTPUT) /* these rows have just been summed, and the next ones will be */
        v.ahead = c->shape[1] * c->input.strides[1];
    for (int64_t plane = 0; plane < c->shape[0]; plane++)
        for (int64_t row = 0; row < c->shape[1]; row++)
            if (v.formula < LAYER_OUTPUT && c->are_columns)
                map_row(c, plane, row, 1, v);
            else
                map_row(c, plane, row, 0, v);
}

/* The copy tells the compiler that no store can change the description. */
#define FOR_FORMAT(function, given, formula)                                                       \
    do {                                                                                           \
        Channels c = *given;                                                                       \
        if (c.shape[2] < LANES)                                                                    \
            function(&c, (Case){formula, c.input.dtype, 1, BYTES_AHEAD});                          \
        else if (REAL_BYTES == 8 || c.input.dtype == REAL_DTYPE)                                   \
            function(&c, (Case){formula, REAL_DTYPE, 0, BYTES_AHEAD});                             \
        else if (c.input.dtype == GRADOPS_BFLOAT16)                                                \
            function(&c, (Case){formula, GRADOPS_BFLOAT16, 0, BYTES_AHEAD});                       \
        else                                                                                       \
            function(&c, (Case){formula, GRADOPS_FLOAT16, 0, BYTES_AHEAD});                        \
    } while (0)

static void sum_channels(const Channels *given) {
    if (given->formula == NORM_OUTPUT)
        FOR_FORMAT(sum_case, given, NORM_OUTPUT);
    else if (given->formula == LAYER_GRADIENT)
        FOR_FORMAT(sum_case, given, LAYER_GRADIENT);
    else
        FOR_FORMAT(sum_case, given, NORM_GRADIENT);
}

static void map_channels(const Channels *given) {
    if (given->formula == NORM_OUTPUT)
        FOR_FORMAT(map_case, given, NORM_OUTPUT);
    else if (given->formula == NORM_GRADIENT)
        FOR_FORMAT(map_case, given, NORM_GRADIENT);
    else if (given->formula == LAYER_OUTPUT)
        FOR_FORMAT(map_case, given, LAYER_OUTPUT);
    else if (given->formula == LAYER_GRADIENT)
        FOR_FORMAT(map_case, given, LAYER_GRADIENT);
    else
        FOR_FORMAT(map_case, given, PRELU_GRADIENT);
}

#endif
