/* Squared distances to the points of a leaf of a k-d tree. */
#ifndef GRADOPS_DISTANCES_H
#define GRADOPS_DISTANCES_H

#include "kernels.h"
#include "masks.h"

/* Rounded by itself, so that distances are the same on every instruction set, and no less than
 * the engine's own distance to their box. */
INLINE vec square(vec gap) { return settled(gap * gap); }

static uint64_t measure_points(const Distances *d) {
    const char *points = (const char *)d->points;
    int64_t apart = d->count * REAL_BYTES;
    uint64_t near = 0;
    for (int64_t at = 0; at < d->count; at += LANES, points += VECTOR_BYTES) {
        int lanes = (1 << (d->count - at < LANES ? d->count - at : LANES)) - 1;
        vec sum = square(load_lanes(points, mask_of(lanes)) - (real)d->target[0]);
        FOR_UNROLLED (axis, 2)
            sum += square(load_lanes(points + (axis + 1) * apart, mask_of(lanes)) -
                          (real)d->target[axis + 1]);
        vec bound = d->bounds ? load_lanes((const char *)(d->bounds + at), mask_of(lanes))
                              : (real)d->bound - (vec){0};
        store((char *)(d->measures + at), sum);
        near |= (lanes_at_most(sum, bound) & (uint64_t)lanes) << at;
    }
    return near;
}

#endif
