# What a method of summing a correlation has to provide. methods/table.pyx lists the methods.
#
# A method gets a real correlation that is not empty. It cuts that into blocks and chunks, and sums
# some chunks of a block into a buffer of its own layout. The method says what each size of block
# costs, and schedule.pyx chooses one. tasks.pyx does the rest. Two rules hold:
#
# - The size of a block must not change the order of any sum, because it follows the threads.
# - A strided input gradient is several correlations, its phases. They all use the layout that the
#   method made for the largest of them.

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box, Tiling, box_at, count_boxes
from pyx.base.cutter cimport Sides
from pyx.base.isa cimport piece_lanes, tuning
from pyx.base.numbers cimport LINE, claim, even_step, log2_of, magnitude, round_up
from pyx.base.reduction cimport Reduction
from pyx.base.view cimport AXES, COLUMN, GROUP, ROW, SAMPLE, TERM, View
from pyx.conv.combs cimport Comb
from pyx.conv.correlation cimport Correlation, crop_results, crop_terms
from pyx.conv.panels cimport PackedFilter
from pyx.headers cimport Costs


cdef enum:
    METHOD_WORDS = 224
    USUAL_SPAN = 64

# The passes in which a method can redo what a fast algorithm has left in doubt.
cdef enum:
    NO_PASS
    DATA_PASSES  # the forward pass and the input gradient
    EVERY_PASS

cdef struct Layout:
    Tiling blocks, chunks
    Reduction reduction  # the method sets its bytes
    PackedFilter filter
    int threads
    double shared_room  # the bytes that a filter may take if all threads share it
    double excess  # of any buffer over its cache's budget, as in Cut
    bint sums_in_place  # the method finishes the results itself, where they lie
    int64_t room[METHOD_WORDS]  # for the method's own struct; see room_for

# The sizes that a method's blocks can take.
cdef struct Limits:
    Sides largest, unit
    Sides small  # but still fast; if even these are too few for many cores, the sums get slabs
    int64_t slab_chunks  # the fewest that are worth a slab
    int64_t span  # the most that one slab may add up, one after the other

# How to redo a box of sums that a fast algorithm has left in doubt.
cdef struct Fallback:
    const Method *method
    Layout layout

cdef struct Job:
    const Method *method
    Correlation whole
    Layout layout
    const Fallback *fallback  # NULL if the method is direct
    char *shared_filter  # NULL, or all the filter's panels, once the threads have packed them

cdef struct Block:
    Correlation part
    int64_t number, group, column  # the last two say where it starts in the whole
    int64_t filter_number  # the same for blocks that have the same filter

# What a fast algorithm knows of its own noise. The results of one tile and lane share a power, a
# sum of squares that the noise is in proportion to. Powers lie among the sums, and add up as those.
cdef struct Powers:
    View view  # it has a cell for each tile
    Comb tiles[AXES]
    int lane_axis  # along which the sums are adjacent
    double roundings  # of the power's root, under which a result is too small to trust

# A function that a method does not need is NULL.
cdef public struct Method:
    const char *name
    int algorithm
    bint takes_phases  # one at a time; a method that does not has to handle any source_step
    bint takes_prepared  # it can pack a prepared filter, and read it
    int mends  # where its layout does for any box of the results, and gives that the same bits
    # Rewrites a correlation as an equal one, its form, which the other functions then get.
    void (*restate)(Correlation *c) noexcept nogil
    bint (*applies)(const Correlation *c) noexcept nogil
    # Cuts the chunks, and says how the blocks can shrink.
    Limits (*cut_chunks)(Layout *layout, const Correlation *c) noexcept nogil
    # Cuts blocks of at most this size, and lays out their scratch. Returns one core's cycles.
    double (*lay_out)(Layout *layout, const Correlation *c, Sides *size) noexcept nogil
    # Packs all the columns of a chunk's filter, in panels that lie `filter.panel_stride` apart.
    void (*pack)(const Job *, const Correlation *chunk, char *panels, char *scratch) noexcept nogil
    # Overwrites `sums` with the sum of chunks `first` to `end`, exclusive.
    void (*sum_chunks)(
        const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
    ) noexcept nogil
    # Says where each of a block's results lies among its sums.
    View (*view_sums)(const Job *job, const Block *block, char *sums) noexcept nogil
    Powers (*view_powers)(const Job *job, const Block *block, char *sums) noexcept nogil


