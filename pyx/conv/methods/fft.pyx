# The FFT algorithm, by overlap-save, for long filters.
#
# The patch of one row and term is read as one long sequence, and the filter is laid out with the
# same strides. One 1-D transform then serves every rank, and only the patch's volume is rounded
# up to a power of two. What wraps around lands outside the block. With a stride or a dilation, the
# results or the filter's cells are spread out in the sequence. A block's products stay transformed
# until its chunks are summed.

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport INT32_MAX, INT64_MAX, int64_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_FFT
from pyx.base.boxes cimport Tiling, count_boxes, fit_axis, fit_boxes, pack_box, volume
from pyx.base.call cimport room_for
from pyx.base.copy cimport largest_in, load_view
from pyx.base.cutter cimport Sides
from pyx.base.dtypes cimport store_value
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, clip, even_step, log2_of, round_up
from pyx.base.view cimport (
    AXES, COLUMN, ROW, SAMPLE, TERM, X, Z, View, count_of, crop, scalar_view, set_axis,
)
from pyx.conv.correlation cimport Correlation
from pyx.conv.fourier cimport (
    SHORTEST, Fourier, from_spectrum, list_roots, plan_fourier, to_spectrum,
)
from pyx.conv.method cimport (
    NO_PASS, Block, Job, Layout, Limits, Method, Powers, chunk_of, count_all_chunks, is_packed,
    limits_of, move_cycles, plain_powers, reserve, start_scratch, state_in,
)
from pyx.conv.packing cimport count_packings, lay_out_filter, panels_for
from pyx.conv.panels cimport KEPT
from pyx.conv.patch cimport Patch, PatchState, load_patch, plan_axis, shape_patch
from pyx.headers cimport Costs, Kernels


cdef enum:
    SLAB_CHUNKS = 4  # the fewest that make up for a slab's inverse transform
    MANY_BLOCKS = 8  # these share one transformed filter, which slabs would not let them keep
    ROUNDINGS = 1024  # the noise stays under 10 of them

cdef struct Fft:
    Fourier fourier
    Patch patch
    int64_t roots_at, cells_at, source_at, products_at  # in a thread's scratch
    int64_t powers_at  # in a block's sums


cdef double patch_cells(const Layout *layout, const Correlation *c) noexcept nogil:
    cdef double cells = 1
    cdef int axis
    for axis in range(Z, X + 1):
        cells *= cells_along(layout, c, axis)
    return cells


cdef inline double cells_along(const Layout *layout, const Correlation *c, int axis) noexcept nogil:
    return plan_axis(c, axis, layout.blocks.step[axis], layout.chunks.step[axis]).cells


