# The two sums of each slot, taken so that the variance does not cancel.
#
# A kernel sums one chunk in the arrays' precision, about a centre that is close to the mean: the
# mean of the chunks before it, or at first of a part of the chunk itself. Those sums are then moved
# to the set's origin, which is its first cell, and added up in double precision. So slabs can be
# added as any others are. The gradient's origin and centre are both the mean that it is given.

from libc.string cimport memset

from pyx.base.boxes cimport volume
from pyx.base.dtypes cimport real
from pyx.base.view cimport CHANNEL, SAMPLE, Z
from pyx.headers cimport NORM_OUTPUT, Channels
from pyx.norm.chunks cimport factor_at, find_chunk, open_chunk
from pyx.norm.norm cimport (
    CENTRES, COUNTS, INPUT, MEAN, OFFSETS, PRODUCTS, SLOPES, SUM_ROWS, SUMS, slot_of, value_at,
)


cdef void load_origins(const Norm *norm, const Box *block, uint8_t *scratch) noexcept nogil:
    cdef double *origins = <double *>(scratch + norm.layout.origins_at)
    cdef double origin
    cdef int64_t at, sample, group, first_group = block.start[CHANNEL] // norm.width
    cdef int64_t samples = 1 if norm.is_batch else block.size[SAMPLE]
    for sample in range(block.start[SAMPLE], block.start[SAMPLE] + samples):
        for group in range(first_group, first_group + block.size[CHANNEL] // norm.width):
            if norm.formula == NORM_OUTPUT and not norm.parameters.inference:
                origin = value_at(&norm.views[INPUT], sample, group * norm.width)
            else:
                origin = value_at(&norm.views[MEAN], sample, group)
            for at in range(norm.width):
                origins[at] = origin
            origins += norm.width


cdef void centre_on_a_part(
    const Norm *norm, Channels c, real *centres, int64_t channels
) noexcept nogil:
    """Moves the centres to the mean of about an eighth of the chunk."""
    cdef int cells = 1 if c.are_columns else 2, axis = 0 if c.shape[0] >= 8 else cells
    c.shape[axis] = max(c.shape[axis] // 8, min(c.shape[axis], 16 if axis else 1))
    norm.kernels.sum_channels(&c)
    cdef real share = <real>(1.0 / (c.shape[0] * c.shape[cells]))
    cdef int64_t at
    for at in range(channels):
        centres[at] += share * (<real *>c.sums)[at]


cdef void add_chunk(
    const Norm *norm, const Box *chunk, int64_t slot, double[:, ::1] sums, uint8_t *scratch,
    real *centres,
) noexcept nogil:
    cdef const double *origins = <double *>(scratch + norm.layout.origins_at) + slot
    cdef Channels c = open_chunk(norm, chunk, scratch)
    c.centres = <char *>centres
    c.sums, c.products = factor_at(norm, scratch, SLOPES, 0), factor_at(norm, scratch, OFFSETS, 0)
    cdef bint is_forward = norm.formula == NORM_OUTPUT
    cdef int64_t at, channels = chunk.size[CHANNEL]
    cdef double seen = sums[COUNTS, slot], share = 1 / seen if seen > 0 else 0
    for at in range(channels):
        centres[at] = <real>(origins[at] + (share * sums[SUMS, slot + at] if is_forward else 0))
    if is_forward and seen == 0:
        centre_on_a_part(norm, c, centres, channels)
    norm.kernels.sum_channels(&c)

    cdef double total, moved, shift, count = chunk.size[SAMPLE] * volume(chunk.size, Z)
    for at in range(channels):
        total, shift = (<real *>c.sums)[at], centres[at] - origins[at] if is_forward else 0
        moved = total + count * shift
        sums[SUMS, slot + at] += moved
        sums[PRODUCTS, slot + at] += (<real *>c.products)[at] + (
            shift * (total + moved) if is_forward else 0
        )
    sums[COUNTS, slot] = seen + count  # the chunk's other slots have as many


cdef void sum_chunks(
    const Norm *norm, const Box *block, int64_t first, int64_t end, double[:, ::1] sums,
    uint8_t *scratch,
) noexcept nogil:
    """Overwrites the sums. The block's origins have been loaded."""
    cdef char *centres = factor_at(norm, scratch, CENTRES, 0)
    cdef Box chunk
    cdef int64_t number, slot
    memset(&sums[0, 0], 0, SUM_ROWS * sums.strides[0])
    for number in range(first, end):
        if not find_chunk(&chunk, norm, block, number):
            continue
        slot = slot_of(norm, block, &chunk)
        if norm.kernels.itemsize == 4:
            add_chunk(norm, &chunk, slot, sums, scratch, <float *>centres)
        else:
            add_chunk(norm, &chunk, slot, sums, scratch, <double *>centres)
