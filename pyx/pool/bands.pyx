# Cuts a scatter by pooling indices into tasks that each own their cells.
#
# Small planes go whole. A large one is cut into bands, and its positions are first sorted by the
# bands that they name, so that no band reads them all. Real indices name only a band or two for a
# long while, so they are sorted a chunk at a time. Scattered ones are sorted singly.

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_INT32
from pyx.base.borrow cimport borrow_grid
from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.dtypes cimport index
from pyx.base.numbers cimport (
    KIB, LINE, ceil_div, claim, clip, count_ones, even_step, leading_zeros, log2_of, part_start,
    round_up, trailing_zeros,
)
from pyx.base.planes cimport order_for_loops, take_batch
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport CHANNEL, X, Y, Z, cells_of, crop


cdef enum:
    UNIT_CELLS = 8 * KIB  # of small planes together
    BAND_CELLS = 32 * KIB
    UNIT_CHANNELS = 256  # that are interleaved
    CHUNK_INDICES = 512
    MOST_PIECES = 64  # of a unit's positions, which are sorted side by side
    FEW_BANDS = 4

# The bands that a chunk names: bit k is for `first` + k. None, if they are too scattered.
cdef struct Reach:
    int64_t first
    uint64_t bands

cdef struct Sorter:
    const Bands *bands
    int64_t *items  # NULL while they are only counted


