from pyx.base.call cimport Call, Plan


cdef extern int plan_interpolate(const Call *, Plan *) noexcept nogil
cdef extern int plan_interpolate_weights(const Call *, Plan *) noexcept nogil
cdef extern int run_interpolate(const Call *, const Plan *) noexcept nogil
