from libc.stdint cimport int64_t
from libc.string cimport memset

from pyx.base.boxes cimport Box, Tiling, tiling_of
from pyx.base.call cimport Call
from pyx.base.view cimport AXES, SAMPLE, View
from pyx.headers cimport Kernels, Move, MoveSide


# The fewest nested loops that walk two views of one shape, outermost first.
cdef struct Loops:
    int count
    int64_t shape[AXES]
    int64_t lead[AXES]
    int64_t other[AXES]

# A position in the outer loops of a Loops, as an offset into each view.
cdef struct Walk:
    bint has_started
    int64_t at[AXES]
    int64_t lead, other

# Which axes of a view a kernel loops over. SPARE has one cell, and stands for none.
cdef struct Order:
    int planes, rows, columns

ctypedef void (*MoveKernel)(const Move *) noexcept nogil


cdef extern void nest_loops(Loops *, const View *lead, const View *other) noexcept nogil
cdef extern void nest_in_rows(Loops *, const Kernels *, const View *) noexcept nogil
cdef extern void load_view(const Kernels *, const View *scratch, const View *array) noexcept nogil
cdef extern void store_view(const Kernels *, const View *array, const View *scratch) noexcept nogil
cdef extern void store_sums(
    const Kernels *, const View *array, const View *sums, bint adds, char *spare
) noexcept nogil
cdef extern double largest_in(const Kernels *, const View *view) noexcept nogil
cdef extern void clear_view(const View *view) noexcept nogil
cdef extern void copy_in_parallel(const View *target, const View *, const Call *) noexcept nogil


cdef inline Walk start_walk() noexcept nogil:
    cdef Walk walk
    memset(&walk, 0, sizeof(walk))
    return walk


cdef inline bint step_walk(Walk *walk, const Loops *loops, int outer_loops) noexcept nogil:
    """Moves to the first or next position of the outer loops. Returns False after the last."""
    cdef int axis
    if not walk.has_started:
        walk.has_started = True
        return True
    for axis in range(outer_loops - 1, -1, -1):
        if walk.at[axis] + 1 < loops.shape[axis]:
            walk.at[axis] += 1
            walk.lead += loops.lead[axis]
            walk.other += loops.other[axis]
            return True
        walk.lead -= walk.at[axis] * loops.lead[axis]
        walk.other -= walk.at[axis] * loops.other[axis]
        walk.at[axis] = 0
    return False


cdef inline void make_innermost(Loops *loops, int axis, int place) noexcept nogil:
    """Moves a loop inward to `place`. The others keep their order."""
    cdef int at
    for at in range(axis, place):
        loops.shape[at], loops.shape[at + 1] = loops.shape[at + 1], loops.shape[at]
        loops.lead[at], loops.lead[at + 1] = loops.lead[at + 1], loops.lead[at]
        loops.other[at], loops.other[at + 1] = loops.other[at + 1], loops.other[at]


cdef inline Tiling outer_boxes(const View *view, Order order) noexcept nogil:
    """Cuts a view into the boxes that such a kernel takes in one call."""
    cdef Tiling boxes = tiling_of(view, SAMPLE)
    boxes.step[order.planes] = view.shape[order.planes]
    boxes.step[order.rows] = view.shape[order.rows]
    boxes.step[order.columns] = view.shape[order.columns]
    return boxes


cdef inline MoveSide side_at(const View *view, const Box *box, Order o) noexcept nogil:
    cdef MoveSide side
    cdef int axis
    side.data = view.data
    for axis in range(AXES):
        side.data += box.start[axis] * view.strides[axis]
    side.strides[:] = [view.strides[o.planes], view.strides[o.rows], view.strides[o.columns]]
    return side


cdef inline Move inner_move(const Loops *loops, int lead_dtype, int other_dtype) noexcept nogil:
    """The three innermost loops, as a move to the lead view."""
    cdef Move move
    cdef int axis
    move.to.dtype, move.from_.dtype = lead_dtype, other_dtype
    for axis in range(3):
        move.shape[axis] = loops.shape[loops.count - 3 + axis]
        move.to.strides[axis] = loops.lead[loops.count - 3 + axis]
        move.from_.strides[axis] = loops.other[loops.count - 3 + axis]
    return move


cdef inline void run_moves(
    MoveKernel kernel, const Loops *loops, const View *target, const View *source
) noexcept nogil:
    cdef Move move = inner_move(loops, target.dtype, source.dtype)
    move.from_.partner = source.partner
    cdef Walk walk = start_walk()
    while step_walk(&walk, loops, loops.count - 3):
        move.to.data, move.from_.data = target.data + walk.lead, source.data + walk.other
        kernel(&move)
