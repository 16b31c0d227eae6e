from libc.stdint cimport int64_t

from pyx.base.view cimport AXES, View
from pyx.conv.correlation cimport Correlation
from pyx.headers cimport Kernels


# How a patch holds the source's cells along one axis.
cdef enum Packing:
    EVERY_CELL  # from the first to the last, cell_step apart
    RUN_PER_RESULT  # for each i, the cells of all its j
    RUN_PER_FILTER  # for each j, the cells of all its i

cdef struct PatchAxis:
    Packing packing
    int64_t cells, cell_step
    int64_t result_pitch, filter_pitch  # the cells of the patch from one i or j to the next

cdef struct Patch:
    PatchAxis axes[AXES]
    View view  # its strides, without data
    int lane_axis  # is cut into blocks of `lanes`; its stride in `view` is between those blocks
    int64_t lanes  # 0 if no axis is cut
    int64_t size

# Which cells of a thread's patch were last loaded. If it is `bordered`, all others are zero.
cdef struct PatchState:
    bint used, bordered
    int64_t loaded[AXES][2]  # where they start, and how many they are


cdef extern PatchAxis plan_axis(const Correlation *, int, int64_t, int64_t) noexcept nogil
cdef extern void shape_patch(
    Patch *, const Correlation *, const int64_t *block, const int64_t *chunk, int64_t *cells
) noexcept nogil
cdef extern bint lies_inside(const Correlation *) noexcept nogil
cdef extern int64_t keep_inside(View *, int axis, int64_t first, int64_t, int64_t) noexcept nogil
cdef extern View source_span(const Correlation *) noexcept nogil
cdef extern void load_in_blocks(
    const Kernels *, const View *scratch, const View *array, int lane_axis, int64_t lanes
) noexcept nogil
cdef extern void load_patch(const Patch *, PatchState *, char *, const Correlation *) noexcept nogil


cdef inline int64_t cells_used(const Patch *patch, const Correlation *c, int axis) noexcept nogil:
    return 1 + (c.result.shape[axis] - 1) * patch.axes[axis].result_pitch + (
        (c.filter.shape[axis] - 1) * patch.axes[axis].filter_pitch
    )
