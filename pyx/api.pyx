# The entry points of gradops.h. Both phases of an operator are one function of the engine.

from libc.stdint cimport int32_t, int64_t

cimport pyx.base.numbers
from gradops.capi cimport (
    GRADOPS_VERSION, gradops_conv_desc, gradops_conv_info, gradops_options, gradops_pad_desc,
    gradops_pool_desc, gradops_status, gradops_tensor,
)
from pyx.base.call cimport Call, begin_run, begin_sizing, end_call
from pyx.conv.operators cimport (
    conv, conv_backward_bias, conv_backward_input, conv_backward_weights, conv_describe,
)
from pyx.planes.pad cimport replication_pad, replication_pad_backward
from pyx.planes.pool cimport max_pool, max_pool_shape
from pyx.planes.pool_backward cimport max_pool_backward
from pyx.planes.unpool cimport max_unpool, max_unpool_backward
from pyx.points.interpolate cimport three_interpolate, three_interpolate_backward_weight
from pyx.points.interpolate_backward cimport three_interpolate_backward
from pyx.points.neighbours cimport three_nn


ctypedef public const gradops_tensor *Tensor
ctypedef public const gradops_options *Options


cdef public const char *gradops_version() noexcept nogil:
    return GRADOPS_VERSION


cdef public gradops_status gradops_conv_describe(
    const gradops_conv_desc *desc, Tensor input, int64_t out_channels, gradops_conv_info *info
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, NULL, NULL, 0) or conv_describe(
        &call, desc, input, out_channels, info
    ))


cdef public gradops_status gradops_conv_backward_weights_workspace_size(
    const gradops_conv_desc *desc, Tensor grad_output, Tensor input, Tensor grad_weight,
    Tensor grad_bias, Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or conv_backward_weights(
        &call, desc, grad_output, input, grad_weight, grad_bias
    ))


cdef public gradops_status gradops_conv_backward_weights(
    const gradops_conv_desc *desc, Tensor grad_output, Tensor input, Tensor grad_weight,
    Tensor grad_bias, Options options, void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or conv_backward_weights(
        &call, desc, grad_output, input, grad_weight, grad_bias
    ))


cdef public gradops_status gradops_conv_workspace_size(
    const gradops_conv_desc *desc, Tensor input, Tensor weight, Tensor bias, Tensor output,
    Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or conv(
        &call, desc, input, weight, bias, output
    ))


cdef public gradops_status gradops_conv(
    const gradops_conv_desc *desc, Tensor input, Tensor weight, Tensor bias, Tensor output,
    Options options, void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or conv(
        &call, desc, input, weight, bias, output
    ))


cdef public gradops_status gradops_conv_backward_input_workspace_size(
    const gradops_conv_desc *desc, Tensor grad_output, Tensor weight, Tensor grad_input,
    Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or conv_backward_input(
        &call, desc, grad_output, weight, grad_input
    ))


cdef public gradops_status gradops_conv_backward_input(
    const gradops_conv_desc *desc, Tensor grad_output, Tensor weight, Tensor grad_input,
    Options options, void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or conv_backward_input(
        &call, desc, grad_output, weight, grad_input
    ))


cdef public gradops_status gradops_conv_backward_bias_workspace_size(
    const gradops_conv_desc *desc, Tensor grad_output, Tensor grad_bias, Options options,
    size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or conv_backward_bias(
        &call, desc, grad_output, grad_bias
    ))


cdef public gradops_status gradops_conv_backward_bias(
    const gradops_conv_desc *desc, Tensor grad_output, Tensor grad_bias, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or conv_backward_bias(
        &call, desc, grad_output, grad_bias
    ))


cdef public gradops_status gradops_replication_pad_workspace_size(
    const gradops_pad_desc *desc, Tensor input, Tensor output, Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or replication_pad(
        &call, desc, input, output
    ))


cdef public gradops_status gradops_replication_pad(
    const gradops_pad_desc *desc, Tensor input, Tensor output, Options options, void *workspace,
    size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or replication_pad(
        &call, desc, input, output
    ))


cdef public gradops_status gradops_replication_pad_backward_workspace_size(
    const gradops_pad_desc *desc, Tensor grad_output, Tensor grad_input, Options options,
    size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or replication_pad_backward(
        &call, desc, grad_output, grad_input
    ))


cdef public gradops_status gradops_replication_pad_backward(
    const gradops_pad_desc *desc, Tensor grad_output, Tensor grad_input, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or replication_pad_backward(
        &call, desc, grad_output, grad_input
    ))


