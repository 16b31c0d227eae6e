from pyx.resample.resampler cimport Resampler


cdef extern double lay_out_blocks(Resampler *, int threads) noexcept nogil
