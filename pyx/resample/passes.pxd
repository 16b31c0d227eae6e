from pyx.base.boxes cimport Box
from pyx.base.view cimport View
from pyx.resample.resampler cimport Nesting, Resampler


# A block on its way through a thread's stages.
cdef struct Progress:
    View view  # where it is now, which at first is the source
    Nesting order
    char *scratch
    char *free  # the stage that does not hold it


cdef extern void restage(const Resampler *, Progress *, const Nesting *) noexcept nogil
cdef extern void divide(const Resampler *, Progress *, const Box *outputs) noexcept nogil
cdef extern void resample_chunk(
    const Resampler *, Progress *, const Box *block, const Box *chunk, const View *target
) noexcept nogil
