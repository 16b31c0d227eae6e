from pyx.base.call cimport Call, Plan


cdef extern int plan_pool(const Call *, Plan *) noexcept nogil
cdef extern int run_pool(const Call *, const Plan *) noexcept nogil
