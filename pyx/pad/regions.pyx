# Copies and sums between two views of one shape. Sums have only the axes (channel, z, y, x).

from libc.stdint cimport uint16_t, uint8_t
from libc.string cimport memcpy

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64
from pyx.base.borrow cimport borrow_grid
from pyx.base.copy cimport (
    Loops, Walk, clear_view, inner_move, make_innermost, nest_loops, start_walk, step_walk,
    store_view,
)
from pyx.base.dtypes cimport Bfloat, Half, is_complex, itemsize_of, narrow, real, stored, widen
from pyx.base.isa cimport kernels_for, piece_lanes
from pyx.base.view cimport CHANNEL, X, Z, as_reals, crop, part_of, swap_axes
from pyx.headers cimport MOST_END_TERMS, Fold, Kernels, Move
from pyx.pad.segments cimport count_terms, summed_segment, term_at


ctypedef fused narrow_bits:
    uint8_t
    uint16_t

# Up to so many cells are summed in the kernels' precision, in C order, so the vector
# and the scalar loop give the same bits. More are summed in double precision.
cdef enum:
    FEW_ADDENDS = 256

cdef struct Addends:
    int64_t count
    const Segment *segments
    int64_t strides[3]  # from a cell of the source to the next
    int64_t offsets[FEW_ADDENDS]
    bint mirrors  # some move against the first along x, by their drift for each cell
    int64_t drifts[FEW_ADDENDS]


cdef void copy_narrow(narrow_bits *like, const View *target, const View *source) noexcept nogil:
    """Copies cells of one or two bytes, as runs where both views have long ones."""
    cdef Loops loops
    nest_loops(&loops, target, source)
    cdef int axis, last = loops.count - 1, longest = last
    cdef Walk walk = start_walk()
    if loops.lead[last] == loops.other[last] == sizeof(narrow_bits) and loops.shape[last] >= 8:
        while step_walk(&walk, &loops, last):
            memcpy(
                target.data + walk.lead, source.data + walk.other,
                loops.shape[last] * sizeof(narrow_bits),
            )
        return
    for axis in range(last):  # the cells are in the cache already
        longest = axis if loops.shape[axis] > loops.shape[longest] else longest
    make_innermost(&loops, longest, last)
    cdef int64_t at, count = loops.shape[last], step = loops.lead[last], other = loops.other[last]
    cdef char *to
    cdef char *from_
    while step_walk(&walk, &loops, last):
        to, from_ = target.data + walk.lead, source.data + walk.other
        for at in range(count):
            (<narrow_bits *>(to + at * step))[0] = (<narrow_bits *>(from_ + at * other))[0]


cdef void copy_region(const View *target, const View *source) noexcept nogil:
    """Moves bits of any dtype. The float kernels change none on a plain copy."""
    cdef View to = as_reals(target[0]), from_ = as_reals(source[0])
    cdef int64_t size = itemsize_of(to.dtype)
    if size == 1:
        copy_narrow(<uint8_t *>NULL, target, source)
    elif size == 2:
        copy_narrow(<uint16_t *>NULL, target, source)
    else:
        to.dtype = from_.dtype = GRADOPS_FLOAT64 if size == 8 else GRADOPS_FLOAT32
        store_view(kernels_for(to.dtype), &to, &from_)


cdef inline stored shifted(const stored *cell, int64_t offset) noexcept nogil:
    return (<const stored *>(<const char *>cell + offset))[0]


cdef inline int64_t offset_along(const Addends *addends, int axis, int64_t term) noexcept nogil:
    cdef const Segment *segment = &addends.segments[axis]
    return (term_at(segment, term) - segment.strands[0].first) * addends.strides[axis]


cdef inline int64_t drift_of(const Addends *addends, int64_t term) noexcept nogil:
    cdef bint mirrored = addends.mirrors and term >= addends.segments[2].strands[0].terms
    return -2 * addends.strides[2] * mirrored


