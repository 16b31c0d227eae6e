# Copies and sums between two (channel, z, y, x) views of one shape.

from libc.stdint cimport uint16_t, uint8_t
from libc.string cimport memcpy

from gradops.capi cimport GRADOPS_BFLOAT16, GRADOPS_FLOAT16, GRADOPS_FLOAT32, GRADOPS_FLOAT64
from pyx.base.borrow cimport borrow_grid
from pyx.base.copy cimport Loops, Walk, inner_move, nest_loops, start_walk, step_walk, store_view
from pyx.base.dtypes cimport (
    Bfloat, Half, is_complex, itemsize_of, narrow, part_dtype, real, stored, widen,
)
from pyx.base.isa cimport kernels_for, piece_lanes
from pyx.base.planes cimport make_longest_innermost
from pyx.base.view cimport SPARE, X, Y, Z, crop, part_of, set_axis
from pyx.headers cimport Fold, Kernels, Move


ctypedef fused narrow_bits:
    uint8_t
    uint16_t

# Up to so many cells are summed in the kernels' precision, in C order, so the vector
# and the scalar loop give the same bits. More are summed in double precision.
cdef enum:
    FEW_ADDENDS = 256

cdef struct Addends:
    int64_t count
    int64_t sizes[3]
    int64_t strides[3]
    int64_t offsets[FEW_ADDENDS]


