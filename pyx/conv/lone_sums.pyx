# Sums a few scattered results of a correlation directly, from the arrays as they lie.
#
# That mostly waits for memory. So the results are collected first, and then go through the terms
# together, a chunk at a time. The chunks follow from the filter's shape alone, and so do the bits.

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, fit_boxes, tiling_of
from pyx.base.dtypes cimport itemsize_of, store_value
from pyx.base.numbers cimport ceil_div
from pyx.base.view cimport COLUMN, ROW, TERM, X, Z
from pyx.headers cimport Move


cdef enum:
    ADJACENT_TERMS = 4096  # in a chunk
    SCATTERED_TERMS = 256  # of a weight gradient, where each has cache lines of its own

# How the products lie along the four summed axes.
cdef struct Steps:
    int64_t source[4]
    int64_t filter[4]
    int order[4]  # of the loops, the outermost first


cdef void add_lone_sum(LoneSums *lone, const int64_t *place, char *target) noexcept nogil:
    """Notes that the result at this place is to be summed into `target`."""
    cdef const Correlation *c = lone.part
    if lone.count == MOST_LONE_SUMS:
        redo_lone_sums(lone)
    cdef LoneSum *sum = &lone.sums[lone.count]
    cdef int64_t cell, first, end
    cdef int axis
    sum.source = c.source.data + place[ROW] * c.source.strides[ROW]
    sum.filter = c.filter.data + place[COLUMN] * c.filter.strides[COLUMN]
    sum.target, sum.total, sum.first[0], sum.end[0] = target, 0, 0, c.filter.shape[TERM]
    for axis in range(Z, X + 1):
        cell = c.origin[axis] + place[axis] * c.result_step[axis]
        first = ceil_div(-cell, c.filter_step[axis])
        end = min(ceil_div(c.source.shape[axis] - cell, c.filter_step[axis]), c.filter.shape[axis])
        sum.first[axis - TERM], sum.end[axis - TERM] = first, end
        if first < end:
            sum.source += (cell + first * c.filter_step[axis]) * c.source.strides[axis]
            sum.filter += first * c.filter.strides[axis]
    lone.count += 1


cdef Tiling plan_steps(Steps *steps, const Correlation *c) noexcept nogil:
    """Returns the chunks. A channel's taps share cache lines, so they are the inner loops."""
    cdef int64_t itemsize = itemsize_of(c.source.dtype)
    cdef int at, axis
    for at in range(4):
        axis = TERM + at
        steps.source[at], steps.filter[at] = 0, c.filter.strides[axis]
        if c.filter_step[axis] < c.source.shape[axis]:  # a step that leaves the source may be huge
            steps.source[at] = c.filter_step[axis] * c.source.strides[axis]
    cdef Tiling chunks = tiling_of(&c.filter, TERM)
    cdef bint is_scattered = c.results_are_taps and steps.source[3] != itemsize
    fit_boxes(&chunks, TERM, SCATTERED_TERMS if is_scattered else ADJACENT_TERMS)
    cdef bint has_adjacent_terms = steps.source[0] == steps.filter[0] == itemsize
    cdef bint sums_channels = has_adjacent_terms and chunks.step[TERM] >= c.kernels.lanes
    steps.order[:] = [1, 0, 2, 3]
    if sums_channels or chunks.step[X] == 1:
        steps.order[:] = [1, 2, 3, 0]
    return chunks


cdef inline void add_chunk(
    LoneSum *sum, const Correlation *c, const Steps *steps, const Box *chunk, Move *move
) noexcept nogil:
    cdef int64_t first, size, outer = 0
    cdef int loop, at
    cdef Move second
    move.to.data, move.from_.data = <char *>sum.source, <char *>sum.filter
    for loop in range(4):
        at = steps.order[loop]
        first = max(chunk.start[TERM + at], sum.first[at])
        size = min(chunk.start[TERM + at] + chunk.size[TERM + at], sum.end[at]) - first
        if size <= 0:
            return
        move.to.data += (first - sum.first[at]) * steps.source[at]
        move.from_.data += (first - sum.first[at]) * steps.filter[at]
        if loop:
            move.shape[loop - 1] = size
        else:
            outer = size
    for _ in range(outer):
        sum.total += c.kernels.sum_products(move)
        if c.second.sign:
            second = move[0]
            second.to.data += c.second.source_shift
            second.from_.data += c.second.filter_shift
            sum.total += c.second.sign * c.kernels.sum_products(&second)
        move.to.data += steps.source[steps.order[0]]
        move.from_.data += steps.filter[steps.order[0]]


cdef void redo_lone_sums(LoneSums *lone) noexcept nogil:
    cdef const Correlation *c = lone.part
    if not lone.count:
        return
    cdef Steps steps
    cdef Tiling chunks = plan_steps(&steps, c)
    cdef Box chunk
    cdef Move move
    cdef int64_t number
    cdef int at
    move.to.dtype = c.source.dtype
    for at in range(3):
        move.to.strides[at] = steps.source[steps.order[at + 1]]
        move.from_.strides[at] = steps.filter[steps.order[at + 1]]
    for number in range(count_boxes(&chunks, TERM)):
        chunk = box_at(&chunks, number)
        for at in range(lone.count):
            add_chunk(&lone.sums[at], c, &steps, &chunk, &move)
    for at in range(lone.count):
        store_value(lone.sums[at].target, 0, c.kernels.dtype, lone.sums[at].total)
    lone.count = 0
