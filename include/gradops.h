/* gradops: gradient operators for CPUs. C99, usable from C++. Link with -lgradops.
 *
 * Every operator X has two phases:
 *
 *   gradops_X_workspace_size(arguments..., &size)  checks shapes, types and sizes, and says
 *                                                  how much scratch memory X needs. It reads
 *                                                  no tensor's data, which may still be NULL.
 *   gradops_X(arguments..., workspace, size)       checks everything and runs.
 *
 * A workspace is aligned to GRADOPS_WORKSPACE_ALIGNMENT, overlaps no tensor, and serves one
 * call at a time. Its contents do not matter, before or after. A size holds for any strides,
 * and for the thread count it was asked for or a smaller one. With a workspace a call
 * allocates nothing, OpenMP's own thread start aside. With NULL it allocates and frees one.
 *
 * Calls are re-entrant: use them from any threads, inside an OpenMP region too. A call that
 * fails has written to no output. The same version, instruction set, shapes and strides give
 * the same bits on any thread count.
 *
 * "Float" below is float16, bfloat16, float32, float64, complex64 or complex128. The data
 * tensors of one call share a dtype unless it says otherwise. Indices are int32 or int64.
 */
#ifndef GRADOPS_H
#define GRADOPS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Library ---------------------------------------------------------------------------- */

#define GRADOPS_VERSION "0.1.0"
#define GRADOPS_WORKSPACE_ALIGNMENT 16
#define GRADOPS_MAX_DIMS 64

typedef enum gradops_status {
    GRADOPS_OK = 0,
    GRADOPS_ERROR_VALUE = 1,   /* a shape, size, pointer or argument */
    GRADOPS_ERROR_TYPE = 2,    /* a dtype */
    GRADOPS_ERROR_INDEX = 3,   /* an index out of range */
    GRADOPS_ERROR_MEMORY = 4,  /* an allocation failed */
    GRADOPS_ERROR_OVERLAP = 5, /* an output may share bytes with itself or another tensor */
} gradops_status;

/* Why this thread's latest failed call failed. Valid until its next failure. */
const char *gradops_last_error(void);

/* The GRADOPS_VERSION of the library that was loaded. */
const char *gradops_version(void);

/* The instruction set in use: "baseline", "avx2", "avx512", "avx512_bf16" or "neon". It is the best
 * that the CPU has, unless the environment variable GRADOPS_ISA names another when the library
 * loads. If that names none of this CPU's, the result is NULL and every call fails with the reason.
 */
const char *gradops_isa(void);

/* The kind of CPU that plans are made for, such as "zen4". The environment variable GRADOPS_CPU can
 * name another, under the same rules as GRADOPS_ISA. */
const char *gradops_cpu(void);

/* This CPU's instruction sets from index 0 up, the best last, then NULL. */
const char *gradops_available_isa(int32_t index);

/* The default thread count: OpenMP's current maximum. If nobody has set that, it is held to
 * the CPU quota of the process's container. Every count is held to OpenMP's thread limit. */
int32_t gradops_max_threads(void);

/* ---- Tensors ---------------------------------------------------------------------------- */

/* The value of a dtype is DLPack's type code and bit count. */
#define GRADOPS_DTYPE(dlpack_code, bits) ((int32_t)(dlpack_code) * 256 + (int32_t)(bits))

typedef enum gradops_dtype {
    GRADOPS_INT8 = GRADOPS_DTYPE(0, 8),
    GRADOPS_INT16 = GRADOPS_DTYPE(0, 16),
    GRADOPS_INT32 = GRADOPS_DTYPE(0, 32),
    GRADOPS_INT64 = GRADOPS_DTYPE(0, 64),
    GRADOPS_UINT8 = GRADOPS_DTYPE(1, 8),
    GRADOPS_UINT16 = GRADOPS_DTYPE(1, 16),
    GRADOPS_UINT32 = GRADOPS_DTYPE(1, 32),
    GRADOPS_UINT64 = GRADOPS_DTYPE(1, 64),
    GRADOPS_FLOAT16 = GRADOPS_DTYPE(2, 16),
    GRADOPS_FLOAT32 = GRADOPS_DTYPE(2, 32),
    GRADOPS_FLOAT64 = GRADOPS_DTYPE(2, 64),
    GRADOPS_BFLOAT16 = GRADOPS_DTYPE(4, 16),
    GRADOPS_COMPLEX64 = GRADOPS_DTYPE(5, 64),
    GRADOPS_COMPLEX128 = GRADOPS_DTYPE(5, 128),
    GRADOPS_BOOL = GRADOPS_DTYPE(6, 8),
} gradops_dtype;

/* Every struct below starts with struct_size, which the caller sets to its sizeof. Later
 * versions may append fields, whose zero value keeps today's behaviour. A library that is older
 * than the header refuses a field that it does not know, unless that field is zero. */

/* A strided array that the caller owns. Strides may be negative, and zero in an input.
 * Elements are aligned to their size, complex ones to half of it. An output may not share a byte
 * with another tensor of the call, but their elements may interleave. That check is exact for
 * slices of one array. It refuses other strides if they take too long to tell apart. */
