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
#
# A prepared layer's filter is packed beforehand, as [group][panel of columns][chunk]. One method of
# each algorithm can read that. Its chunks and panels must then follow from the shapes alone.

from libc.math cimport sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes, tiling_of
from pyx.base.isa cimport piece_lanes, tuning
from pyx.base.numbers cimport ceil_div, magnitude
from pyx.base.reduction cimport Reduction
from pyx.base.view cimport AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, View
from pyx.conv.correlation cimport Correlation, crop_results, crop_terms
from pyx.headers cimport Costs


cdef enum:
    METHOD_WORDS = 224

cdef struct Layout:
    Tiling blocks, chunks
    Reduction reduction  # the method sets its slabs and bytes
    int64_t span  # the most chunks to sum in one go
    int64_t state_bytes  # at the start of a thread's scratch, which are zero at first
    int64_t units[AXES]  # a block may start at any multiple, along the axes where it is not 0
    bint in_shares
    Tiling shares  # one for each thread
    int64_t panel_columns, panel_bytes  # of one chunk of a prepared filter
    int64_t room[METHOD_WORDS]  # for the method's own struct; see room_for

cdef struct Job:
    Correlation whole
    Layout layout
    const Layout *fallback  # the first method's, unless this one is direct too
    int64_t start[AXES]  # of the blocks in the result

cdef struct Block:
    Correlation part
    int64_t number
    int64_t filter_number  # the same for blocks that have the same filter
    const char *packed  # its first column in the first chunk of a prepared filter, or NULL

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
    # summed and finished it there.
    View (*view_sums)(const Job *job, const Block *block, char *sums) noexcept nogil
    # NULL, or packs one chunk of one panel of a prepared filter into zeroed memory.
    void (*pack)(
        const Job *job, const Correlation *chunk, char *panel, char *scratch
    ) noexcept nogil


cdef inline int64_t between_panels(const Layout *layout) noexcept nogil:
    return layout.panel_bytes * count_boxes(&layout.chunks, TERM)


cdef inline void take_block(Block *block, const Job *job, int64_t number) noexcept nogil:
    cdef Box box = box_at(&job.layout.blocks, number)
    cdef int64_t width = job.layout.panel_columns
    cdef int axis
    for axis in range(AXES):
        box.start[axis] += job.start[axis]
    block.part, block.number = job.whole, number
    block.filter_number = number // count_boxes(&job.layout.blocks, ROW)
    crop_results(&block.part, &box)
    block.packed = NULL
    if job.whole.is_packed:
        block.packed = job.whole.packed[0] + between_panels(&job.layout) * (
            box.start[GROUP] * ceil_div(job.whole.result.shape[COLUMN], width)
            + box.start[COLUMN] // width
        ) + box.start[COLUMN] % width * job.whole.kernels.itemsize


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


cdef inline double with_fetching(const Correlation *c, double cycles, double count) noexcept nogil:
    """So many cycles of products, while so many elements of a prepared filter come from memory.
    The two overlap, though not wholly."""
    cdef double fetching = count * c.kernels.itemsize * tuning().cycles.fetched_byte
    return sqrt(cycles * cycles + fetching * fetching)


cdef inline Layout uncut_layout(const Correlation *c) noexcept nogil:
    """What `lay_out` starts from: blocks and chunks of one cell."""
    cdef Layout layout
    layout.blocks, layout.chunks = tiling_of(&c.result, SAMPLE), tiling_of(&c.filter, TERM)
    layout.reduction.slabs, layout.in_shares, layout.panel_columns = 1, False, 0
    memset(layout.units, 0, sizeof(layout.units))
    return layout
