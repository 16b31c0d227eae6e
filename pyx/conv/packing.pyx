# Decides how long a packed filter lives, and hands a method the panels of each chunk.

from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy, memset

from pyx.base.boxes cimport count_boxes
from pyx.base.numbers cimport KIB, ceil_div
from pyx.base.reduction cimport tasks_of
from pyx.base.threads cimport Tasks, run_tasks
from pyx.base.view cimport COLUMN, GROUP, ROW, SAMPLE, TERM
from pyx.conv.method cimport chunk_of, reserve, take_block
from pyx.conv.panels cimport KEPT, ONE_CHUNK, PREPARED, SHARED, Lifetime, PackedFilter


cdef enum:
    WORTH_SHARING = 128 * KIB  # of packing that each thread is spared
    FETCHES_PER_PACKING = 4

# This is the first cache line of a thread's scratch.
cdef struct PackingState:
    int64_t kept_filter  # its filter_number plus one, once all its chunks are packed
    int64_t cleared_chunks


cdef inline bint have_one_layout(const PackedFilter *a, const PackedFilter *b) noexcept nogil:
    return a.panel_columns == b.panel_columns and a.panel_bytes == b.panel_bytes and (
        memcmp(a.chunk, b.chunk, sizeof(a.chunk)) == 0
    )


cdef void lay_out_filter(
    Layout *layout, const Correlation *c, int64_t panel_columns, int64_t panel_bytes,
    int64_t most_kept,
) noexcept nogil:
    """Call it once the blocks are cut. A thread keeps at most `most_kept` bytes.

    A prepared filter is used only if it was packed in just this layout, or is yet to be packed.
    """
    cdef PackedFilter *f = &layout.filter
    cdef int64_t chunks = count_boxes(&layout.chunks, TERM)
    f.panel_columns, f.panel_bytes, f.has_spare_lanes = panel_columns, panel_bytes, False
    memcpy(f.chunk, layout.chunks.step, sizeof(f.chunk))
    if c.prepared and (not c.prepared.data or have_one_layout(f, c.prepared)):
        f.lifetime, f.chunk_stride, f.panel_stride = PREPARED, panel_bytes, chunks * panel_bytes
        f.group_stride = ceil_div(c.result.shape[COLUMN], panel_columns) * f.panel_stride
        f.part_stride = c.result.shape[GROUP] * f.group_stride
        return
    f.lifetime, f.panel_stride = ONE_CHUNK, panel_bytes
    f.chunk_stride = ceil_div(layout.blocks.step[COLUMN], panel_columns) * panel_bytes
    if layout.reduction.slabs == 1 and count_boxes(&layout.blocks, ROW) > 1:
        f.lifetime = KEPT if chunks * f.chunk_stride <= most_kept else ONE_CHUNK
    cdef double own = count_packings(layout, c)
    cdef double size = <double>count_filters(layout) * chunks * f.chunk_stride
    cdef Lifetime unshared = f.lifetime
    f.lifetime, f.shared_bytes = SHARED, <int64_t>min(size, 1e18)
    if size > min(layout.shared_room, 0.5 * most_kept * layout.threads) or (
        (own - count_packings(layout, c)) * size < WORTH_SHARING * layout.threads
    ):
        f.lifetime, f.shared_bytes = unshared, 0
    f.offset = reserve(layout, f.chunk_stride * (chunks if f.lifetime == KEPT else 1))


cdef inline int64_t count_filters(const Layout *layout) noexcept nogil:
    """Blocks that differ only in their rows have the same filter."""
    return count_boxes(&layout.blocks, SAMPLE) // count_boxes(&layout.blocks, ROW)


cdef double count_packings(const Layout *layout, const Correlation *c) noexcept nogil:
    """Returns how many times a call packs each weight. Between threads it also counts the cost of
    fetching packed weights again, which is what keeps their blocks from getting too few rows."""
    cdef double users = count_boxes(&layout.blocks, ROW)
    cdef double fetches = (users - 1) / FETCHES_PER_PACKING if layout.threads > 1 else 0
    if layout.filter.lifetime == KEPT:
        return min(1 + (layout.threads - 1.0) / count_filters(layout), users) + fetches
    if layout.filter.lifetime == SHARED:
        return 2 + fetches  # it also has to be written out, to a cache that all cores share
    return fetches if c.prepared else users


cdef int pack_chunk(
    const Call *call, const void *work, int64_t task, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Job *job = <const Job *>work
    cdef int64_t chunks = job.layout.reduction.chunks
    cdef Block block
    take_block(&block, job, task // chunks * count_boxes(&job.layout.blocks, ROW))
    cdef char *panels = packed_panels(job, &block, task % chunks, NULL)
    cdef Correlation part = chunk_of(job, &block, task % chunks)
    if job.layout.filter.has_spare_lanes and job.layout.filter.lifetime == SHARED:
        memset(panels, 0, job.layout.filter.chunk_stride)
    job.method.pack(job, &part, panels, <char *>&scratch[0])
    return 0


cdef void pack_whole_filter(const Job *job, const Call *call) noexcept nogil:
    """Packs a prepared filter, or a shared one."""
    cdef Tasks tasks = tasks_of(&job.layout.reduction)
    tasks.count = count_filters(&job.layout) * job.layout.reduction.chunks
    run_tasks(pack_chunk, call, job, tasks)


cdef char *packed_panels(
    const Job *job, const Block *block, int64_t chunk, char *scratch
) noexcept nogil:
    """Returns the block's first column in a chunk if that is packed already, and else NULL."""
    cdef const PackedFilter *f = &job.layout.filter
    if f.lifetime == PREPARED:
        return (
            job.whole.prepared.data + job.whole.filter_part * f.part_stride
            + block.group * f.group_stride + chunk * f.chunk_stride
            + block.column // f.panel_columns * f.panel_stride
            + block.column % f.panel_columns * job.whole.kernels.itemsize
        )
    if job.shared_filter:
        chunk += block.filter_number * job.layout.reduction.chunks
        return job.shared_filter + chunk * f.chunk_stride
    if (<PackingState *>scratch).kept_filter == block.filter_number + 1:
        return scratch + f.offset + chunk * f.chunk_stride
    return NULL


cdef char *panels_for(
    const Job *job, const Block *block, int64_t chunk, char *scratch
) noexcept nogil:
    """The same, but it packs the chunk if it has to. Ask for a block's chunks in their order."""
    cdef const PackedFilter *f = &job.layout.filter
    cdef PackingState *state = <PackingState *>scratch
    cdef char *panels = packed_panels(job, block, chunk, scratch)
    if panels:
        return panels
    cdef int64_t place = chunk if f.lifetime == KEPT else 0
    panels = scratch + f.offset + place * f.chunk_stride
    if f.has_spare_lanes and place == state.cleared_chunks:
        memset(panels, 0, f.chunk_stride)  # subnormal leftovers in the spare lanes would be slow
        state.cleared_chunks += 1
    cdef Correlation part = chunk_of(job, block, chunk)
    job.method.pack(job, &part, panels, scratch)
    if f.lifetime == KEPT and chunk + 1 == job.layout.reduction.chunks:
        state.kept_filter = block.filter_number + 1
    return panels


cdef void forget_panels(char *scratch) noexcept nogil:
    """Call it when the same blocks get another filter."""
    (<PackingState *>scratch).kept_filter = 0
