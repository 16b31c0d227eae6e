# Each mode says which inputs an output reads along one axis, and with which weights. The
# definitions are PyTorch's. An axis that stays as it is has no mode.

from libc.math cimport ceil, fabs, floor, sqrt
from libc.string cimport memset

from gradops.capi cimport (
    GRADOPS_AREA, GRADOPS_CUBIC, GRADOPS_LINEAR, GRADOPS_NEAREST, GRADOPS_NEAREST_EXACT,
)
from pyx.base.numbers cimport FLOAT_CELLS, clip


cdef inline double in_inputs(const Axis *axis, double outputs) noexcept nogil:
    """Dividing last keeps a place exact where it falls on a cell."""
    return outputs * axis.inputs_per_step / axis.outputs_per_step


cdef inline double place_of(const Axis *axis, int64_t output) noexcept nogil:
    return in_inputs(axis, output) if axis.align_corners else in_inputs(axis, output + 0.5) - 0.5


cdef inline Range one_cell(const Axis *axis, float place, double output) noexcept nogil:
    """PyTorch finds the place in float32, and that decides the cell where two are as near."""
    cdef bint is_long = axis.inputs > FLOAT_CELLS or axis.outputs > 2 * FLOAT_CELLS
    cdef int64_t cell = <int64_t>(in_inputs(axis, output) if is_long else place)
    return Range(min(cell, axis.inputs - 1), min(cell + 1, axis.inputs))


cdef Range nearest(const Axis *axis, int64_t output, Range wanted, double *weights) noexcept nogil:
    return one_cell(axis, <float>output * <float>axis.scale, output)


cdef Range nearest_exact(
    const Axis *axis, int64_t output, Range wanted, double *weights
) noexcept nogil:
    cdef float from_middle = <float>((output + 0.5) * <float>axis.scale - 0.5)
    return one_cell(axis, <float>(from_middle + 0.5), output + 0.5)


cdef inline double rounded(const Axis *axis, double share) noexcept nogil:
    """Such shares add up with no error in the kernels' precision, so that ones stay ones."""
    return (share + axis.rounder) - axis.rounder


cdef Range linear(const Axis *axis, int64_t output, Range wanted, double *weights) noexcept nogil:
    cdef double place = min(max(place_of(axis, output), 0.0), axis.inputs - 1.0)
    cdef int64_t cell, low = min(<int64_t>place, axis.inputs - 1)
    cdef double share = rounded(axis, place - low)
    if place > low and not 0 < share < 1:  # both cells have a weight, however small
        share = min(max(share, 2.0 ** -24), 1 - 2.0 ** -24) if axis.rounder > 1 else place - low
    for cell in range(wanted.first, wanted.end):
        weights[cell - wanted.first] = 1 - share if cell == low else share
    return Range(low, low + 1 + (place > low))


cdef inline double keys_cubic(double distance, double slope) noexcept nogil:
    """Keys's filter. `slope` is its derivative at a distance of 1."""
    if distance < 1:
        return 1 + distance * distance * ((slope + 2) * distance - slope - 3)
    return slope * (distance - 1) * (distance - 2) * (distance - 2) if distance < 2 else 0


cdef Range cubic(const Axis *axis, int64_t output, Range wanted, double *weights) noexcept nogil:
    """A tap outside the input reads the nearest edge."""
    cdef double place = place_of(axis, output)
    cdef int64_t tap, cell, low = <int64_t>floor(place), last = axis.inputs - 1
    if weights:
        memset(weights, 0, (wanted.end - wanted.first) * sizeof(double))
        for tap in range(low - 1, low + 3):
            cell = clip(tap, 0, last)
            if wanted.first <= cell < wanted.end:
                weights[cell - wanted.first] += keys_cubic(fabs(tap - place), -0.75)
    return Range(clip(low - 1, 0, last), clip(low + 2, 0, last) + 1)


cdef inline double stretched_filter(const Axis *axis, double offset) noexcept nogil:
    cdef double distance = fabs(offset) / max(axis.scale, 1.0)
    if fabs(fabs(distance - 1.5) - 0.5) < 2.0 ** -40:  # the filter's zeros have to be exact
        return 0
    return keys_cubic(distance, -0.5) if axis.is_cubic else max(1 - distance, 0.0)


cdef double filter_total(const Axis *axis, double place, Range cells) noexcept nogil:
    """The filter's sum over these cells, in a time that does not depend on their number.

    The filter is four pieces, each a cubic or less. The mean of a cubic over evenly spaced cells
    is its mean at two points: their middle, plus and minus their standard deviation.
    """
    cdef double first, end, middle, deviation, total = 0, length = max(axis.scale, 1.0)
    cdef int piece
    for piece in range(-2, 2):
        first = max(ceil(place + piece * length), <double>cells.first)
        end = min(ceil(place + (piece + 1) * length), <double>cells.end)
        if first < end:
            middle, deviation = (first + end - 1) / 2 - place, sqrt(((end - first) ** 2 - 1) / 12)
            total += (end - first) / 2 * (
                stretched_filter(axis, middle - deviation)
                + stretched_filter(axis, middle + deviation)
            )
    return total


