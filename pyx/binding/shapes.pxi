# The functions of gradops.h that are no operators: two give shapes, and one prepares a layer.
# Each takes its parameters from an Operation.

from pyx.headers cimport GRADOPS_PRIVATE_AUTO_AS_NAMED, GRADOPS_PRIVATE_DATA_CAREFUL

AUTO_AS_NAMED = GRADOPS_PRIVATE_AUTO_AS_NAMED
DATA_CAREFUL = GRADOPS_PRIVATE_DATA_CAREFUL


cdef tuple as_tuple(const int64_t *values, int count):
    return tuple([values[at] for at in range(count)])


def describe_conv(Operation conv, tuple input, int64_t out_channels, bint transposed=False):
    """The fields of gradops_conv_info."""
    cdef Slot slot
    cdef capi.gradops_conv_info info
    info.struct_size = sizeof(info)
    check((capi.gradops_conv_transpose_describe if transposed else capi.gradops_conv_describe)(
        &conv.descriptor.conv, describe(&slot, input), out_channels, &info
    ))
    cdef int ndim = slot.tensor.ndim, weight_ndim = conv.descriptor.conv.spatial_dims + 2
    return {
        "algorithm": info.algorithm,
        "output_shape": as_tuple(info.output_shape, ndim),
        "weight_shape": as_tuple(info.weight_shape, weight_ndim),
        "input_strides": as_tuple(info.input_strides, ndim),
        "output_strides": as_tuple(info.output_strides, ndim),
        "weight_strides": as_tuple(info.weight_strides, weight_ndim),
    }


def pooled_shape(Operation pool, tuple input):
    cdef Slot slot
    cdef int64_t shape[capi.GRADOPS_MAX_DIMS]
    check(capi.gradops_max_pool_shape(&pool.descriptor.pool, describe(&slot, input), shape))
    return as_tuple(shape, slot.tensor.ndim)


cdef class PreparedOperation(Operation):
    """The operator "conv_layer", which owns its layer."""

    def __dealloc__(self):
        capi.gradops_conv_layer_destroy(<capi.gradops_conv_layer *>self.descriptor.layer.layer)


def prepare_conv(Operation conv, tuple input, weight, bias, tuple clip):
    """Returns the operation that runs this convolution with these weights."""
    cdef Arguments arguments
    cdef Operation prepared = PreparedOperation("conv_layer", layer=0, serial=0)
    cdef capi.gradops_conv_layer *layer
    cdef double ends[2]
    cdef const double *bounds = NULL
    cdef gradops_status status
    if clip:
        ends, bounds = clip, &ends[0]
    try:
        describe_all(&arguments, (input, weight, bias))
        with nogil:
            status = capi.gradops_conv_layer_create(
                &conv.descriptor.conv, arguments.tensors[0], arguments.tensors[1],
                arguments.tensors[2], bounds, &layer,
            )
        check(status)
    finally:
        release_all(&arguments)
    memcpy(&prepared.descriptor.layer, layer, sizeof(prepared.descriptor.layer))
    return prepared