cdef public gradops_status gradops_max_pool_shape(
    const gradops_pool_desc *desc, Tensor input, int64_t *output_shape
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, NULL, NULL, 0) or max_pool_shape(
        &call, desc, input, output_shape
    ))


cdef public gradops_status gradops_max_pool_workspace_size(
    const gradops_pool_desc *desc, Tensor input, Tensor output, Tensor indices, Options options,
    size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or max_pool(
        &call, desc, input, output, indices
    ))


cdef public gradops_status gradops_max_pool(
    const gradops_pool_desc *desc, Tensor input, Tensor output, Tensor indices, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or max_pool(
        &call, desc, input, output, indices
    ))


cdef public gradops_status gradops_max_pool_backward_workspace_size(
    int32_t spatial_dims, Tensor grad_output, Tensor indices, Tensor grad_input, Options options,
    size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or max_pool_backward(
        &call, spatial_dims, grad_output, indices, grad_input
    ))


cdef public gradops_status gradops_max_pool_backward(
    int32_t spatial_dims, Tensor grad_output, Tensor indices, Tensor grad_input, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or max_pool_backward(
        &call, spatial_dims, grad_output, indices, grad_input
    ))


cdef public gradops_status gradops_max_unpool_workspace_size(
    int32_t spatial_dims, Tensor input, Tensor indices, Tensor output, Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or max_unpool(
        &call, spatial_dims, input, indices, output
    ))


cdef public gradops_status gradops_max_unpool(
    int32_t spatial_dims, Tensor input, Tensor indices, Tensor output, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or max_unpool(
        &call, spatial_dims, input, indices, output
    ))


cdef public gradops_status gradops_max_unpool_backward_workspace_size(
    int32_t spatial_dims, int32_t duplicates, Tensor grad_output, Tensor indices, Tensor grad_input,
    Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or max_unpool_backward(
        &call, spatial_dims, duplicates, grad_output, indices, grad_input
    ))


cdef public gradops_status gradops_max_unpool_backward(
    int32_t spatial_dims, int32_t duplicates, Tensor grad_output, Tensor indices, Tensor grad_input,
    Options options, void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or max_unpool_backward(
        &call, spatial_dims, duplicates, grad_output, indices, grad_input
    ))


cdef public gradops_status gradops_three_nn_workspace_size(
    Tensor target, Tensor source, Tensor distance, Tensor idx, Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or three_nn(
        &call, target, source, distance, idx
    ))


cdef public gradops_status gradops_three_nn(
    Tensor target, Tensor source, Tensor distance, Tensor idx, Options options, void *workspace,
    size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or three_nn(
        &call, target, source, distance, idx
    ))


cdef public gradops_status gradops_three_interpolate_workspace_size(
    Tensor features, Tensor idx, Tensor weight, Tensor output, Options options, size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or three_interpolate(
        &call, features, idx, weight, output
    ))


cdef public gradops_status gradops_three_interpolate(
    Tensor features, Tensor idx, Tensor weight, Tensor output, Options options, void *workspace,
    size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or three_interpolate(
        &call, features, idx, weight, output
    ))


cdef public gradops_status gradops_three_interpolate_backward_workspace_size(
    Tensor grad_output, Tensor idx, Tensor weight, Tensor grad_features, Options options,
    size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or three_interpolate_backward(
        &call, grad_output, idx, weight, grad_features
    ))


cdef public gradops_status gradops_three_interpolate_backward(
    Tensor grad_output, Tensor idx, Tensor weight, Tensor grad_features, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or three_interpolate_backward(
        &call, grad_output, idx, weight, grad_features
    ))


cdef public gradops_status gradops_three_interpolate_backward_weight_workspace_size(
    Tensor grad_output, Tensor features, Tensor idx, Tensor grad_weight, Options options,
    size_t *size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_sizing(&call, options, size) or three_interpolate_backward_weight(
        &call, grad_output, features, idx, grad_weight
    ))


cdef public gradops_status gradops_three_interpolate_backward_weight(
    Tensor grad_output, Tensor features, Tensor idx, Tensor grad_weight, Options options,
    void *workspace, size_t size
) noexcept nogil:
    cdef Call call
    return end_call(&call, begin_run(&call, options, workspace, size) or (
        three_interpolate_backward_weight(&call, grad_output, features, idx, grad_weight)
    ))
