# Cuts a normalisation into blocks, chunks and slabs.
#
# A task that runs a whole block maps it while it is still in the cache from being summed. Where
# that would leave threads idle, several tasks share a block: each sums a part of its slabs, and
# then maps the same part.

from libc.stdint cimport INT64_MAX, int64_t

from pyx.base.boxes cimport count_boxes, fit_axis, tiling_of, volume
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport is_half, itemsize_of
from pyx.base.numbers cimport (
    LINE, MIB, ceil_div, claim, even_step, gcd, log2_of, magnitude, odd_lines, round_up,
)
from pyx.base.reduction cimport Reduction, choose_slabs, cut_of, reduction_bytes
from pyx.base.view cimport (
    CHANNEL, SAMPLE, X, Z, View, cells_of, count_of, join_axes, join_cells, swap_axes,
)
from pyx.norm.norm cimport FACTOR_ROWS, INPUT, LARGE_ROLES, RESULT, SUM_ROWS, Layout


cdef enum:
    BLOCK_CELLS = 16384  # a smaller block takes more sets
    CHUNK_CELLS = 131072
    STAGED_CELLS = 32768  # of a chunk that is copied, so that the copies stay in the cache
    SHORT_RUN = 16  # a channel with fewer cells in a sample does not suit the lanes
    SMALL_SAMPLE = 1024  # cells, which are too few to be a chunk of their own
    LANE_CHANNELS = 1024  # of a block whose channels are the lanes, so that its rows are long
    STAGED_LANE_CHANNELS = 256
    STAGED_CHANNELS = 32  # of any other block that is transposed, so that it uses whole cache lines
    # These bound the terms that one lane sums in the kernels' precision.
    MOST_RUN_CELLS = 8192
    MOST_RUNS = 128
    MOST_ROWS = 512

# All that a layout takes from the arrays' strides.
cdef struct Access:
    bint channels_are_lanes, stages, transposes


cdef void simplify_axes(Norm *norm) noexcept nogil:
    """The order of the cells does not matter, so it is the input's, in one axis if it can be."""
    cdef const View *input = &norm.views[INPUT]
    cdef int role, axis, turn
    for turn in range(3):  # a bubble sort
        axis = Z + turn % 2
        if input.shape[axis + 1] == 1 or (
            input.shape[axis] > 1
            and magnitude(input.strides[axis]) < magnitude(input.strides[axis + 1])
        ):
            for role in range(LARGE_ROLES):
                swap_axes(&norm.views[role], axis, axis + 1)
    join_cells(norm.views, LARGE_ROLES)


cdef inline bint is_channels_last(const View *view) noexcept nogil:
    return 0 < magnitude(view.strides[CHANNEL]) < magnitude(view.strides[X])


cdef bint choose_stages(Norm *norm, bint channels_are_lanes) noexcept nogil:
    """Returns whether any array is staged."""
    cdef const View *view = &norm.views[INPUT]
    cdef int role, lanes_axis = CHANNEL if channels_are_lanes else X
    cdef View run
    cdef bint stages_any = False
    # Staging joins the short runs of a batch's samples into long ones.
    cdef bint stages_all = lanes_axis == X and norm.is_batch and cells_of(view) < SHORT_RUN
    stages_all |= norm.layout.joins_samples
    for role in range(LARGE_ROLES):
        view, run = &norm.views[role], norm.views[role]
        norm.is_staged[role] = view.dtype != 0 and (
            not join_axes(&run, Z) or view.strides[lanes_axis] != itemsize_of(view.dtype)
            or (role == RESULT and norm.accumulates)
        )
        stages_all |= norm.is_staged[role] and is_half(view.dtype)  # a kernel takes one dtype
    for role in range(LARGE_ROLES):
        norm.is_staged[role] |= stages_all and norm.views[role].dtype != 0
        stages_any |= norm.is_staged[role]
    return stages_any


