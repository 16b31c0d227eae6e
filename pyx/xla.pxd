from libc.stdint cimport int64_t

from pyx.api cimport Descriptor


cdef enum:
    ORDER_TENSORS = 4
    ORDER_AXES = 5
    COUNTERS = 4  # of calls; after them come the nanoseconds of all the calls

# How an operator sees one of XLA's buffers. An absent tensor has the dtype 0.
cdef struct Seen:
    int64_t buffer  # its place among the operands and then the results
    int64_t offset  # in bytes
    int64_t dtype, ndim
    int64_t shape[ORDER_AXES]
    int64_t strides[ORDER_AXES]

# One call. It holds no pointer, so that a compiled program can take it to another process.
cdef struct Order:
    char operator_name[64]
    Descriptor parameters
    int64_t threads, counter, count
    Seen tensors[ORDER_TENSORS]