typedef struct gradops_tensor {
    size_t struct_size;
    void *data;               /* the element at index 0; may be NULL if there is none */
    int32_t dtype;            /* a gradops_dtype */
    int32_t ndim;             /* at most GRADOPS_MAX_DIMS */
    const int64_t *shape;     /* ndim sizes */
    const int64_t *strides;   /* ndim steps in elements, or NULL for C order */
    int64_t strides_in_bytes; /* nonzero: the steps count bytes */
} gradops_tensor;

/* Describes a tensor. For a `DLTensor t` on the CPU with one lane:
 *
 *   gradops_make_tensor((char *)t.data + t.byte_offset,
 *                       GRADOPS_DTYPE(t.dtype.code, t.dtype.bits), t.ndim, t.shape, t.strides)
 */
static inline gradops_tensor gradops_make_tensor(void *data, int32_t dtype, int32_t ndim,
                                                 const int64_t *shape, const int64_t *strides) {
    gradops_tensor tensor = {sizeof(gradops_tensor), data, dtype, ndim, shape, strides, 0};
    return tensor;
}

/* How to run a call. A NULL pointer to it means all zeros. */
typedef struct gradops_options {
    size_t struct_size;
    /* 0 is gradops_max_threads(). 1 starts no thread. */
    int32_t num_threads;
    /* Nonzero adds to the outputs. A prepared layer takes it, and every gradient but max
     * unpooling's. */
    int32_t accumulate;
    /* Nonzero lets a call that fails on a bad index leave its output half written. That
     * saves a pass over the indices. */
    int64_t disposable_output;
} gradops_options;

/* ---- Convolution ------------------------------------------------------------------------ */

typedef enum gradops_algorithm {
    GRADOPS_AUTO = 0, /* the fastest one, judged from the shapes and the instruction set */
    GRADOPS_DIRECT = 1,
    GRADOPS_WINOGRAD = 2, /* tiles of a small kernel, or else Winograd's inner product */
    GRADOPS_FFT = 3,      /* for long filters */
} gradops_algorithm;

/* The same choice for the forward pass and the input gradient, where the default is direct. As
 * under that, under Winograd a result whose window holds only zeros is exactly zero or the bias. */
typedef enum gradops_data_algorithm {
    GRADOPS_DATA_DIRECT = 0,
    GRADOPS_DATA_AUTO = 1,
    GRADOPS_DATA_WINOGRAD = 2,
    GRADOPS_DATA_FFT = 3,
} gradops_data_algorithm;

/* What a prepared layer makes of each result x. */
typedef enum gradops_activation {
    GRADOPS_NO_ACTIVATION = 0,
    GRADOPS_SILU = 1,       /* x / (1 + exp(-x)) */
    GRADOPS_HARDSWISH = 2,  /* x * min(max(x + 3, 0), 6) / 6 */
    GRADOPS_LEAKY_RELU = 3, /* x if it is positive, and else x * slope */
} gradops_activation;

/* With N samples, C input channels, O output channels and G groups:
 *
 *                 default              channels_last
 *   input         (N, C, size...)      (N, size..., C)
 *   output        (N, O, out...)       (N, out..., O)
 *   weight        (O, C/G, kernel...)  (kernel..., C/G, O)
 *   bias          (O)                  (O)
 *
 *   out = floor((size + pad_low + pad_high - dilation * (kernel - 1) - 1) / stride) + 1
 *
 * Input and output may both lack the N axis. A gradient has the shape of its tensor. All are
 * float. The per-axis arrays hold spatial_dims entries, first axis first. */
typedef struct gradops_conv_desc {
    size_t struct_size;
    int32_t spatial_dims;  /* 1, 2 or 3 */
    int32_t channels_last; /* the order of the axes; memory order is a matter of strides */
    int32_t same_padding;  /* nonzero: pad for ceil(size / stride) outputs, the odd cell high */
    int32_t algorithm;     /* a gradops_algorithm, for the weight gradient */
    int64_t per_sample;    /* nonzero: weight and bias gradients gain a leading N axis */
    int64_t groups;
    int64_t kernel[3];
    int64_t stride[3];
    int64_t dilation[3]; /* 1 is none */
    int64_t pad_low[3];  /* negative crops */
    int64_t pad_high[3];
    int64_t data_algorithm;    /* a gradops_data_algorithm */
    int64_t full_padding;      /* nonzero: pad by dilation * (kernel - 1) on both sides */
    int64_t output_padding[3]; /* of a transposed convolution; less than stride or dilation */
    int64_t activation;        /* a gradops_activation, of a prepared layer with a real dtype */
    double slope;              /* of GRADOPS_LEAKY_RELU */
} gradops_conv_desc;

/* A convolution with one group, stride 1, no dilation and no padding. Fill in `kernel`. */
static inline gradops_conv_desc gradops_make_conv_desc(int32_t spatial_dims) {
    gradops_conv_desc desc = {sizeof(gradops_conv_desc),
                              spatial_dims,
                              0,
                              0,
                              GRADOPS_AUTO,
                              0,
                              1,
                              {1, 1, 1},
                              {1, 1, 1},
                              {1, 1, 1},
                              {0, 0, 0},
                              {0, 0, 0},
                              GRADOPS_DATA_DIRECT,
                              0,
                              {0, 0, 0},
                              GRADOPS_NO_ACTIVATION,
                              0};
    return desc;
}

