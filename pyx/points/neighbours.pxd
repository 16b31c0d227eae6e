from pyx.base.call cimport Call, Plan


cdef extern int plan_three_nn(const Call *, Plan *) noexcept nogil
cdef extern int plan_knn(const Call *, Plan *) noexcept nogil
cdef extern int plan_ball_query(const Call *, Plan *) noexcept nogil
cdef extern int run_search(const Call *, const Plan *) noexcept nogil
