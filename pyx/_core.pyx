"""The binding: arrays become descriptors, and a status becomes an exception.

A tensor argument is a NumPy array, None, or a (dtype, shape) pair where no data is read.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memset

from gradops cimport capi
from gradops.capi cimport gradops_status, gradops_tensor


cdef extern void gradops_private_adopt_openmp(const char *library) noexcept nogil

cpdef enum Operator:
    CONV
    CONV_BACKWARD_WEIGHTS
    CONV_BACKWARD_INPUT
    CONV_BACKWARD_BIAS
    REPLICATION_PAD
    REPLICATION_PAD_BACKWARD
    MAX_POOL
    MAX_POOL_BACKWARD
    MAX_UNPOOL
    MAX_UNPOOL_BACKWARD
    THREE_NN
    THREE_INTERPOLATE
    THREE_INTERPOLATE_BACKWARD
    THREE_INTERPOLATE_BACKWARD_WEIGHT

cdef enum:
    MOST_TENSORS = 4

cdef struct Slot:
    gradops_tensor tensor
    Py_buffer buffer
    int64_t shape[capi.GRADOPS_MAX_DIMS]

cdef struct Arguments:
    capi.gradops_conv_desc conv
    capi.gradops_pad_desc pad
    capi.gradops_pool_desc pool
    int32_t spatial_dims, duplicates
    capi.gradops_options options
    const gradops_tensor *tensors[MOST_TENSORS]

# The start of DLPack's DLTensor.
cdef struct DLTensor:
    void *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes


class OverlapError(ValueError):
    """An output shares memory with itself or another argument. Nothing was written."""


cdef dict ERRORS = {
    capi.GRADOPS_ERROR_VALUE: ValueError,
    capi.GRADOPS_ERROR_TYPE: TypeError,
    capi.GRADOPS_ERROR_INDEX: IndexError,
    capi.GRADOPS_ERROR_MEMORY: MemoryError,
    capi.GRADOPS_ERROR_OVERLAP: OverlapError,
}
cdef dict DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # V is bfloat16
cdef dict dtype_codes = {}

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
        dtype, shape = argument
        for axis in range(min(len(shape), <Py_ssize_t>capi.GRADOPS_MAX_DIMS)):
            slot.shape[axis] = shape[axis]
        slot.tensor = capi.gradops_make_tensor(
            NULL, dtype_code(dtype), len(shape), slot.shape, NULL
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


cdef int fill_axes(int64_t *target, tuple values) except -1:
    cdef Py_ssize_t axis
    for axis in range(min(len(values), 3)):
        target[axis] = values[axis]
    return 0


cdef int fill_desc(Arguments *a, int operator, desc) except -1:
    if operator <= CONV_BACKWARD_BIAS:
        kernel, stride, dilation, low, high, same, groups, channels_last, algorithm, per_sample = (
            desc
        )
        a.conv = capi.gradops_make_conv_desc(len(kernel))
        a.conv.same_padding, a.conv.groups, a.conv.channels_last = same, groups, channels_last
        a.conv.algorithm, a.conv.per_sample = algorithm, per_sample
        fill_axes(a.conv.kernel, kernel)
        fill_axes(a.conv.stride, stride)
        fill_axes(a.conv.dilation, dilation)
        fill_axes(a.conv.pad_low, low)
        fill_axes(a.conv.pad_high, high)
    elif operator <= REPLICATION_PAD_BACKWARD:
        low, high = desc
        a.pad.struct_size, a.pad.spatial_dims = sizeof(a.pad), len(low)
        fill_axes(a.pad.low, low)
        fill_axes(a.pad.high, high)
    elif operator == MAX_POOL:
        kernel, stride, dilation, padding, ceil_mode = desc
        a.pool.struct_size, a.pool.spatial_dims, a.pool.ceil_mode = (
            sizeof(a.pool), len(kernel), ceil_mode
        )
        fill_axes(a.pool.kernel, kernel)
        fill_axes(a.pool.stride, stride)
        fill_axes(a.pool.dilation, dilation)
        fill_axes(a.pool.padding, padding)
    elif operator <= MAX_UNPOOL_BACKWARD:
        a.spatial_dims, a.duplicates = desc
    return 0


cdef gradops_status dispatch(
    int operator, const Arguments *a, void *memory, size_t size
) noexcept nogil:
    cdef const gradops_tensor **t = <const gradops_tensor **>a.tensors
    cdef const capi.gradops_options *o = &a.options
    if operator == CONV:
        return capi.gradops_conv(&a.conv, t[0], t[1], t[2], t[3], o, memory, size)
    if operator == CONV_BACKWARD_WEIGHTS:
        return capi.gradops_conv_backward_weights(&a.conv, t[0], t[1], t[2], t[3], o, memory, size)
    if operator == CONV_BACKWARD_INPUT:
        return capi.gradops_conv_backward_input(&a.conv, t[0], t[1], t[2], o, memory, size)
    if operator == CONV_BACKWARD_BIAS:
        return capi.gradops_conv_backward_bias(&a.conv, t[0], t[1], o, memory, size)
    if operator == REPLICATION_PAD:
        return capi.gradops_replication_pad(&a.pad, t[0], t[1], o, memory, size)
    if operator == REPLICATION_PAD_BACKWARD:
        return capi.gradops_replication_pad_backward(&a.pad, t[0], t[1], o, memory, size)
    if operator == MAX_POOL:
        return capi.gradops_max_pool(&a.pool, t[0], t[1], t[2], o, memory, size)
    if operator == MAX_POOL_BACKWARD:
        return capi.gradops_max_pool_backward(a.spatial_dims, t[0], t[1], t[2], o, memory, size)
    if operator == MAX_UNPOOL:
        return capi.gradops_max_unpool(a.spatial_dims, t[0], t[1], t[2], o, memory, size)
    if operator == MAX_UNPOOL_BACKWARD:
        return capi.gradops_max_unpool_backward(
            a.spatial_dims, a.duplicates, t[0], t[1], t[2], o, memory, size
        )
    if operator == THREE_NN:
        return capi.gradops_three_nn(t[0], t[1], t[2], t[3], o, memory, size)
    if operator == THREE_INTERPOLATE:
        return capi.gradops_three_interpolate(t[0], t[1], t[2], t[3], o, memory, size)
    if operator == THREE_INTERPOLATE_BACKWARD:
        return capi.gradops_three_interpolate_backward(t[0], t[1], t[2], t[3], o, memory, size)
    return capi.gradops_three_interpolate_backward_weight(t[0], t[1], t[2], t[3], o, memory, size)


cdef gradops_status size_workspace(int operator, const Arguments *a, size_t *size) noexcept nogil:
    cdef const gradops_tensor **t = <const gradops_tensor **>a.tensors
    cdef const capi.gradops_options *o = &a.options
    if operator == CONV:
        return capi.gradops_conv_workspace_size(&a.conv, t[0], t[1], t[2], t[3], o, size)
    if operator == CONV_BACKWARD_WEIGHTS:
        return capi.gradops_conv_backward_weights_workspace_size(
            &a.conv, t[0], t[1], t[2], t[3], o, size
        )
    return capi.gradops_conv_backward_input_workspace_size(&a.conv, t[0], t[1], t[2], o, size)


cdef Py_ssize_t call(
    int operator, desc, tensors, capi.gradops_options options, workspace, bint sizing
) except -1:
    cdef Arguments arguments
    cdef Slot slots[MOST_TENSORS + 1]
    cdef Py_buffer *memory = &slots[MOST_TENSORS].buffer
    cdef gradops_status status
    cdef size_t size = 0
    cdef int at
    memset(&arguments, 0, sizeof(arguments))
    for at in range(MOST_TENSORS + 1):
        memset(&slots[at].buffer, 0, sizeof(Py_buffer))
    arguments.options = options
    fill_desc(&arguments, operator, desc)
    try:
        for at in range(min(len(tensors), <Py_ssize_t>MOST_TENSORS)):
            arguments.tensors[at] = describe(&slots[at], tensors[at])
        describe(&slots[MOST_TENSORS], workspace)
        with nogil:
            if sizing:
                status = size_workspace(operator, &arguments, &size)
            else:
                status = dispatch(operator, &arguments, memory.buf, memory.len)
        check(status)
    finally:
        for at in range(MOST_TENSORS + 1):
            PyBuffer_Release(&slots[at].buffer)
    return size


def run(int operator, desc, tensors, int threads, bint accumulate, bint disposable, workspace):
    """Runs an operator on its tensors, in the order of gradops.h."""
    cdef capi.gradops_options options = capi.gradops_options(
        sizeof(options), threads, accumulate, disposable
    )
    call(operator, desc, tensors, options, workspace, False)


def conv_workspace_size(int operator, desc, tensors, int threads):
    cdef capi.gradops_options options = capi.gradops_options(sizeof(options), threads, False, False)
    return call(operator, desc, tensors, options, None, True)


cdef tuple as_tuple(const int64_t *values, int count):
    return tuple([values[at] for at in range(count)])


def conv_describe(desc, tuple input, int64_t out_channels, bint with_strides):
    """The algorithm, the output's and weight's shapes, and maybe the three fastest strides."""
    cdef Arguments arguments
    cdef Slot slot
    cdef capi.gradops_conv_info info
    info.struct_size = sizeof(info)
    fill_desc(&arguments, CONV, desc)
    check(capi.gradops_conv_describe(&arguments.conv, describe(&slot, input), out_channels, &info))
    cdef int ndim = slot.tensor.ndim, weight_ndim = arguments.conv.spatial_dims + 2
    return info.algorithm, as_tuple(info.output_shape, ndim), as_tuple(
        info.weight_shape, weight_ndim
    ), (
        as_tuple(info.input_strides, ndim), as_tuple(info.output_strides, ndim),
        as_tuple(info.weight_strides, weight_ndim),
    ) if with_strides else ()


def max_pool_shape(desc, tuple input):
    cdef Arguments arguments
    cdef Slot slot
    cdef int64_t shape[capi.GRADOPS_MAX_DIMS]
    fill_desc(&arguments, MAX_POOL, desc)
    check(capi.gradops_max_pool_shape(&arguments.pool, describe(&slot, input), shape))
    return as_tuple(shape, slot.tensor.ndim)


def retype_bfloat16(capsule):
    """Makes an unused DLPack capsule of bfloat16 say uint16, which NumPy takes. Else False."""
    if not PyCapsule_IsValid(capsule, "dltensor"):
        return False
    cdef DLTensor *tensor = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
    if tensor.code * 256 + tensor.bits != capi.GRADOPS_BFLOAT16:
        return False
    tensor.code = DLPACK_CODES["u"]
    return True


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


def adopt_openmp(const char *library):
    """From now on, uses the OpenMP runtime of a library that is loaded already."""
    with nogil:
        gradops_private_adopt_openmp(library)