/* Shapes, and the strides in elements that run fastest. The input and the output have the
 * input's number of axes, and the weight has spatial_dims + 2. */
typedef struct gradops_conv_info {
    size_t struct_size;
    int64_t algorithm; /* the weight gradient's; never GRADOPS_AUTO */
    int64_t output_shape[5];
    int64_t weight_shape[5];
    int64_t input_strides[5];
    int64_t output_strides[5];
    int64_t weight_strides[5];
} gradops_conv_info;

/* Fills `info`, whose struct_size is set. Reads only the dtype and shape of `input`. */
gradops_status gradops_conv_describe(const gradops_conv_desc *desc, const gradops_tensor *input,
                                     int64_t out_channels, gradops_conv_info *info);

/* grad_weight[o, c, k] = sum over n, p of
 *     grad_output[n, o, p] * conj(input[n, c, p * stride + k * dilation - pad_low])
 * grad_bias[o] = sum over n, p of grad_output[n, o, p]
 *
 * grad_bias may be NULL. Half inputs may have float32 results. */
gradops_status gradops_conv_backward_weights_workspace_size(
    const gradops_conv_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *grad_weight, const gradops_tensor *grad_bias,
    const gradops_options *options, size_t *size);
gradops_status
gradops_conv_backward_weights(const gradops_conv_desc *desc, const gradops_tensor *grad_output,
                              const gradops_tensor *input, const gradops_tensor *grad_weight,
                              const gradops_tensor *grad_bias, const gradops_options *options,
                              void *workspace, size_t size);

/* output[n, o, p] = bias[o] + sum over c, k of
 *     weight[o, c, k] * input[n, c, p * stride + k * dilation - pad_low]
 *
 * bias may be NULL. */
gradops_status gradops_conv_workspace_size(const gradops_conv_desc *desc,
                                           const gradops_tensor *input,
                                           const gradops_tensor *weight, const gradops_tensor *bias,
                                           const gradops_tensor *output,
                                           const gradops_options *options, size_t *size);
gradops_status gradops_conv(const gradops_conv_desc *desc, const gradops_tensor *input,
                            const gradops_tensor *weight, const gradops_tensor *bias,
                            const gradops_tensor *output, const gradops_options *options,
                            void *workspace, size_t size);

/* grad_input[n, c, p * stride + k * dilation - pad_low] +=
 *     grad_output[n, o, p] * conj(weight[o, c, k]) */
gradops_status gradops_conv_backward_input_workspace_size(
    const gradops_conv_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_options *options, size_t *size);
gradops_status
gradops_conv_backward_input(const gradops_conv_desc *desc, const gradops_tensor *grad_output,
                            const gradops_tensor *weight, const gradops_tensor *grad_input,
                            const gradops_options *options, void *workspace, size_t size);

/* The bias gradient alone. Of `desc` it reads spatial_dims, channels_last and per_sample. */
gradops_status gradops_conv_backward_bias_workspace_size(const gradops_conv_desc *desc,
                                                         const gradops_tensor *grad_output,
                                                         const gradops_tensor *grad_bias,
                                                         const gradops_options *options,
                                                         size_t *size);
gradops_status gradops_conv_backward_bias(const gradops_conv_desc *desc,
                                          const gradops_tensor *grad_output,
                                          const gradops_tensor *grad_bias,
                                          const gradops_options *options, void *workspace,
                                          size_t size);

/* ---- A prepared convolution -------------------------------------------------------------
 *
 * For inference. A layer has its own copy of the weights and the bias, packed or transformed for
 * this CPU by desc's data_algorithm. It runs on any batch and any spatial size, and any number of
 * threads may run it at once. */
typedef struct gradops_conv_layer gradops_conv_layer;

/* Reads only the dtype and shape of `input`, for which the layer is tuned. bias may be NULL. clip
 * is NULL or, for a real dtype without an activation, a low and a high end, which may be infinite.
 * Sets *layer only if it succeeds. */
gradops_status gradops_conv_layer_create(const gradops_conv_desc *desc, const gradops_tensor *input,
                                         const gradops_tensor *weight, const gradops_tensor *bias,
                                         const double *clip, gradops_conv_layer **layer);

/* output = f(convolution + bias + what output holds, if options accumulate), where f is the clip or
 * the activation. A NaN stays. gradops_conv_describe gives the output's shape for any input. */
gradops_status gradops_conv_layer_workspace_size(const gradops_conv_layer *layer,
                                                 const gradops_tensor *input,
                                                 const gradops_tensor *output,
                                                 const gradops_options *options, size_t *size);
gradops_status gradops_conv_layer_run(const gradops_conv_layer *layer, const gradops_tensor *input,
                                      const gradops_tensor *output, const gradops_options *options,
                                      void *workspace, size_t size);

/* Takes NULL too. */
void gradops_conv_layer_destroy(gradops_conv_layer *layer);

/* ---- Transposed convolution -------------------------------------------------------------
 *
 * The weight is (C, O/G, kernel...), or (kernel..., O/G, C) with channels_last, and
 *
 *   out = (size - 1) * stride - pad_low - pad_high + dilation * (kernel - 1) + output_padding + 1
 *
 * same_padding pads for size * stride outputs. All else is as for the convolution. Below,
 * q = p * stride + k * dilation - pad_low. */