cdef View as_reals(const View *view, int dtype) noexcept nogil:
    """Each element as one or two of a dtype."""
    cdef View reals = view[0]
    reals.dtype = dtype
    set_axis(&reals, SPARE, itemsize_of(view.dtype) // itemsize_of(dtype), itemsize_of(dtype))
    return reals


cdef void copy_cells(narrow_bits[:, :, :, :] target, narrow_bits[:, :, :, :] source) noexcept nogil:
    cdef Py_ssize_t a, b, c, d
    for a in range(target.shape[0]):
        for b in range(target.shape[1]):
            for c in range(target.shape[2]):
                for d in range(target.shape[3]):
                    target[a, b, c, d] = source[a, b, c, d]


cdef bint copy_runs(const View *target, const View *source) noexcept nogil:
    """False, with nothing done, unless both views have long runs of adjacent cells."""
    cdef Loops loops
    nest_loops(&loops, target, source)
    cdef int64_t itemsize = itemsize_of(target.dtype)
    cdef int last = loops.count - 1
    if not loops.lead[last] == loops.other[last] == itemsize or loops.shape[last] < 8:
        return False
    cdef Walk walk = start_walk()
    while True:
        memcpy(target.data + walk.lead, source.data + walk.other, loops.shape[last] * itemsize)
        if not step_walk(&walk, &loops, last):
            return True


cdef void copy_region(const View *target, const View *source) noexcept nogil:
    """Moves bits of any dtype. The float kernels change none on a plain copy."""
    cdef View to = target[0], from_ = source[0]
    cdef int64_t itemsize = itemsize_of(target.dtype)
    cdef int real_dtype = (
        GRADOPS_FLOAT64 if itemsize_of(part_dtype(target.dtype)) == 8 else GRADOPS_FLOAT32
    )
    if itemsize >= 4:
        to, from_ = as_reals(target, real_dtype), as_reals(source, real_dtype)
        store_view(kernels_for(real_dtype), &to, &from_)
    elif not copy_runs(target, source):
        make_longest_innermost(&to, &from_)
        if itemsize == 1:
            copy_cells(borrow_grid(<uint8_t *>NULL, &to), borrow_grid(<uint8_t *>NULL, &from_))
        else:
            copy_cells(borrow_grid(<uint16_t *>NULL, &to), borrow_grid(<uint16_t *>NULL, &from_))


cdef inline stored shifted(const stored *cell, int64_t offset) noexcept nogil:
    return (<const stored *>(<const char *>cell + offset))[0]


cdef inline void sum_short(
    stored[:, :, :, :] target, stored[:, :, :, :] source, const int64_t *offsets, int64_t count,
    bint accumulate, real total,
) noexcept nogil:
    """Only the type of `total` matters."""
    cdef Py_ssize_t a, b, c, d, term
    for a in range(target.shape[0]):
        for b in range(target.shape[1]):
            for c in range(target.shape[2]):
                for d in range(target.shape[3]):
                    total = <real>widen(source[a, b, c, d])
                    for term in range(1, count):
                        total += <real>widen(shifted(&source[a, b, c, d], offsets[term]))
                    if accumulate:
                        total += <real>widen(target[a, b, c, d])
                    narrow(&target[a, b, c, d], total)


cdef double sum_addends(const stored *corner, const Addends *addends) noexcept nogil:
    cdef double row, total = 0
    cdef int64_t z, y, x, start
    for z in range(addends.sizes[0]):
        for y in range(addends.sizes[1]):
            row, start = 0, z * addends.strides[0] + y * addends.strides[1]
            for x in range(addends.sizes[2]):
                row += widen(shifted(corner, start + x * addends.strides[2]))
            total += row
    return total


cdef void sum_cells(
    stored[:, :, :, :] target, stored[:, :, :, :] source, const Addends *addends, bint accumulate,
    real zero
) noexcept nogil:
    cdef Py_ssize_t a, b, c, d
    cdef double total
    if addends.count == 2 and not accumulate:  # the usual edge; constants make its loop tight
        sum_short(target, source, addends.offsets, 2, False, zero)
    elif addends.count <= FEW_ADDENDS:
        sum_short(target, source, addends.offsets, addends.count, accumulate, zero)
    else:
        for a in range(target.shape[0]):
            for b in range(target.shape[1]):
                for c in range(target.shape[2]):
                    for d in range(target.shape[3]):
                        total = sum_addends(&source[a, b, c, d], addends)
                        if accumulate:
                            total += widen(target[a, b, c, d])
                        narrow(&target[a, b, c, d], total)


cdef inline void sum_as(
    stored *like, real zero, const View *target, const View *source, const Addends *addends,
    bint accumulate
) noexcept nogil:
    sum_cells(borrow_grid(like, target), borrow_grid(like, source), addends, accumulate, zero)


cdef void sum_singly(
    View target, View source, const Addends *addends, bint accumulate
) noexcept nogil:
    make_longest_innermost(&target, &source)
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
    while True:
        move.to.data, move.from_.data = target.data + walk.lead, source.data + walk.other
        kernels.fold(&move, &fold)
        if not step_walk(&walk, loops, loops.count - 3):
            return True


cdef void list_addends(Addends *addends, const View *source, const int64_t *sizes) noexcept nogil:
    cdef int64_t z, y, x, at = 0
    addends.count = sizes[0] * sizes[1] * sizes[2]
    addends.sizes[:] = [sizes[0], sizes[1], sizes[2]]
    addends.strides[:] = [source.strides[Z], source.strides[Y], source.strides[X]]
    if addends.count <= FEW_ADDENDS:
        for z in range(sizes[0]):
            for y in range(sizes[1]):
                for x in range(sizes[2]):
                    addends.offsets[at] = (
                        z * source.strides[Z] + y * source.strides[Y] + x * source.strides[X]
                    )
                    at += 1


cdef void sum_region(
    const View *target, const View *source, const int64_t *sizes, bint accumulate
) noexcept nogil:
    """Each target cell gets the sum of a box of `sizes` source cells that starts at its own."""
    cdef Addends addends
    cdef Loops loops
    cdef View to = as_reals(target, part_dtype(target.dtype)), from_ = as_reals(source, to.dtype)
    list_addends(&addends, source, sizes)
    nest_loops(&loops, &to, &from_)
    if addends.count <= FEW_ADDENDS and fold_in_vectors(
        &loops, to, from_, Fold(&addends.offsets[0], addends.count, accumulate, 0, 0, 0)
    ):
        return
    cdef int part
    for part in range(1 + is_complex(target.dtype)):
        sum_singly(part_of(target, part), part_of(source, part), &addends, accumulate)


cdef bint sum_whole_rows(
    const View *target, const View *source, const int64_t *sizes, int64_t low, bint accumulate
) noexcept nogil:
    """As sum_region for all the regions along x at once, where the source is padded by `low`.

    False, with nothing done, unless rows are dense, not cropped, and their addends few.
    """
    cdef int64_t itemsize = itemsize_of(target.dtype), parts = 1 + is_complex(target.dtype)
    cdef int64_t high = source.shape[X] - target.shape[X] - low
    if (
        not target.strides[X] == source.strides[X] == itemsize or min(low, high) < 0
        or target.shape[X] < 2
        or not 0 < sizes[0] * sizes[1] <= FEW_ADDENDS // (max(low, high) + 1)
    ):
        return False
    cdef Addends addends
    cdef int64_t column[3]
    column[:] = [sizes[0], sizes[1], 1]
    list_addends(&addends, source, column)

    cdef Loops loops
    cdef View to = part_of(target, 0), from_ = part_of(source, 0)
    crop(&to, X, 0, 1)
    crop(&from_, X, low, 1)
    nest_loops(&loops, &to, &from_)
    loops.shape[loops.count] = target.shape[X] * parts
    loops.lead[loops.count] = loops.other[loops.count] = itemsize // parts
    loops.count += 1
    return fold_in_vectors(
        &loops, to, from_,
        Fold(&addends.offsets[0], addends.count, accumulate, parts, low + 1, high + 1),
    )
