from pyx.base.call cimport Call, Plan


cdef extern int plan_pool_backward(const Call *, Plan *) noexcept nogil
cdef extern int run_pool_backward(const Call *, const Plan *) noexcept nogil
