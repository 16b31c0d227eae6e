from libc.stdint cimport int64_t, uint8_t

from pyx.base.call cimport Call
from pyx.base.planes cimport Planes
from pyx.base.view cimport AXES
from pyx.headers cimport Kernels
from pyx.pool.pool_windows cimport PoolAxis


cdef enum:
    INPUT  # the tensors
    OUTPUT
    INDICES

cdef struct Pool:
    Planes planes
    PoolAxis axes[AXES]
    bint has_batches_in_depth
    const Kernels *kernels


cdef extern int pool_box(const Call *, const void *pool, int64_t task, uint8_t[::1]) noexcept nogil
