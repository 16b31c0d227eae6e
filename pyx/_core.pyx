"""The binding: arrays become descriptors, and a status becomes an exception. It knows no operator.

A tensor argument is a NumPy array, None, or a (dtype, shape) pair where no data is read. To run
at given addresses, it also has its strides in elements.
"""

import math

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset

from gradops cimport capi
from gradops.capi cimport gradops_options, gradops_status, gradops_tensor
from pyx.api cimport Descriptor, find_operator
from pyx.base.call cimport MOST_TENSORS
from pyx.base.operator cimport KeptPlan, Operator
from pyx.headers cimport (
    GRADOPS_PRIVATE_DATA_CAREFUL, Request, gradops_private_adopt_openmp,
    gradops_private_force_method, gradops_private_method, gradops_private_prefer_large_pages,
    gradops_private_run, gradops_private_size, gradops_private_tuning,
)


cdef struct Slot:
    gradops_tensor tensor
    Py_buffer buffer
    int64_t shape[capi.GRADOPS_MAX_DIMS]
    int64_t strides[capi.GRADOPS_MAX_DIMS]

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
DATA_CAREFUL = GRADOPS_PRIVATE_DATA_CAREFUL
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


cdef tuple as_tuple(const int64_t *values, int count):
    return tuple([values[at] for at in range(count)])


cdef const Operator *row_of(str name) except NULL:
    cdef const Operator *row = find_operator(name.encode())
    if not row:
        raise ValueError(f"there is no operator {name}")
    return row


cdef class Operation:
    """An operator of gradops.h, with its parameters by name. It keeps its latest plan."""

    cdef const Operator *row
    cdef Descriptor descriptor
    cdef KeptPlan *kept
    cdef bint busy  # a thread is using the kept plan, so others make their own
    cdef capi.gradops_conv_layer *layer  # which it owns, if prepare_conv made it

    def __cinit__(self, str name, /, **parameters):
        self.row = row_of(name)
        fields = {"struct_size": self.row.parameters.size}
        for field, value in parameters.items():
            fields[field] = (*value, 0, 0)[:3] if type(value) is tuple else value
        if self.row.parameters.size:
            self.descriptor = dict.fromkeys([self.row.parameters.name.decode()], fields)
        self.kept = <KeptPlan *>PyMem_Malloc(sizeof(KeptPlan))
        if not self.kept:
            raise MemoryError
        self.kept.operator, self.kept.plan.summary.method = NULL, NULL

    def __dealloc__(self):
        PyMem_Free(self.kept)
        capi.gradops_conv_layer_destroy(self.layer)

    cdef Py_ssize_t call(
        self, tensors, gradops_options options, workspace, bint sizing, list addresses=None
    ) except -1:
        cdef const gradops_tensor *described[MOST_TENSORS]
        cdef Request request = Request(
            self.row.name, &self.descriptor, &described[0], len(tensors), &options
        )
        cdef Slot slots[MOST_TENSORS + 1]
        cdef Py_buffer *memory = &slots[MOST_TENSORS].buffer
        cdef gradops_status status
        cdef size_t size = 0
        cdef int at
        cdef KeptPlan *kept = NULL if self.busy else self.kept
        for at in range(MOST_TENSORS + 1):
            memset(&slots[at].buffer, 0, sizeof(Py_buffer))
        self.busy = True
        try:
            for at in range(min(request.count, <int>MOST_TENSORS)):  # the engine checks the count
                described[at] = describe(&slots[at], tensors[at])
                if addresses:
                    slots[at].tensor.data = <void *><uintptr_t>addresses[at]
            describe(&slots[MOST_TENSORS], workspace)
            with nogil:
                if sizing:
                    status = gradops_private_size(&request, kept, &size)
                else:
                    status = gradops_private_run(&request, kept, memory.buf, memory.len)
            check(status)
        finally:
            if kept:
                self.busy = False
            for at in range(MOST_TENSORS + 1):
                PyBuffer_Release(&slots[at].buffer)
        return size

    def run(
        self, tensors, int threads, bint accumulate=False, bint disposable=False, workspace=None
    ):
        """Takes the tensors in the order of gradops.h."""
        cdef gradops_options options = gradops_options(
            sizeof(options), threads, accumulate, disposable
        )
        self.call(tensors, options, workspace, False)

    def run_at(self, tensors, list addresses, int inputs, int threads, workspace):
        """For another library's tensors. Those after the inputs are new, and have no gaps."""
        for result, address in zip(tensors[inputs:], addresses[inputs:]):
            if result:
                gradops_private_prefer_large_pages(
                    <void *><uintptr_t>address, math.prod(result[1]) * result[0].itemsize
                )
        cdef gradops_options options = gradops_options(sizeof(options), threads, False, True)
        self.call(tensors, options, workspace, False, addresses)

    def workspace_size(self, tensors, int threads):
        cdef gradops_options options = gradops_options(sizeof(options), threads, False, False)
        return self.call(tensors, options, None, True)

    def describe_conv(self, tuple input, int64_t out_channels, bint transposed=False):
        """The fields of gradops_conv_info."""
        cdef Slot slot
        cdef capi.gradops_conv_info info
        info.struct_size = sizeof(info)
        check((capi.gradops_conv_transpose_describe if transposed else capi.gradops_conv_describe)(
            &self.descriptor.conv, describe(&slot, input), out_channels, &info
        ))
        cdef int ndim = slot.tensor.ndim, weight_ndim = self.descriptor.conv.spatial_dims + 2
        return {
            "algorithm": info.algorithm,
            "output_shape": as_tuple(info.output_shape, ndim),
            "weight_shape": as_tuple(info.weight_shape, weight_ndim),
            "input_strides": as_tuple(info.input_strides, ndim),
            "output_strides": as_tuple(info.output_strides, ndim),
            "weight_strides": as_tuple(info.weight_strides, weight_ndim),
        }

    def prepare_conv(self, tuple input, weight, bias, tuple clip):
        """The operation that runs this convolution with these weights."""
        cdef Operation prepared = Operation("conv_layer", layer=0)
        cdef const gradops_tensor *tensors[3]
        cdef Slot slots[3]
        cdef double ends[2]
        cdef const double *bounds = NULL
        cdef gradops_status status
        if clip:
            ends, bounds = clip, &ends[0]
        memset(slots, 0, sizeof(slots))
        try:
            for at, tensor in enumerate((input, weight, bias)):
                tensors[at] = describe(&slots[at], tensor)
            with nogil:
                status = capi.gradops_conv_layer_create(
                    &self.descriptor.conv, tensors[0], tensors[1], tensors[2], bounds,
                    &prepared.layer,
                )
            check(status)
        finally:
            for at in range(3):
                PyBuffer_Release(&slots[at].buffer)
        prepared.descriptor.prepared.layer = <uintptr_t>prepared.layer
        return prepared

    def pooled_shape(self, tuple input):
        cdef Slot slot
        cdef int64_t shape[capi.GRADOPS_MAX_DIMS]
        check(capi.gradops_max_pool_shape(&self.descriptor.pool, describe(&slot, input), shape))
        return as_tuple(shape, slot.tensor.ndim)

    @property
    def summary(self):
        """For tests and benchmarks: the method and the blocking of a convolution's kept plan."""
        return self.kept.plan.summary if self.kept.plan.summary.method else None


