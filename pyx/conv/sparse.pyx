# Lets the product skip the zeros of its source, as a ReLU leaves them.
#
# The terms are cut into passes, whose part of the filter stays in the first-level cache while the
# rows go by. The bits are the dense product's, so the choice between the two is free: it is made
# for each chunk, from a sample of the source.

from libc.math cimport isfinite
from libc.stdint cimport uint32_t, uint64_t

from pyx.base.boxes cimport volume
from pyx.base.copy cimport largest_in
from pyx.base.dtypes cimport value_of
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, odd_lines, part_start, round_up
from pyx.base.view cimport COLUMN, ROW, TERM, X, Z, View, count_of, scalar_view, set_axis
from pyx.conv.product cimport copy_matrix, pace_lookahead, repeat_evenly, skip_rows, take_lines
from pyx.headers cimport SPARSE_TERMS, SPARSE_VECTORS, Costs, SparsePass


cdef enum:
    SAMPLES = 64
    GROUP_ROWS = 128  # whose partial sums are kept between passes
    FEWEST_CHANNELS = 16
    FEWEST_ROWS = 16
    FEWEST_TERMS = 32  # that are adjacent, so that each pass has a vector of them


cdef bint may_skip_zeros(const Correlation *c) noexcept nogil:
    """The tile needs enough vectors of columns to hide its latency. A layer with few input channels
    is taken for a network's first, which follows no ReLU."""
    if not c.kernels.multiply_sparse:
        return False
    return 2 * c.result.shape[COLUMN] >= SPARSE_VECTORS * c.kernels.lanes and (
        c.source.shape[ROW if c.results_are_taps else TERM] >= FEWEST_CHANNELS
    )


cdef double zeros_that_save(const Correlation *c, double cycles) noexcept nogil:
    """Returns the share of zeros at which skipping them saves so many cycles, or 1 or more if none
    does. The first two fifths only pay for finding them."""
    cdef double terms = volume(c.filter.shape, TERM)
    cdef int axis
    for axis in range(Z, X + 1):
        terms /= min(c.source_step[axis], c.filter.shape[axis])
    if not may_skip_zeros(c) or terms < FEWEST_TERMS:
        return 1
    cdef double vectors = terms * count_of(&c.result) / c.kernels.lanes
    return 0.4 + cycles / (vectors * tuning().cycles.multiply_add)


cdef inline int64_t partial_bytes(const Kernels *kernels) noexcept nogil:
    return SPARSE_VECTORS * kernels.lanes * kernels.itemsize


cdef int64_t sparse_scratch_bytes(
    const Kernels *kernels, int64_t rows, int64_t terms
) noexcept nogil:
    return GROUP_ROWS * partial_bytes(kernels) + round_up(rows * sizeof(int64_t), LINE) + (
        rows * odd_lines(terms * kernels.itemsize)
    )


cdef double share_of_zeros(const Strip *product, int dtype) noexcept nogil:
    """Judges from a sample. Steps that are irrational fractions spread it over any shape."""
    cdef uint64_t at, row, term
    cdef int zeros = 0
    for at in range(SAMPLES):
        row = <uint32_t>(at * 0xc13fa9a9U) * <uint64_t>product.row_count >> 32
        term = <uint32_t>(at * 0x91e10da5U) * <uint64_t>product.term_count >> 32
        zeros += value_of(product.source + product.rows[row] + product.terms[term], dtype) == 0
        if at == SAMPLES // 4 and not zeros:
            break
    return <double>zeros / SAMPLES


cdef bint has_finite_filter(const Kernels *kernels, const Strip *product) noexcept nogil:
    cdef View panel = scalar_view(product.filter, kernels.dtype)
    cdef int64_t number, width = kernels.tile_vectors
    set_axis(&panel, TERM, product.term_count, product.term_stride)
    panel.strides[X] = kernels.itemsize
    for number in range(ceil_div(product.vectors, width)):
        panel.shape[X] = min(product.vectors - number * width, width) * kernels.lanes
        if not isfinite(largest_in(kernels, &panel)):
            return False
        panel.data += product.panel_stride
    return True


cdef int64_t count_adjacent(const Strip *product, int64_t itemsize) noexcept nogil:
    """Returns the length of the runs in which the terms are adjacent in the source."""
    cdef int64_t run = 1
    while run < product.term_count and product.terms[run] == run * itemsize:
        run += 1
    return run if product.term_count % run == 0 else 1


