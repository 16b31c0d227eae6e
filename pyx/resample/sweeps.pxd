from pyx.base.call cimport Call
from pyx.resample.resampler cimport Resampler


cdef extern void plan_sweeps(Resampler *, Call *) noexcept nogil
cdef extern void run_sweeps(const Resampler *, Call *) noexcept nogil