cdef double sum_addends(const stored *corner, const Addends *addends, int64_t cell) noexcept nogil:
    cdef double row, total = 0
    cdef int64_t z, y, x, start
    for z in range(count_terms(&addends.segments[0])):
        for y in range(count_terms(&addends.segments[1])):
            row, start = 0, offset_along(addends, 0, z) + offset_along(addends, 1, y)
            for x in range(count_terms(&addends.segments[2])):
                row += widen(shifted(
                    corner, start + offset_along(addends, 2, x) + cell * drift_of(addends, x)
                ))
            total += row
    return total


cdef inline void sum_cell(
    stored *target, const stored *corner, const Addends *addends, int64_t cell, int64_t count,
    bint accumulate, real total,
) noexcept nogil:
    """Only the type of `total` matters."""
    cdef int64_t term
    if count > FEW_ADDENDS:
        narrow(target, sum_addends(corner, addends, cell) + (widen(target[0]) if accumulate else 0))
        return
    total = <real>widen(corner[0])
    for term in range(1, count):
        total += <real>widen(shifted(corner, addends.offsets[term] + cell * addends.drifts[term]))
    narrow(target, total + <real>widen(target[0]) if accumulate else total)


cdef void sum_as(
    stored *like, real zero, const View *target, const View *source, const Addends *addends,
    bint adds,
) noexcept nogil:
    cdef stored[:, :, :, :] to = borrow_grid(like, target), from_ = borrow_grid(like, source)
    cdef int64_t a, b, c, d, count = addends.count
    for a in range(to.shape[0]):
        for b in range(to.shape[1]):
            for c in range(to.shape[2]):
                if count == 2 and not adds:  # the usual edge; constants make its loop tight
                    for d in range(to.shape[3]):
                        sum_cell(&to[a, b, c, d], &from_[a, b, c, d], addends, d, 2, False, zero)
                    continue
                for d in range(to.shape[3]):
                    sum_cell(&to[a, b, c, d], &from_[a, b, c, d], addends, d, count, adds, zero)


cdef void sum_singly(
    View target, View source, const Addends *addends, bint accumulate
) noexcept nogil:
    cdef int axis, longest = X  # the cells are in the cache already, so the longest loop is best
    for axis in range(CHANNEL, X):
        if target.shape[axis] > target.shape[longest] and not addends.mirrors:
            longest = axis
    swap_axes(&target, longest, X)
    swap_axes(&source, longest, X)
    if target.dtype == GRADOPS_FLOAT16:
        sum_as(<Half *>NULL, <float>0, &target, &source, addends, accumulate)
    elif target.dtype == GRADOPS_BFLOAT16:
        sum_as(<Bfloat *>NULL, <float>0, &target, &source, addends, accumulate)
    elif target.dtype == GRADOPS_FLOAT32:
        sum_as(<float *>NULL, <float>0, &target, &source, addends, accumulate)
    else:
        sum_as(<double *>NULL, <double>0, &target, &source, addends, accumulate)


cdef bint fold_in_vectors(const Loops *loops, View target, View source, Fold fold) noexcept nogil:
    """False, with nothing done, unless the innermost loop is a long enough run of reals."""
    cdef const Kernels *kernels = kernels_for(target.dtype)
    cdef Move move = inner_move(loops, target.dtype, target.dtype)
    if (
        not move.to.strides[2] == move.from_.strides[2] == itemsize_of(target.dtype)
        or move.shape[2] < piece_lanes(kernels)
    ):
        return False
    cdef Walk walk = start_walk()
    while step_walk(&walk, loops, loops.count - 3):
        move.to.data, move.from_.data = target.data + walk.lead, source.data + walk.other
        kernels.fold(&move, &fold)
    return True


