# Finds the results that a fast algorithm's noise may have ruined, and sums them again directly.
#
# Winograd and the FFT mix the cells of a tile, so a result's rounding error follows its largest
# neighbours. Each tile therefore has a power, which says how large its noise can be. A result is in
# doubt if it is not a hundred times that noise, or if the power is not finite.
#
# On ordinary data a few results in ten thousand are in doubt, and each is redone alone. Masks and
# huge values leave crowds of doubts, which a direct method redoes a box at a time. The two ways
# round differently. So one vector of one tile decides which it takes, and the bits do not depend on
# how the threads have cut the blocks.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from pyx.base.boxes cimport crop_to_box, volume
from pyx.base.call cimport Call
from pyx.base.copy cimport Loops, nest_in_rows, run_moves
from pyx.base.numbers cimport ceil_div, part_start, trailing_zeros
from pyx.base.view cimport AXES, COLUMN, SAMPLE, X, Y
from pyx.conv.combs cimport Comb, count_tiles, period_of
from pyx.conv.correlation cimport crop_results, take_second_turn
from pyx.conv.lone_sums cimport LoneSums, add_lone_sum, redo_lone_sums
from pyx.conv.tasks cimport run_job
from pyx.headers cimport Doubts


cdef enum:
    LONE_COST = 32  # a result that is redone alone takes as long as so many in a box
    ALIKE_CHUNKS = 1024
    BOX_ROWS = 64  # to start on a box takes as long as so many of its rows

cdef struct Mending:
    const Job *job
    const Correlation *part
    const View *sums
    const Powers *powers
    char *spare  # has the layout of the sums
    char *scratch
    Doubts doubts
    Box tile  # its size counts teeth
    Box crowd  # holds the results that wait for a direct method, as NaNs among the sums
    int64_t crowded  # the results of the tiles that it was made for
    LoneSums lone


cdef Box piece_of(const View *sums, const Powers *powers, int pieces, int piece) noexcept nogil:
    """Cuts a block along the axis that has the most periods. A piece may be empty."""
    cdef Box box
    cdef int64_t unit = 1, periods = 0, period
    cdef int axis, longest = 0
    for axis in range(AXES):
        box.start[axis], box.size[axis] = 0, sums.shape[axis]
        period = 16 if axis == powers.lane_axis else period_of(powers.tiles[axis])
        if ceil_div(sums.shape[axis], period) > periods:
            longest, unit, periods = axis, period, ceil_div(sums.shape[axis], period)
    cdef int64_t end = min(part_start(periods, pieces, piece + 1) * unit, box.size[longest])
    box.start[longest] = min(part_start(periods, pieces, piece) * unit, end)
    box.size[longest] = end - box.start[longest]
    return box


cdef void redo_crowd(Mending *m) noexcept nogil:
    cdef View sums = m.sums[0]
    cdef Job again
    cdef Call call
    call.parameters, call.threads, call.workspace = NULL, 1, m.scratch
    again.method, again.layout = m.job.fallback.method, m.job.fallback.layout
    again.whole, again.fallback = m.part[0], NULL
    crop_results(&again.whole, &m.crowd)
    crop_to_box(&sums, &m.crowd, SAMPLE, X)
    again.whole.result = sums
    again.whole.result.data = m.spare + (sums.data - m.sums.data)
    again.whole.adds = again.whole.accumulates = again.whole.subtracts = False
    again.whole.bounds, again.whole.activation, again.whole.prepared = NULL, 0, NULL
    again.whole.second.sign = 0
    run_job(&again, &call)
    if m.part.second.sign:
        take_second_turn(&again.whole)
        again.whole.addend, again.whole.adds = again.whole.result, True
        again.whole.subtracts = m.part.second.sign < 0
        run_job(&again, &call)
    memset(m.scratch, 0, m.job.layout.reduction.state_bytes)

    cdef Loops loops
    nest_in_rows(&loops, m.part.kernels, &sums)
    run_moves(m.part.kernels.replace_nans, &loops, &sums, &again.whole.result)
    m.crowded = 0


cdef void join_crowd(Mending *m, const Box *box, int64_t results) noexcept nogil:
    """Redoes the waiting crowd first, if one box around both would be mostly wasted."""
    cdef Box both = box[0]
    cdef int64_t end
    cdef int axis
    if m.crowded:
        for axis in range(AXES):
            end = max(box.start[axis] + box.size[axis], m.crowd.start[axis] + m.crowd.size[axis])
            both.start[axis] = min(box.start[axis], m.crowd.start[axis])
            both.size[axis] = end - both.start[axis]
        if volume(both.size, SAMPLE) - BOX_ROWS * both.size[COLUMN] > max(
            2 * (m.crowded + results), volume(m.crowd.size, SAMPLE) + volume(box.size, SAMPLE)
        ):
            redo_crowd(m)
            both = box[0]
    m.crowd, m.crowded = both, m.crowded + results


