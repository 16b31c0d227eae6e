from pyx.base.call cimport Call, Plan


cdef extern int plan_pool_backward(const Call *, Plan *) noexcept nogil
cdef extern int plan_unpool(const Call *, Plan *) noexcept nogil
cdef extern int plan_unpool_backward(const Call *, Plan *) noexcept nogil
cdef extern int run_unpool(const Call *, const Plan *) noexcept nogil
cdef extern int run_unpool_backward(const Call *, const Plan *) noexcept nogil
