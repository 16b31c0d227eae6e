from pyx.base.call cimport Call, Summary
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Fallback, Layout, Method
from pyx.conv.methods.table cimport MethodSet


# How a correlation is to be summed.
cdef struct Schedule:
    const Method *method  # NULL if there is nothing to sum
    Layout layout
    Fallback fallback
    double cycles, workspace_bytes


cdef extern Correlation trimmed_real(const Correlation *) noexcept nogil
cdef extern double estimate(const Method *, const Correlation *, double room) noexcept nogil
cdef extern double room_of(const Correlation *) noexcept nogil
cdef extern MethodSet choose_algorithm(const Correlation *, MethodSet) noexcept nogil
cdef extern void make_schedule(
    Schedule *, const Correlation *, MethodSet, const Call *
) noexcept nogil
cdef extern void summarize(Summary *, const Schedule *) noexcept nogil
cdef extern void correlate(const Schedule *, const Correlation *, const Call *) noexcept nogil
