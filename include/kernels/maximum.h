/* Max pooling with channels in the lanes. */
#ifndef GRADOPS_MAXIMUM_H
#define GRADOPS_MAXIMUM_H

#include "kernels.h"
#include "vector.h"

typedef int64_t wide_integers __attribute__((vector_size(8 * LANES), aligned(1), may_alias));

static void find_maxima(const Maxima *maxima) {
    Maxima m = *maxima;
    FOR_OVERLAPPING (at, m.count, LANES) {
        const char *source = m.source + at * REAL_BYTES;
        vec best = load(source + m.offsets[0]);
        lane_integers where = (lane_integers){0} + m.cells[0];
        for (int64_t tap = 1; tap < m.taps; tap++) {
            vec value = load(source + m.offsets[tap]);
            lane_integers wins = (value > best) | (value != value);
            best = (vec)((wins & (lane_integers)value) | (~wins & (lane_integers)best));
            where = (wins & m.cells[tap]) | (~wins & where);
        }
        store(m.best + at * REAL_BYTES, best);
        *(wide_integers *)(m.where + at) = __builtin_convertvector(where, wide_integers);
    }
}

#endif
