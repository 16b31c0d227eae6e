from libc.stdint cimport int64_t

from pyx.base.view cimport AXES, View
from pyx.headers cimport Kernels, Move


# The fewest nested loops that walk two views of one shape, outermost first.
cdef struct Loops:
    int count
    int64_t shape[AXES]
    int64_t lead[AXES]
    int64_t other[AXES]

# A position in the outer loops of a Loops, as an offset into each view.
cdef struct Walk:
    int64_t at[AXES]
    int64_t lead, other


cdef extern void nest_loops(Loops *, const View *lead, const View *other) noexcept nogil
cdef extern void load_view(const Kernels *, const View *scratch, const View *array) noexcept nogil
cdef extern void store_view(const Kernels *, const View *array, const View *scratch) noexcept nogil
cdef extern void clear_view(const View *view) noexcept nogil
cdef extern void clear_in_parallel(const View *view, int threads) noexcept nogil


cdef inline Walk start_walk() noexcept nogil:
    cdef Walk walk
    cdef int axis
    for axis in range(AXES):
        walk.at[axis] = 0
    walk.lead = walk.other = 0
    return walk


cdef inline bint step_walk(Walk *walk, const Loops *loops, int outer_loops) noexcept nogil:
    """Moves on in the first outer_loops loops. False at their end."""
    cdef int axis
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
