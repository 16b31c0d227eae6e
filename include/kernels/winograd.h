/* Winograd transforms at the six points 0, a, -a, b, -b and infinity.
 *
 * They compute y[k] = sum over j of filter[j] * source[j + k], for m filter cells and 7 - m
 * results, with six products. The filter is evaluated as a polynomial at each point. The
 * source meets the coefficients of each point's Lagrange numerator, whatever m is. The
 * denominators are left to the last transform, which runs least often.
 *
 * a = 5/8 and b = 3/2 are exact in binary and give a quarter of the error of 1 and 2. */
#ifndef GRADOPS_WINOGRAD_H
#define GRADOPS_WINOGRAD_H

#include "kernels.h"
#include "vector.h"

enum { POINTS = 6 };
enum { SOURCE, FILTER, SUMS };
static const real A = 0.625, B = 1.5;

INLINE void source_to_points(const vec *x, vec *y) {
    vec even_a = x[4] - B * B * x[2], odd_a = x[3] - B * B * x[1];
    vec even_b = x[4] - A * A * x[2], odd_b = x[3] - A * A * x[1];
    y[0] = x[4] - (A * A + B * B) * x[2] + A * A * B * B * x[0];
    y[1] = even_a + A * odd_a;
    y[2] = even_a - A * odd_a;
    y[3] = even_b + B * odd_b;
    y[4] = even_b - B * odd_b;
    y[5] = x[5] - (A * A + B * B) * x[3] + A * A * B * B * x[1];
}

INLINE void evaluate_pair(const vec *x, int size, real point, vec *y) {
    real square = point * point;
    vec even = x[0], odd = x[1];
    if (size > 4)
        even += square * square * x[4];
    if (size > 2)
        even += square * x[2];
    if (size > 3)
        odd += square * x[3];
    y[0] = even + point * odd;
    y[1] = even - point * odd;
}

INLINE void filter_to_points(const vec *x, int size, vec *y) {
    y[0] = x[0];
    evaluate_pair(x, size, A, y + 1);
    evaluate_pair(x, size, B, y + 3);
    y[5] = x[size - 1];
}

INLINE void points_to_sums(const vec *x, int size, vec *y) {
    real scale_a = 1 / (2 * A * A * (A * A - B * B)), scale_b = 1 / (2 * B * B * (B * B - A * A));
    FOR_UNROLLED (k, size) {
        y[k] = k % 2 ? scale_a * (x[1] - x[2]) + scale_b * (x[3] - x[4])
                     : scale_a * (x[1] + x[2]) + scale_b * (x[3] + x[4]);
        scale_a *= A;
        scale_b *= B;
    }
    y[0] += 1 / (A * A * B * B) * x[0];
    y[size - 1] += x[5];
}

/* Transforms `lines` lines along one axis. Each stride pair is (between lines, along one). */
INLINE void transform_lines(int kind, int size, int lines, char *to, int64_t to_line,
                            int64_t to_step, const char *from, int64_t from_line,
                            int64_t from_step) {
    int inputs = kind == SUMS ? POINTS : size, outputs = kind == SUMS ? size : POINTS;
    for (int line = 0; line < lines; line++, to += to_line, from += from_line) {
        vec x[POINTS], y[POINTS];
        FOR_UNROLLED (i, inputs)
            x[i] = load(from + i * from_step);
        if (kind == SOURCE)
            source_to_points(x, y);
        else if (kind == FILTER)
            filter_to_points(x, size, y);
        else
            points_to_sums(x, size, y);
        FOR_UNROLLED (i, outputs)
            store(to + i * to_step, y[i]);
    }
}

/* The same, with `size` made a constant. */
INLINE void transform_axis(int kind, int size, int lines, char *to, int64_t to_line,
                           int64_t to_step, const char *from, int64_t from_line,
                           int64_t from_step) {
    if (kind == SOURCE)
        transform_lines(kind, POINTS, lines, to, to_line, to_step, from, from_line, from_step);
    else if (size == 4)
        transform_lines(kind, 4, lines, to, to_line, to_step, from, from_line, from_step);
    else if (size == 3)
        transform_lines(kind, 3, lines, to, to_line, to_step, from, from_line, from_step);
    else if (size == 2)
        transform_lines(kind, 2, lines, to, to_line, to_step, from, from_line, from_step);
    else
        transform_lines(kind, 5, lines, to, to_line, to_step, from, from_line, from_step);
}

INLINE void transform_tile(int kind, const Tiles *t, char *cells, char *points) {
    enum { STEP = VECTOR_BYTES, LINE = POINTS * STEP };
    _Alignas(VECTOR_BYTES) char between[POINTS * LINE];
    int high = (int)t->size[0], wide = (int)t->size[1];
    int64_t down = t->cell_strides[0], across = t->cell_strides[1], point = t->point_stride;
    if (high == 1 || wide == 1) {
        int64_t along = high == 1 ? across : down;
        if (kind == SUMS)
            transform_axis(kind, high * wide, 1, cells, 0, along, points, 0, point);
        else
            transform_axis(kind, high * wide, 1, points, 0, point, cells, 0, along);
    } else if (kind == SUMS) {
        transform_axis(kind, wide, POINTS, between, LINE, STEP, points, POINTS * point, point);
        transform_axis(kind, high, wide, cells, across, down, between, STEP, LINE);
    } else {
        transform_axis(kind, high, kind == SOURCE ? POINTS : wide, between, STEP, LINE, cells,
                       across, down);
        transform_axis(kind, wide, POINTS, points, POINTS * point, point, between, LINE, STEP);
    }
}

INLINE void transform_tiles(int kind, Tiles t) {
    for (int64_t tile = 0; tile < t.count; tile++)
        for (int64_t at = 0; at < t.vectors * VECTOR_BYTES; at += VECTOR_BYTES)
            transform_tile(kind, &t, t.cells + t.origins[tile] + at,
                           t.points + tile * t.tile_stride + at);
}

static void transform_source(const Tiles *t) { transform_tiles(SOURCE, *t); }
static void transform_filter(const Tiles *t) { transform_tiles(FILTER, *t); }
static void transform_sums(const Tiles *t) { transform_tiles(SUMS, *t); }

#endif
