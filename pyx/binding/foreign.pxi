# Reads the arrays of other libraries.

from cpython.object cimport PyObject_TypeCheck, PyTypeObject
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


def signature(arguments, tensor_type):
    """All that a plan depends on in another library's arguments, as a key. Python is too slow."""
    cdef PyTypeObject *tensor = <PyTypeObject *>tensor_type
    return tuple([
        signature(value, tensor_type) if type(value) is list
        else (value.shape, value.stride(), value.dtype) if PyObject_TypeCheck(value, tensor)
        else value
        for value in arguments
    ])


cdef class Launch:
    """An operation on PyTorch's tensors of fixed layouts, which are read only once.

    The tensors after the inputs are new, and have no gaps. Without any, it adds to the last input.
    """

    cdef Operation operation
    cdef Arguments layouts
    cdef int count, inputs
    cdef gradops_options options

    def __cinit__(self, Operation operation not None, layouts, int inputs, int threads):
        describe_all(&self.layouts, layouts)
        self.operation, self.count, self.inputs = operation, len(layouts), inputs
        cdef bint adds = inputs == self.count
        self.options = gradops_options(sizeof(gradops_options), threads, adds, not adds)

    def run(self, list tensors, workspace):
        """Returns False, and does nothing, if an input is misaligned or its storage is freed."""
        cdef gradops_tensor placed[MOST_TENSORS]
        cdef const gradops_tensor *given[MOST_TENSORS]
        cdef uintptr_t address, size
        cdef int at, axis
        for at in range(min(self.count, <int>MOST_TENSORS)):
            given[at] = NULL
            if not self.layouts.tensors[at]:
                continue
            placed[at], given[at] = self.layouts.tensors[at][0], &placed[at]
            address, size = tensors[at].data_ptr(), placed[at].dtype % 256 // 8
            placed[at].data = <void *>address
            if at >= self.inputs:
                for axis in range(placed[at].ndim):
                    size *= placed[at].shape[axis]
                gradops_private_prefer_large_pages(placed[at].data, size)
            elif address % size or address == size * <uintptr_t>tensors[at].storage_offset():
                return False
        cdef Slot memory
        memset(&memory.buffer, 0, sizeof(Py_buffer))
        describe(&memory, workspace)
        try:
            self.operation.send(&given[0], self.count, self.options, &memory.buffer, True)
        finally:
            PyBuffer_Release(&memory.buffer)
        return True
