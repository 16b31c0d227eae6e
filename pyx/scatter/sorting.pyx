# The scatter-add for wide rows. It reads each value once, and writes each result once.
#
# A band is a few neighbouring rows of the result, which fit the first cache. The points are sorted
# by their band, and keep their order within it. A task then fetches the rows of one band's points.
#
# A band with too many points for float32 is summed in float64. So that no thread is left with a
# band that has most of the points, the sorted list is also cut into segments. One that lies wholly
# in a band is summed beforehand, by a task of its own. None of this depends on the threads.

from libc.stdint cimport uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_ERROR_INDEX, GRADOPS_FLOAT64
from pyx.base.copy cimport clear_view, load_view, store_view
from pyx.base.dtypes cimport is_complex, itemsize_of, part_dtype
from pyx.base.isa cimport kernels_for
from pyx.base.numbers cimport (
    KIB, LINE, ceil_div, claim, clip, even_step, is_rare, log2_of, part_start, round_up,
)
from pyx.base.tensor cimport Tensor
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport X, Y, Z, View, c_order, count_of, packed
from pyx.headers cimport BAND_ROWS, MOST_ITEMS_AHEAD, Entries, Fetched, Kernels, fail
from pyx.scatter.entries cimport (
    CHUNK_BYTES, MOST_FLOAT_TERMS, Rows, chunk_of, rows_at, take_entries,
)
from pyx.scatter.follow cimport INDEX, PLANES, VALUES


cdef enum:
    BAND_BYTES = 32 * KIB
    BAND_POINTS = 2048  # on average
    BLOCK_BYTES = 4 * KIB  # of a row
    SEGMENT = 2 * BAND_POINTS

# Where the points that one part has for one band go in the sorted list.
cdef struct Cursor:
    int64_t next, end

cdef struct Work:
    const Indexing *sizes
    const Sorting *plan
    int64_t bands  # of all the batches
    bint places  # the points, which it has counted before
    Cursor *cursors  # [part][band]
    int64_t *items  # the sorted list; kernels.h has their form
    int64_t *segments  # that lie wholly in a band


cdef int sort_part(
    const Call *call, const void *work, int64_t part, uint8_t[::1] own
) noexcept nogil:
    """Returns whether the indices differ from those that it has counted."""
    cdef Work w = (<const Work *>work)[0]
    cdef int64_t points = w.sizes.points, total = w.sizes.batches * points
    cdef int64_t first = part_start(total, w.plan.parts, part), z, y, at, row, offset, step
    cdef int64_t end = part_start(total, w.plan.parts, part + 1), shift = w.plan.shift
    cdef Rows rows = Rows(w.plan.blocks.kernels, 0, 0, 1, 0, NULL, 0)
    cdef Cursor *cursors = w.cursors + part * w.bands
    cdef Cursor *cursor
    cdef Entries chunk
    cdef View values
    if not w.places:
        memset(cursors, 0, w.bands * sizeof(Cursor))
    while first < end:
        rows.batch, at = first // points, first % points
        chunk = take_entries(
            call, w.sizes, &rows, at, min(at + end - first, points), <char *>&own[0], False
        )
        cursors, first = w.cursors + part * w.bands + rows.batch * w.plan.bands, first + chunk.count
        if not w.places:
            for at in range(chunk.count):
                cursors[chunk.rows[at] >> shift].end += 1
            continue
        values, at = chunk_of(call, w.sizes, VALUES, &rows, at, chunk.count), 0
        for z in range(values.shape[Z]):
            offset = values.data - call.tensors[VALUES].data + z * values.strides[Z]
            step = values.strides[Y]
            for y in range(values.shape[Y]):
                row, at = chunk.rows[at], at + 1
                cursor = &cursors[row >> shift]
                if is_rare(cursor.next == cursor.end):
                    return True
                w.items[cursor.next] = (offset + y * step) * BAND_ROWS + (row & (1 << shift) - 1)
                cursor.next += 1
    return False


