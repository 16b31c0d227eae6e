# Judges a correlation's data from a small, fixed sample, to tell which method suits it.
# The correlation must not be empty. Complex numbers are judged by their real parts.

from libc.math cimport fabs, floor, isfinite
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from pyx.base.dtypes cimport part_dtype, value_of
from pyx.base.numbers cimport clip, next_random, trailing_zeros
from pyx.base.view cimport COLUMN, GROUP, ROW, SAMPLE, TERM, View, X, Y, Z, cells_of, crop


cdef enum:
    FEWEST_CHANNELS = 16  # of a learned layer
    # A filter is hand-made if a tenth of its weights are whole numbers. Both limits lie well under
    # that, so that the sample's luck all but never lets one through.
    FIRST_WEIGHTS = 256
    MOST_WHOLE_IN_FIRST_WEIGHTS = 4
    WEIGHTS = 4096
    MOST_WHOLE = 320
    # Draws that look for the bits of an operand.
    FIRST_VALUES = 16
    VALUES = 256
    # Results that are tried for a product that is not zero.
    RESULTS = 16
    MOST_DEAD = 6
    FIRST_RESULTS = 5  # if none of these is dead, that settles it
    MOST_PRODUCTS = 256  # of one result
    PRODUCT_CYCLES = 16000  # of the call, which pay for one more product of each
    # Tiles of the source that are tried for an outlier.
    TILES = 3
    TILE_SIDE = 6
    TILE_TERMS = 48
    # Draws that count the source's zeros.
    FIRST_CELLS = 12  # if none of these is zero, that settles it
    CELLS = 96

# The binary places that the drawn values of an operand take.
cdef struct Places:
    int count, lowest
    int highest[VALUES]


cdef inline int64_t draw_cell(uint32_t *fraction, int64_t size) noexcept nogil:
    """Picks a cell by a fraction of 2**32, and leaves what is over for the next axis."""
    cdef uint64_t place = fraction[0] * min(<uint64_t>size, 0xffffffffULL)
    fraction[0] = <uint32_t>place
    return <int64_t>(place >> 32)


cdef double draw(const View *view, uint64_t *state) noexcept nogil:
    cdef const char *cell = view.data
    cdef uint32_t fraction = next_random(state)
    cdef int axis
    for axis in range(SAMPLE, X + 1):
        cell += draw_cell(&fraction, view.shape[axis]) * view.strides[axis]
    return value_of(cell, part_dtype(view.dtype))


cdef bint has_learned_shape(const Correlation *c) noexcept nogil:
    return min(c.filter.shape[COLUMN], c.filter.shape[TERM]) >= FEWEST_CHANNELS


cdef bint has_learned_weights(const Correlation *c) noexcept nogil:
    """In a matrix product either operand may be the hand-made one, such as one-hot rows."""
    return looks_learned(&c.filter) and (cells_of(&c.filter) > 1 or looks_learned(&c.source))


cdef bint looks_learned(const View *weights) noexcept nogil:
    """Tells a network's layer from a hand-made filter, whose weights are all of one sign, or else
    often whole numbers. Programs threshold with those, and even the last bits can matter."""
    cdef uint64_t state = 0
    cdef int count, whole = 0, positive = 0, negative = 0
    cdef double weight
    for count in range(1, WEIGHTS + 1):
        weight = draw(weights, &state)
        whole += weight == floor(weight)
        positive += weight > 0
        negative += weight < 0
        if whole > MOST_WHOLE or count == FIRST_WEIGHTS and whole <= MOST_WHOLE_IN_FIRST_WEIGHTS:
            break
    return whole <= MOST_WHOLE and positive > 0 and negative > 0


cdef bint has_zeros(const Correlation *c, double share) noexcept nogil:
    """Whether more than this share of the source is zero."""
    cdef uint64_t state = 0
    cdef int count, zeros = 0
    for count in range(1, CELLS + 1):
        zeros += draw(&c.source, &state) == 0
        if count == FIRST_CELLS and not zeros:
            break
    return zeros > share * CELLS


cdef int count_bits(Places *places, const View *view, uint64_t *state, int draws) noexcept nogil:
    """Draws more values. Returns the bits from the lowest of any value to the highest of the median
    one, so that a few outliers do not count."""
    cdef uint64_t bits
    cdef double value
    cdef int at, exponent
    cdef int lengths[64]
    for _ in range(draws):
        value = draw(view, state)
        if value != 0 and isfinite(value):
            memcpy(&bits, &value, sizeof(bits))
            exponent = <int>(bits << 1 >> 53)
            places.highest[places.count], places.count = exponent, places.count + 1
            places.lowest = min(places.lowest, exponent - 52 + trailing_zeros(bits | 1ULL << 52))
    memset(lengths, 0, sizeof(lengths))
    for at in range(places.count):
        lengths[min(places.highest[at] - places.lowest + 1, 63)] += 1
    cdef int length = 0, shorter = 0
    while 2 * shorter < places.count:
        length += 1
        shorter += lengths[length]
    return length