gradops_status gradops_conv_transpose_describe(const gradops_conv_desc *desc,
                                               const gradops_tensor *input, int64_t out_channels,
                                               gradops_conv_info *info);

/* output[n, o, q] = bias[o] + sum over c, and p and k that give q, of
 *     weight[c, o, k] * input[n, c, p] */
gradops_status gradops_conv_transpose_workspace_size(const gradops_conv_desc *desc,
                                                     const gradops_tensor *input,
                                                     const gradops_tensor *weight,
                                                     const gradops_tensor *bias,
                                                     const gradops_tensor *output,
                                                     const gradops_options *options, size_t *size);
gradops_status gradops_conv_transpose(const gradops_conv_desc *desc, const gradops_tensor *input,
                                      const gradops_tensor *weight, const gradops_tensor *bias,
                                      const gradops_tensor *output, const gradops_options *options,
                                      void *workspace, size_t size);

/* grad_input[n, c, p] = sum over o, k of grad_output[n, o, q] * conj(weight[c, o, k]) */
gradops_status gradops_conv_transpose_backward_input_workspace_size(
    const gradops_conv_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_options *options, size_t *size);
gradops_status gradops_conv_transpose_backward_input(
    const gradops_conv_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_options *options, void *workspace, size_t size);

/* grad_weight[c, o, k] = sum over n, p of grad_output[n, o, q] * conj(input[n, c, p]) */
gradops_status gradops_conv_transpose_backward_weights_workspace_size(
    const gradops_conv_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *grad_weight, const gradops_tensor *grad_bias,
    const gradops_options *options, size_t *size);
gradops_status gradops_conv_transpose_backward_weights(
    const gradops_conv_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *grad_weight, const gradops_tensor *grad_bias,
    const gradops_options *options, void *workspace, size_t size);

/* ---- Padding ---------------------------------------------------------------------------- */

/* What two cells before the input a b c d are. The modes are NumPy's. */
typedef enum gradops_pad_mode {
    GRADOPS_PAD_EDGE = 0,      /* a a */
    GRADOPS_PAD_REFLECT = 1,   /* c b */
    GRADOPS_PAD_SYMMETRIC = 2, /* b a */
    GRADOPS_PAD_WRAP = 3,      /* c d */
} gradops_pad_mode;

typedef struct gradops_padding {
    size_t struct_size;
    int64_t mode;    /* a gradops_pad_mode */
    int64_t count;   /* of padded axes: 0 to 3 */
    int64_t axes[3]; /* ascending, from 0 */
    int64_t low[3];  /* may exceed the axis; a negative one crops the padded result */
    int64_t high[3];
} gradops_padding;

/* Any dtype. */
gradops_status gradops_pad_workspace_size(const gradops_padding *desc, const gradops_tensor *input,
                                          const gradops_tensor *output,
                                          const gradops_options *options, size_t *size);
gradops_status gradops_pad(const gradops_padding *desc, const gradops_tensor *input,
                           const gradops_tensor *output, const gradops_options *options,
                           void *workspace, size_t size);

/* Adds each cell of grad_output to the input cell that it came from. Float. */
gradops_status gradops_pad_backward_workspace_size(const gradops_padding *desc,
                                                   const gradops_tensor *grad_output,
                                                   const gradops_tensor *grad_input,
                                                   const gradops_options *options, size_t *size);
gradops_status gradops_pad_backward(const gradops_padding *desc, const gradops_tensor *grad_output,
                                    const gradops_tensor *grad_input,
                                    const gradops_options *options, void *workspace, size_t size);

/* Replication padding is the edge mode. It, pooling and unpooling act on the last spatial_dims
 * axes. Any axes before those are the same in all tensors of a call. */
typedef struct gradops_pad_desc {
    size_t struct_size;
    int64_t spatial_dims; /* 1, 2 or 3 */
    int64_t low[3];       /* first axis first; may be negative or exceed the axis */
    int64_t high[3];
} gradops_pad_desc;

/* On each padded axis, output[j] = input[clip(j - low, 0, size - 1)]. Any dtype. */
gradops_status gradops_replication_pad_workspace_size(const gradops_pad_desc *desc,
                                                      const gradops_tensor *input,
                                                      const gradops_tensor *output,
                                                      const gradops_options *options, size_t *size);
gradops_status gradops_replication_pad(const gradops_pad_desc *desc, const gradops_tensor *input,
                                       const gradops_tensor *output, const gradops_options *options,
                                       void *workspace, size_t size);

/* On each padded axis, grad_input[clip(j - low, 0, size - 1)] += grad_output[j]. Float. */
gradops_status gradops_replication_pad_backward_workspace_size(const gradops_pad_desc *desc,
                                                               const gradops_tensor *grad_output,
                                                               const gradops_tensor *grad_input,
                                                               const gradops_options *options,
                                                               size_t *size);
gradops_status gradops_replication_pad_backward(const gradops_pad_desc *desc,
                                                const gradops_tensor *grad_output,
                                                const gradops_tensor *grad_input,
                                                const gradops_options *options, void *workspace,
                                                size_t size);

/* ---- Max pooling and unpooling ----------------------------------------------------------
 *
 * An index counts the cells of the unpooled spatial axes in C order. */

