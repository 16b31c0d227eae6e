# What a method of summing a correlation has to provide. methods/table.pyx lists them.
#
# A method gets a real correlation that is not empty. It cuts it into blocks and chunks, and sums
# chunks of a block into a buffer of its own layout. tasks.pyx does the rest. Three rules:
#
# - The order of each sum must not depend on the threads. So blocks may, but chunks, spans and
#   slabs may not.
# - Of the strides, an estimate and a layout may ask only whether an axis has adjacent elements,
#   and a yes never raises the estimate. That is how one workspace size holds for any strides.
# - A method that takes phases has one layout for them all, which is made for the largest.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, tiling_of
from pyx.base.isa cimport piece_lanes, tuning
from pyx.base.numbers cimport magnitude
from pyx.base.reduction cimport Reduction
from pyx.base.view cimport AXES, ROW, SAMPLE, TERM, View
from pyx.conv.correlation cimport Correlation, crop_results, crop_terms
from pyx.headers cimport Costs


cdef enum:
    METHOD_WORDS = 224

cdef struct Layout:
    Tiling blocks, chunks
    Reduction reduction  # the method sets its slabs and bytes
    int64_t span  # the most chunks to sum in one go
    int64_t state_bytes  # at the start of a thread's scratch, which are zero at first
    int64_t room[METHOD_WORDS]  # for the method's own struct; see room_for

cdef struct Job:
    Correlation whole
    Layout layout
    const Layout *fallback  # the first method's, unless this one is direct too

cdef struct Block:
    Correlation part
    int64_t number
    int64_t filter_number  # the same for blocks that have the same filter

cdef struct Method:
    const char *name
    int algorithm
    bint takes_phases  # one at a time, and else it gets any source_step
    # May restate the correlation. The other functions get it in that form.
    bint (*applies)(Correlation *c) noexcept nogil
    # One core's cycles.
    double (*estimate)(const Correlation *c) noexcept nogil
    void (*lay_out)(Layout *layout, const Correlation *c, double cycles, int threads) noexcept nogil
    # Overwrites `sums` with the sum of chunks `first` to `end`, exclusive.
    void (*sum_chunks)(
        const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
    ) noexcept nogil
    # Where each result lies among a block's finished sums. The result itself, if the method has
    # summed it there, addend and all.
    View (*view_sums)(const Job *job, const Block *block, char *sums) noexcept nogil


cdef inline void take_block(Block *block, const Job *job, int64_t number) noexcept nogil:
    cdef Box box = box_at(&job.layout.blocks, number)
    block.part, block.number = job.whole, number
    block.filter_number = number // count_boxes(&job.layout.blocks, ROW)
    crop_results(&block.part, &box)


cdef inline void take_chunk(
    Correlation *chunk, const Job *job, const Block *block, int64_t number
) noexcept nogil:
    cdef Box box = box_at(&job.layout.chunks, number)
    chunk[0] = block.part
    crop_terms(chunk, &box)


cdef inline int64_t count_tasks(const Layout *layout) noexcept nogil:
    return count_boxes(&layout.blocks, SAMPLE) * layout.reduction.slabs


cdef inline double move_cycles(
    const Correlation *c, const View *array, double count, int lane_axis, int64_t lanes
) noexcept nogil:
    """To move so many elements between an array and a buffer that has so many adjacent lanes along
    an axis. Vectors can read every other element, but not write them."""
    cdef const Costs *cost = &tuning().cycles
    cdef bint writes = array == &c.result
    cdef double vectorized, each = cost.lone_element * (1 + 2 * writes)
    cdef int axis
    for axis in range(AXES if lanes >= piece_lanes(c.kernels) else 0):
        if 0 < magnitude(array.strides[axis]) <= c.kernels.itemsize * (2 - writes):
            vectorized = cost.copied_byte if axis == lane_axis else cost.transposed_byte
            each = min(each, vectorized * c.kernels.itemsize * (1 + (lanes < c.kernels.lanes)))
    return count * each


cdef inline Layout uncut_layout(const Correlation *c) noexcept nogil:
    """What `lay_out` starts from: blocks and chunks of one cell."""
    cdef Layout layout
    layout.blocks, layout.chunks = tiling_of(&c.result, SAMPLE), tiling_of(&c.filter, TERM)
    layout.reduction.slabs = 1
    return layout
