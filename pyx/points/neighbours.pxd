from pyx.base.call cimport Call, Plan


cdef extern int plan_three_nn(const Call *, Plan *) noexcept nogil
cdef extern int run_three_nn(const Call *, const Plan *) noexcept nogil
