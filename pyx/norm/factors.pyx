# From a block's sums to its statistics, the factors that map it, and the parameters' gradients.
#
# With r = 1 / sqrt(variance + eps) and d = input - mean, the output is d * r * weight + bias. With
# u = weight * the output's gradient, the input's gradient is r * (u - mean(u) - d * r * r *
# mean(u * d)), where the means run over the set.

from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Tiling
from pyx.base.dtypes cimport real
from pyx.base.numbers cimport ceil_div
from pyx.base.view cimport CHANNEL, SAMPLE, View, cells_of, count_of
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT
from pyx.norm.chunks cimport factor_at
from pyx.norm.norm cimport (
    BIAS, CENTRES, FACTOR_ROWS, GRAD_BIAS, GRAD_WEIGHT, INPUT, MEAN, OFFSETS, ORIGINS, PRODUCTS,
    RUNNING_MEAN, RUNNING_VAR, SCALES, SLOPES, SUMS, UNITS, VAR, WEIGHT, given_inverse, inverse_of,
    set_value, value_at, value_or,
)
from pyx.norm.sums cimport size_of, unit_for


cdef struct Set:
    int64_t sample, group
    int64_t channel, slot  # of its first channel
    double count, origin, unit
    double share, slot_share, channel_share  # one over its cells, a slot's cells and its channels


cdef inline void track(const Norm *norm, int role, int64_t channel, double value) noexcept nogil:
    cdef const View *running = &norm.views[role]
    cdef double momentum = norm.parameters.momentum
    if running.dtype:
        value = momentum * value + (1 - momentum) * value_at(running, 0, channel)
        set_value(running, 0, channel, value)


cdef inline void for_output(
    const Norm *norm, const Set *s, double[:, ::1] sums, real[:, ::1] factors, bint stores
) noexcept nogil:
    cdef double excess = 0  # the mean minus the origin
    cdef double square = 0, gap, variance, inverse, spread
    cdef int64_t at
    if norm.parameters.inference:
        inverse = given_inverse(norm, s.sample, s.group)
    else:
        for at in range(s.slot, s.slot + norm.width):
            excess, square = excess + sums[SUMS, at], square + sums[PRODUCTS, at]
        excess /= s.count
        variance = square * s.share
        for at in range(s.slot, s.slot + norm.width if norm.width > 1 else 0):
            gap = sums[SUMS, at] * s.slot_share - excess
            variance += gap * s.channel_share * gap
        variance = 0 if variance < 0 else variance
        inverse = inverse_of(norm, variance)
        if stores:
            set_value(&norm.views[MEAN], s.sample, s.group, s.origin + excess)
            spread = inverse if norm.parameters.inverts else variance
            set_value(&norm.views[VAR], s.sample, s.group, spread)
            track(norm, RUNNING_MEAN, s.channel, s.origin + excess)
            track(norm, RUNNING_VAR, s.channel, variance * s.count / (s.count - 1))
    # The offset makes up for what the mean loses when it is rounded to the centre.
    cdef real centre = <real>(s.origin + excess)
    cdef double slope, lost = 0 if norm.parameters.inference else s.origin - centre + excess
    cdef double unit = unit_for(norm, inverse, centre), size = size_of(unit)
    for at in range(norm.width):
        slope = inverse * value_or(&norm.views[WEIGHT], s.channel + at, 1)
        factors[UNITS, s.slot + at] = <real>unit
        factors[CENTRES, s.slot + at] = <real>(centre * unit)
        factors[SLOPES, s.slot + at] = <real>(slope * size)
        factors[OFFSETS, s.slot + at] = <real>(
            value_or(&norm.views[BIAS], s.channel + at, 0) - (lost * slope if lost != 0 else 0)
        )


cdef inline void for_gradient(
    const Norm *norm, const Set *s, double[:, ::1] sums, real[:, ::1] factors, double *table
) noexcept nogil:
    """`table` is NULL, or it gets the set's share of the weight's and the bias's gradients."""
    cdef double scale, total = 0, product = 0, inverse = given_inverse(norm, s.sample, s.group)
    cdef double per_unit = inverse * size_of(s.unit)
    cdef int64_t at, slot
    for at in range(norm.width):
        slot, scale = s.slot + at, inverse * value_or(&norm.views[WEIGHT], s.channel + at, 1)
        factors[SCALES, slot] = <real>scale
        total, product = total + scale * sums[SUMS, slot], product + scale * sums[PRODUCTS, slot]
        if table:
            table[2 * (s.channel + at)] += per_unit * sums[PRODUCTS, slot]
            table[2 * (s.channel + at) + 1] += sums[SUMS, slot]
    cdef real slope = <real>(-per_unit * per_unit * product * s.share)
    cdef real offset = <real>(-total * s.share)
    for slot in range(s.slot, s.slot + norm.width):
        if norm.parameters.inference:  # map_chunk gives the gradient to the output's formula
            factors[UNITS, slot], factors[CENTRES, slot], factors[OFFSETS, slot] = 1, 0, 0
            factors[SLOPES, slot] = factors[SCALES, slot]
        else:
            factors[UNITS, slot], factors[CENTRES, slot] = <real>s.unit, <real>(s.origin * s.unit)
            factors[SLOPES, slot], factors[OFFSETS, slot] = slope, offset


