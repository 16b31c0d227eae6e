from libc.stdint cimport int64_t

from pyx.base.view cimport AXES, View
from pyx.conv.correlation cimport Correlation
from pyx.headers cimport Kernels


# The source cells of a box of the result and a box of the filter, along each axis:
# origin + i * result_step + j * filter_step, for i < results and j < filters.
cdef struct Window:
    int64_t origin, results, result_step, filters, filter_step

cdef struct Windows:
    Window along[AXES]

# How a patch holds a window's cells along one axis.
cdef enum Packing:
    EVERY_CELL  # from the first to the last, cell_step apart
    RUN_PER_RESULT
    RUN_PER_FILTER

cdef struct PatchAxis:
    Packing packing
    int64_t cells, cell_step
    int64_t result_pitch, filter_pitch  # in the patch, in cells

cdef struct Patch:
    PatchAxis axes[AXES]
    View view  # its strides, without data
    int lane_axis  # that is cut into blocks of `lanes`, whose stride is in `view`
    int64_t lanes  # 0 if none is
    int64_t size

# Which cells of a thread's patch were last loaded. The others are zero if `bordered`.
cdef struct PatchState:
    bint used, bordered
    int64_t loaded[AXES][2]  # where they start, and how many they are


cdef extern Windows windows_of(const Correlation *) noexcept nogil
cdef extern PatchAxis plan_patch_axis(Window largest) noexcept nogil
cdef extern void shape_patch(
    Patch *, const Correlation *, const int64_t *block, const int64_t *chunk, int64_t *cells
) noexcept nogil
cdef extern bint lies_inside(const View *source, const Windows *) noexcept nogil
cdef extern int64_t keep_inside(View *, int axis, int64_t first, int64_t, int64_t) noexcept nogil
cdef extern View source_span(const View *source, const Windows *) noexcept nogil
cdef extern void load_in_blocks(
    const Kernels *, const View *scratch, const View *array, int lane_axis, int64_t lanes
) noexcept nogil
cdef extern void load_patch(
    const Kernels *, const Patch *, PatchState *, char *memory, const View *source, const Windows *
) noexcept nogil


cdef inline int64_t cells_used(const PatchAxis *axis, const Window *window) noexcept nogil:
    return (window.results - 1) * axis.result_pitch + (window.filters - 1) * axis.filter_pitch + 1
