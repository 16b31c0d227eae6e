from pyx.base.call cimport Call, Plan


cdef extern int plan_pad(const Call *, Plan *) noexcept nogil
cdef extern int plan_pad_backward(const Call *, Plan *) noexcept nogil
cdef extern int plan_replication(const Call *, Plan *) noexcept nogil
cdef extern int plan_replication_backward(const Call *, Plan *) noexcept nogil
cdef extern int run_pad(const Call *, const Plan *) noexcept nogil
