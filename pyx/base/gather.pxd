from pyx.base.call cimport Call
from pyx.base.planes cimport Planes


# The operands are the planes that it reads, the indices, and the values.
cdef extern void plan_gather(Planes *, int threads) noexcept nogil
cdef extern int run_gather(const Call *, const Planes *) noexcept nogil