/* The pooled size is that of a convolution with `padding` on both sides. With ceil_mode the
 * division rounds up, unless the last window would then start past the input. */
typedef struct gradops_pool_desc {
    size_t struct_size;
    int32_t spatial_dims; /* 1, 2 or 3 */
    int32_t ceil_mode;
    int64_t kernel[3];
    int64_t stride[3];
    int64_t dilation[3];
    int64_t padding[3]; /* at most half the kernel */
} gradops_pool_desc;

/* Writes the input's ndim sizes of the pooled tensor. Reads only the shape of `input`. */
gradops_status gradops_max_pool_shape(const gradops_pool_desc *desc, const gradops_tensor *input,
                                      int64_t *output_shape);

/* The largest value of each window and its int64 index: the first of tied maxima, or the last
 * NaN. Any dtype but complex. A window that holds only padding is an error. indices may be NULL. */
gradops_status gradops_max_pool_workspace_size(const gradops_pool_desc *desc,
                                               const gradops_tensor *input,
                                               const gradops_tensor *output,
                                               const gradops_tensor *indices,
                                               const gradops_options *options, size_t *size);
gradops_status gradops_max_pool(const gradops_pool_desc *desc, const gradops_tensor *input,
                                const gradops_tensor *output, const gradops_tensor *indices,
                                const gradops_options *options, void *workspace, size_t size);

/* grad_input[..., indices[..., i]] += grad_output[..., i]. Float. */
gradops_status gradops_max_pool_backward_workspace_size(
    int32_t spatial_dims, const gradops_tensor *grad_output, const gradops_tensor *indices,
    const gradops_tensor *grad_input, const gradops_options *options, size_t *size);
gradops_status gradops_max_pool_backward(int32_t spatial_dims, const gradops_tensor *grad_output,
                                         const gradops_tensor *indices,
                                         const gradops_tensor *grad_input,
                                         const gradops_options *options, void *workspace,
                                         size_t size);

/* output[..., indices[..., i]] = input[..., i], zero elsewhere; the last repeat of an index
 * wins. Any dtype. */
gradops_status gradops_max_unpool_workspace_size(int32_t spatial_dims, const gradops_tensor *input,
                                                 const gradops_tensor *indices,
                                                 const gradops_tensor *output,
                                                 const gradops_options *options, size_t *size);
gradops_status gradops_max_unpool(int32_t spatial_dims, const gradops_tensor *input,
                                  const gradops_tensor *indices, const gradops_tensor *output,
                                  const gradops_options *options, void *workspace, size_t size);

typedef enum gradops_duplicates {
    GRADOPS_DUPLICATES_ALL = 0,  /* every repeat of an index gets the gradient */
    GRADOPS_DUPLICATES_LAST = 1, /* only the last one does: the true derivative */
} gradops_duplicates;

/* grad_input[..., i] = grad_output[..., indices[..., i]]. Any dtype. */
gradops_status gradops_max_unpool_backward_workspace_size(int32_t spatial_dims, int32_t duplicates,
                                                          const gradops_tensor *grad_output,
                                                          const gradops_tensor *indices,
                                                          const gradops_tensor *grad_input,
                                                          const gradops_options *options,
                                                          size_t *size);
gradops_status gradops_max_unpool_backward(int32_t spatial_dims, int32_t duplicates,
                                           const gradops_tensor *grad_output,
                                           const gradops_tensor *indices,
                                           const gradops_tensor *grad_input,
                                           const gradops_options *options, void *workspace,
                                           size_t size);

/* ---- Indexing ---------------------------------------------------------------------------
 *
 * The gradients of NumPy's take and take_along_axis. Data is float. An axis or an index that is
 * negative counts from the end. */

/* grad_input[..., indices[i...], ...] += grad_output[..., i..., ...] */
gradops_status gradops_take_backward_workspace_size(int32_t axis, const gradops_tensor *grad_output,
                                                    const gradops_tensor *indices,
                                                    const gradops_tensor *grad_input,
                                                    const gradops_options *options, size_t *size);
gradops_status gradops_take_backward(int32_t axis, const gradops_tensor *grad_output,
                                     const gradops_tensor *indices,
                                     const gradops_tensor *grad_input,
                                     const gradops_options *options, void *workspace, size_t size);

/* grad_input[a..., indices[a..., i, b...], b...] += grad_output[a..., i, b...]
 *
 * On the other axes, the indices and grad_input may each have one cell, which then repeats. */
gradops_status gradops_take_along_axis_backward_workspace_size(
    int32_t axis, const gradops_tensor *grad_output, const gradops_tensor *indices,
    const gradops_tensor *grad_input, const gradops_options *options, size_t *size);
gradops_status gradops_take_along_axis_backward(int32_t axis, const gradops_tensor *grad_output,
                                                const gradops_tensor *indices,
                                                const gradops_tensor *grad_input,
                                                const gradops_options *options, void *workspace,
                                                size_t size);

/* ---- Normalisation ----------------------------------------------------------------------
 *
 *   output = (input - mean) / sqrt(var + eps) * weight + bias
 *
 * The input is (N, C, size...), or (N, size..., C) with channels_last, and has 0 to 3 spatial
 * axes. It, the output and their gradients share a real float dtype. Each other tensor may have
 * any real float dtype; beside half types, float32 is usual. Weight and bias are (C), and may be
 * NULL for ones and zeros. var is the biased variance. The statistics of no cells are zero.
 *
 * A mean or a var that a forward pass writes may be NULL. Its output may be its input, with the
 * same data and strides. */
