/* Winograd transforms at the six points 0, a, -a, b, -b and infinity.
 *
 * They compute y[k] = sum over j of filter[j] * source[j + k], for m filter cells and 7 - m
 * results, with six products. The filter is evaluated as a polynomial at each point. The
 * source meets the coefficients of each point's Lagrange numerator, whatever m is. The
 * denominators are left to the last transform, which runs least often.
 *
 * Five points, without -b, give one result fewer, which wastes less on some small planes. Four,
 * without b either, keep a transformed filter small.
 *
 * a = 5/8 and b = 3/2 are exact in binary and give a quarter of the error of 1 and 2. */
#ifndef GRADOPS_WINOGRAD_H
#define GRADOPS_WINOGRAD_H

#include "multiply.h"

enum { POINTS = 6 };
enum { SOURCE, FILTER, SUMS };
static const real A = 0.625, B = 1.5;

INLINE void source_to_four(const vec *x, vec *y) {
    y[0] = x[2] - A * A * x[0];
    y[1] = x[2] + A * x[1];
    y[2] = x[2] - A * x[1];
    y[3] = x[3] - A * A * x[1];
}

INLINE void source_to_five(const vec *x, vec *y) {
    vec even = x[3] - B * x[2], odd = x[2] - B * x[1];
    y[3] = x[3] - A * A * x[1];
    y[0] = y[3] - B * (x[2] - A * A * x[0]);
    y[1] = even + A * odd;
    y[2] = even - A * odd;
    y[4] = x[4] - A * A * x[2] - B * y[3];
}