cdef void cut_channels(
    Layout *layout, const Norm *norm, int64_t most, bint in_lanes
) noexcept nogil:
    """A block has whole sets, and maybe whole vectors of channels too."""
    cdef int64_t channels = layout.blocks.size[CHANNEL]
    cdef int64_t unit = norm.width * (16 // gcd(norm.width, 16) if in_lanes else 1)
    layout.blocks.step[CHANNEL] = min(round_up(even_step(channels, most), unit), channels)
    cdef int64_t samples = 1 if norm.is_batch else layout.blocks.step[SAMPLE]
    layout.slots = layout.blocks.step[CHANNEL] * samples
    layout.reduction.blocks = count_boxes(&layout.blocks, SAMPLE)
    layout.reduction.sums_bytes = round_up(SUM_ROWS * layout.slots * sizeof(double), LINE)


cdef void cut_blocks(Layout *layout, const Norm *norm, int64_t least_channels) noexcept nogil:
    cdef const View *input = &norm.views[INPUT]
    cdef int64_t cells = cells_of(input), channels = input.shape[CHANNEL]
    layout.blocks = tiling_of(input, SAMPLE)
    layout.blocks.step = layout.blocks.size
    if not norm.is_batch:  # eight cells or more for each channel keep the shared table small
        fit_axis(&layout.blocks, SAMPLE, max(
            BLOCK_CELLS // channels // max(cells, <int64_t>SHORT_RUN), ceil_div(8, cells)
        ))
    cells = max(layout.blocks.step[SAMPLE] * cells, <int64_t>SHORT_RUN)
    cut_channels(layout, norm, max(least_channels, BLOCK_CELLS // cells), least_channels > 1)


cdef void cut_chunks(
    Layout *layout, const Norm *norm, int64_t least_channels, int64_t cells
) noexcept nogil:
    """A chunk has at most twice so many cells."""
    layout.chunks.size = layout.blocks.step
    layout.chunks.step = layout.blocks.step
    if layout.joins_samples:
        return
    cdef int64_t most = min(
        cells // min(layout.chunks.size[CHANNEL], least_channels),
        <int64_t>(MOST_ROWS if layout.channels_are_lanes else MOST_RUN_CELLS),
    )
    cdef int axis
    for axis in range(X, Z - 1, -1):
        most = fit_axis(&layout.chunks, axis, most)
    if not layout.channels_are_lanes and volume(layout.chunks.size, Z) >= SHORT_RUN:
        most = min(most, <int64_t>MOST_RUNS)
    fit_axis(&layout.chunks, SAMPLE, most if norm.is_batch else 1)
    most = cells // (layout.chunks.step[SAMPLE] * volume(layout.chunks.step, Z))
    fit_axis(&layout.chunks, CHANNEL, max(most, 2 * least_channels))


cdef inline int64_t least_channels_for(Access access) noexcept nogil:
    if access.channels_are_lanes:
        return STAGED_LANE_CHANNELS if access.stages else LANE_CHANNELS
    return STAGED_CHANNELS if access.transposes else 1


cdef double lay_out_memory(Layout *layout, const Norm *norm, Access access) noexcept nogil:
    """Cuts the blocks, and returns the workspace's bytes. Those follow from the access and from the
    numbers of samples, channels and cells alone, and are enough for any chunks and slabs."""
    layout.channels_are_lanes = access.channels_are_lanes
    cut_blocks(layout, norm, least_channels_for(access))
    cdef Reduction *r = &layout.reduction
    cdef int64_t itemsize = norm.kernels.itemsize, used = LINE
    r.slabs = choose_slabs(2.0 * count_of(&norm.views[INPUT]), r.blocks, INT64_MAX)
    # A kernel may read and rewrite a vector's worth past the last slot.
    layout.factors_bytes = round_up(layout.slots * itemsize, LINE) + LINE
    layout.stage_bytes = odd_lines(
        min(volume(layout.blocks.step, SAMPLE), <int64_t>(2 * STAGED_CELLS)) * itemsize
    )
    # The factors start as zeros, because a short vector has lanes that belong to no slot.
    layout.factors_at = claim(&used, FACTOR_ROWS * layout.factors_bytes)
    r.state_bytes = used
    layout.origins_at = claim(&used, layout.slots * sizeof(double))
    layout.units_at = claim(&used, layout.slots * sizeof(double))
    layout.stages_at = claim(&used, LARGE_ROLES * layout.stage_bytes if access.stages else 0)
    r.scratch_bytes = used
    layout.table_at = norm.threads * (used + (r.sums_bytes + LINE) * (1 + 2 * log2_of(r.slabs)))
    cdef int64_t rows = ceil_div(layout.blocks.size[SAMPLE], layout.blocks.step[SAMPLE])
    return layout.table_at + 2.0 * sizeof(double) * rows * layout.blocks.size[CHANNEL]


cdef Cut try_blocks(void *work, Sides *size, int threads) noexcept nogil:
    """The columns are a block's channels. Each piece of a block finds all of its factors."""
    cdef Norm *norm = <Norm *>work
    cdef Layout *layout = &norm.layout
    cdef double cycles = count_of(&norm.views[INPUT])
    if layout.narrows:
        cut_channels(layout, norm, size.columns, True)
        layout.chunks.size[CHANNEL] = layout.chunks.step[CHANNEL] = layout.blocks.step[CHANNEL]
        # Parts of rows are slower to read, and the threads' prefetches get in each other's way.
        cycles *= 1 + 256.0 / size.columns * (size.columns < layout.blocks.size[CHANNEL])
    cdef Cut cut = cut_of(&layout.reduction, size, threads, cycles)
    cut.cycles += 30.0 * cut.tasks * layout.slots + 0.1 * cycles * (layout.reduction.parts > 1)
    cut.excess = reduction_bytes(&layout.reduction) / layout.table_at
    return cut


cdef double lay_out_norm(Norm *norm, bint for_any_strides) noexcept nogil:
    """Returns the workspace's bytes. The input is not empty."""
    cdef const View *input = &norm.views[INPUT]
    cdef Layout *layout = &norm.layout
    cdef Access access = Access(False, False, False)
    cdef double size = 0
    cdef int role, bits
    if norm.width * sizeof(double) > MIB // 16:  # each thread's scratch would be many MiB
        norm.threads = 1
    for bits in range(8 if for_any_strides else 0):
        size = max(size, lay_out_memory(layout, norm, Access(bits & 1, bits & 2, bits & 4)))
    simplify_axes(norm)
    layout.joins_samples = (
        not norm.is_batch and input.shape[SAMPLE] > 1 and cells_of(input) < SHORT_RUN
        and volume(input.shape, CHANNEL) <= SMALL_SAMPLE
    )
    access.channels_are_lanes = layout.joins_samples or (
        input.shape[CHANNEL] >= norm.kernels.lanes
        and (is_channels_last(input) or cells_of(input) < SHORT_RUN)
    )
    access.stages = choose_stages(norm, access.channels_are_lanes)
    for role in range(LARGE_ROLES):
        access.transposes |= is_channels_last(&norm.views[role])
    size = max(size, lay_out_memory(layout, norm, access))
    cut_chunks(
        layout, norm, least_channels_for(access), STAGED_CELLS if access.stages else CHUNK_CELLS
    )
    cdef Reduction *r = &layout.reduction
    r.chunks = count_boxes(&layout.chunks, SAMPLE)
    r.slabs = choose_slabs(2.0 * count_of(input), r.blocks, r.chunks)
    cdef Sides sides = Sides(1, layout.blocks.step[CHANNEL], 1, r.slabs), unit = sides
    layout.narrows = access.channels_are_lanes and not layout.joins_samples and (
        layout.chunks.step[CHANNEL] == sides.columns
    )
    unit.columns, unit.slabs = 16 if layout.narrows else sides.columns, 1
    cut_work(try_blocks, norm, &sides, unit, norm.threads)
    layout.pieces = r.parts
    if not norm.takes_sums:  # then the pieces need not wait for each other
        r.blocks, r.slabs, r.parts = r.blocks * r.parts, 1, 1
    return size
