from pyx.base.call cimport Call, Plan


cdef extern int plan_sampling(const Call *, Plan *) noexcept nogil
cdef extern int plan_sampling_from(const Call *, Plan *) noexcept nogil
cdef extern int run_sampling(const Call *, const Plan *) noexcept nogil
