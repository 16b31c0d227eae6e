# What gradops.jax gives XLA: the library's handler, and an order for each call.

from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memcpy, strcpy

from pyx.headers cimport gradops_private_xla_handler, gradops_private_xla_tally
from pyx.xla cimport COUNTERS, Order, Seen


def xla_handler():
    return PyCapsule_New(<void *>gradops_private_xla_handler, NULL, NULL)


def xla_tally():
    """Each counter's calls so far, and the seconds of them all."""
    calls = [gradops_private_xla_tally(at) for at in range(COUNTERS)]
    return calls, gradops_private_xla_tally(COUNTERS) / 1e9


def xla_order(Operation operation not None, tensors, int threads, int counter):
    """A tensor is None, or its dtype, shape, strides, buffer and offset. Strides count elements."""
    cdef Order order
    cdef Seen *seen
    memset(&order, 0, sizeof(order))  # every byte goes into the key of JAX's compilation cache
    strcpy(order.operator_name, operation.row.name)
    memcpy(&order.parameters, &operation.descriptor, operation.row.family.parameters_size)
    order.threads, order.counter, order.count = threads, counter, len(tensors)
    for at, tensor in enumerate(tensors):
        if tensor:
            seen = &order.tensors[at]
            dtype, shape, strides, seen.buffer, offset = tensor
            seen.dtype, seen.ndim = dtype_code(dtype), len(shape)
            seen.offset = offset * dtype.itemsize
            for axis in range(seen.ndim):
                seen.shape[axis], seen.strides[axis] = shape[axis], strides[axis]
    return (<char *>&order)[:sizeof(order)]
