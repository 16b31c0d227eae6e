from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.scatter.entries cimport Indexing


cdef enum:  # the variants of the rows
    CLOUDS
    TAKE
    TAKE_ALONG_AXIS

# The parameters of take's gradients. The axis is a plain integer in gradops.h.
cdef struct TakeParameters:
    size_t struct_size
    int64_t axis
    int64_t refuses_negatives  # as most of PyTorch's operators do; not in gradops.h

cdef extern int read_clouds(Indexing *, const Call *) noexcept nogil
