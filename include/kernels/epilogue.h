/* How every kernel turns a tile of sums into results. */
#ifndef GRADOPS_EPILOGUE_H
#define GRADOPS_EPILOGUE_H

#include "kernels.h"
#include "masks.h"

INLINE vec load_some(const char *from, const Mask *lanes) {
    return lanes ? load_lanes(from, *lanes) : load(from);
}

/* A row of the sums is `pitch` vectors after the one before, and goes to its entry of `targets`.
 * `lanes` is NULL, or else the only lanes that exist. */
INLINE void finish_tile(vec *sums, int pitch, int rows, int vectors, char *const *targets,
                        Epilogue e, const Mask *lanes) {
    if (e.bias)
        FOR_TILE (row, rows, v, vectors)
            sums[row * pitch + v] += load_some(e.bias + v * VECTOR_BYTES, lanes);
    if (!e.overwrite)
        FOR_TILE (row, rows, v, vectors)
            sums[row * pitch + v] += load_some(targets[row] + v * VECTOR_BYTES, lanes);
    if (e.bounds)
        FOR_TILE (row, rows, v, vectors)
            sums[row * pitch + v] = clip(sums[row * pitch + v], e.bounds);
    FOR_TILE (row, rows, v, vectors) {
        char *to = targets[row] + v * VECTOR_BYTES;
        lanes ? store_lanes(to, *lanes, sums[row * pitch + v]) : store(to, sums[row * pitch + v]);
    }
}

#endif