cdef void list_addends(
    Addends *addends, const View *source, const Segment *segments, int axes
) noexcept nogil:
    """Over the first two or all three axes."""
    cdef int64_t z, y, x, at = 0, across = count_terms(&segments[2]) if axes == 3 else 1
    addends.count = count_terms(&segments[0]) * count_terms(&segments[1]) * across
    addends.segments = segments
    addends.mirrors = axes == 3 and source.shape[X] > 1 and segments[2].strands[1].terms > 0
    for z in range(axes):
        addends.strides[z] = source.strides[Z + z] * segments[z].strands[0].step
    if not 0 < addends.count <= FEW_ADDENDS:
        return
    for z in range(count_terms(&segments[0])):
        for y in range(count_terms(&segments[1])):
            for x in range(across):
                addends.offsets[at] = offset_along(addends, 0, z) + offset_along(addends, 1, y)
                addends.offsets[at] += offset_along(addends, 2, x) if x else 0
                addends.drifts[at] = drift_of(addends, x) if x else 0
                at += 1


cdef void sum_region(
    const View *target, const View *source, const Segment *segments, bint accumulate
) noexcept nogil:
    """Each target cell gets the sum of all its terms on the three axes. `source` has the first."""
    cdef Addends addends
    cdef Loops loops
    list_addends(&addends, source, segments, 3)
    if not addends.count:
        if not accumulate:
            clear_view(target)
        return
    cdef View to = as_reals(target[0]), from_ = as_reals(source[0])
    nest_loops(&loops, &to, &from_)
    if addends.count <= FEW_ADDENDS and not addends.mirrors and fold_in_vectors(
        &loops, to, from_, Fold(&addends.offsets[0], addends.count, accumulate, 0, NULL)
    ):
        return
    cdef int part
    for part in range(1 + is_complex(target.dtype)):
        sum_singly(part_of(target, part), part_of(source, part), &addends, accumulate)


cdef void list_ends(RowFold *row, const PadAxis *axis, int dtype) noexcept nogil:
    """A row folds if it is not cropped, and few of its cells have more than one term."""
    cdef int64_t itemsize = itemsize_of(dtype), parts = 1 + is_complex(dtype)
    cdef int64_t at, part, term, terms, cell = 0
    cdef Segment segment
    cdef FoldEnd *end
    row.low, row.count, row.most_terms = axis.low, 0, 1
    row.folds = 0 <= axis.low <= axis.padded - axis.size
    while row.folds and cell < axis.size:
        segment = summed_segment(axis, cell)
        terms = count_terms(&segment)
        row.most_terms = max(row.most_terms, terms)
        row.folds = terms == 1 or terms <= MOST_END_TERMS and row.count + parts <= MOST_FOLD_ENDS
        at, cell = cell, cell + (segment.length if terms == 1 else 1)
        if terms == 1 or not row.folds:
            continue
        for part in range(parts):
            end = &row.ends[row.count]
            end.at, end.terms = at * itemsize + part * itemsize // 2, terms
            for term in range(terms):
                end.sources[term] = end.at + (term_at(&segment, term) - axis.low - at) * itemsize
            row.count += 1


cdef bint sum_whole_rows(
    const View *target, const View *source, const Segment *segments, const RowFold *row,
    bint accumulate,
) noexcept nogil:
    """As sum_region for all the regions along x at once.

    False, with nothing done, unless rows fold, are dense, and their addends few.
    """
    cdef int64_t itemsize = itemsize_of(target.dtype), parts = 1 + is_complex(target.dtype)
    if not row.folds or not target.strides[X] == source.strides[X] == itemsize:
        return False
    cdef Addends addends
    list_addends(&addends, source, segments, 2)
    if not 0 < addends.count <= FEW_ADDENDS // row.most_terms:
        return False
    cdef Loops loops
    cdef View to = part_of(target, 0), from_ = part_of(source, 0)
    crop(&to, X, 0, 1)
    crop(&from_, X, row.low, 1)
    nest_loops(&loops, &to, &from_)
    loops.shape[loops.count] = target.shape[X] * parts
    loops.lead[loops.count] = loops.other[loops.count] = itemsize // parts
    loops.count += 1
    return fold_in_vectors(
        &loops, to, from_,
        Fold(&addends.offsets[0], addends.count, accumulate, row.count, &row.ends[0]),
    )
