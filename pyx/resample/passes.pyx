# Takes one chunk through the axes that change.
#
# There is one kernel, which makes each row of its results a weighted sum of some rows. A row holds
# adjacent cells of the other axes. Where an axis has no such rows, as the last one of an image has
# not, the chunk is first transposed.

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from pyx.base.borrow cimport borrow_grid
from pyx.base.copy cimport (
    Loops, Walk, inner_move, load_view, nest_loops, run_moves, start_walk, step_walk,
)
from pyx.base.dtypes cimport real
from pyx.base.view cimport AXES, X, Y, Z, count_of, scalar_view
from pyx.headers cimport Move, Window
from pyx.resample.modes cimport divisor_of
from pyx.resample.resampler cimport MOST_OVERLAP, RESULT, nested
from pyx.resample.tables cimport update_table


cdef inline void advance(const Resampler *r, Progress *p, const View *view) noexcept nogil:
    """The block is now in what was the free stage."""
    p.view, p.free = view[0], p.stages + (r.stage_bytes if p.free == p.stages else 0)


cdef void restage(const Resampler *r, Progress *p, const Nesting *order) noexcept nogil:
    cdef View stage = nested(r, p.view, order, p.free)
    load_view(r.kernels, &stage, &p.view)
    advance(r, p, &stage)
    p.order = order[0]


cdef Nesting with_outermost(Nesting order, int axis) noexcept nogil:
    cdef int at
    for at in range(AXES - 1):
        if order.axes[at] == axis:
            order.axes[at], order.axes[at + 1] = order.axes[at + 1], axis
    return order


cdef bint find_rows(
    Loops *loops, const Resampler *r, View to, const View *from_, int axis
) noexcept nogil:
    """Nests the loops over the other axes. Returns whether the innermost suits the kernel."""
    to.shape[axis] = 1
    nest_loops(loops, &to, from_)
    cdef int last = loops.count - 1
    cdef int64_t others = count_of(&to)
    return to.dtype == from_.dtype == r.kernels.dtype and (others == 1 or (
        loops.lead[last] == loops.other[last] == r.kernels.itemsize
        and loops.shape[last] >= min(<int64_t>r.kernels.lanes, others)
    ))


cdef inline View next_stage(
    const Resampler *r, const Progress *p, int axis, const Table *table
) noexcept nogil:
    cdef View view = p.view
    view.shape[axis] = table.results.end - table.results.first
    return nested(r, view, &p.order, p.free)


cdef void blend(
    const Resampler *r, Progress *p, int axis, const Table *table, double divisor,
    const View *target,
) noexcept nogil:
    """Writes to the target instead of a stage if there is one, and it suits the kernel."""
    cdef Loops loops
    cdef Nesting order = r.nestings[RESULT]
    cdef View from_, to = next_stage(r, p, axis, table)
    if not find_rows(&loops, r, to, &p.view, axis):
        from_ = nested(r, p.view, &order, NULL)
        if not find_rows(&loops, r, nested(r, to, &order, NULL), &from_, axis):
            order = with_outermost(p.order, axis)
        restage(r, p, &order)
        to = next_stage(r, p, axis, table)
    if target != NULL and find_rows(&loops, r, target[0], &p.view, axis):
        to = target[0]
    else:
        find_rows(&loops, r, to, &p.view, axis)
    cdef Move move = inner_move(&loops, to.dtype, to.dtype)
    move.shape[0], move.shape[1] = move.shape[1], to.shape[axis]
    move.to.strides[0], move.to.strides[1] = move.to.strides[1], to.strides[axis]
    move.from_.strides[0], move.from_.strides[1] = move.from_.strides[1], p.view.strides[axis]
    cdef Walk walk = start_walk()
    while step_walk(&walk, &loops, loops.count - 2):
        move.to.data, move.from_.data = to.data + walk.lead, p.view.data + walk.other
        r.kernels.blend_rows(&move, table.windows, table.weights, divisor)
    advance(r, p, &to)


