from libc.stdint cimport int64_t

from pyx.base.kernels cimport Kernels
from pyx.base.view cimport View


# The source cells of a box of the result and a box of the filter, along each axis:
# origin + i * result_step + j * filter_step, for i < results and j < filters.
cdef struct Window:
    int64_t origin, results, result_step, filters, filter_step

# How a patch holds a window's cells along one axis.
cdef enum Layout:
    SPAN  # every cell from the first to the last, cell_step apart
    RUN_PER_RESULT
    RUN_PER_FILTER

cdef struct PatchAxis:
    Layout layout
    int64_t cells, cell_step
    int64_t result_pitch, filter_pitch  # in the patch, in cells

cdef struct Patch:
    PatchAxis axes[3]
    View view  # its strides, without data
    int lane_axis  # that is cut into blocks of `lanes`, whose stride is in `view`
    int64_t lanes  # 0 if none is
    int64_t size

# Which cells of a thread's patch were last loaded. The others are zero if `bordered`.
cdef struct PatchState:
    bint used, bordered
    int64_t loaded[6]


cdef extern PatchAxis plan_patch_axis(Window largest) noexcept nogil
cdef extern bint lies_inside(const View *source, const Window *windows) noexcept nogil
cdef extern int64_t keep_inside(
    View *source, int axis, int64_t first, int64_t count, int64_t step
) noexcept nogil
cdef extern View source_span(const View *source, const Window *windows) noexcept nogil
cdef extern void load_in_blocks(
    const Kernels *kernels, const View *scratch, const View *array, int lane_axis, int64_t lanes
) noexcept nogil
cdef extern void load_patch(
    const Kernels *kernels, const Patch *patch, PatchState *state, char *memory,
    const View *source, const Window *windows,
) noexcept nogil


cdef inline int64_t cells_used(const PatchAxis *axis, const Window *window) noexcept nogil:
    return (window.results - 1) * axis.result_pitch + (window.filters - 1) * axis.filter_pitch + 1
