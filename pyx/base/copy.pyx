# Copies between views of any strides. The axes are merged and put in the memory order of the
# caller's array, which is the one that misses the cache. Two of them are then moved inward, so
# that the kernel sees a row copy or a transpose.

from libc.stdint cimport uint8_t

from pyx.base.dtypes cimport itemsize_of
from pyx.base.isa cimport kernels_for, piece_lanes
from pyx.base.numbers cimport magnitude, part_start
from pyx.base.threads cimport Tasks, run_tasks, threads_for
from pyx.base.view cimport count_of, crop, sort_axes, subsample


cdef struct Copying:
    const View *target
    const View *source
    int axis, parts


cdef void nest_loops(Loops *loops, const View *lead, const View *other) noexcept nogil:
    """Orders by lead's strides, over lead's shape. Gives at least three loops."""
    cdef int order[AXES]
    cdef int axis, at, merged = 0
    cdef Loops inward
    for at in range(sort_axes(order, lead.shape, lead.strides, AXES)):
        axis = order[at]
        if (
            merged
            and lead.strides[axis] == inward.lead[merged - 1] * inward.shape[merged - 1]
            and other.strides[axis] == inward.other[merged - 1] * inward.shape[merged - 1]
        ):
            inward.shape[merged - 1] *= lead.shape[axis]
            continue
        inward.shape[merged] = lead.shape[axis]
        inward.lead[merged], inward.other[merged] = lead.strides[axis], other.strides[axis]
        merged += 1

    loops.count = max(merged, 3)
    for at in range(loops.count):
        axis = loops.count - 1 - at
        loops.shape[axis] = inward.shape[at] if at < merged else 1
        loops.lead[axis] = inward.lead[at] if at < merged else 0
        loops.other[axis] = inward.other[at] if at < merged else 0


cdef void nest_in_rows(Loops *loops, const Kernels *kernels, const View *view) noexcept nogil:
    """Nests a view of reals so that the innermost loop runs over adjacent ones, or only one."""
    nest_loops(loops, view, view)
    if loops.lead[loops.count - 1] != kernels.itemsize:
        loops.shape[loops.count], loops.lead[loops.count], loops.other[loops.count] = 1, 0, 0
        loops.count += 1


cdef int densest_loop(const Loops *loops, const int64_t *strides, int count) noexcept nogil:
    """Among the first `count` loops, the one with the smallest stride that is not zero."""
    cdef int axis, best = count - 1
    for axis in range(count - 2, -1, -1):
        if strides[axis] and (
            not strides[best] or magnitude(strides[axis]) < magnitude(strides[best])
        ):
            best = axis
    return best


cdef void run_copy(
    const Kernels *kernels, Loops *loops, const View *target, const View *source
) noexcept nogil:
    """Copies along loops whose lead strides are the target's."""
    cdef int axis, last = loops.count - 1
    cdef int columns = densest_loop(loops, loops.lead, loops.count)
    if loops.shape[columns] < piece_lanes(kernels):  # no vector fits, so a long loop is best
        for axis in range(last - 2, last + 1):
            if loops.shape[axis] > loops.shape[columns]:
                columns = axis
    make_innermost(loops, columns, last)
    if magnitude(loops.other[last]) > 2 * itemsize_of(source.dtype):
        make_innermost(loops, densest_loop(loops, loops.other, last), last - 1)

    run_moves(kernels.move, loops, target, source)


cdef void load_view(const Kernels *kernels, const View *scratch, const View *array) noexcept nogil:
    """Copies a non-empty array of a real float dtype. The shape of `scratch` is not read."""
    cdef Loops loops
    cdef View target = scratch[0], source = array[0]
    cdef int axis
    for axis in range(AXES):  # vectors need the array to run forward, and flipped taps do not
        if source.strides[axis] < 0 and target.strides[axis] != kernels.itemsize:
            subsample(&target, axis, source.shape[axis] - 1, source.shape[axis], -1)
            subsample(&source, axis, source.shape[axis] - 1, source.shape[axis], -1)
    nest_loops(&loops, &source, &target)
    for axis in range(loops.count):
        loops.lead[axis], loops.other[axis] = loops.other[axis], loops.lead[axis]
    run_copy(kernels, &loops, &target, &source)


cdef void store_view(const Kernels *kernels, const View *array, const View *scratch) noexcept nogil:
    """The reverse of load_view."""
    cdef Loops loops
    nest_loops(&loops, array, scratch)
    run_copy(kernels, &loops, array, scratch)


cdef void store_sums(
    const Kernels *kernels, const View *array, const View *sums, bint adds, char *spare
) noexcept nogil:
    """Stores sums that have no gaps, and maybe adds what the array holds. That passes through
    `spare`, which is as large as the sums, so that each result is rounded once."""
    cdef View old = sums[0]
    if adds:
        old.data = spare
        load_view(kernels, &old, array)
        kernels.add(sums.data, spare, count_of(array))
    store_view(kernels, array, sums)


cdef double largest_in(const Kernels *kernels, const View *view) noexcept nogil:
    """Returns the largest magnitude among a view's reals, or NaN if one of them is."""
    cdef Loops loops
    nest_in_rows(&loops, kernels, view)
    cdef Move rows = inner_move(&loops, view.dtype, view.dtype)
    cdef Walk walk = start_walk()
    cdef double found, largest = 0
    while largest == largest and step_walk(&walk, &loops, loops.count - 3):
        rows.to.data = view.data + walk.lead
        found = kernels.find_largest(&rows)
        largest = largest if found <= largest else found
    return largest


cdef void clear_view(const View *view) noexcept nogil:
    """Zeroes a view of any dtype."""
    if not count_of(view):
        return
    cdef Loops loops
    nest_loops(&loops, view, view)
    cdef int64_t run = itemsize_of(view.dtype)
    if loops.lead[loops.count - 1] == run:
        loops.count -= 1
        run *= loops.shape[loops.count]
    cdef Walk walk = start_walk()
    while step_walk(&walk, &loops, loops.count):
        memset(view.data + walk.lead, 0, run)


cdef int copy_part(const Call *call, const void *work, int64_t part, uint8_t[::1] _) noexcept nogil:
    cdef const Copying *c = <const Copying *>work
    cdef View target = c.target[0], source = (c.source if c.source else c.target)[0]
    cdef int64_t size = target.shape[c.axis], start = part_start(size, c.parts, part)
    crop(&target, c.axis, start, part_start(size, c.parts, part + 1) - start)
    crop(&source, c.axis, start, target.shape[c.axis])
    if not c.source:
        clear_view(&target)
    elif count_of(&target):
        store_view(kernels_for(target.dtype), &target, &source)
    return 0


cdef void copy_in_parallel(const View *target, const View *source, const Call *call) noexcept nogil:
    """Without a source it clears. It cuts the outermost axis that has a part for each thread."""
    cdef int axes[AXES]
    cdef Copying c = Copying(target, source, 0, threads_for(call.threads, count_of(target)))
    cdef int at
    for at in range(sort_axes(axes, target.shape, target.strides, AXES)):
        c.axis = axes[at] if at == 0 or target.shape[axes[at]] >= c.parts else c.axis
    run_tasks(copy_part, call, &c, Tasks(c.parts, c.parts, 0, 0))
