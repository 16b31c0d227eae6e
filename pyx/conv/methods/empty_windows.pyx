# Keeps a result exactly zero under Winograd if its window holds nothing but zeros.
#
# Winograd mixes the cells of a tile, so rounding leaves a little of a neighbour's value in such a
# result. No threshold can tell that noise from a small true value, so the source is looked at
# instead. Every window starts as empty, and each patch of channels rules out those in which it has
# a value. On ordinary data one cell of the first patch does, and the search is over.

from pyx.base.boxes cimport volume
from pyx.base.view cimport COLUMN, ROW, TERM, X, Z
from pyx.conv.product cimport fill_offsets
from pyx.headers cimport Finish


cdef int64_t empty_windows_bytes(int64_t results, int64_t taps) noexcept nogil:
    """The windows' offsets come first. The taps' follow, and at the end the results' instead."""
    return (results + max(results, taps)) * sizeof(int64_t)


cdef EmptyWindows list_windows(
    const Correlation *block, const Patch *patch, char *memory
) noexcept nogil:
    cdef EmptyWindows windows
    cdef View starts = patch.view
    cdef int axis
    for axis in range(Z, X + 1):
        starts.strides[axis] *= patch.axes[axis].result_pitch
    windows.count = windows.remaining = volume(block.result.shape, ROW)
    windows.starts = <int64_t *>memory
    windows.taps = windows.starts + windows.count
    fill_offsets(windows.starts, block.result.shape, starts.strides)
    return windows


cdef void list_taps(
    EmptyWindows *windows, const Correlation *chunk, const Patch *patch
) noexcept nogil:
    cdef View taps = chunk.filter
    cdef int axis
    taps.shape[TERM] = 1
    for axis in range(Z, X + 1):
        taps.strides[axis] = patch.view.strides[axis] * patch.axes[axis].filter_pitch
    windows.tap_count = volume(taps.shape, Z)
    fill_offsets(windows.taps, taps.shape, taps.strides)


cdef void clear_empty_results(
    const EmptyWindows *windows, const Correlation *block, const View *sums
) noexcept nogil:
    """Takes each sum from itself. One that is not finite becomes NaN, and is redone directly."""
    cdef int64_t *results = windows.taps
    cdef int64_t at
    cdef Finish finish
    finish.shape[:] = [1, 1, block.result.shape[COLUMN]]
    finish.sums.strides[:] = [0, 0, block.kernels.itemsize]
    finish.sign, finish.bounds = -1, NULL
    fill_offsets(results, block.result.shape, sums.strides)
    for at in range(windows.count):
        if windows.starts[at] >= 0:
            finish.sums.data = sums.data + results[at]
            finish.to = finish.addend = finish.sums
            block.kernels.finish(&finish)