cdef void shrink_patch(Layout *layout, const Correlation *c) noexcept nogil:
    """Shortens one axis of the blocks or of the chunks: the one that takes the most cells off the
    patch for the fewest extra patches."""
    cdef Tiling *tiling
    cdef int64_t *best = NULL
    cdef int64_t count, before, step, best_step = 0
    cdef double cells, fewer, merit, best_merit = -1
    cdef int axis, side
    for axis in range(Z, X + 1):
        cells = cells_along(layout, c, axis)
        for side in range(2):
            tiling = &layout.chunks if side else &layout.blocks
            before = tiling.step[axis]
            if before == 1:
                continue
            count = ceil_div(tiling.size[axis], before)
            step = tiling.step[axis] = even_step(tiling.size[axis], before - 1 - before // 16)
            fewer, tiling.step[axis] = cells_along(layout, c, axis), before
            merit = (cells - fewer) / (cells + fewer) * (
                1 + 2.0 * count / (ceil_div(tiling.size[axis], step) - count)
            )
            if merit > best_merit:
                best, best_step, best_merit = &tiling.step[axis], step, merit
    best[0] = best_step


cdef double lay_out_spectra(Layout *layout, const Correlation *c, int64_t length) noexcept nogil:
    """Starts the scratch, and returns the cycles as if the arrays were contiguous. A panel is the
    spectrum of one column."""
    cdef int64_t size = length * c.kernels.itemsize
    cdef double rows = layout.blocks.step[ROW], columns = layout.blocks.step[COLUMN]
    cdef double chunks = count_boxes(&layout.chunks, TERM), down = count_boxes(&layout.blocks, ROW)
    start_scratch(layout, sizeof(bint))
    lay_out_filter(layout, c, 1, size, tuning().bytes.kept // 4)

    cdef const Costs *cost = &tuning().cycles
    cdef double level = cost.butterfly * length / c.kernels.lanes * (
        1 + 0.25 * size / tuning().bytes.patch
    )
    cdef double transform = level * (log2_of(length) + 8) + cost.chunk / 4
    cdef double filters = chunks * columns * count_packings(layout, c) / down
    cdef double copied = chunks * rows * patch_cells(layout, c) + volume(layout.blocks.step, COLUMN)
    copied += filters * volume(layout.chunks.step, Z)
    return count_boxes(&layout.blocks, SAMPLE) * (
        (chunks * rows + filters + rows * columns * layout.reduction.slabs) * transform
        + chunks * rows * columns * 6 * level + copied * c.kernels.itemsize * cost.copied_byte
    )


cdef Limits cut_fft_chunks(Layout *best, const Correlation *c) noexcept nogil:
    """Tries each length, from the longest down. The bits depend on the blocks' positions, so only
    their channels can shrink."""
    cdef Fft *own = <Fft *>room_for(best.room, sizeof(Fft))
    cdef Layout layout = best[0]
    cdef int64_t pairs, best_length = 0, length = tuning().bytes.spectra // c.kernels.itemsize
    cdef double cycles, fewest = INFINITY
    fit_boxes(&layout.blocks, Z, INT64_MAX)
    fit_boxes(&layout.chunks, Z, INT64_MAX)
    cdef int64_t shortest = SHORTEST
    cdef int axis
    if is_packed(c):
        length = shortest = c.prepared.panel_bytes // c.kernels.itemsize
        for axis in range(Z, X + 1):
            layout.blocks.step[axis] = c.prepared.tile[axis]
            layout.chunks.step[axis] = c.prepared.chunk[axis]
    while length >= shortest:
        while patch_cells(&layout, c) > length:
            shrink_patch(&layout, c)
        pairs = tuning().bytes.spectra // c.kernels.itemsize // length
        fit_axis(&layout.blocks, ROW, <int64_t>sqrt(pairs))
        fit_axis(&layout.blocks, COLUMN, pairs // layout.blocks.step[ROW])
        fit_axis(&layout.blocks, ROW, pairs // layout.blocks.step[COLUMN])
        cycles = lay_out_spectra(&layout, c, length)
        cycles += 4 * cycles / count_all_chunks(&layout)  # few tiles would leave threads idle
        if cycles < fewest:
            best[0], best_length, fewest = layout, length, cycles
        length //= 2
    own.fourier, best.filter.tile = plan_fourier(c.kernels, best_length), best.blocks.step
    cdef Sides most = Sides(best.blocks.step[ROW], best.blocks.step[COLUMN], 1, 1)
    cdef Limits limits = limits_of(most, most, Sides(1, 1, 1, 1))
    cdef int64_t blocks = count_boxes(&best.blocks, SAMPLE)
    cdef int64_t chunks = count_boxes(&best.chunks, TERM)
    limits.slab_chunks = SLAB_CHUNKS if blocks > 1 else clip(chunks // 2, 1, SLAB_CHUNKS)
    if best.filter.lifetime == KEPT and blocks >= MANY_BLOCKS:
        limits.slab_chunks = INT32_MAX
    return limits


cdef double lay_out_fft(Layout *layout, const Correlation *c, Sides *size) noexcept nogil:
    cdef Fft *own = <Fft *>layout.room
    cdef int64_t cells[AXES]
    cdef int64_t itemsize = c.kernels.itemsize
    fit_axis(&layout.blocks, ROW, size.rows)
    fit_axis(&layout.blocks, COLUMN, size.columns)
    shape_patch(&own.patch, c, layout.blocks.step, layout.chunks.step, cells)
    pack_box(&own.patch.view, cells, TERM, itemsize)
    own.patch.size = own.fourier.size

    cdef int64_t pairs = layout.blocks.step[ROW] * layout.blocks.step[COLUMN]
    own.powers_at = volume(layout.blocks.step, COLUMN) * itemsize
    layout.reduction.sums_bytes = round_up(own.powers_at + pairs * itemsize, LINE)
    cdef double cycles = lay_out_spectra(layout, c, own.fourier.size // itemsize)
    own.roots_at = reserve(layout, own.fourier.roots_size)
    own.cells_at = reserve(layout, own.fourier.size)
    own.source_at = reserve(layout, own.fourier.size)
    own.products_at = reserve(layout, pairs * own.fourier.size)
    return cycles + strided_cycles(c, &c.source) + strided_cycles(c, &c.result)


cdef inline double strided_cycles(const Correlation *c, const View *array) noexcept nogil:
    """Returns what a copy of the array costs beyond a contiguous one."""
    cdef double cycles = move_cycles(c, array, count_of(array), X, array.shape[X])
    return max(cycles - count_of(array) * c.kernels.itemsize * tuning().cycles.copied_byte, 0)


cdef void list_roots_once(const Fft *own, char *scratch) noexcept nogil:
    cdef bint *has_roots = <bint *>state_in(scratch)
    if not has_roots[0]:
        list_roots(&own.fourier, scratch + own.roots_at)
    has_roots[0] = True


cdef void pack_fft(
    const Job *job, const Correlation *chunk, char *spectra, char *scratch
) noexcept nogil:
    cdef const Fft *own = <const Fft *>job.layout.room
    list_roots_once(own, scratch)
    cdef View filter, cells = own.patch.view
    cdef int64_t column
    cdef int axis
    cells.data = scratch + own.cells_at
    for axis in range(Z, X + 1):
        cells.strides[axis] *= own.patch.axes[axis].filter_pitch
    for column in range(chunk.filter.shape[COLUMN]):
        filter = chunk.filter
        crop(&filter, COLUMN, column, 1)
        memset(cells.data, 0, own.fourier.size)
        load_view(chunk.kernels, &cells, &filter)
        to_spectrum(&own.fourier, scratch + own.roots_at, cells.data, spectra)
        spectra += job.layout.filter.panel_stride


cdef void add_products(
    const Job *job, const Correlation *chunk, const char *filters, bint overwrite, char *scratch
) noexcept nogil:
    cdef const Fft *own = <const Fft *>job.layout.room
    cdef PatchState state
    cdef Correlation one = chunk[0]
    cdef int64_t row, column, columns = chunk.result.shape[COLUMN], size = own.fourier.size
    cdef char *cells = scratch + own.cells_at
    cdef char *spectrum = scratch + own.source_at
    for row in range(chunk.result.shape[ROW]):
        one.source, state.used, state.bordered = chunk.source, False, False  # so it is zeroed
        crop(&one.source, ROW, row, 1)
        load_patch(&own.patch, &state, cells, &one)
        to_spectrum(&own.fourier, scratch + own.roots_at, cells, spectrum)
        for column in range(columns):
            chunk.kernels.multiply_spectra(
                scratch + own.products_at + (row * columns + column) * size, spectrum,
                filters + column * job.layout.filter.panel_stride, size // 2, overwrite,
            )


cdef void store_products(
    const Job *job, const Block *block, char *sums, char *scratch
) noexcept nogil:
    """The noise follows a sequence's largest cell, which may lie outside the block."""
    cdef const Fft *own = <const Fft *>job.layout.room
    cdef const Kernels *kernels = job.whole.kernels
    cdef View pair = view_fft(job, block, sums), cells = own.patch.view
    cdef View sequence = scalar_view(scratch + own.cells_at, kernels.dtype)
    cdef int64_t at
    cdef int axis
    set_axis(&sequence, X, own.fourier.size // kernels.itemsize, kernels.itemsize)
    cells.data = scratch + own.cells_at
    for axis in range(Z, X + 1):
        cells.shape[axis] = block.part.result.shape[axis]
        cells.strides[axis] *= own.patch.axes[axis].result_pitch
    for at in range(block.part.result.shape[ROW] * block.part.result.shape[COLUMN]):
        from_spectrum(
            &own.fourier, scratch + own.roots_at, cells.data,
            scratch + own.products_at + at * own.fourier.size,
        )
        store_value(sums + own.powers_at, at, kernels.dtype, largest_in(kernels, &sequence) ** 2)
        load_view(kernels, &pair, &cells)
        pair.data += pair.strides[COLUMN]


cdef void sum_fft(
    const Job *job, const Block *block, int64_t first, int64_t end, char *sums, char *scratch
) noexcept nogil:
    cdef const Fft *own = <const Fft *>job.layout.room
    list_roots_once(own, scratch)
    cdef Correlation chunk
    cdef int64_t number
    for number in range(first, end):
        chunk = chunk_of(job, block, number)
        add_products(job, &chunk, panels_for(job, block, number, scratch), number == first, scratch)
    store_products(job, block, sums, scratch)


cdef View view_fft(const Job *job, const Block *block, char *sums) noexcept nogil:
    """The sums are [row][column][i]."""
    cdef View view = scalar_view(sums, job.whole.kernels.dtype)
    view.strides[ROW] = pack_box(&view, block.part.result.shape, COLUMN, job.whole.kernels.itemsize)
    return view


cdef Powers view_fft_powers(const Job *job, const Block *block, char *sums) noexcept nogil:
    """The powers are [row][column]. Small results are doubted only in a weight gradient, or if
    dilated taps can step over the whole source and meet nothing but padding. Otherwise every
    stretch of silence in a signal would cost the direct algorithm's time."""
    cdef const Fft *own = <const Fft *>job.layout.room
    cdef View powers = scalar_view(sums + own.powers_at, job.whole.kernels.dtype)
    cdef bint doubts = job.whole.results_are_taps
    cdef int axis
    powers.strides[COLUMN] = job.whole.kernels.itemsize
    powers.strides[ROW] = block.part.result.shape[COLUMN] * job.whole.kernels.itemsize
    for axis in range(Z, X + 1):
        doubts |= job.whole.filter_step[axis] > job.whole.source.shape[axis]
    return plain_powers(powers, X, ROUNDINGS * doubts)


cdef public Method fft_row() noexcept nogil:
    return Method(
        name="fft", algorithm=GRADOPS_FFT, takes_phases=True, takes_prepared=True, restate=NULL,
        applies=NULL, cut_chunks=cut_fft_chunks, lay_out=lay_out_fft, pack=pack_fft,
        sum_chunks=sum_fft, view_sums=view_fft, view_powers=view_fft_powers, mends=NO_PASS,
    )
