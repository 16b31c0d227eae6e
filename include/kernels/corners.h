/* The leaves of grid_sample, whose lanes hold points. Bit a of a corner's number says whether it is
 * the higher cell on axis a. */
#ifndef GRADOPS_CORNERS_H
#define GRADOPS_CORNERS_H

#include "masks.h"

typedef int32_t lane_cells __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int64_t lane_rows __attribute__((vector_size(8 * LANES), aligned(1), may_alias));
typedef double lane_doubles __attribute__((vector_size(8 * LANES)));
#define CONVERT __builtin_convertvector

INLINE vec at_least(vec value, real low) { return either(value > low, value, low - (vec){0}); }
INLINE vec at_most(vec value, real high) { return either(value < high, value, high - (vec){0}); }
INLINE vec truncated(vec value) { return CONVERT(CONVERT(value, lane_cells), vec); }
INLINE char *list_at(char *lists, int list, int64_t point) {
    return lists + (list * CORNER_PITCH + point) * REAL_BYTES;
}

/* A place counts cells, and lies within two of the input. Its slope is its derivative. */
typedef struct {
    vec place, slope;
    vec spoiler; /* NaN where the point's weights have to be, and else 0 */
} Place;

INLINE Place reflect(Place p, real edge, real period) {
    vec distance = either(p.place < edge, edge - p.place, p.place - edge);
    vec rest = distance - period * truncated(at_most(distance / period, 1 << 30));
    lane_integers returns = rest > period - rest;
    return (Place){either(returns, period - rest, rest) + edge,
                   either(returns ^ (p.place < edge), -p.slope, p.slope), p.spoiler};
}

/* The operations are PyTorch's, down to their rounding: a point that lies on a cell has two slopes
 * and may have two nearest cells. So is what becomes of a point that has no place: in an image it
 * gives NaN, or reads the first cell. In a volume it reads the last, and has no gradient. */
INLINE Place place_of(const GridPoints *g, vec coordinate, int64_t size, int axes) {
    real span = (real)(size - g->align_corners), edge = g->align_corners ? 0 : -0.5f;
    vec scaled = (coordinate + 1) * (span / 2);
    Place p = {(axes == 3 ? settled(scaled) : scaled) + edge, span / 2 - (vec){0}, {0}};
    vec spoiler = settled(p.place) - p.place;
    lane_integers is_lost = p.place != p.place;
    if (g->padding == GRADOPS_GRID_REFLECTION && span > 0) {
        is_lost = spoiler != spoiler;
        p = reflect(p, edge, 2 * span);
    }
    int has_zeros = g->padding == GRADOPS_GRID_ZEROS;
    real outside = has_zeros ? 2 : 0, last = (real)(size - 1) + outside;
    p.slope = either((p.place > -outside) & (p.place < last), p.slope, (vec){0});
    p.place = at_most(at_least(p.place, -outside), last);
    if (axes == 2 && has_zeros)
        p.spoiler = spoiler;
    if (axes == 3 && !has_zeros)
        p.place = either(is_lost, (g->is_gradient ? -2 : last) - (vec){0}, p.place);
    return p;
}

/* The corners that are the lower cell on each axis. */
static const int32_t LOWER_CORNERS[] = {0x55, 0x33, 0x0f};

INLINE void locate_as(GridPoints *given, int axes, int is_linear) {
    GridPoints g = *given;
    vec lowest = 0x1p30f - (vec){0}, highest = -lowest;
    for (int64_t at = 0; at < g.count; at += LANES) {
        vec weights[8] = {1 - (vec){0}}, low;
        lane_cells outside = (lane_cells){0} + (is_linear ? 0 : ~1);
        /* AVX2 cannot multiply 64-bit integers. So a row is summed in a double that is so large
         * that its last bit is worth 1. */
        lane_doubles zero = (lane_doubles){0} + 0x1.8p52, row = zero;
        FOR_UNROLLED (axis, axes) {
            Place p = place_of(&g, load(list_at(g.coordinates, axis, at)), g.sizes[axis], axes);
            low = truncated(p.place);
            low = either(low > p.place, low - 1, low);
            vec share = p.place - low + (is_linear && axes == 2 ? p.spoiler : -(vec){0});
            if (!is_linear) { /* a tie goes to the even cell */
                lane_integers is_odd = truncated(low / 2) != low / 2;
                low = either((share > 0.5f) | ((share == 0.5f) & is_odd), low + 1, low);
            }
            store(list_at(g.coordinates, axis, at), share);
            store(list_at(g.slopes, axis, at), p.slope);
            lane_cells cell = CONVERT(low, lane_cells) - (axis == axes - 1 ? g.band[0] : 0);
            int32_t size = axis == axes - 1 ? g.band[1] : (int32_t)g.sizes[axis];
            outside |= ((cell < 0) | (cell >= size)) & LOWER_CORNERS[axis];
            outside |= ((cell < -1) | (cell >= size - 1)) & ~LOWER_CORNERS[axis];
            row += CONVERT(cell, lane_doubles) * (double)g.strides[axis];
            FOR_UNROLLED (corner, is_linear << axis) {
                weights[corner + (1 << axis)] = weights[corner] * share;
                weights[corner] *= 1 - share;
            }
        }
        *(lane_rows *)(g.rows + at) = (lane_rows)row - (lane_rows)zero;
        *(lane_cells *)(g.outside + at) = outside;
        FOR_UNROLLED (corner, 1 << is_linear * axes)
            store(list_at(g.weights, corner, at), weights[corner]);
        lane_integers exists = lane_numbers() < (lane_integer)(g.count - at);
        lowest = either(exists & (low < lowest), low, lowest);
        highest = either(exists & (low > highest), low, highest);
    }
    FOR_UNROLLED (lane, LANES) {
        lowest[0] = lowest[lane] < lowest[0] ? lowest[lane] : lowest[0];
        highest[0] = highest[lane] > highest[0] ? highest[lane] : highest[0];
    }
    given->reach[0] = (int32_t)lowest[0];
    given->reach[1] = (int32_t)highest[0] + is_linear;
}

static void locate_points(GridPoints *g) {
    FOR_UNROLLED (corner, 8)
        g->corners[corner] = (corner & 1) * g->strides[0] + (corner >> 1 & 1) * g->strides[1] +
                             (corner >> 2) * g->strides[2];
    if (g->axes == 2)
        g->is_linear ? locate_as(g, 2, 1) : locate_as(g, 2, 0);
    else
        g->is_linear ? locate_as(g, 3, 1) : locate_as(g, 3, 0);
}

#endif
