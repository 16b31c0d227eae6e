from pyx.base.call cimport Call, Plan


cdef extern int plan_group(const Call *, Plan *) noexcept nogil
cdef extern int run_group(const Call *, const Plan *) noexcept nogil
