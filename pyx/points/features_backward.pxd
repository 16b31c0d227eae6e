from pyx.base.call cimport Call, Plan


cdef extern int plan_interpolate_backward(const Call *, Plan *) noexcept nogil
cdef extern int plan_group_backward(const Call *, Plan *) noexcept nogil
cdef extern int run_features_backward(const Call *, const Plan *) noexcept nogil