cdef int64_t start_cursors(const Work *w) noexcept nogil:
    """Turns the counts into places. Returns how many segments it has listed."""
    cdef int64_t band, part, segment, count = 0, end = 0
    cdef Cursor *cursor
    for band in range(w.bands):
        segment = ceil_div(end, SEGMENT)
        for part in range(w.plan.parts):
            cursor = &w.cursors[part * w.bands + band]
            cursor[0] = Cursor(end, end + cursor.end)
            end = cursor.end
        for segment in range(segment, end // SEGMENT):
            w.segments[count], count = segment, count + 1
    return count


cdef void add_points(
    const Call *call, const Work *w, const Rows *rows, int64_t first, int64_t end
) noexcept nogil:
    """Adds a part of the sorted list to the rows' table."""
    cdef const Tensor *values = &call.tensors[VALUES]
    cdef int64_t stride = w.sizes.row_strides[VALUES]
    cdef Fetched fetched = Fetched(
        rows.table, values.data + rows.channel * stride, w.items + first, end - first,
        rows.width * (1 + is_complex(values.dtype)), rows.pitch, part_dtype(values.dtype),
        not stride,
    )
    rows.kernels.add_fetched(&fetched)


cdef inline char *partial_at(
    const Call *call, const Sorting *plan, int64_t segment, int64_t block
) noexcept nogil:
    return call.workspace + plan.partials_at + (
        (segment * plan.blocks.per_batch + block) * plan.table_bytes
    )


cdef int sum_segment(
    const Call *call, const void *work, int64_t task, uint8_t[::1] _
) noexcept nogil:
    cdef const Work *w = <const Work *>work
    cdef int64_t blocks = w.plan.blocks.per_batch, segment = w.segments[task // blocks]
    cdef Rows rows = rows_at(w.sizes, &w.plan.blocks, task % blocks)
    rows.kernels = kernels_for(GRADOPS_FLOAT64)
    rows.pitch *= 1 + is_complex(call.tensors[VALUES].dtype)
    rows.table = partial_at(call, w.plan, segment, task % blocks)
    memset(rows.table, 0, w.plan.table_bytes)
    add_points(call, w, &rows, segment * SEGMENT, (segment + 1) * SEGMENT)
    return 0


cdef int sum_band(
    const Call *call, const void *work, int64_t task, uint8_t[::1] own
) noexcept nogil:
    cdef const Work *w = <const Work *>work
    cdef const Sorting *plan = w.plan
    cdef int64_t blocks = plan.blocks.per_batch, band = task // blocks, block = task % blocks
    cdef int64_t height = 1 << plan.shift
    cdef const Cursor *last = w.cursors + (plan.parts - 1) * w.bands + band
    cdef int64_t segment, first = (last - 1).end if band else 0, end = last.end
    if first == end and call.accumulate:
        return 0
    cdef Rows rows = rows_at(w.sizes, &plan.blocks, band // plan.bands * blocks + block)
    if end - first > MOST_FLOAT_TERMS:
        rows.kernels = kernels_for(GRADOPS_FLOAT64)
    cdef View result = chunk_of(call, w.sizes, PLANES, &rows, band % plan.bands * height, height)
    result.shape[X] *= 1 + is_complex(call.tensors[PLANES].dtype)
    result.strides[X] = itemsize_of(result.dtype)
    cdef View table = result
    if result.dtype != rows.kernels.dtype or end - first >= SEGMENT:
        table = packed(result, c_order(X), rows.kernels.dtype, <char *>&own[0])
    if not call.accumulate:
        clear_view(&table)
    elif table.data != result.data:
        load_view(rows.kernels, &table, &result)
    rows.table, rows.pitch = table.data, table.strides[Y] // rows.kernels.itemsize
    for segment in range(ceil_div(first, SEGMENT), end // SEGMENT):
        add_points(call, w, &rows, first, segment * SEGMENT)
        rows.kernels.add(table.data, partial_at(call, plan, segment, block), count_of(&table))
        first = (segment + 1) * SEGMENT
    add_points(call, w, &rows, first, end)
    if table.data != result.data:
        store_view(rows.kernels, &result, &table)
    return 0


cdef int run_sorting(const Call *call, const Indexing *sizes, const Sorting *plan) noexcept nogil:
    cdef char *memory = call.workspace
    cdef Work w = Work(
        sizes, plan, sizes.batches * plan.bands, False, <Cursor *>(memory + plan.cursors_at),
        <int64_t *>(memory + plan.items_at), <int64_t *>(memory + plan.segments_at),
    )
    cdef Tasks tasks = Tasks(plan.parts, sizes.threads, plan.cursors_at // sizes.threads, 0)
    run_tasks(sort_part, call, &w, tasks)
    cdef int64_t segments = start_cursors(&w)
    memset(w.items + sizes.batches * sizes.points, 0, MOST_ITEMS_AHEAD * sizeof(int64_t))
    w.places = True
    if run_tasks(sort_part, call, &w, tasks):
        return fail(GRADOPS_ERROR_INDEX, "%s changed during the call", call.tensors[INDEX].name)
    tasks.count = segments * plan.blocks.per_batch
    run_tasks(sum_segment, call, &w, tasks)
    tasks.count = w.bands * plan.blocks.per_batch
    return run_tasks(sum_band, call, &w, tasks)


cdef double plan_sorting(Sorting *plan, const Call *call, const Indexing *sizes) noexcept nogil:
    """Returns the workspace. The two parts of a complex number stay side by side."""
    cdef const Kernels *kernels = kernels_for(call.tensors[VALUES].dtype)
    cdef int64_t reals = 1 + is_complex(call.tensors[VALUES].dtype), size = reals * kernels.itemsize
    cdef int64_t width = round_up(even_step(sizes.channels, BLOCK_BYTES // size), 16)
    width = min(width, sizes.channels)
    cdef int64_t blocks = ceil_div(sizes.channels, width), points = sizes.batches * sizes.points
    plan.blocks = ChannelCut(kernels, width, blocks, sizes.batches * blocks, 1)
    cdef double rows = min(<double>BAND_POINTS * sizes.sources / sizes.points, <double>BAND_ROWS)
    rows = min(rows, <double>(BAND_BYTES // (width * size)), 2.0 * sizes.sources - 1)
    plan.shift = max(log2_of(<int64_t>rows + 1) - 1, 0)
    plan.bands = ceil_div(sizes.sources, 1 << plan.shift)
    plan.parts = clip(points // 16 // (sizes.batches * plan.bands), 1, sizes.threads)
    plan.table_bytes = round_up(width * reals * sizeof(double) << plan.shift, LINE)
    cdef int64_t used = sizes.threads * max(plan.table_bytes, <int64_t>CHUNK_BYTES)
    plan.cursors_at = claim(&used, plan.parts * sizes.batches * plan.bands * sizeof(Cursor))
    plan.items_at = claim(&used, (points + MOST_ITEMS_AHEAD) * sizeof(int64_t))
    plan.segments_at = claim(&used, points // SEGMENT * sizeof(int64_t))
    plan.partials_at = used
    return used + <double>(points // SEGMENT) * blocks * plan.table_bytes
