# The two sums of each slot, taken so that the variance does not cancel.
#
# A kernel sums one chunk in the arrays' precision, about a centre that is close to the mean: the
# mean of the chunks before it, or at first of a part of the chunk itself. Chunks and slabs are then
# joined in double precision. Each has its squares about its own mean, and joining two adds what the
# gap between their means is worth. The gradient's centre is the mean that it is given.

from libc.math cimport isfinite

from pyx.base.dtypes cimport real
from pyx.base.view cimport CHANNEL, SAMPLE
from pyx.headers cimport NORM_OUTPUT, Channels
from pyx.norm.chunks cimport factor_at, find_chunk, open_chunk
from pyx.norm.norm cimport (
    CENTRES, COUNTS, INPUT, MEAN, OFFSETS, PRODUCTS, SLOPES, SUMS, UNITS, given_inverse, slot_of,
    slots_of, value_at,
)


cdef void load_origins(const Norm *norm, const Box *block, uint8_t *scratch) noexcept nogil:
    """Gives each slot its set's origin, which is its mean or else its first cell, and its unit."""
    cdef double *origins = <double *>(scratch + norm.layout.origins_at)
    cdef double *units = <double *>(scratch + norm.layout.units_at)
    cdef double origin, unit = 1
    cdef int64_t at, sample, group, first_group = block.start[CHANNEL] // norm.width
    cdef int64_t samples = 1 if norm.is_batch else block.size[SAMPLE]
    for sample in range(block.start[SAMPLE], block.start[SAMPLE] + samples):
        for group in range(first_group, first_group + block.size[CHANNEL] // norm.width):
            if norm.formula == NORM_OUTPUT and not norm.parameters.inference:
                origin = value_at(&norm.views[INPUT], sample, group * norm.width)
            else:
                origin = value_at(&norm.views[MEAN], sample, group)
            if norm.formula != NORM_OUTPUT:
                unit = unit_for(norm, given_inverse(norm, sample, group), origin)
            for at in range(norm.width):
                origins[at], units[at] = origin, unit
            origins, units = origins + norm.width, units + norm.width


cdef inline void join_slot(
    double[:, ::1] sums, int64_t slot, double total, double squares, double count, double weight
) noexcept nogil:
    """`weight` is from gap_weight, or 0 in the backward pass."""
    cdef double gap = total * sums[COUNTS, slot] - sums[SUMS, slot] * count
    sums[PRODUCTS, slot] += squares + (gap * weight * gap if weight else 0)
    sums[SUMS, slot] += total
    sums[COUNTS, slot] += count


cdef inline double gap_weight(const Norm *norm, double seen, double count) noexcept nogil:
    if norm.formula != NORM_OUTPUT or seen == 0 or count == 0:
        return 0
    return 1 / (seen * count * (seen + count))


cdef void join_sums(const Norm *norm, double[:, ::1] sums, double[:, ::1] more) noexcept nogil:
    cdef int64_t slot
    for slot in range(sums.shape[1]):
        join_slot(
            sums, slot, more[SUMS, slot], more[PRODUCTS, slot], more[COUNTS, slot],
            gap_weight(norm, sums[COUNTS, slot], more[COUNTS, slot]),
        )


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


cdef bint choose_units(const Norm *norm, const Channels *c, int64_t channels) noexcept nogil:
    """Returns whether any channel's float32 squares have left their range, and need other units.
    Squares that underflow matter only beside an eps that is as small."""
    cdef const float *squares = <const float *>c.products
    cdef float *units = <float *>c.units
    cdef bint has_any = False
    cdef int64_t at
    for at in range(channels):
        if not isfinite(squares[at]):
            units[at], has_any = 2.0 ** -80, True
        elif max(squares[at], norm.parameters.eps) < 2.0 ** -80:
            if fabs((<const float *>c.centres)[at]) < 1:
                units[at], has_any = 2.0 ** 80, True
    return has_any


cdef void add_chunk(
    const Norm *norm, const Box *chunk, int64_t slot, double[:, ::1] sums, uint8_t *scratch,
    real *centres,
) noexcept nogil:
    cdef const double *origins = <double *>(scratch + norm.layout.origins_at) + slot
    cdef real *units = <real *>factor_at(norm, scratch, UNITS, 0)
    cdef Channels c = open_chunk(norm, chunk, scratch)
    c.units, c.centres = <char *>units, <char *>centres
    c.sums, c.products = factor_at(norm, scratch, SLOPES, 0), factor_at(norm, scratch, OFFSETS, 0)
    cdef bint is_forward = norm.formula == NORM_OUTPUT, rescales = False
    cdef int64_t at, channels = slots_of(norm, chunk)
    cdef double seen = sums[COUNTS, slot], share = 1 / seen if seen > 0 and is_forward else 0
    for at in range(channels):
        units[at] = <real>(<double *>(scratch + norm.layout.units_at))[slot + at]
    while True:
        for at in range(channels):
            centres[at] = <real>(
                (origins[at] + (share * sums[SUMS, slot + at] if share else 0)) * units[at]
            )
        if is_forward and seen == 0:
            centre_on_a_part(norm, c, centres, channels)
        norm.kernels.sum_channels(&c)
        if rescales or not (is_forward and sizeof(real) == 4 and choose_units(norm, &c, channels)):
            break
        rescales = True

    cdef double total, squares, size, count = c.shape[0] * c.shape[1 if c.are_columns else 2]
    cdef double weight = gap_weight(norm, seen, count), each = 1 / count
    cdef const real *totals = <const real *>c.sums
    cdef const real *products = <const real *>c.products
    for at in range(channels):
        total, squares = totals[at], products[at]
        if is_forward:
            size = 1.0 / units[at] if rescales else 1
            squares = (squares - total * each * total) * size * size
            total = total * size + count * (centres[at] * size - origins[at])
        join_slot(sums, slot + at, total, squares, count, weight)


cdef void sum_chunks(
    const Norm *norm, const Box *block, int64_t first, int64_t end, double[:, ::1] sums,
    uint8_t *scratch,
) noexcept nogil:
    """Adds to sums that start as zeros. The block's origins have been loaded."""
    cdef char *centres = factor_at(norm, scratch, CENTRES, 0)
    cdef Box chunk
    cdef int64_t number, slot
    for number in range(first, end):
        if not find_chunk(&chunk, norm, block, number):
            continue
        slot = slot_of(norm, block, &chunk)
        if norm.kernels.itemsize == 4:
            add_chunk(norm, &chunk, slot, sums, scratch, <float *>centres)
        else:
            add_chunk(norm, &chunk, slot, sums, scratch, <double *>centres)
