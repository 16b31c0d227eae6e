from pyx.base.tensor cimport Tensor


cdef extern int check_overlap(const Tensor *, const Tensor *others, int count) noexcept nogil
