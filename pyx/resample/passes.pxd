from pyx.base.boxes cimport Box
from pyx.base.view cimport Nesting, View
from pyx.resample.modes cimport Range
from pyx.resample.resampler cimport Resampler
from pyx.resample.tables cimport Table


# A block on its way through a thread's stages.
cdef struct Progress:
    View view  # where it is now, which at first is the source
    Nesting order
    Table *tables  # for Z, Y and X
    char *stages
    char *free  # the stage that does not hold it
    bint is_divided  # or needs no division


cdef inline Range range_of(const Box *box, int axis) noexcept nogil:
    return Range(box.start[axis], box.start[axis] + box.size[axis])


cdef inline Progress start_from(
    const Resampler *r, View view, int tensor, char *scratch
) noexcept nogil:
    cdef char *stages = scratch + r.reduction.state_bytes
    return Progress(view, r.nestings[tensor], <Table *>scratch, stages, stages, r.divisor == 1)


cdef extern void restage(const Resampler *, Progress *, const Nesting *) noexcept nogil
cdef extern void divide(const Resampler *, Progress *, const Box *outputs) noexcept nogil
cdef extern void resample_chunk(
    const Resampler *, Progress *, const Box *block, const Box *chunk, const View *result
) noexcept nogil