cdef bint sums_exactly(const Correlation *c) noexcept nogil:
    """Whether the products have so few bits that the direct algorithm may not round at all, as with
    small whole numbers, halves or quarters."""
    cdef Places of_source, of_filter
    cdef uint64_t state = 0
    cdef int bits, drawn = 0, draws = FIRST_VALUES, most = 22 if c.kernels.itemsize == 4 else 51
    of_source.count, of_filter.count, of_source.lowest, of_filter.lowest = 0, 0, 2048, 2048
    while drawn < VALUES:
        bits = count_bits(&of_source, &c.source, &state, draws)
        if bits > most or bits + count_bits(&of_filter, &c.filter, &state, draws) > most:
            return False
        drawn = draws = drawn + draws
    return True


cdef bint is_dead(const Correlation *c, uint64_t *state, int64_t draws) noexcept nogil:
    """Draws a result, and then some of its products. Returns whether all of those are zero."""
    cdef View source = c.source, filter = c.filter
    cdef int64_t starts[X + 1]
    cdef uint32_t fraction = next_random(state)
    cdef int64_t cell, tap, met = 0
    cdef int axis
    for axis in range(SAMPLE, X + 1):
        cell = draw_cell(&fraction, c.result.shape[axis])
        starts[axis] = c.origin[axis] + cell * c.result_step[axis]
        source.data += cell * source.strides[axis] if axis in (SAMPLE, GROUP, ROW) else 0
        filter.data += cell * filter.strides[axis] if axis in (SAMPLE, GROUP, COLUMN) else 0
    cdef const char *value
    cdef const char *weight
    for _ in range(draws):
        value, weight, fraction = source.data, filter.data, next_random(state)
        for axis in range(TERM, X + 1):
            cell = tap = draw_cell(&fraction, filter.shape[axis])
            if axis >= Z:
                cell = starts[axis] + tap * c.filter_step[axis]
                if c.source_step[axis] > 1:
                    cell = -1 if cell % c.source_step[axis] else cell // c.source_step[axis]
            if not 0 <= cell < source.shape[axis]:
                break
            value, weight = value + cell * source.strides[axis], weight + tap * filter.strides[axis]
        else:
            met += 1
            if value_of(value, part_dtype(source.dtype)) != 0:
                if value_of(weight, part_dtype(filter.dtype)) != 0:
                    return False
    return 8 * met >= draws  # a result that is mostly padding proves nothing


cdef bint has_dead_results(const Correlation *c, double cycles) noexcept nogil:
    """Whether about half of the results or more have no product but zeros, as under a mask."""
    cdef uint64_t state = 0
    cdef int64_t draws = clip(<int64_t>(cycles / PRODUCT_CYCLES), RESULTS, MOST_PRODUCTS)
    cdef int count, dead = 0
    for count in range(1, RESULTS + 1):
        dead += is_dead(c, &state, draws)
        if dead > MOST_DEAD or count == FIRST_RESULTS and not dead:
            break
    return dead > MOST_DEAD


cdef bint has_outlier(const Correlation *c, uint64_t *state) noexcept nogil:
    """Draws a tile of the source. Returns whether it holds a value that dwarfs most of its cells,
    in all their channels, or one that is not finite."""
    cdef View tile = c.source
    cdef uint32_t fraction = next_random(state)
    cdef int64_t size, at, term
    cdef int axis, dwarfed = 0
    for axis in range(SAMPLE, X + 1):
        size = min(tile.shape[axis], TILE_TERMS if axis == TERM else TILE_SIDE if axis >= Y else 1)
        crop(&tile, axis, draw_cell(&fraction, tile.shape[axis] - size + 1), size)
    cdef double cells[TILE_SIDE * TILE_SIDE]
    cdef double value, largest = 0
    cdef const char *cell
    for at in range(cells_of(&tile)):
        cell = tile.data + at // tile.shape[X] * tile.strides[Y]
        cell += at % tile.shape[X] * tile.strides[X]
        cells[at] = 0
        for term in range(tile.shape[TERM]):
            value = fabs(value_of(cell + term * tile.strides[TERM], part_dtype(tile.dtype)))
            if not isfinite(value):
                return True
            cells[at] = max(cells[at], value)
        largest = max(largest, cells[at])
    for at in range(cells_of(&tile)):
        dwarfed += cells[at] < largest * 2.0 ** (-13 if c.kernels.itemsize == 4 else -42)
    return 3 * dwarfed >= 2 * cells_of(&tile)


cdef bint leaves_most_in_doubt(const Correlation *c, double cycles) noexcept nogil:
    """Whether most of a fast algorithm's results would be redone. The search takes a small part of
    so many cycles. An outlier spoils few of a weight gradient's results."""
    cdef uint64_t state = 0
    cdef int tiles = 0
    while not c.results_are_taps and tiles < TILES and has_outlier(c, &state):
        tiles += 1
    return tiles == TILES or has_dead_results(c, cycles)
