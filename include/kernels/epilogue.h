/* How every kernel turns a tile of sums into results. */
#ifndef GRADOPS_EPILOGUE_H
#define GRADOPS_EPILOGUE_H

#include "convert.h"
#include "masks.h"

INLINE vec load_some(const char *from, const Mask *lanes) {
    return lanes ? load_lanes(from, *lanes) : load(from);
}

/* Each row of the sums goes to its entry of `targets`, which have this format. `lanes` is NULL, or
 * else the only lanes that exist, and the format is then that of the reals. */
INLINE void finish_tile(vec *sums, int rows, int vectors, char *const *targets, Epilogue e,
                        int format, const Mask *lanes) {
    if (e.bias)
        FOR_TILE (row, rows, v, vectors)
            sums[row * vectors + v] += load_some(e.bias + v * VECTOR_BYTES, lanes);
    if (!e.overwrite)
        FOR_TILE (row, rows, v, vectors) {
            const char *old = targets[row] + v * LANES * step_of(format);
            sums[row * vectors + v] += lanes ? load_lanes(old, *lanes) : load_as(old, format);
        }
    if (e.bounds)
        FOR_TILE (row, rows, v, vectors)
            sums[row * vectors + v] = clip(sums[row * vectors + v], e.bounds);
    FOR_TILE (row, rows, v, vectors) {
        char *to = targets[row] + v * LANES * step_of(format);
        vec sum = sums[row * vectors + v];
        lanes ? store_lanes(to, *lanes, sum) : store_as(to, format, sum);
    }
}

#endif