typedef struct gradops_norm_desc {
    size_t struct_size;
    double eps;
    int64_t groups; /* of a group norm; C makes it an instance norm */
    int64_t channels_last;
    int64_t inference; /* nonzero: a gradient takes mean and var for constants */
    int64_t axes;      /* of a layer norm */
} gradops_norm_desc;

/* Also writes mean and var (C), which are taken over the batch and the spatial axes. */
gradops_status gradops_batch_norm_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const gradops_tensor *output, const gradops_tensor *mean,
    const gradops_tensor *var, const gradops_options *options, size_t *size);
gradops_status gradops_batch_norm(const gradops_norm_desc *desc, const gradops_tensor *input,
                                  const gradops_tensor *weight, const gradops_tensor *bias,
                                  const gradops_tensor *output, const gradops_tensor *mean,
                                  const gradops_tensor *var, const gradops_options *options,
                                  void *workspace, size_t size);

/* The same with the given mean and var. */
gradops_status gradops_batch_norm_inference_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const gradops_tensor *mean, const gradops_tensor *var,
    const gradops_tensor *output, const gradops_options *options, size_t *size);
gradops_status gradops_batch_norm_inference(
    const gradops_norm_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const gradops_tensor *mean, const gradops_tensor *var,
    const gradops_tensor *output, const gradops_options *options, void *workspace, size_t size);

/* Takes the mean and var of the forward pass. Any of the three gradients may be NULL. */
gradops_status gradops_batch_norm_backward_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *mean, const gradops_tensor *var, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_tensor *grad_weight,
    const gradops_tensor *grad_bias, const gradops_options *options, size_t *size);
gradops_status gradops_batch_norm_backward(
    const gradops_norm_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *mean, const gradops_tensor *var, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_tensor *grad_weight,
    const gradops_tensor *grad_bias, const gradops_options *options, void *workspace, size_t size);

/* Here mean and var are (N, groups), and are taken over C / groups adjacent channels. */
gradops_status gradops_group_norm_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const gradops_tensor *output, const gradops_tensor *mean,
    const gradops_tensor *var, const gradops_options *options, size_t *size);
gradops_status gradops_group_norm(const gradops_norm_desc *desc, const gradops_tensor *input,
                                  const gradops_tensor *weight, const gradops_tensor *bias,
                                  const gradops_tensor *output, const gradops_tensor *mean,
                                  const gradops_tensor *var, const gradops_options *options,
                                  void *workspace, size_t size);
gradops_status gradops_group_norm_backward_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *mean, const gradops_tensor *var, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_tensor *grad_weight,
    const gradops_tensor *grad_bias, const gradops_options *options, size_t *size);
gradops_status gradops_group_norm_backward(
    const gradops_norm_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *mean, const gradops_tensor *var, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_tensor *grad_weight,
    const gradops_tensor *grad_bias, const gradops_options *options, void *workspace, size_t size);

/* Here the input has any axes. Weight and bias have its last `axes`, over which mean and var are
 * taken, and those have the others. Of `desc` it reads only that and eps. */
gradops_status gradops_layer_norm_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const gradops_tensor *output, const gradops_tensor *mean,
    const gradops_tensor *var, const gradops_options *options, size_t *size);
gradops_status gradops_layer_norm(const gradops_norm_desc *desc, const gradops_tensor *input,
                                  const gradops_tensor *weight, const gradops_tensor *bias,
                                  const gradops_tensor *output, const gradops_tensor *mean,
                                  const gradops_tensor *var, const gradops_options *options,
                                  void *workspace, size_t size);
gradops_status gradops_layer_norm_backward_workspace_size(
    const gradops_norm_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *mean, const gradops_tensor *var, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_tensor *grad_weight,
    const gradops_tensor *grad_bias, const gradops_options *options, size_t *size);
gradops_status gradops_layer_norm_backward(
    const gradops_norm_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *mean, const gradops_tensor *var, const gradops_tensor *weight,
    const gradops_tensor *grad_input, const gradops_tensor *grad_weight,
    const gradops_tensor *grad_bias, const gradops_options *options, void *workspace, size_t size);

/* ---- Resampling -------------------------------------------------------------------------
 *
 * The definitions are those of PyTorch's interpolate, avg_pool2d and grid_sample. Data is float. */

typedef enum gradops_resize_mode {
    GRADOPS_NEAREST = 0,
    GRADOPS_NEAREST_EXACT = 1,
    GRADOPS_LINEAR = 2,
    GRADOPS_CUBIC = 3,
    GRADOPS_AREA = 4 /* adaptive average pooling */
} gradops_resize_mode;

typedef struct gradops_resize_desc {
    size_t struct_size;
    int64_t spatial_dims; /* 1, 2 or 3 */
    int64_t mode;
    int64_t align_corners; /* these two only with GRADOPS_LINEAR and GRADOPS_CUBIC */
    int64_t antialias;
} gradops_resize_desc;