cdef Range antialiased(
    const Axis *axis, int64_t output, Range wanted, double *weights
) noexcept nogil:
    """The filter is stretched over the inputs that an output replaces, and sums to 1."""
    cdef double place = in_inputs(axis, output + 0.5) - 0.5
    cdef double reach = (2 if axis.is_cubic else 1) * max(axis.scale, 1.0)
    cdef int64_t cell, first = clip(<int64_t>(place - reach + 1), 0, axis.inputs - 1)
    cdef Range window = Range(first, clip(<int64_t>(place + reach + 1), first + 1, axis.inputs))
    if not weights:
        return window
    cdef double weight, before, total = filter_total(axis, place, window)
    cdef double share = filter_total(axis, place, Range(first, wanted.first)) / total
    for cell in range(wanted.first, wanted.end):
        weight, before = stretched_filter(axis, cell - place) / total, share
        share = 1 if fabs(share + weight - 1) < 2.0 ** -44 else share + weight
        if axis.rounder != 0 and weight != 0:
            weight = rounded(axis, share) - rounded(axis, before) or weight
        weights[cell - wanted.first] = weight
    return window


cdef Range area(const Axis *axis, int64_t output, Range wanted, double *weights) noexcept nogil:
    return Range(
        output * axis.inputs // axis.outputs, ((output + 1) * axis.inputs - 1) // axis.outputs + 1
    )


cdef Range pool(const Axis *axis, int64_t output, Range wanted, double *weights) noexcept nogil:
    cdef int64_t start = output * axis.stride - axis.padding
    return Range(max(start, 0), min(start + axis.kernel, axis.inputs))


cdef double divisor_of(const Axis *axis, int64_t output) noexcept nogil:
    """What the sum of an output's window is divided by."""
    if axis.divisor:
        return axis.divisor
    if axis.counts_padding:
        return min(axis.kernel, axis.inputs + 2 * axis.padding - output * axis.stride)
    cdef Range window = (pool if axis.kernel else area)(axis, output, Range(0, 0), NULL)
    return window.end - window.first


cdef Axis unchanged_axis(int64_t size) noexcept nogil:
    cdef Axis axis
    memset(&axis, 0, sizeof(axis))
    axis.inputs, axis.outputs, axis.scale, axis.width, axis.divisor = size, size, 1, 1, 1
    return axis


cdef Axis resized_axis(
    const gradops_resize_desc *desc, int64_t inputs, int64_t outputs, double factor
) noexcept nogil:
    """`factor` is 0, or PyTorch's scale_factor, which then places the windows."""
    cdef Axis axis = unchanged_axis(inputs)
    if inputs == outputs:
        return axis
    axis.outputs, axis.align_corners = outputs, desc.align_corners != 0
    axis.inputs_per_step, axis.outputs_per_step = 1 if factor else inputs, factor or outputs
    if axis.align_corners:
        axis.inputs_per_step = inputs - 1 if outputs > 1 else 0
        axis.outputs_per_step = max(outputs - 1, 1)
    axis.scale = in_inputs(&axis, 1)
    axis.is_cubic, axis.is_weighted = desc.mode == GRADOPS_CUBIC, False
    if desc.mode == GRADOPS_NEAREST:
        axis.mode = nearest
    elif desc.mode == GRADOPS_NEAREST_EXACT:
        axis.mode = nearest_exact
    elif desc.mode == GRADOPS_AREA:
        axis.mode, axis.divisor = area, 0 if inputs % outputs else axis.scale
        axis.width = axis.divisor if axis.divisor else axis.scale + 2
    else:
        axis.mode, axis.is_weighted, axis.width = cubic, True, 4
        if desc.mode == GRADOPS_LINEAR:
            axis.mode, axis.width = linear, 2
        if desc.antialias:
            axis.mode, axis.width = antialiased, axis.width * max(axis.scale, 1.0) + 1
    return axis


cdef Axis pooled_axis(const PoolAxis *given, bint counts_padding) noexcept nogil:
    cdef Axis axis = unchanged_axis(given.size)
    if given.kernel == 1 and given.out == given.size:
        return axis
    axis.mode, axis.outputs, axis.counts_padding = pool, given.out, counts_padding
    axis.kernel, axis.stride, axis.padding = given.kernel, given.stride, given.padding
    axis.width, axis.divisor = min(given.kernel, given.size), 0
    axis.scale = given.stride if given.out > 1 else axis.width
    if divisor_of(&axis, 0) == divisor_of(&axis, given.out - 1) == given.kernel:
        axis.divisor = given.kernel
    return axis
