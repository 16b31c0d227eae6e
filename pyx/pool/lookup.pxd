# What the operators that follow pooling indices share: a pooled tensor, its indices, and an
# unpooled tensor whose cells they name.

from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.base.planes cimport Planes
from pyx.base.view cimport View


cdef struct LookupParameters:
    size_t struct_size
    int64_t spatial_dims, duplicates

# The views of a batch, and the tensors of a call that scatters. A gather has them in reverse.
cdef enum:
    POOLED
    INDEX
    UNPOOLED

cdef struct Lookup:
    Planes planes
    int pooled, unpooled  # which of the call's tensors they are
    int64_t cells  # in an unpooled plane
    int threads


cdef extern int read_lookup(Lookup *, const Call *, bint gathers) noexcept nogil
cdef extern void take_batch(View *views, const Call *, const Lookup *, int64_t batch) noexcept nogil