/* Takes the last axes from the input's sizes to the output's. */
gradops_status gradops_resize_workspace_size(const gradops_resize_desc *desc,
                                             const gradops_tensor *input,
                                             const gradops_tensor *output,
                                             const gradops_options *options, size_t *size);
gradops_status gradops_resize(const gradops_resize_desc *desc, const gradops_tensor *input,
                              const gradops_tensor *output, const gradops_options *options,
                              void *workspace, size_t size);
gradops_status gradops_resize_backward_workspace_size(const gradops_resize_desc *desc,
                                                      const gradops_tensor *grad_output,
                                                      const gradops_tensor *grad_input,
                                                      const gradops_options *options, size_t *size);
gradops_status gradops_resize_backward(const gradops_resize_desc *desc,
                                       const gradops_tensor *grad_output,
                                       const gradops_tensor *grad_input,
                                       const gradops_options *options, void *workspace,
                                       size_t size);

/* The windows are those of a max pool with dilation 1, so gradops_max_pool_shape gives the size. */
typedef struct gradops_avg_pool_desc {
    size_t struct_size;
    int32_t spatial_dims; /* 1, 2 or 3 */
    int32_t ceil_mode;
    int64_t kernel[3];
    int64_t stride[3];
    int64_t padding[3];        /* at most half the kernel */
    int64_t count_include_pad; /* nonzero: a window's padding counts among its cells */
    int64_t divisor;           /* nonzero: each sum is divided by this, and not by its cells */
} gradops_avg_pool_desc;

gradops_status gradops_avg_pool_workspace_size(const gradops_avg_pool_desc *desc,
                                               const gradops_tensor *input,
                                               const gradops_tensor *output,
                                               const gradops_options *options, size_t *size);
gradops_status gradops_avg_pool(const gradops_avg_pool_desc *desc, const gradops_tensor *input,
                                const gradops_tensor *output, const gradops_options *options,
                                void *workspace, size_t size);
gradops_status gradops_avg_pool_backward_workspace_size(const gradops_avg_pool_desc *desc,
                                                        const gradops_tensor *grad_output,
                                                        const gradops_tensor *grad_input,
                                                        const gradops_options *options,
                                                        size_t *size);
gradops_status gradops_avg_pool_backward(const gradops_avg_pool_desc *desc,
                                         const gradops_tensor *grad_output,
                                         const gradops_tensor *grad_input,
                                         const gradops_options *options, void *workspace,
                                         size_t size);

typedef enum gradops_grid_padding {
    GRADOPS_GRID_ZEROS = 0,
    GRADOPS_GRID_BORDER = 1,
    GRADOPS_GRID_REFLECTION = 2
} gradops_grid_padding;

typedef struct gradops_grid_desc {
    size_t struct_size;
    int64_t mode; /* GRADOPS_NEAREST or GRADOPS_LINEAR */
    int64_t padding;
    int64_t align_corners;
} gradops_grid_desc;

/* Reads input (N, C, [D,] H, W) at the points of grid (N, size..., 2 or 3), into output (N, C,
 * size...). A point is (x, y[, z]), each from -1 to 1 across the input. The grid may have any real
 * float dtype. A coordinate that is not finite gives what it does in PyTorch. */
gradops_status gradops_grid_sample_workspace_size(const gradops_grid_desc *desc,
                                                  const gradops_tensor *input,
                                                  const gradops_tensor *grid,
                                                  const gradops_tensor *output,
                                                  const gradops_options *options, size_t *size);
gradops_status gradops_grid_sample(const gradops_grid_desc *desc, const gradops_tensor *input,
                                   const gradops_tensor *grid, const gradops_tensor *output,
                                   const gradops_options *options, void *workspace, size_t size);

/* Either gradient may be NULL. */
gradops_status gradops_grid_sample_backward_workspace_size(
    const gradops_grid_desc *desc, const gradops_tensor *grad_output, const gradops_tensor *input,
    const gradops_tensor *grid, const gradops_tensor *grad_input, const gradops_tensor *grad_grid,
    const gradops_options *options, size_t *size);
gradops_status
gradops_grid_sample_backward(const gradops_grid_desc *desc, const gradops_tensor *grad_output,
                             const gradops_tensor *input, const gradops_tensor *grid,
                             const gradops_tensor *grad_input, const gradops_tensor *grad_grid,
                             const gradops_options *options, void *workspace, size_t size);

/* ---- Point clouds -----------------------------------------------------------------------
 *
 * features is (B, C, M). In an interpolation it and output (B, C, N) are float, idx and weight are
 * (B, N, 3), and weight is of any real float dtype. */

/* For each point of target (B, N, 3), the three nearest of source (B, M, 3): Euclidean
 * distance and int32 idx, each (B, N, 3), ascending, the lowest index on a tie. Real floats.
 * A source point that is not finite is never chosen. A slot that no point fills has index 0
 * and distance infinity, or NaN if the target has a NaN. */
gradops_status gradops_three_nn_workspace_size(const gradops_tensor *target,
                                               const gradops_tensor *source,
                                               const gradops_tensor *distance,
                                               const gradops_tensor *idx,
                                               const gradops_options *options, size_t *size);
gradops_status gradops_three_nn(const gradops_tensor *target, const gradops_tensor *source,
                                const gradops_tensor *distance, const gradops_tensor *idx,
                                const gradops_options *options, void *workspace, size_t size);

