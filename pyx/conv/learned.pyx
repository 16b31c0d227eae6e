# Tells a network's learned layer from a hand-made filter, for GRADOPS_PRIVATE_DATA_CAREFUL.
#
# Programs count, mask and threshold with hand-made filters, and expect exact results from them.
# Winograd's rounding would break those programs, while a learned layer does not mind it. A filter
# is taken for hand-made if it has few channels, if its weights are all of one sign, or if a tenth
# of them are whole numbers. The weights are judged from a fixed sample, so that it takes no time.

from libc.math cimport floor
from libc.stdint cimport uint32_t, uint64_t

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT16
from pyx.base.dtypes cimport Bfloat, Half, itemsize_of, real_at, widen
from pyx.base.numbers cimport next_random
from pyx.base.view cimport COLUMN, GROUP, TERM, View, X, part_of


# Both limits lie well under a tenth, so that the sample's luck all but never lets a hand-made
# filter through. The first few draws settle a filter that has almost no whole numbers.
cdef enum:
    FEWEST_CHANNELS = 16
    FIRST_DRAWS = 256
    MOST_WHOLE_IN_FIRST_DRAWS = 4
    DRAWS = 4096
    MOST_WHOLE = 320


cdef bint has_learned_shape(const Correlation *c) noexcept nogil:
    return min(c.filter.shape[COLUMN], c.filter.shape[TERM]) >= FEWEST_CHANNELS


cdef double draw_weight(const View *weights, uint32_t fraction) noexcept nogil:
    """Returns the weight that lies this fraction of 2**32 of the way through the filter."""
    cdef const char *weight = weights.data
    cdef uint64_t place
    cdef int axis
    for axis in range(GROUP, X + 1):
        place = fraction * <uint64_t>weights.shape[axis]
        weight += <uint32_t>(place >> 32) * weights.strides[axis]
        fraction = <uint32_t>place
    if weights.dtype == GRADOPS_FLOAT16:
        return widen((<const Half *>weight)[0])
    if weights.dtype == GRADOPS_BFLOAT16:
        return widen((<const Bfloat *>weight)[0])
    return real_at(weight, 0, itemsize_of(weights.dtype))


cdef bint has_learned_weights(const Correlation *c) noexcept nogil:
    """The filter must not be empty. A complex one is judged by its real part."""
    cdef View weights = part_of(&c.filter, 0)
    cdef uint64_t state = 0
    cdef int draw, whole = 0, positive = 0, negative = 0
    cdef double weight
    for draw in range(1, DRAWS + 1):
        weight = draw_weight(&weights, next_random(&state))
        whole += weight == floor(weight)
        positive += weight > 0
        negative += weight < 0
        if whole > MOST_WHOLE or draw == FIRST_DRAWS and whole <= MOST_WHOLE_IN_FIRST_DRAWS:
            break
    return whole <= MOST_WHOLE and positive > 0 and negative > 0