def tensor_names(str operator_name):
    cdef const Operator *row = row_of(operator_name)
    return [row.arguments[at].name.decode() for at in range(row.count)]


def methods():
    names = []
    while gradops_private_method(len(names)):
        names.append(gradops_private_method(len(names)).decode())
    return names


def force_method(name):
    """For tests and benchmarks: new plans use this method, or else fail. None ends that."""
    gradops_private_force_method(-1 if name is None else methods().index(name))


def swap_costs(costs=None):
    """For the benchmark that fits them: returns the planner's costs, and maybe replaces them."""
    old = <dict>gradops_private_tuning().cycles
    if costs is not None:
        gradops_private_tuning().cycles = costs
    return old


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


def address_of(array):
    """NumPy's own ways take microseconds."""
    cdef Slot slot
    cdef uintptr_t address = <uintptr_t>describe(&slot, array).data
    PyBuffer_Release(&slot.buffer)
    return address


def version():
    return capi.gradops_version().decode()


def isa():
    cdef const char *name = capi.gradops_isa()
    if not name:
        check(capi.GRADOPS_ERROR_VALUE)
    return name.decode()


def available_isas():
    names = []
    while capi.gradops_available_isa(len(names)):
        names.append(capi.gradops_available_isa(len(names)).decode())
    return tuple(names)


def max_threads():
    return capi.gradops_max_threads()


cpdef bint is_plain(value):
    """Whether it is made of tuples, ints and strings alone, so equal values mean the same."""
    if type(value) is not tuple:
        return type(value) is int or type(value) is str
    for entry in <tuple>value:
        if not is_plain(entry):
            return False
    return True


def signature(tuple arguments, tensor_type):
    """All that a plan depends on in another library's arguments, as a key. Python is too slow."""
    return tuple([
        tuple(value) if type(value) is list
        else (value.shape, value.stride(), value.dtype) if isinstance(value, tensor_type)
        else value
        for value in arguments
    ])


def adopt_openmp(const char *library):
    """From now on, uses the OpenMP runtime of a library that is loaded already."""
    with nogil:
        gradops_private_adopt_openmp(library)