/* As gradops_three_nn, where distance and idx are (B, N, k). */
gradops_status gradops_knn_workspace_size(const gradops_tensor *target,
                                          const gradops_tensor *source,
                                          const gradops_tensor *distance, const gradops_tensor *idx,
                                          const gradops_options *options, size_t *size);
gradops_status gradops_knn(const gradops_tensor *target, const gradops_tensor *source,
                           const gradops_tensor *distance, const gradops_tensor *idx,
                           const gradops_options *options, void *workspace, size_t size);

typedef struct gradops_ball_desc {
    size_t struct_size;
    double radius, min_radius;
} gradops_ball_desc;

/* For each point of target, the lowest indices of source whose distance is 0, or at least
 * min_radius and less than radius. idx is int32 (B, N, count), and ascending. Spare slots repeat
 * the first, or are 0 if there is none. */
gradops_status gradops_ball_query_workspace_size(const gradops_ball_desc *desc,
                                                 const gradops_tensor *target,
                                                 const gradops_tensor *source,
                                                 const gradops_tensor *idx,
                                                 const gradops_options *options, size_t *size);
gradops_status gradops_ball_query(const gradops_ball_desc *desc, const gradops_tensor *target,
                                  const gradops_tensor *source, const gradops_tensor *idx,
                                  const gradops_options *options, void *workspace, size_t size);

/* Picks int32 idx (B, count) of points (B, M, 3), where count is at most M. The indices `start` (B)
 * name the first sample of each cloud, which is 0 if they are NULL. Each next is the finite point
 * farthest from those before, with the lowest index on a tie. */
gradops_status gradops_farthest_point_sample_from_workspace_size(const gradops_tensor *points,
                                                                 const gradops_tensor *start,
                                                                 const gradops_tensor *idx,
                                                                 const gradops_options *options,
                                                                 size_t *size);
gradops_status gradops_farthest_point_sample_from(const gradops_tensor *points,
                                                  const gradops_tensor *start,
                                                  const gradops_tensor *idx,
                                                  const gradops_options *options, void *workspace,
                                                  size_t size);

/* output[b, c, ...] = features[b, c, idx[b, ...]], for idx of any rank. Any dtype. */
gradops_status gradops_group_points_workspace_size(const gradops_tensor *features,
                                                   const gradops_tensor *idx,
                                                   const gradops_tensor *output,
                                                   const gradops_options *options, size_t *size);
gradops_status gradops_group_points(const gradops_tensor *features, const gradops_tensor *idx,
                                    const gradops_tensor *output, const gradops_options *options,
                                    void *workspace, size_t size);

/* grad_features[b, c, idx[b, ...]] += grad_output[b, c, ...] */
gradops_status gradops_group_points_backward_workspace_size(const gradops_tensor *grad_output,
                                                            const gradops_tensor *idx,
                                                            const gradops_tensor *grad_features,
                                                            const gradops_options *options,
                                                            size_t *size);
gradops_status gradops_group_points_backward(const gradops_tensor *grad_output,
                                             const gradops_tensor *idx,
                                             const gradops_tensor *grad_features,
                                             const gradops_options *options, void *workspace,
                                             size_t size);

/* output[b, c, n] = sum over i of features[b, c, idx[b, n, i]] * weight[b, n, i] */
gradops_status
gradops_three_interpolate_workspace_size(const gradops_tensor *features, const gradops_tensor *idx,
                                         const gradops_tensor *weight, const gradops_tensor *output,
                                         const gradops_options *options, size_t *size);
gradops_status gradops_three_interpolate(const gradops_tensor *features, const gradops_tensor *idx,
                                         const gradops_tensor *weight, const gradops_tensor *output,
                                         const gradops_options *options, void *workspace,
                                         size_t size);

/* grad_features[b, c, idx[b, n, i]] += grad_output[b, c, n] * weight[b, n, i] */
gradops_status gradops_three_interpolate_backward_workspace_size(
    const gradops_tensor *grad_output, const gradops_tensor *idx, const gradops_tensor *weight,
    const gradops_tensor *grad_features, const gradops_options *options, size_t *size);
gradops_status gradops_three_interpolate_backward(const gradops_tensor *grad_output,
                                                  const gradops_tensor *idx,
                                                  const gradops_tensor *weight,
                                                  const gradops_tensor *grad_features,
                                                  const gradops_options *options, void *workspace,
                                                  size_t size);

/* grad_weight[b, n, i] = the real part of the sum over c of
 *     grad_output[b, c, n] * conj(features[b, c, idx[b, n, i]]) */
gradops_status gradops_three_interpolate_backward_weight_workspace_size(
    const gradops_tensor *grad_output, const gradops_tensor *features, const gradops_tensor *idx,
    const gradops_tensor *grad_weight, const gradops_options *options, size_t *size);
gradops_status gradops_three_interpolate_backward_weight(const gradops_tensor *grad_output,
                                                         const gradops_tensor *features,
                                                         const gradops_tensor *idx,
                                                         const gradops_tensor *grad_weight,
                                                         const gradops_options *options,
                                                         void *workspace, size_t size);

#ifdef __cplusplus
}
#endif

#endif /* GRADOPS_H */