cdef inline double *table_row(const Norm *norm, int64_t row) noexcept nogil:
    """A pair of sums for each channel. Blocks that have the same samples share a row."""
    return <double *>(norm.workspace + norm.layout.table_at) + (
        2 * row * norm.views[INPUT].shape[CHANNEL]
    )


cdef void for_each_set(
    const Norm *norm, const Box *block, double[:, ::1] sums, uint8_t *scratch,
    real[:, ::1] factors, bint stores,
) noexcept nogil:
    cdef const double *origins = <double *>(scratch + norm.layout.origins_at)
    cdef const double *units = <double *>(scratch + norm.layout.units_at)
    if norm.formula == NORM_OUTPUT and not norm.parameters.inference:
        origins = &sums[ORIGINS, 0]
    cdef double *table = NULL
    if stores and norm.formula == NORM_GRADIENT:
        table = table_row(norm, block.start[SAMPLE] // norm.layout.blocks.step[SAMPLE])
        memset(table + 2 * block.start[CHANNEL], 0, 2 * sizeof(double) * block.size[CHANNEL])
    cdef int64_t sample, group, samples = 1 if norm.is_batch else block.size[SAMPLE]
    cdef int64_t first_group = block.start[CHANNEL] // norm.width
    cdef Set s
    s.slot, s.count = 0, norm.width * cells_of(&norm.views[INPUT]) * block.size[SAMPLE] // samples
    s.share, s.slot_share, s.channel_share = 1 / s.count, norm.width / s.count, 1.0 / norm.width
    for sample in range(block.start[SAMPLE], block.start[SAMPLE] + samples):
        for group in range(first_group, first_group + block.size[CHANNEL] // norm.width):
            s.sample, s.group, s.channel = sample, group, group * norm.width
            s.origin, s.unit = origins[s.slot], units[s.slot]
            if norm.formula == NORM_OUTPUT:
                for_output(norm, &s, sums, factors, stores)
            elif norm.formula == NORM_GRADIENT:
                for_gradient(norm, &s, sums, factors, table)
            else:
                factors[SCALES, s.slot] = <real>value_at(&norm.views[WEIGHT], 0, s.channel)
            s.slot += norm.width


cdef void find_factors(
    const Norm *norm, const Box *block, double[:, ::1] sums, uint8_t *scratch, bint stores
) noexcept nogil:
    """Only one of a block's tasks `stores` what the caller gets of its sums."""
    cdef char *rows = factor_at(norm, scratch, 0, 0)
    cdef int64_t length = norm.layout.factors_bytes // norm.kernels.itemsize
    if norm.kernels.itemsize == 4:
        for_each_set(
            norm, block, sums, scratch, borrow_rows(<float *>rows, FACTOR_ROWS, length), stores
        )
    else:
        for_each_set(
            norm, block, sums, scratch, borrow_rows(<double *>rows, FACTOR_ROWS, length), stores
        )


cdef void store_parameter_gradients(const Norm *norm) noexcept nogil:
    """Adds the table's rows in order. An empty input has no table."""
    cdef int64_t row, at, channels = norm.views[INPUT].shape[CHANNEL]
    cdef const Tiling *blocks = &norm.layout.blocks
    cdef bint has_table = count_of(&norm.views[INPUT]) > 0
    cdef double *totals = table_row(norm, 0) if has_table else NULL
    if has_table:
        for row in range(1, ceil_div(blocks.size[SAMPLE], blocks.step[SAMPLE])):
            for at in range(2 * channels):
                totals[at] += table_row(norm, row)[at]
    cdef const View *view
    cdef double value
    cdef int role
    for role in range(GRAD_WEIGHT, GRAD_BIAS + 1):
        view = &norm.views[role]
        if not view.dtype:
            continue
        for at in range(channels):
            value = totals[2 * at + role - GRAD_WEIGHT] if has_table else 0
            set_value(view, 0, at, value + value_at(view, 0, at) if norm.accumulates else value)
