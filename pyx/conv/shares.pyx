# A small prepared layer gives each thread the same part of its result on every call. That part is
# the thread's share.
#
# Such a layer is over in microseconds. Handing out blocks as threads come free would then cost too
# much: one thread would wait for another's last block, and data would move between the cores.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, tiling_of
from pyx.base.numbers cimport ceil_div, even_step, log2_of, magnitude, round_up
from pyx.base.view cimport AXES, COLUMN, GROUP, ROW, SAMPLE, View, X
from pyx.conv.correlation cimport crop_results
from pyx.conv.panels cimport PREPARED


cdef enum:
    RUN_CYCLES = 400  # where two shares meet, each core prefetches lines that the other is writing


cdef void cut_axis(Tiling *shares, const Layout *layout, int axis, int64_t parts) noexcept nogil:
    cdef int64_t unit = layout.units[axis], size = shares.size[axis]
    cdef int64_t step = round_up(ceil_div(size, parts), unit) if unit else size
    if axis == COLUMN and layout.filter.lifetime == PREPARED:
        # No block may straddle two prepared panels.
        step = min(round_up(step, layout.filter.panel_columns), <int64_t>1 << log2_of(step))
    shares.step[axis] = min(step, size)


cdef double count_runs(const View *share, const View *whole) noexcept nogil:
    """Counts the separate stretches of memory that a share has, between the other shares'."""
    cdef int64_t finest = INT64_MAX
    cdef double runs = 1
    cdef int axis
    for axis in range(AXES):
        if share.shape[axis] < whole.shape[axis]:
            finest = min(finest, magnitude(whole.strides[axis]))
    for axis in range(AXES):
        runs *= share.shape[axis] if magnitude(whole.strides[axis]) > finest else 1
    return runs


cdef void cut_shares(
    Layout *layout, const Method *method, const Correlation *c, int threads
) noexcept nogil:
    """Tries each way to divide the threads between the lanes and one axis of rows."""
    cdef Tiling tried
    cdef Correlation first
    cdef Box box
    cdef double cycles, fewest = INFINITY
    cdef int across, axis, lanes = GROUP if layout.units[GROUP] else COLUMN
    for across in range(1, threads + 1):
        if threads % across:
            continue
        for axis in range(ROW, X + 1):
            tried = tiling_of(&c.result, SAMPLE)
            memcpy(tried.step, tried.size, sizeof(tried.step))
            cut_axis(&tried, layout, lanes, across)
            cut_axis(&tried, layout, axis, threads // across)
            first, box = c[0], box_at(&tried, 0)
            crop_results(&first, &box)
            cycles = method.estimate(&first) + RUN_CYCLES * count_runs(&first.result, &c.result)
            if cycles < fewest:
                layout.shares, fewest = tried, cycles


cdef void take_share(Job *job, int64_t number) noexcept nogil:
    """Narrows a job to the blocks of one share, and evens out their sizes."""
    cdef Tiling *blocks = &job.layout.blocks
    cdef Box share = box_at(&job.layout.shares, number)
    cdef int axis
    for axis in range(AXES):
        job.start[axis], blocks.size[axis] = share.start[axis], share.size[axis]
        if axis != COLUMN and job.layout.units[axis]:
            blocks.step[axis] = min(blocks.step[axis], round_up(
                even_step(share.size[axis], blocks.step[axis]), job.layout.units[axis]
            ))
    job.layout.reduction.blocks = count_boxes(blocks, SAMPLE)
