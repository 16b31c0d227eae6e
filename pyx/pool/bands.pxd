from libc.stdint cimport int64_t, uint64_t

from pyx.base.call cimport Call
from pyx.base.planes cimport Planes
from pyx.base.view cimport View


# The tensors of a call that scatters. A gather has them in reverse.
cdef enum:
    POOLED
    INDEX
    UNPOOLED

# A unit is some channels of one batch, and a position is one index for each of them. A task owns a
# band of a unit's unpooled cells.
cdef struct Bands:
    Planes planes
    bint gathers
    int threads
    double cycles
    int64_t most_cells  # of a task, in all its channels
    int64_t plane_cells  # that are unpooled
    int64_t channels, groups, units  # in a unit, the units in a batch, and all of them
    int64_t count, cells  # in a unit, and in a band
    int shift  # from a cell to its band
    int64_t positions, chunk, chunks, pieces  # of a unit, in a chunk, and of a unit again
    int64_t most_items
    int64_t reaches_at, ends_at, items_at, size  # in the workspace, after the threads' tables

# Goes through the positions that may name a band, in order, a run along x at a time.
cdef struct Visit:
    const int64_t *item
    const int64_t *last_item
    int64_t chunk, positions, height, width
    int64_t next, end
    int64_t z, y, x, length


cdef extern void cut_bands(Bands *, int64_t first_byte, bint any_strides) noexcept nogil
cdef extern void take_unit(View *views, const Call *, const Bands *, int64_t unit) noexcept nogil
cdef extern bint sort_positions(const Call *, const Bands *) noexcept nogil
cdef extern Visit start_visit(
    const char *workspace, const Bands *, int64_t task, const View *indices
) noexcept nogil


cdef inline bint next_run(Visit *visit) noexcept nogil:
    """An item is twice a position, plus one if it stands for the chunk that starts there."""
    cdef uint64_t item
    while visit.next >= visit.end:
        if visit.item >= visit.last_item:
            return False
        item, visit.item = visit.item[0], visit.item + 1
        visit.next = item >> 1
        visit.end = visit.next + min(visit.chunk if item & 1 else 1, visit.positions - visit.next)
    visit.x = visit.next
    if visit.width < visit.positions:
        visit.z, visit.y = (
            visit.x // visit.width // visit.height, visit.x // visit.width % visit.height
        )
        visit.x %= visit.width
    visit.length = min(visit.end - visit.next, visit.width - visit.x)
    visit.next += visit.length
    return True
