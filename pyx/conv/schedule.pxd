from pyx.base.call cimport Call, Summary
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Layout, Method


cdef enum:
    AUTO_WITHOUT_FFT = -1  # can be asked for like a gradops_algorithm

# How a correlation is to be summed.
cdef struct Schedule:
    const Method *method  # NULL if there is nothing to sum
    Layout layout, fallback
    int threads
    double cycles, workspace_bytes


cdef extern int choose_algorithm(const Correlation *, int algorithm) noexcept nogil
cdef extern void make_schedule(
    Schedule *, const Correlation *, int algorithm, const Method *forced, const Call *
) noexcept nogil
cdef extern Summary summary_of(const Schedule *) noexcept nogil
cdef extern void correlate(const Schedule *, const Correlation *, const Call *) noexcept nogil
