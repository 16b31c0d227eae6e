# The loops of a lookup, which take each value to the cell that its own index names, or fetch it.
# They return what they met as soon as that is a bad index, or a cell with too many terms.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64, GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid
from pyx.base.dtypes cimport Bfloat, Bits128, Half, index, itemsize_of, narrow, stored, widen
from pyx.base.indices cimport cell_offset
from pyx.base.numbers cimport is_rare, prefetch, prefetch_far
from pyx.base.view cimport CHANNEL, X


ctypedef fused item:
    Half  # that are added
    Bfloat
    float
    double
    uint8_t  # that are only moved
    uint16_t
    uint32_t
    uint64_t
    Bits128

cdef enum:
    INDICES_AT_ONCE = 4  # that are read ahead of their stores


cdef inline int follow(Band band, item *value, int64_t number, int64_t channel) noexcept nogil:
    cdef uint64_t cell = <uint64_t>number - band.first
    if is_rare(cell >= band.count):
        number += band.cells.count if band.wraps and number < 0 else 0
        cell = <uint64_t>number - band.first
        if cell >= band.count:
            return BAD_INDEX * (<uint64_t>number >= <uint64_t>band.cells.count)
    cdef int64_t word = channel * band.channel_words + cell * band.cell_words
    cdef item **named = <item **>band.table
    cdef item *target = <item *>(
        band.data + channel * band.channel_stride + cell_offset(&band.cells, number)
    )
    if item in stored:
        if band.action == ADD:
            band.table[word] += widen(value[0])
            return 0
        if band.action == ADD_SINGLES:
            (<float *>band.table)[word] += <float>widen(value[0])
        elif item is Half or item is Bfloat:
            narrow(target, <float>widen(target[0]) + <float>widen(value[0]))
        else:
            prefetch_far(<char *>target + band.ahead)
            target[0] += value[0]
        if band.counts:
            band.counters[word] += 1
            if is_rare(not band.counters[word]):
                return CROWDED_CELL
    elif band.action == STORE:
        prefetch_far(<char *>target + band.ahead)
        target[0] = value[0]
    elif band.action == GATHER:
        if band.ahead:
            prefetch(<char *>target + band.ahead)
        value[0] = target[0]
    else:
        if named[word]:
            memset(named[word], 0, sizeof(item))
        named[word] = value
    return 0


cdef inline int follow_line(
    Band band, item[:] values, index[:] indices, int64_t channel, bint along_channels
) noexcept nogil:
    cdef int64_t numbers[INDICES_AT_ONCE]
    cdef int64_t slot, at = 0
    cdef int met
    while at + INDICES_AT_ONCE <= indices.shape[0]:
        for slot in range(INDICES_AT_ONCE):
            numbers[slot] = indices[at + slot]
        for slot in range(INDICES_AT_ONCE):
            met = follow(band, &values[at], numbers[slot], at if along_channels else channel)
            if is_rare(met):
                return met
            at += 1
    for at in range(at, indices.shape[0]):
        met = follow(band, &values[at], indices[at], at if along_channels else channel)
        if is_rare(met):
            return met
    return 0


cdef inline int follow_box(
    Band band, item[:, :, :, :] values, index[:, :, :, :] indices
) noexcept nogil:
    cdef int64_t at, z, y
    cdef int met = 0
    for z in range(indices.shape[1]):
        for y in range(indices.shape[2]):
            if band.is_planar:
                for at in range(indices.shape[0]):
                    met |= follow_line(band, values[at, z, y], indices[at, z, y], at, False)
            else:
                for at in range(indices.shape[3]):
                    met |= follow_line(band, values[:, z, y, at], indices[:, z, y, at], 0, True)
    return met


cdef inline int follow_dense(
    Band band, item[:, :, :, :] values, index[:, :, :, :] indices
) noexcept nogil:
    """Restates as constants what is known of arrays without gaps, which makes the loops tight."""
    band.cells.flat = True
    if band.is_planar:
        values.strides[3], indices.strides[3] = sizeof(item), sizeof(index)
        band.cells.strides[2], band.cell_words = sizeof(item), 1
        return follow_box(band, values, indices)
    values.strides[0], indices.strides[0] = sizeof(item), sizeof(index)
    band.channel_stride, band.channel_words = sizeof(item), 1
    band.cells.strides[2] = band.cell_words * sizeof(item)
    return follow_box(band, values, indices)


cdef int follow_typed(item *like, index *index_like, Band band, const View *views) noexcept nogil:
    cdef item[:, :, :, :] values = borrow_grid(like, &views[VALUES])
    cdef index[:, :, :, :] indices = borrow_grid(index_like, &views[INDEX])
    cdef int inner = X if band.is_planar else CHANNEL
    if band.action not in (ADD, DROP_REPEATS) and band.cells.flat and (
        views[VALUES].strides[inner] == views[PLANES].strides[inner] == sizeof(item)
        and views[INDEX].strides[inner] == sizeof(index)
        and band.cells.strides[2] == band.cell_words * sizeof(item)
    ):
        if (item is Half or item is Bfloat) and band.action == ADD_SINGLES:
            return follow_dense(band, values, indices)
        if item not in stored and band.action == GATHER:
            band.first, band.cells.count, band.wraps = 0, band.count, False
            if band.ahead:
                return follow_dense(band, values, indices)
            band.ahead = 0
            return follow_dense(band, values, indices)
        band.action = ADD_IN_PLACE if item in stored else STORE
        if item is float and band.counts:
            return follow_dense(band, values, indices)
        band.counts = False
        return follow_dense(band, values, indices)
    return follow_box(band, values, indices)


cdef inline int follow_as(item *like, Band band, const View *views) noexcept nogil:
    if views[INDEX].dtype == GRADOPS_INT32:
        return follow_typed(like, <int32_t *>NULL, band, views)
    return follow_typed(like, <int64_t *>NULL, band, views)


cdef int follow_views(const Band *band, const View *views) noexcept nogil:
    cdef int dtype = views[VALUES].dtype
    if band.action < STORE:
        if dtype == GRADOPS_FLOAT32:
            return follow_as(<float *>NULL, band[0], views)
        if dtype == GRADOPS_FLOAT64:
            return follow_as(<double *>NULL, band[0], views)
        if dtype == GRADOPS_FLOAT16:
            return follow_as(<Half *>NULL, band[0], views)
        return follow_as(<Bfloat *>NULL, band[0], views)
    if itemsize_of(dtype) == 1:
        return follow_as(<uint8_t *>NULL, band[0], views)
    if itemsize_of(dtype) == 2:
        return follow_as(<uint16_t *>NULL, band[0], views)
    if itemsize_of(dtype) == 4:
        return follow_as(<uint32_t *>NULL, band[0], views)
    if itemsize_of(dtype) == 8:
        return follow_as(<uint64_t *>NULL, band[0], views)
    return follow_as(<Bits128 *>NULL, band[0], views)