cdef void take_doubts(Mending *m, int64_t lane) noexcept nogil:
    """Takes the marked results in the vector of a tile that starts at this lane."""
    cdef const Doubts *d = &m.doubts
    cdef int axis, lane_axis = m.powers.lane_axis, itemsize = m.part.kernels.itemsize
    cdef int64_t tooth, lanes = min(d.lanes - lane, <int64_t>m.part.kernels.lanes)
    cdef char *results = <char *>d.results + lane * itemsize
    cdef Box box = m.tile
    if d.marked == d.count * lanes or (d.marked - 1) * LONE_COST >= d.count * lanes:
        box.start[lane_axis], box.size[lane_axis] = lane, lanes
        for axis in range(Y, X + 1):
            box.size[axis] = (box.size[axis] - 1) * m.powers.tiles[axis].gap + 1
        join_crowd(m, &box, d.count * lanes)
        for tooth in range(d.count):
            memset(results + d.offsets[tooth], 0xff, lanes * itemsize)  # those are NaNs
        return
    cdef uint64_t marks
    cdef int at
    for tooth in range(d.count):
        marks = d.marks[tooth]
        while marks:
            at, marks = trailing_zeros(marks), marks & (marks - 1)
            box.start[Y] = m.tile.start[Y] + tooth // m.tile.size[X] * m.powers.tiles[Y].gap
            box.start[X] = m.tile.start[X] + tooth % m.tile.size[X] * m.powers.tiles[X].gap
            box.start[lane_axis] = lane + at
            add_lone_sum(&m.lone, box.start, results + d.offsets[tooth] + at * itemsize)


cdef inline double share_of_tooth(Comb comb, int64_t tooth) noexcept nogil:
    """The outer teeth have the points 0 and infinity too, and so the most noise."""
    return 1 if tooth == 0 or tooth == comb.teeth - 1 else 0.4


cdef void list_teeth(Mending *m) noexcept nogil:
    cdef Comb down = m.powers.tiles[Y], across = m.powers.tiles[X]
    # float64 has so few doubts that it can afford a wide margin.
    cdef double rounding = 2.0 ** (-24 if m.part.kernels.itemsize == 4 else -45)
    cdef Doubts *d = &m.doubts
    cdef int64_t y, x
    # Very many slabs of like data round alike, so their noise may add up faster than their powers.
    cdef double share = (m.powers.roundings * rounding) ** 2 * ceil_div(
        m.job.layout.reduction.chunks, ALIKE_CHUNKS
    )
    d.count = 0
    for y in range(m.tile.size[Y]):
        for x in range(m.tile.size[X]):
            d.offsets[d.count] = y * down.gap * m.sums.strides[Y]
            d.offsets[d.count] += x * across.gap * m.sums.strides[X]
            d.shares[d.count] = share * share_of_tooth(down, y) * share_of_tooth(across, x)
            d.count += 1


cdef void check_tiles(Mending *m, int axis, const char *results, const char *powers) noexcept nogil:
    """Goes through the tiles along this axis and the following ones."""
    cdef Doubts *d = &m.doubts
    cdef int64_t tile, start, teeth
    if axis > X:
        if not d.count:
            list_teeth(m)
        d.results, d.powers = results, powers
        start = m.part.kernels.find_doubts(d, 0)
        while start < d.lanes:
            take_doubts(m, start)
            start = m.part.kernels.find_doubts(d, start + m.part.kernels.lanes)
        return
    cdef Comb comb = m.powers.tiles[axis]
    cdef int64_t size = 1 if axis == m.powers.lane_axis else m.sums.shape[axis]
    start = 0
    for tile in range(count_tiles(comb, size)):
        teeth = comb.teeth
        if start + (teeth - 1) * comb.gap >= size:
            teeth = ceil_div(size - start, comb.gap)
        if teeth != m.tile.size[axis]:
            d.count = 0
        m.tile.start[axis], m.tile.size[axis] = start, teeth
        check_tiles(
            m, axis + 1, results + start * m.sums.strides[axis],
            powers + tile * m.powers.view.strides[axis],
        )
        start += 1 if (tile + 1) % comb.gap else period_of(comb) - comb.gap + 1


cdef void mend_sums(
    const Job *job, const Correlation *part, const View *sums, const Powers *powers, char *spare,
    char *scratch,
) noexcept nogil:
    """The part starts on a tile. `spare` is as large as the sums' buffer."""
    cdef Mending m
    cdef int axis
    m.job, m.part, m.sums, m.powers, m.spare, m.scratch = job, part, sums, powers, spare, scratch
    m.lone.part, m.lone.count, m.crowded, m.doubts.count = part, 0, 0, 0
    m.doubts.lanes = sums.shape[powers.lane_axis]
    m.doubts.power_stride = powers.view.strides[powers.lane_axis]
    for axis in range(AXES):
        m.tile.start[axis], m.tile.size[axis] = 0, 1
    check_tiles(&m, COLUMN, sums.data, powers.view.data)
    if m.crowded:
        redo_crowd(&m)
    redo_lone_sums(&m.lone)
