"""The binding: arrays become descriptors, and a status becomes an exception. It knows no operator.

A tensor argument is a NumPy array, None, or a (dtype, shape) pair where no data is read. For a
Launch, it also has its strides in elements.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset

from gradops cimport capi
from gradops.capi cimport gradops_options, gradops_status, gradops_tensor
from pyx.api cimport Descriptor, find_operator
from pyx.base.call cimport MOST_TENSORS, Summary
from pyx.base.operator cimport Operator
from pyx.headers cimport Request, gradops_private_call, gradops_private_prefer_large_pages


cdef struct Slot:
    gradops_tensor tensor
    Py_buffer buffer
    int64_t shape[capi.GRADOPS_MAX_DIMS]
    int64_t strides[capi.GRADOPS_MAX_DIMS]

cdef struct Arguments:
    const gradops_tensor *tensors[MOST_TENSORS]
    Slot slots[MOST_TENSORS + 1]  # the last is the workspace's


class OverlapError(ValueError):
    """An output shares memory with itself or another argument. Nothing was written."""


cdef dict ERRORS = {
    capi.GRADOPS_ERROR_VALUE: ValueError,
    capi.GRADOPS_ERROR_TYPE: TypeError,
    capi.GRADOPS_ERROR_INDEX: IndexError,
    capi.GRADOPS_ERROR_MEMORY: MemoryError,
    capi.GRADOPS_ERROR_OVERLAP: OverlapError,
}
cdef dict dtype_codes = {}

DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # by kind; V is bfloat16
WORKSPACE_ALIGNMENT = capi.GRADOPS_WORKSPACE_ALIGNMENT


cdef int check(gradops_status status) except -1:
    if status:
        raise ERRORS[status](capi.gradops_last_error().decode(errors="replace"))
    return 0


cdef int dtype_code(dtype) except -1:
    code = dtype_codes.get(dtype)
    if code is None:
        code = dtype_codes[dtype] = DLPACK_CODES[dtype.kind] * 256 + dtype.itemsize * 8
    return code


cdef const gradops_tensor *describe(Slot *slot, argument) except? NULL:
    """If it took a buffer, slot.buffer.obj is set, and the caller releases it."""
    cdef Py_ssize_t axis
    if argument is None:
        return NULL
    if type(argument) is tuple:
        shape, strides = argument[1], argument[2] if len(argument) > 2 else None
        for axis in range(min(len(shape), <Py_ssize_t>capi.GRADOPS_MAX_DIMS)):
            slot.shape[axis] = shape[axis]
            slot.strides[axis] = strides[axis] if strides else 0
        slot.tensor = capi.gradops_make_tensor(
            NULL, dtype_code(argument[0]), len(shape), slot.shape, &slot.strides[0]
        )
        return &slot.tensor
    cdef int code = dtype_code(argument.dtype)
    PyObject_GetBuffer(argument, &slot.buffer, PyBUF_STRIDES)  # no format: bfloat16 has none
    slot.tensor = capi.gradops_make_tensor(
        slot.buffer.buf, code, slot.buffer.ndim, <int64_t *>slot.buffer.shape,
        <int64_t *>slot.buffer.strides
    )
    slot.tensor.strides_in_bytes = True
    return &slot.tensor


cdef int describe_all(Arguments *arguments, tensors) except -1:
    """Call release_all afterwards, even if this raises."""
    cdef int at
    for at in range(MOST_TENSORS + 1):
        memset(&arguments.slots[at].buffer, 0, sizeof(Py_buffer))
    for at in range(min(<int>len(tensors), <int>MOST_TENSORS)):  # the engine checks their number
        arguments.tensors[at] = describe(&arguments.slots[at], tensors[at])
    return 0


cdef void release_all(Arguments *arguments) noexcept:
    cdef int at
    for at in range(MOST_TENSORS + 1):
        PyBuffer_Release(&arguments.slots[at].buffer)


cdef const Operator *row_of(str name) except NULL:
    cdef const Operator *row = find_operator(name.encode())
    if not row:
        raise ValueError(f"there is no operator {name}")
    return row


cdef class Operation:
    """An operator of gradops.h, with its parameters by name."""

    cdef const Operator *row
    cdef Descriptor descriptor
    cdef Summary latest

    def __cinit__(self, str name, /, **parameters):
        self.row = row_of(name)
        fields = {"struct_size": self.row.family.parameters_size}
        for field, value in parameters.items():
            fields[field] = (*value, 0, 0)[:3] if type(value) is tuple else value
        if self.row.family.parameters_size:
            self.descriptor = dict.fromkeys([self.row.family.parameters.decode()], fields)

    cdef Py_ssize_t send(
        self, const gradops_tensor **tensors, int count, gradops_options options,
        const Py_buffer *workspace, bint runs,
    ) except -1:
        cdef size_t size = workspace.len
        cdef Request request = Request(
            self.row.name, &self.descriptor, tensors, count, &options, runs, workspace.buf, &size
        )
        cdef gradops_status status
        with nogil:
            status = gradops_private_call(&request, &self.latest)
        check(status)
        return size

    cdef Py_ssize_t call(self, tensors, gradops_options options, workspace, bint runs) except -1:
        cdef Arguments arguments
        cdef Slot *memory = &arguments.slots[MOST_TENSORS]
        try:
            describe_all(&arguments, tensors)
            describe(memory, workspace)
            return self.send(&arguments.tensors[0], len(tensors), options, &memory.buffer, runs)
        finally:
            release_all(&arguments)

    def run(
        self, tensors, int threads, bint accumulate=False, bint disposable=False, workspace=None
    ):
        """Takes the tensors in the order of gradops.h."""
        cdef gradops_options options = gradops_options(
            sizeof(options), threads, accumulate, disposable
        )
        self.call(tensors, options, workspace, True)

    def workspace_size(self, tensors, int threads):
        cdef gradops_options options = gradops_options(sizeof(options), threads, False, False)
        return self.call(tensors, options, None, False)

    @property
    def summary(self):
        """For tests and benchmarks: the method and the blocking of a convolution's latest plan."""
        return self.latest if self.latest.method else None


def address_of(array):
    """NumPy's own ways take microseconds."""
    cdef Slot slot
    cdef uintptr_t address = <uintptr_t>describe(&slot, array).data
    PyBuffer_Release(&slot.buffer)
    return address


cpdef bint is_plain(value):
    """Whether it is made of tuples, ints and strings alone, so equal values mean the same."""
    if type(value) is not tuple:
        return type(value) is int or type(value) is str
    for entry in <tuple>value:
        if not is_plain(entry):
            return False
    return True


include "binding/shapes.pxi"
include "binding/foreign.pxi"
include "binding/library.pxi"
include "binding/xla.pxi"
