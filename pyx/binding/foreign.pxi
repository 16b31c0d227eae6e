# Reads the arrays of other libraries.

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef struct DLTensor:
    char *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void *manager
    void *deleter
    uint64_t flags
    DLTensor tensor


def read_dlpack(capsule):
    """The fields of an unused DLPack capsule. Those that it does not have are None."""
    cdef DLManagedTensorVersioned *versioned = NULL
    cdef DLTensor *tensor
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <DLManagedTensorVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        tensor = &versioned.tensor
    else:
        tensor = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
    return {
        "address": <uintptr_t>tensor.data + tensor.byte_offset if tensor.data else None,
        "device_type": tensor.device_type,
        "dtype": (tensor.code, tensor.bits, tensor.lanes),
        "shape": as_tuple(tensor.shape, tensor.ndim),
        "strides": as_tuple(tensor.strides, tensor.ndim) if tensor.strides else None,
        "flags": versioned.flags if versioned else None,
    }


def signature(tuple arguments, tensor_type):
    """All that a plan depends on in another library's arguments, as a key. Python is too slow."""
    return tuple([
        tuple(value) if type(value) is list
        else (value.shape, value.stride(), value.dtype) if isinstance(value, tensor_type)
        else value
        for value in arguments
    ])
