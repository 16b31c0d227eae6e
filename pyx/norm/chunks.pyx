# Shows one chunk of the arrays to a kernel: where they lie, or else as copies in a thread's stages.

from pyx.base.boxes cimport box_at, crop_to_box, pack_box, volume
from pyx.base.copy cimport load_view, store_sums
from pyx.base.dtypes cimport itemsize_of
from pyx.base.view cimport CHANNEL, SAMPLE, X, Z, View
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT, MoveSide
from pyx.norm.norm cimport (
    CENTRES, GRADIENT, INPUT, OFFSETS, RESULT, SCALES, SLOPES, TERMS, UNITS, slot_of, slots_of,
)


cdef bint find_chunk(Box *chunk, const Norm *norm, const Box *block, int64_t number) noexcept nogil:
    """Returns False if the block is smaller than the others, and lacks that chunk."""
    chunk[0] = box_at(&norm.layout.chunks, number)
    cdef int axis
    for axis in range(SAMPLE, CHANNEL + 1):
        chunk.size[axis] = min(chunk.size[axis], block.size[axis] - chunk.start[axis])
        chunk.start[axis] += block.start[axis]
    return chunk.size[SAMPLE] > 0 and chunk.size[CHANNEL] > 0


cdef View array_of(const Norm *norm, int role, const Box *chunk) noexcept nogil:
    cdef View view = norm.views[role]
    crop_to_box(&view, chunk, SAMPLE, X)
    return view


cdef View stage_of(const Norm *norm, int role, const Box *chunk, uint8_t *scratch) noexcept nogil:
    """A slot's samples and cells are one run in it, with or without other slots between."""
    cdef View view = array_of(norm, role, chunk)
    cdef int64_t itemsize = norm.kernels.itemsize
    view.data = <char *>scratch + norm.layout.stages_at + role * norm.layout.stage_bytes
    view.dtype = norm.kernels.dtype
    if norm.layout.channels_are_lanes:
        pack_box(&view, chunk.size, SAMPLE, slots_of(norm, chunk) * itemsize)
        view.strides[CHANNEL] = itemsize
    else:
        view.strides[CHANNEL] = pack_box(&view, chunk.size, SAMPLE, itemsize)
    if norm.layout.joins_samples:
        view.strides[SAMPLE] = chunk.size[CHANNEL] * itemsize
    return view


cdef MoveSide side_of(
    const Norm *norm, int role, const Box *chunk, uint8_t *scratch
) noexcept nogil:
    cdef View view = stage_of(norm, role, chunk, scratch) if norm.is_staged[role] else (
        array_of(norm, role, chunk)
    )
    cdef MoveSide side
    side.data, side.dtype, side.strides[0] = view.data, view.dtype, view.strides[SAMPLE]
    side.strides[1] = view.strides[X if norm.layout.channels_are_lanes else CHANNEL]
    return side


cdef void join_samples(Channels *c) noexcept nogil:
    """Makes the samples part of the axis of cells, if they continue it in every array."""
    cdef MoveSide *sides[4]
    sides[:] = [&c.input, &c.gradient, &c.result, &c.terms]
    cdef int at, axis = 1 if c.are_columns else 2
    for at in range(4):
        sides[at].strides[2] = itemsize_of(sides[at].dtype)
        if c.are_columns and c.shape[1] == 1:
            sides[at].strides[1] = sides[at].strides[0]
    for at in range(4):
        if sides[at].strides[0] != c.shape[axis] * sides[at].strides[axis]:
            return
    c.shape[0], c.shape[axis] = 1, c.shape[0] * c.shape[axis]


cdef Channels open_chunk(const Norm *norm, const Box *chunk, uint8_t *scratch) noexcept nogil:
    """Loads the stages of the input and the gradient. The factors are left to the caller."""
    cdef Channels c
    cdef View array, stage
    cdef int role
    for role in range(INPUT, GRADIENT + 1):
        if norm.is_staged[role]:
            array, stage = array_of(norm, role, chunk), stage_of(norm, role, chunk, scratch)
            load_view(norm.kernels, &stage, &array)
    c.formula, c.are_columns = norm.formula, norm.layout.channels_are_lanes
    c.input = side_of(norm, INPUT, chunk, scratch)
    c.gradient = side_of(norm, GRADIENT, chunk, scratch)
    c.result = side_of(norm, RESULT, chunk, scratch)
    c.terms = side_of(norm, TERMS, chunk, scratch)
    c.shape[0] = 1 if norm.layout.joins_samples else chunk.size[SAMPLE]
    c.shape[2 if c.are_columns else 1] = slots_of(norm, chunk)
    c.shape[1 if c.are_columns else 2] = volume(chunk.size, Z)
    join_samples(&c)
    return c


cdef void map_chunk(
    const Norm *norm, const Box *block, const Box *chunk, uint8_t *scratch
) noexcept nogil:
    """Writes a chunk of the results, with its block's factors."""
    cdef Channels c = open_chunk(norm, chunk, scratch)
    if norm.formula == NORM_GRADIENT and norm.parameters.inference:
        c.formula, c.input = NORM_OUTPUT, c.gradient  # no NaN of the input may reach the result
    cdef int64_t slot = slot_of(norm, block, chunk)
    c.units = factor_at(norm, scratch, UNITS, slot)
    c.centres = factor_at(norm, scratch, CENTRES, slot)
    c.slopes = factor_at(norm, scratch, SLOPES, slot)
    c.offsets = factor_at(norm, scratch, OFFSETS, slot)
    c.scales = factor_at(norm, scratch, SCALES, slot)
    norm.kernels.map_channels(&c)
    cdef View array, stage
    cdef int role
    for role in range(RESULT, TERMS + 1):
        if norm.is_staged[role]:
            array, stage = array_of(norm, role, chunk), stage_of(norm, role, chunk, scratch)
            store_sums(  # only PReLU uses the stage of the terms, and it never accumulates
                norm.kernels, &array, &stage, norm.accumulates, stage.data + norm.layout.stage_bytes
            )
