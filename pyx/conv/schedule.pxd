from pyx.base.kernels cimport Kernels
from pyx.conv.correlation cimport Correlation


# An operator goes through its correlations twice: to learn the largest workspace, then to run.
cdef struct Schedule:
    const Kernels *kernels
    int threads
    bint reusable  # the workspace is the caller's, and must do for other strides and fewer threads
    bint running
    double workspace_size
    char *workspace


cdef extern int choose_algorithm(
    const Kernels *kernels, const Correlation *whole, int *algorithm
) noexcept nogil
cdef extern void correlate(
    Schedule *schedule, const Correlation *whole, int algorithm, bint conjugate_source,
    bint conjugate_filter,
) noexcept nogil