INLINE void source_to_six(const vec *x, vec *y) {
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

INLINE void filter_to_points(const vec *x, int size, int points, vec *y) {
    y[0] = x[0];
    evaluate_pair(x, size, A, y + 1);
    evaluate_pair(x, size, B, y + 3);
    y[points - 1] = x[size - 1];
}

INLINE void four_to_sums(const vec *x, int size, vec *y) {
    real scale = 1 / (2 * A * A);
    FOR_UNROLLED (k, size) {
        y[k] = scale * (k % 2 ? x[1] - x[2] : x[1] + x[2]);
        scale *= A;
    }
    y[0] -= 1 / (A * A) * x[0];
    y[size - 1] += x[3];
}

INLINE void five_to_sums(const vec *x, int size, vec *y) {
    real plus = 1 / (2 * A * A * (A - B)), minus = -1 / (2 * A * A * (A + B));
    real scale_b = 1 / (B * (B * B - A * A));
    FOR_UNROLLED (k, size) {
        y[k] = plus * x[1] + minus * x[2] + scale_b * x[3];
        plus *= A;
        minus *= -A;
        scale_b *= B;
    }
    y[0] += 1 / (A * A * B) * x[0];
    y[size - 1] += x[4];
}

INLINE void six_to_sums(const vec *x, int size, vec *y) {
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

/* The square of a point's largest coefficient in any result. */
INLINE real weight_of(int point, int points, int64_t size) {
    vec unit[POINTS] = {{0}}, results[POINTS];
    real largest = 0;
    unit[point] += 1;
    if (points == 4)
        four_to_sums(unit, (int)size, results);
    else
        points == POINTS ? six_to_sums(unit, (int)size, results)
                         : five_to_sums(unit, (int)size, results);
    FOR_UNROLLED (k, size)
        largest = results[k][0] * results[k][0] > largest ? results[k][0] * results[k][0] : largest;
    return largest;
}

/* So many lines of vectors. */
typedef struct {
    char *data;
    int64_t between, along;
} TileLines;

/* Returns the lines' power if they have weights, and else zero. */
INLINE vec transform_lines(int kind, int size, int points, int count, TileLines to, TileLines from,
                           const real *line_weights) {
    int inputs = kind == SUMS ? points : size, outputs = kind == SUMS ? size : points;
    vec power = {0};
    for (int line = 0; line < count; line++, to.data += to.between, from.data += from.between) {
        vec x[POINTS], y[POINTS];
        FOR_UNROLLED (i, inputs)
            x[i] = load(from.data + i * from.along);
        if (kind == FILTER)
            filter_to_points(x, size, points, y);
        else if (points == 4)
            kind == SOURCE ? source_to_four(x, y) : four_to_sums(x, size, y);
        else if (kind == SOURCE)
            points == POINTS ? source_to_six(x, y) : source_to_five(x, y);
        else
            points == POINTS ? six_to_sums(x, size, y) : five_to_sums(x, size, y);
        FOR_UNROLLED (i, outputs)
            store(to.data + i * to.along, y[i]);
        if (line_weights) {
            vec squares = x[points - 1] * x[points - 1] + weight_of(0, points, size) * x[0] * x[0];
            squares += weight_of(1, points, size) * (x[1] * x[1] + x[2] * x[2]);
            if (points > 4)
                squares += weight_of(3, points, size) *
                           (points == POINTS ? x[3] * x[3] + x[4] * x[4] : x[3] * x[3]);
            power += line_weights[line] * squares;
        }
    }
    return power;
}

/* Runs its body with an axis's `points` and `size` as constants. */
#define FOR_SIZES_OF(kind, t, axis)                                                                \
    FOR_TILE (fewer, 3, smaller, POINTS - 1)                                                       \
        for (int points = POINTS - fewer, size = points - smaller, once = 1;                       \
             once && (kind == SOURCE) == (smaller == 0) && size >= 2 &&                            \
             t->point_counts[axis] == points && t->size[axis] == size;                             \
             once = 0)

INLINE vec transform_axis(int kind, const Tiles *t, int axis, int64_t count, TileLines to,
                          TileLines from, const real *line_weights) {
    vec power = {0};
    FOR_SIZES_OF(kind, t, axis)
    power = transform_lines(kind, size, points, (int)count, to, from, line_weights);
    return power;
}

/* Returns the power of a tile of sums. */
INLINE vec transform_tile(int kind, const Tiles *t, char *cells, char *points,
                          const real *line_weights) {
    enum { STEP = VECTOR_BYTES, LINE = POINTS * STEP };
    _Alignas(VECTOR_BYTES) char middle[POINTS * LINE];
    TileLines rows = {middle, LINE, STEP}, columns = {middle, STEP, LINE};
    TileLines of_cells = {cells, t->cell_strides[1], t->cell_strides[0]};
    TileLines of_points = {points, t->point_counts[1] * t->point_stride, t->point_stride};
    if (t->size[0] == 1 || t->size[1] == 1) {
        int axis = t->size[0] == 1;
        of_cells.along = t->cell_strides[axis];
        return transform_axis(kind, t, axis, 1, kind == SUMS ? of_cells : of_points,
                              kind == SUMS ? of_points : of_cells, line_weights);
    }
    if (kind == SUMS) {
        vec power = transform_axis(kind, t, 1, t->point_counts[0], rows, of_points, line_weights);
        transform_axis(kind, t, 0, t->size[1], of_cells, columns, NULL);
        return power;
    }
    transform_axis(kind, t, 0, t->size[1], columns, of_cells, NULL);
    return transform_axis(kind, t, 1, t->point_counts[0], of_points, rows, NULL);
}

/* Each cell of a source's tile is in at least one of its four corner points. */
INLINE vec power_of_corners(const Tiles *t, const char *points) {
    int64_t right = (t->point_counts[1] - 1) * t->point_stride;
    int64_t down = (t->point_counts[0] - 1) * t->point_counts[1] * t->point_stride;
    vec a = load(points), b = load(points + right);
    vec c = load(points + down), d = load(points + down + right);
    return (a * a + b * b) + (c * c + d * d);
}

INLINE void transform_tiles(int kind, Tiles t, const real *line_weights) {
    int64_t power_at = t.point_counts[0] * t.point_counts[1] * t.point_stride;
    for (int64_t tile = 0; tile < t.count; tile++)
        for (int64_t at = 0; at < t.vectors * VECTOR_BYTES; at += VECTOR_BYTES) {
            char *points = t.points + tile * t.tile_stride + at;
            vec power =
                transform_tile(kind, &t, t.cells + t.origins[tile] + at, points, line_weights);
            if (kind == SOURCE)
                store(points + power_at, power_of_corners(&t, points));
            if (kind == SUMS)
                store(t.powers + tile * t.tile_stride + at, larger(load(points + power_at), power));
        }
}

static void transform_source(const Tiles *t) { transform_tiles(SOURCE, *t, NULL); }
static void transform_filter(const Tiles *t) { transform_tiles(FILTER, *t, NULL); }
static void transform_sums(const Tiles *t) {
    real line_weights[POINTS] = {1};
    if (t->size[1] > 1)
        FOR_SIZES_OF(SUMS, t, 0)
    FOR_UNROLLED (point, points)
        line_weights[point] = weight_of(point, points, size);
    transform_tiles(SUMS, *t, line_weights);
}

INLINE vec filter_power(const Strip *s, int64_t term, int64_t v, const int64_t *two_points) {
    const char *filter = s->filter + term * s->term_stride + v / TILE_VECTORS * s->panel_stride +
                         v % TILE_VECTORS * VECTOR_BYTES;
    vec first = load(filter + two_points[0]), second = load(filter + two_points[1]);
    return first * first + second * second;
}

/* Terms that cancel leave small sums with large noise. So the sums' power is at least that of the
 * term with a row's largest source, taken with its own filter and, less so, with the mean one. */
static void multiply_powers(const Strip *given, const int64_t *points) {
    enum { ROWS = 4, MOST_VECTORS = 1024 / VECTOR_BYTES, TERM_BITS = 0xffff };
    Strip s = *given;
    vec means[MOST_VECTORS];
    for (int64_t v = 0; v < s.vectors; v++) {
        vec sum = {0};
        for (int64_t term = 0; term < s.term_count; term++)
            sum += filter_power(&s, term, v, points);
        means[v] = sum / (real)s.term_count;
    }
    for (int64_t row = 0; row < s.row_count; row += ROWS) {
        const char *sources[ROWS];
        lane_bits largest[ROWS] = {0}; /* a power's leading bits, and then its term */
        FOR_UNROLLED (i, ROWS)
            sources[i] = s.source + s.rows[row + i < s.row_count ? row + i : row];
        for (int64_t term = 0; term < s.term_count; term++)
            FOR_UNROLLED (i, ROWS) {
                lane_bits bits;
                memcpy(&bits, sources[i] + s.terms[term], sizeof bits);
                bits = (bits & ~(lane_bits)TERM_BITS) | (lane_bits)(term & TERM_BITS);
                largest[i] = bits > largest[i] ? bits : largest[i];
            }
        for (int i = 0; i < ROWS && row + i < s.row_count; i++) {
            int64_t term = largest[i] & TERM_BITS;
            vec source = broadcast(sources[i] + s.terms[term]);
            for (int64_t v = 0; v < s.vectors; v++) {
                char *sum = s.sums + (row + i) * s.sums_stride + v * VECTOR_BYTES;
                vec power = source * (3 * filter_power(&s, term, v, points) +
                                      6 * filter_power(&s, term, v, points + 2) + means[v] / 2);
                store(sum, s.epilogue.overwrite ? power : power + load(sum));
            }
        }
    }
}

#endif