cdef void make_terms_adjacent(
    const Correlation *chunk, const Matrix *source, Strip *product, char *scratch
) noexcept nogil:
    cdef int64_t itemsize = chunk.kernels.itemsize, pitch = odd_lines(product.term_count * itemsize)
    cdef char *copy = scratch + round_up(product.row_count * sizeof(int64_t), LINE)
    copy_matrix(chunk, source, copy, pitch, itemsize)
    product.source, product.rows, product.terms = copy, <int64_t *>scratch, NULL
    product.rows[0] = 0
    repeat_evenly(product.rows, 1, product.row_count, pitch)


cdef void run_passes(
    const Kernels *kernels, const Strip *tile, int64_t run, int64_t passes, Lookahead *ahead,
    char *partial,
) noexcept nogil:
    """Makes so many passes over each run of terms. With no table, all the terms are one run."""
    cdef Strip strip = tile[0]
    cdef SparsePass one = SparsePass(partial, True, False)
    cdef int64_t number, first = 0
    for number in range(tile.term_count // run * passes):
        strip.term_count = run // passes + (number % passes < run % passes)
        strip.source = tile.source + (tile.terms[first] if tile.terms else first * kernels.itemsize)
        strip.filter = tile.filter + first * tile.term_stride
        first += strip.term_count
        one.is_first, one.is_last = number == 0, first == tile.term_count
        take_lines(&strip, ahead)
        kernels.multiply_sparse(&strip, &one)


cdef bint multiply_sparse(
    const Correlation *chunk, const Matrix *source, const Strip *product, Lookahead *ahead,
    char *scratch,
) noexcept nogil:
    """Returns False, having done nothing, if the dense product is faster or may give 0 * Inf."""
    cdef const Kernels *kernels = chunk.kernels
    cdef const Costs *cost = &tuning().cycles
    if product.row_count < FEWEST_ROWS or product.term_count < FEWEST_TERMS or (
        2 * product.vectors < SPARSE_VECTORS
    ):
        return False
    cdef double zeros = share_of_zeros(product, kernels.dtype)
    cdef int64_t run = count_adjacent(product, kernels.itemsize) if zeros else 0
    cdef int64_t tiles = ceil_div(product.vectors, SPARSE_VECTORS)
    # The cycles for one term of one row. Each tile loads a nonzero's value anew, and each pass
    # starts with its part of the filter out of the cache.
    cdef double cycles = cost.multiply_add * (
        (1.25 - zeros) * (product.vectors + tiles) + 8.0 * product.vectors / product.row_count
    )
    if run < FEWEST_TERMS:
        cycles += cost.transposed_byte * kernels.itemsize
    if cycles >= product.vectors * cost.multiply_add:
        return False
    cdef bint is_known_finite = chunk.prepared != NULL and chunk.prepared.is_finite
    if not is_known_finite and not has_finite_filter(kernels, product):
        return False

    cdef Strip whole = product[0], tile
    if run < FEWEST_TERMS:
        make_terms_adjacent(chunk, source, &whole, scratch + GROUP_ROWS * partial_bytes(kernels))
        run = whole.term_count
    cdef int64_t vector_bytes = kernels.lanes * kernels.itemsize
    cdef int64_t term_bytes = min(whole.vectors, <int64_t>SPARSE_VECTORS) * vector_bytes
    cdef int64_t most = tuning().bytes.sparse_pass // term_bytes
    cdef int64_t passes = ceil_div(run, min(most, <int64_t>SPARSE_TERMS))
    cdef int64_t group, groups = ceil_div(whole.row_count, GROUP_ROWS), row, vector, number
    pace_lookahead(ahead, groups * tiles * (whole.term_count // run) * passes)
    for group in range(groups):
        row = part_start(whole.row_count, groups, group)
        for number in range(tiles):
            tile, vector = whole, number * SPARSE_VECTORS
            skip_rows(&tile, row)
            tile.row_count = part_start(whole.row_count, groups, group + 1) - row
            tile.vectors = min(whole.vectors - vector, <int64_t>SPARSE_VECTORS)
            tile.filter += vector // kernels.tile_vectors * whole.panel_stride
            tile.sums += vector * vector_bytes
            tile.results += vector * vector_bytes >> tile.narrows
            if tile.epilogue.bias:
                tile.epilogue.bias += vector * vector_bytes
            run_passes(kernels, &tile, run, passes, ahead, scratch)
    return True
