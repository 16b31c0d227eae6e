"""The C interface for Cython code: `from gradops.capi cimport ...`. gradops.h is the reference."""

from libc.stdint cimport int32_t, int64_t


cdef extern from "gradops.h" nogil:
    const char *GRADOPS_VERSION

    enum:
        GRADOPS_WORKSPACE_ALIGNMENT
        GRADOPS_MAX_DIMS

    ctypedef enum gradops_status:
        GRADOPS_OK
        GRADOPS_ERROR_VALUE
        GRADOPS_ERROR_TYPE
        GRADOPS_ERROR_INDEX
        GRADOPS_ERROR_MEMORY
        GRADOPS_ERROR_OVERLAP

    ctypedef enum gradops_dtype:
        GRADOPS_INT8
        GRADOPS_INT16
        GRADOPS_INT32
        GRADOPS_INT64
        GRADOPS_UINT8
        GRADOPS_UINT16
        GRADOPS_UINT32
        GRADOPS_UINT64
        GRADOPS_FLOAT16
        GRADOPS_FLOAT32
        GRADOPS_FLOAT64
        GRADOPS_BFLOAT16
        GRADOPS_COMPLEX64
        GRADOPS_COMPLEX128
        GRADOPS_BOOL

    ctypedef enum gradops_algorithm:
        GRADOPS_AUTO
        GRADOPS_DIRECT
        GRADOPS_WINOGRAD

    ctypedef enum gradops_duplicates:
        GRADOPS_DUPLICATES_ALL
        GRADOPS_DUPLICATES_LAST

    ctypedef struct gradops_tensor:
        size_t struct_size
        void *data
        int32_t dtype
        int32_t ndim
        const int64_t *shape
        const int64_t *strides
        int64_t strides_in_bytes

    ctypedef struct gradops_options:
        size_t struct_size
        int32_t num_threads
        int32_t accumulate
        int64_t disposable_output

    ctypedef struct gradops_conv_desc:
        size_t struct_size
        int32_t spatial_dims
        int32_t channels_last
        int32_t same_padding
        int32_t algorithm
        int64_t per_sample
        int64_t groups
        int64_t kernel[3]
        int64_t stride[3]
        int64_t dilation[3]
        int64_t pad_low[3]
        int64_t pad_high[3]

    ctypedef struct gradops_conv_info:
        size_t struct_size
        int64_t algorithm
        int64_t output_shape[5]
        int64_t weight_shape[5]
        int64_t input_strides[5]
        int64_t output_strides[5]
        int64_t weight_strides[5]

    ctypedef struct gradops_pad_desc:
        size_t struct_size
        int64_t spatial_dims
        int64_t low[3]
        int64_t high[3]

    ctypedef struct gradops_pool_desc:
        size_t struct_size
        int32_t spatial_dims
        int32_t ceil_mode
        int64_t kernel[3]
        int64_t stride[3]
        int64_t dilation[3]
        int64_t padding[3]

    const char *gradops_last_error()
    const char *gradops_version()
    const char *gradops_isa()
    const char *gradops_available_isa(int32_t index)
    int32_t gradops_max_threads()
    gradops_tensor gradops_make_tensor(
        void *data, int32_t dtype, int32_t ndim, const int64_t *shape, const int64_t *strides)
    gradops_conv_desc gradops_make_conv_desc(int32_t spatial_dims)
    gradops_status gradops_conv_describe(
        const gradops_conv_desc *desc, const gradops_tensor *input, int64_t out_channels,
        gradops_conv_info *info)
    gradops_status gradops_conv_backward_weights_workspace_size(
        const gradops_conv_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *input, const gradops_tensor *grad_weight,
        const gradops_tensor *grad_bias, const gradops_options *options, size_t *size)
    gradops_status gradops_conv_backward_weights(
        const gradops_conv_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *input, const gradops_tensor *grad_weight,
        const gradops_tensor *grad_bias, const gradops_options *options, void *workspace,
        size_t size)
    gradops_status gradops_conv_workspace_size(
        const gradops_conv_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
        const gradops_tensor *bias, const gradops_tensor *output, const gradops_options *options,
        size_t *size)
    gradops_status gradops_conv(
        const gradops_conv_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
        const gradops_tensor *bias, const gradops_tensor *output, const gradops_options *options,
        void *workspace, size_t size)
    gradops_status gradops_conv_backward_input_workspace_size(
        const gradops_conv_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *weight, const gradops_tensor *grad_input,
        const gradops_options *options, size_t *size)
    gradops_status gradops_conv_backward_input(
        const gradops_conv_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *weight, const gradops_tensor *grad_input,
        const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_conv_backward_bias_workspace_size(
        const gradops_conv_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *grad_bias, const gradops_options *options, size_t *size)
    gradops_status gradops_conv_backward_bias(
        const gradops_conv_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *grad_bias, const gradops_options *options, void *workspace,
        size_t size)
    gradops_status gradops_replication_pad_workspace_size(
        const gradops_pad_desc *desc, const gradops_tensor *input, const gradops_tensor *output,
        const gradops_options *options, size_t *size)
    gradops_status gradops_replication_pad(
        const gradops_pad_desc *desc, const gradops_tensor *input, const gradops_tensor *output,
        const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_replication_pad_backward_workspace_size(
        const gradops_pad_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *grad_input, const gradops_options *options, size_t *size)
    gradops_status gradops_replication_pad_backward(
        const gradops_pad_desc *desc, const gradops_tensor *grad_output,
        const gradops_tensor *grad_input, const gradops_options *options, void *workspace,
        size_t size)
    gradops_status gradops_max_pool_shape(
        const gradops_pool_desc *desc, const gradops_tensor *input, int64_t *output_shape)
    gradops_status gradops_max_pool_workspace_size(
        const gradops_pool_desc *desc, const gradops_tensor *input, const gradops_tensor *output,
        const gradops_tensor *indices, const gradops_options *options, size_t *size)
    gradops_status gradops_max_pool(
        const gradops_pool_desc *desc, const gradops_tensor *input, const gradops_tensor *output,
        const gradops_tensor *indices, const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_max_pool_backward_workspace_size(
        int32_t spatial_dims, const gradops_tensor *grad_output, const gradops_tensor *indices,
        const gradops_tensor *grad_input, const gradops_options *options, size_t *size)
    gradops_status gradops_max_pool_backward(
        int32_t spatial_dims, const gradops_tensor *grad_output, const gradops_tensor *indices,
        const gradops_tensor *grad_input, const gradops_options *options, void *workspace,
        size_t size)
    gradops_status gradops_max_unpool_workspace_size(
        int32_t spatial_dims, const gradops_tensor *input, const gradops_tensor *indices,
        const gradops_tensor *output, const gradops_options *options, size_t *size)
    gradops_status gradops_max_unpool(
        int32_t spatial_dims, const gradops_tensor *input, const gradops_tensor *indices,
        const gradops_tensor *output, const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_max_unpool_backward_workspace_size(
        int32_t spatial_dims, int32_t duplicates, const gradops_tensor *grad_output,
        const gradops_tensor *indices, const gradops_tensor *grad_input,
        const gradops_options *options, size_t *size)
    gradops_status gradops_max_unpool_backward(
        int32_t spatial_dims, int32_t duplicates, const gradops_tensor *grad_output,
        const gradops_tensor *indices, const gradops_tensor *grad_input,
        const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_three_nn_workspace_size(
        const gradops_tensor *target, const gradops_tensor *source, const gradops_tensor *distance,
        const gradops_tensor *idx, const gradops_options *options, size_t *size)
    gradops_status gradops_three_nn(
        const gradops_tensor *target, const gradops_tensor *source, const gradops_tensor *distance,
        const gradops_tensor *idx, const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_three_interpolate_workspace_size(
        const gradops_tensor *features, const gradops_tensor *idx, const gradops_tensor *weight,
        const gradops_tensor *output, const gradops_options *options, size_t *size)
    gradops_status gradops_three_interpolate(
        const gradops_tensor *features, const gradops_tensor *idx, const gradops_tensor *weight,
        const gradops_tensor *output, const gradops_options *options, void *workspace, size_t size)
    gradops_status gradops_three_interpolate_backward_workspace_size(
        const gradops_tensor *grad_output, const gradops_tensor *idx, const gradops_tensor *weight,
        const gradops_tensor *grad_features, const gradops_options *options, size_t *size)
    gradops_status gradops_three_interpolate_backward(
        const gradops_tensor *grad_output, const gradops_tensor *idx, const gradops_tensor *weight,
        const gradops_tensor *grad_features, const gradops_options *options, void *workspace,
        size_t size)
    gradops_status gradops_three_interpolate_backward_weight_workspace_size(
        const gradops_tensor *grad_output, const gradops_tensor *features,
        const gradops_tensor *idx, const gradops_tensor *grad_weight,
        const gradops_options *options, size_t *size)
    gradops_status gradops_three_interpolate_backward_weight(
        const gradops_tensor *grad_output, const gradops_tensor *features,
        const gradops_tensor *idx, const gradops_tensor *grad_weight,
        const gradops_options *options, void *workspace, size_t size)
