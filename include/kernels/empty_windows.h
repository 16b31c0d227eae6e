/* Looks for values in the windows of a patch. conv/methods/empty_windows.pyx says why. */
#ifndef GRADOPS_EMPTY_WINDOWS_H
#define GRADOPS_EMPTY_WINDOWS_H

#include "kernels.h"
#include "masks.h"

INLINE int has_value(const char *cell, int64_t channels) {
    if (channels < LANES)
        return (nonzero_lanes(load(cell)) & ((1 << channels) - 1)) != 0;
    lane_integers bits = {0};
    FOR_OVERLAPPING (at, channels, LANES)
        bits |= (lane_integers)load(cell + at * REAL_BYTES);
    return nonzero_lanes((vec)bits) != 0;
}

INLINE int64_t count_empty(EmptyWindows windows, const char *patch, int64_t channels) {
    /* The middle cell is tried first, as it is the least likely to be padding. */
    int64_t remaining = 0, middle = windows.taps[windows.tap_count / 2];
    for (int64_t at = 0; at < windows.count; at++) {
        if (windows.starts[at] < 0)
            continue;
        const char *start = patch + windows.starts[at];
        int found = has_value(start + middle, channels);
        for (int64_t tap = 0; __builtin_expect(!found, 0) && tap < windows.tap_count; tap++)
            found = has_value(start + windows.taps[tap], channels);
        if (found)
            windows.starts[at] = -1;
        else
            remaining++;
    }
    return remaining;
}

static void rule_out_windows(EmptyWindows *windows, const char *patch, int64_t channels) {
    enum { FULL_LINE = 64 / REAL_BYTES };
    windows->remaining = channels == FULL_LINE ? count_empty(*windows, patch, FULL_LINE)
                                               : count_empty(*windows, patch, channels);
}

#endif