cdef void slide(const Resampler *r, Progress *p, int axis, const Table *table) noexcept nogil:
    """Sums windows of ones in a time that does not depend on their width.

    A pivot splits each window in two. Each row before the pivot has been replaced by the sum from
    itself to the pivot, and those after it are in a running sum. Nothing is ever subtracted, so a
    NaN or a huge value spoils only the windows that hold it.
    """
    cdef Nesting order = with_outermost(p.order, axis)
    restage(r, p, &order)
    cdef View to = next_stage(r, p, axis, table)
    cdef int64_t result, row, end, pivot = 0, summed = 0, size = to.strides[axis]
    cdef int64_t reals = size // r.kernels.itemsize
    cdef char *rows = p.view.data
    cdef char *running = <char *>memset(p.stages + 2 * r.stage_bytes, 0, size)
    cdef Window window
    for result in range(to.shape[axis]):
        window = table.windows[result]
        end = window.first + window.count
        if window.first >= pivot:
            for row in range(end - 2, window.first - 1, -1):
                r.kernels.add(rows + row * size, rows + (row + 1) * size, reals)
            memset(running, 0, size)
            pivot = summed = end
        for row in range(summed, end):
            r.kernels.add(running, rows + row * size, reals)
        summed = end
        memcpy(to.data + result * size, running, size)
        if window.count:
            r.kernels.add(to.data + result * size, rows + window.first * size, reals)
    advance(r, p, &to)


cdef void fill_divisors(
    const Resampler *r, const Box *outputs, real[:, :, :, :] divisors
) noexcept nogil:
    """A cell's divisor is the product of its three axes' divisors. The first row starts out with
    those of X alone, and the other rows are made from it, so it is completed last."""
    cdef Py_ssize_t z, y, x
    cdef double outer
    for x in range(divisors.shape[3]):
        divisors[0, 0, 0, x] = <real>divisor_of(&r.axes[X], outputs.start[X] + x)
    for z in reversed(range(divisors.shape[1])):
        for y in reversed(range(divisors.shape[2])):
            outer = divisor_of(&r.axes[Z], outputs.start[Z] + z)
            outer *= divisor_of(&r.axes[Y], outputs.start[Y] + y)
            for x in range(divisors.shape[3]):
                divisors[0, z, y, x] = <real>(outer * divisors[0, 0, 0, x])


cdef void divide(const Resampler *r, Progress *p, const Box *outputs) noexcept nogil:
    """Turns the sums in a stage into means, with one division each."""
    cdef View divisors = scalar_view(NULL, 0)
    cdef int axis
    for axis in range(Z, X + 1):
        divisors.shape[axis] = 1 if r.axes[axis].divisor else outputs.size[axis]
    divisors = nested(r, divisors, &p.order, p.stages + 2 * r.stage_bytes)
    if r.kernels.itemsize == 4:
        fill_divisors(r, outputs, borrow_grid(<float *>NULL, &divisors))
    else:
        fill_divisors(r, outputs, borrow_grid(<double *>NULL, &divisors))
    for axis in range(AXES):
        divisors.strides[axis] *= divisors.shape[axis] > 1
    cdef Loops loops
    nest_loops(&loops, &p.view, &divisors)
    run_moves(r.kernels.divide_rows, &loops, &p.view, &divisors)
    p.is_divided = True


cdef void resample_chunk(
    const Resampler *r, Progress *p, const Box *block, const Box *chunk, const View *result
) noexcept nogil:
    """Leaves the chunk's share of the block in a stage. `result` is the block's, if it has no
    other chunk, and the last pass then tries to write there.

    A gradient is divided as early as it can be, and a mean only once its sum is whole.
    """
    cdef bint divides_first = r.is_gradient and not p.is_divided and (
        r.divisor == 0 or r.passes == 0
    )
    if divides_first or r.passes == 0:
        restage(r, p, &r.nestings[RESULT])
    if divides_first:
        divide(r, p, chunk)
    cdef Table *table
    cdef int at, axis
    cdef bint is_final, divides
    for at in range(r.passes):
        axis, is_final = r.sequence[at], at == r.passes - 1 and result != NULL
        table = &p.tables[axis - Z]
        update_table(table, r, axis, range_of(block, axis), range_of(chunk, axis), p.stages)
        divides = not p.is_divided and r.divisor != 0 and (r.is_gradient or is_final)
        if table.terms > MOST_OVERLAP * max(block.size[axis], chunk.size[axis]):
            slide(r, p, axis, table)  # only windows of ones can overlap so much
            if divides:
                divide(r, p, block)
        else:
            p.is_divided |= divides
            is_final = is_final and p.is_divided and not r.accumulates
            blend(r, p, axis, table, r.divisor if divides else 1, result if is_final else NULL)