cdef inline Limits limits_of(Sides largest, Sides small, Sides unit) noexcept nogil:
    return Limits(largest, unit, small, 1, USUAL_SPAN)


cdef inline int64_t cut_columns(Layout *layout, const Correlation *c, int64_t most) noexcept nogil:
    """Returns a block's columns. They are whole panels of the product, or else a power of two of
    its vectors, so that no block straddles two panels of a prepared filter."""
    cdef int64_t columns = c.result.shape[COLUMN], lanes = c.kernels.lanes
    cdef int64_t vectors = 1 << log2_of(most // lanes + 1) >> 1 or 1
    cdef int64_t unit = lanes * min(c.kernels.tile_vectors, vectors)
    layout.blocks.step[COLUMN] = min(round_up(even_step(columns, most), unit), columns)
    return layout.blocks.step[COLUMN]


cdef inline void start_scratch(Layout *layout, int64_t state_bytes) noexcept nogil:
    """A thread's scratch starts with a line for packing.pyx, and then the method's own state."""
    layout.reduction.scratch_bytes = LINE
    reserve(layout, state_bytes)
    layout.reduction.state_bytes = layout.reduction.scratch_bytes


cdef inline void *state_in(char *scratch) noexcept nogil:
    return scratch + LINE


cdef inline int64_t reserve(Layout *layout, int64_t size) noexcept nogil:
    """Adds so many bytes to a thread's scratch, and returns where they start."""
    return claim(&layout.reduction.scratch_bytes, size)


cdef inline double count_all_chunks(const Layout *layout) noexcept nogil:
    return <double>count_boxes(&layout.blocks, SAMPLE) * count_boxes(&layout.chunks, TERM)


cdef inline void take_block(Block *block, const Job *job, int64_t number) noexcept nogil:
    cdef Box box = box_at(&job.layout.blocks, number)
    block.part, block.number = job.whole, number
    block.group, block.column = box.start[GROUP], box.start[COLUMN]
    block.filter_number = number // count_boxes(&job.layout.blocks, ROW)
    crop_results(&block.part, &box)


cdef inline Correlation chunk_of(const Job *job, const Block *block, int64_t number) noexcept nogil:
    cdef Box box = box_at(&job.layout.chunks, number)
    cdef Correlation chunk = block.part
    crop_terms(&chunk, &box)
    return chunk


cdef inline Powers plain_powers(View view, int lane_axis, double roundings) noexcept nogil:
    """Each of the view's cells is a tile."""
    cdef Powers powers
    cdef int axis
    powers.view, powers.lane_axis, powers.roundings = view, lane_axis, roundings
    for axis in range(AXES):
        powers.tiles[axis] = Comb(1, 1)
    return powers


cdef inline double move_cycles(
    const Correlation *c, const View *array, double count, int lane_axis, int64_t lanes
) noexcept nogil:
    """Estimates a copy of `count` elements between an array and a buffer, in which `lanes` cells of
    `lane_axis` are adjacent. Vectors can read every other element, but cannot write them."""
    cdef const Costs *cost = &tuning().cycles
    cdef bint writes = array == &c.result
    cdef double vectorized, each = cost.lone_element * (1 + 4 * writes)
    cdef int axis
    if lanes < piece_lanes(c.kernels):
        return count * each
    for axis in range(AXES):
        if 0 < magnitude(array.strides[axis]) <= c.kernels.itemsize * (2 - writes):
            vectorized = cost.copied_byte if axis == lane_axis else cost.transposed_byte
            each = min(each, vectorized * c.kernels.itemsize * (1 + (lanes < c.kernels.lanes)))
    return count * each


cdef inline double with_fetching(const Correlation *c, double cycles, double count) noexcept nogil:
    """Adds to `cycles` of products the wait for `count` weights of a prepared filter, which come
    from memory. The two overlap in part."""
    cdef double fetching = count * c.kernels.itemsize * tuning().cycles.fetched_byte
    return sqrt(cycles * cycles + fetching * fetching) if c.prepared else cycles


cdef inline bint is_packed(const Correlation *c) noexcept nogil:
    """Then the method has to take the chunks and the tiles that the filter was packed for."""
    return c.prepared != NULL and c.prepared.data != NULL
