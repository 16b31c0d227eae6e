from libc.stdint cimport int64_t

from pyx.headers cimport Kernels


cdef enum:
    TOP_LEVELS = 4  # which leave as many sequences as the widest vector has lanes
    SHORTEST = 2 << 2 * TOP_LEVELS  # reals
    MOST_STAGES = 12

# One or two levels of splitting.
cdef struct Stage:
    int level, levels
    int64_t blocks, roots_at

cdef struct Fourier:
    const Kernels *kernels
    int64_t size, roots_size  # in bytes, of a sequence and of the table of roots
    int stages
    Stage stage[MOST_STAGES]


cdef extern Fourier plan_fourier(const Kernels *, int64_t length) noexcept nogil
cdef extern void list_roots(const Fourier *, char *roots) noexcept nogil
cdef extern void to_spectrum(
    const Fourier *, const char *roots, char *cells, char *spectrum
) noexcept nogil
cdef extern void from_spectrum(
    const Fourier *, const char *roots, char *cells, char *spectrum
) noexcept nogil
