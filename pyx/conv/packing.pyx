# Decides how long a packed filter lives, and hands a method the panels of each chunk.

from libc.string cimport memcmp, memcpy, memset

from pyx.base.boxes cimport count_boxes
from pyx.base.numbers cimport ceil_div
from pyx.base.view cimport COLUMN, GROUP, ROW, TERM
from pyx.conv.method cimport chunk_of, reserve
from pyx.conv.panels cimport KEPT, ONE_CHUNK, PREPARED, PackedFilter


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
    """Call it once the blocks, chunks and slabs are cut. At most `most_kept` bytes are kept.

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
        if chunks <= layout.span and chunks * f.chunk_stride <= most_kept:
            f.lifetime = KEPT
    f.offset = reserve(layout, f.chunk_stride * (chunks if f.lifetime == KEPT else 1))


cdef double count_packings(const Layout *layout, const Correlation *c) noexcept nogil:
    """Returns how many times one thread would pack each weight in a call."""
    if c.prepared:
        return 0
    return 1 if layout.filter.lifetime == KEPT else count_boxes(&layout.blocks, ROW)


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
