from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling
from pyx.base.call cimport Call
from pyx.base.indices cimport Cells
from pyx.base.planes cimport Planes


# A call's first three tensors are the planes that it reads, the indices, and the values.
cdef struct Gather:
    Planes planes
    Cells cells
    Tiling tiling
    int64_t tasks
    int threads
    bint streams  # through large planes that each have their own indices


cdef extern Gather plan_gather(const Planes *, int64_t count, int threads) noexcept nogil
cdef extern int run_gather(const Call *, const Gather *) noexcept nogil