cdef Cut try_bands(void *work, Sides *size, int threads) noexcept nogil:
    """The columns are a unit's channels. Two rows stand for whole planes, and one for bands."""
    cdef Bands *b = <Bands *>work
    cdef const View *unpooled = &b.planes.views[POOLED if b.gathers else UNPOOLED]
    cdef int64_t channels = unpooled.shape[CHANNEL], least
    cdef double cycles = b.cycles
    b.channels = even_step(channels, size.columns)
    b.count, b.cells = 1, b.plane_cells
    if size.rows == 1 and b.channels <= UNIT_CHANNELS and b.channels * b.cells > 2 * BAND_CELLS:
        # A window spans a few rows or slices, and should mostly lie in one band.
        least = unpooled.shape[X] * (unpooled.shape[Y] if unpooled.shape[Z] > 1 else 1)
        b.shift = min(
            log2_of(max(4 * least if least < b.cells else 1, BAND_CELLS // b.channels)),
            log2_of(b.most_cells // b.channels + 1) - 1,
        )
        b.cells = min(<int64_t>1 << b.shift, b.plane_cells)
        b.count, cycles = ceil_div(b.plane_cells, b.cells), 1.8 * cycles
    if not b.planes.channels_first and b.channels < channels:  # a unit has parts of the cells
        cycles *= 1 + 128.0 / b.channels
    b.groups = ceil_div(channels, b.channels)
    b.units = b.planes.batches * b.groups
    return Cut(b.units * b.count, threads, cycles, <double>b.channels * b.cells / b.most_cells)


cdef void cut_bands(Bands *b, int64_t first_byte, bint any_strides) noexcept nogil:
    """For any strides, the size is a bound: an item for each index, and a little for the rest."""
    cdef int64_t channels = b.planes.views[INDEX].shape[CHANNEL]
    cdef int64_t planes = b.planes.batches * channels
    cdef Sides size = Sides(2, channels, 1, 1), unit = Sides(1, 16, 1, 1)
    if b.planes.channels_first:
        size.columns, unit.columns = clip(UNIT_CELLS // b.plane_cells, 1, channels), 1
    cut_work(try_bands, b, &size, unit, b.threads)
    b.positions, b.size = cells_of(&b.planes.views[INDEX]), first_byte
    if <double>planes * b.positions > 2.0 ** 52:  # broadcast indices; nothing has room for them
        b.size = <int64_t>1 << 53
        return
    if b.count > 1:
        b.chunk = CHUNK_INDICES // b.channels
        b.chunks = ceil_div(b.positions, b.chunk)
        b.pieces = clip(b.chunks // 16, 1, MOST_PIECES)
        b.most_items = b.units * b.positions * b.channels
        b.reaches_at = claim(&b.size, b.units * b.chunks * sizeof(Reach))
        b.ends_at = claim(&b.size, b.units * b.pieces * round_up(b.count * sizeof(int64_t), LINE))
        b.items_at = claim(&b.size, b.most_items * sizeof(int64_t))
    if any_strides and min(planes, <int64_t>UNIT_CHANNELS) * b.plane_cells > 2 * BAND_CELLS:
        b.size = first_byte + 9 * planes * b.positions + planes * b.plane_cells // 8 + 64 * KIB


cdef void take_unit(View *views, const Call *call, const Bands *bands, int64_t unit) noexcept nogil:
    """Merges the spatial axes of the pooled view and the indices, and of the unpooled view."""
    cdef int64_t first = unit % bands.groups * bands.channels
    take_batch(views, &bands.planes, call.tensors, unit // bands.groups)
    if bands.gathers:
        views[POOLED], views[UNPOOLED] = views[UNPOOLED], views[POOLED]
    cdef int64_t count = min(bands.channels, views[INDEX].shape[CHANNEL] - first)
    cdef int operand
    for operand in range(3):
        crop(&views[operand], CHANNEL, first, count)
    order_for_loops(views, 2, True)
    order_for_loops(&views[UNPOOLED], 1, True)


cdef inline int64_t *ends_of(
    const char *workspace, const Bands *bands, int64_t unit, int64_t piece
) noexcept nogil:
    """For each band, where a piece's items end. At first it is how many they are."""
    cdef int64_t size = round_up(bands.count * sizeof(int64_t), LINE)
    return <int64_t *>(workspace + bands.ends_at + (unit * bands.pieces + piece) * size)


cdef inline Visit visit_of(
    const Bands *bands, const View *indices, int64_t first, int64_t end
) noexcept nogil:
    return Visit(
        NULL, NULL, bands.chunk, bands.positions, indices.shape[Y], indices.shape[X], first, end,
        0, 0, 0, 0,
    )


cdef Visit start_visit(
    const char *workspace, const Bands *bands, int64_t task, const View *indices
) noexcept nogil:
    cdef Visit visit = visit_of(bands, indices, 0, bands.positions if bands.count == 1 else 0)
    cdef const int64_t *items
    if bands.count > 1:
        items = <const int64_t *>(workspace + bands.items_at)
        visit.item = items + (end_of(workspace, bands, task - 1) if task else 0)
        visit.last_item = items + end_of(workspace, bands, task)
    return visit


cdef int64_t end_of(const char *workspace, const Bands *bands, int64_t task) noexcept nogil:
    cdef int64_t *ends = ends_of(workspace, bands, task // bands.count, bands.pieces - 1)
    return min(ends[task % bands.count], bands.most_items)


cdef inline void add_item(const Sorter *sorter, int64_t *end, int64_t item) noexcept nogil:
    """Another thread may change the indices, so not even a count is trusted."""
    if sorter.items and end[0] < sorter.bands.most_items:
        sorter.items[end[0]] = item
    end[0] += 1


cdef inline Reach reach_of_dense(
    const Bands *bands, const index *indices, int64_t count
) noexcept nogil:
    """Mostly they differ in none of a band's bits, and that test vectorizes."""
    cdef index differing = 0
    cdef int64_t at, band = <int64_t>indices[0] >> bands.shift
    for at in range(count):
        differing |= indices[at] ^ indices[0]
    return Reach(band, not differing >> bands.shift and 0 <= band < bands.count)


cdef Reach reach_of(const Bands *bands, index[:, :, :, :] indices, Visit visit) noexcept nogil:
    cdef Reach reach
    if visit.width == visit.positions and (
        indices.strides[3] == indices.shape[0] * sizeof(index)
        and (indices.shape[0] == 1 or indices.strides[0] == sizeof(index))
    ):
        reach = reach_of_dense(
            bands, &indices[0, 0, 0, visit.next], (visit.end - visit.next) * indices.shape[0]
        )
        if reach.bands:
            return reach
    cdef int64_t a, b, first = -1, shift = bands.shift
    cdef uint64_t bit, named = 0, bits = 0
    cdef const char *run
    cdef bint is_planar = indices.shape[0] == 1
    cdef int64_t step = indices.strides[3 if is_planar else 0]
    while next_run(&visit):
        if first == -1:
            first = max(<int64_t>indices[0, visit.z, visit.y, visit.x] >> shift, 32) - 32
        for a in range(1 if is_planar else visit.length):
            run = <const char *>&indices[0, visit.z, visit.y, visit.x + a]
            for b in range(visit.length if is_planar else indices.shape[0]):
                bit = (<uint64_t><int64_t>(<const index *>(run + b * step))[0] >> shift) - first
                named, bits = named | <uint64_t>1 << bit % 64, bits | bit
    cdef bint is_near = bits < 64 and first + 64 - leading_zeros(named) <= bands.count
    return Reach(first, named if is_near and count_ones(named) <= FEW_BANDS else 0)


cdef bint sort_singly(
    const Sorter *sorter, index[:, :, :, :] indices, Visit visit, int64_t *ends
) noexcept nogil:
    """A position is listed once for each band that it names. True if an index is bad."""
    cdef uint64_t cell
    cdef int64_t at, channel, other, count
    cdef int64_t named[UNIT_CHANNELS + 1]
    while next_run(&visit):
        for at in range(visit.length):
            count = 0
            for channel in range(indices.shape[0]):
                cell = <uint64_t><int64_t>indices[channel, visit.z, visit.y, visit.x + at]
                if cell >= <uint64_t>sorter.bands.plane_cells:
                    return True
                named[count], other = cell >> sorter.bands.shift, 0
                while named[other] != named[count]:
                    other += 1
                count += other == count
            for other in range(count):
                add_item(sorter, &ends[named[other]], 2 * (visit.next - visit.length + at))
    return False


cdef bint sort_chunks(
    const Sorter *sorter, index *like, const View *view, Reach *reaches, int64_t *ends,
    int64_t piece,
) noexcept nogil:
    cdef index[:, :, :, :] indices = borrow_grid(like, view)
    cdef const Bands *b = sorter.bands
    cdef int64_t chunk, first
    cdef uint64_t named
    cdef Visit visit
    for chunk in range(
        part_start(b.chunks, b.pieces, piece), part_start(b.chunks, b.pieces, piece + 1)
    ):
        first = chunk * b.chunk
        visit = visit_of(b, view, first, min(first + b.chunk, b.positions))
        if not sorter.items:
            reaches[chunk] = reach_of(b, indices, visit)
        named = reaches[chunk].bands
        if not named and sort_singly(sorter, indices, visit, ends):
            return True
        while named:
            add_item(sorter, &ends[reaches[chunk].first + trailing_zeros(named)], 2 * first + 1)
            named &= named - 1
    return False


cdef int sort_piece(
    const Call *call, const void *work, int64_t task, uint8_t[::1] _
) noexcept nogil:
    cdef const Sorter *sorter = <const Sorter *>work
    cdef const Bands *bands = sorter.bands
    cdef int64_t unit = task // bands.pieces, piece = task % bands.pieces
    cdef int64_t *ends = ends_of(call.workspace, bands, unit, piece)
    cdef Reach *reaches = <Reach *>(call.workspace + bands.reaches_at) + unit * bands.chunks
    cdef View views[3]
    take_unit(views, call, bands, unit)
    if not sorter.items:
        memset(ends, 0, bands.count * sizeof(int64_t))
    if views[INDEX].dtype == GRADOPS_INT32:
        return sort_chunks(sorter, <int32_t *>NULL, &views[INDEX], reaches, ends, piece)
    return sort_chunks(sorter, <int64_t *>NULL, &views[INDEX], reaches, ends, piece)


cdef bint sort_positions(const Call *call, const Bands *bands) noexcept nogil:
    """A counting sort, if there are bands. True if it met a bad index."""
    cdef Sorter sorter = Sorter(bands, NULL)
    if bands.count == 1:
        return False
    cdef Tasks tasks = Tasks(bands.units * bands.pieces, bands.threads, 0, 0)
    if run_tasks(sort_piece, call, &sorter, tasks):
        return True
    cdef int64_t unit, band, piece, total = 0
    cdef int64_t *ends
    for unit in range(bands.units):
        for band in range(bands.count):
            for piece in range(bands.pieces):
                ends = ends_of(call.workspace, bands, unit, piece)
                ends[band], total = total, total + ends[band]
    sorter.items = <int64_t *>(call.workspace + bands.items_at)
    return run_tasks(sort_piece, call, &sorter, tasks)
