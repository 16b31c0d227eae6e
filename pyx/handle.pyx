# A prepared layer as C holds it. Its two phases are those of the operator "conv_layer".

from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free

from gradops.capi cimport (
    GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_VALUE, gradops_conv_desc, gradops_conv_layer,
    gradops_options, gradops_status, gradops_tensor,
)
from pyx.api cimport FIRST_CONV_SIZE
from pyx.base.isa cimport check_instruction_set
from pyx.base.operator cimport KeptPlan
from pyx.base.tensor cimport FLOATS, OPTIONAL, READ, Argument, Tensor, read_struct, read_tensor
from pyx.conv.prepared cimport Prepared, PreparedParameters, prepare
from pyx.headers cimport Request, fail, gradops_private_run, gradops_private_size


cdef extern from * nogil:
    """
    #define TAKE_FLAG(flag) (!__atomic_exchange_n(flag, 1, __ATOMIC_ACQUIRE))
    #define CLEAR_FLAG(flag) __atomic_store_n(flag, 0, __ATOMIC_RELEASE)
    """
    bint take_flag "TAKE_FLAG"(bint *flag)
    void clear_flag "CLEAR_FLAG"(bint *flag)


cdef public gradops_status gradops_conv_layer_create(
    const gradops_conv_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const double *clip, gradops_conv_layer **layer,
) noexcept nogil:
    if not layer:
        return <gradops_status>fail(GRADOPS_ERROR_VALUE, "layer is NULL")
    cdef Prepared *made = <Prepared *>calloc(1, sizeof(Prepared))
    if not made:
        return <gradops_status>fail(GRADOPS_ERROR_MEMORY, "cannot allocate a layer")
    cdef gradops_conv_desc whole
    cdef Tensor weights, biases
    cdef int status = (
        check_instruction_set()
        or read_tensor(&made.input, input, Argument("input", READ, FLOATS), False)
        or read_tensor(&weights, weight, Argument("weight", READ, FLOATS), True)
        or read_tensor(&biases, bias, Argument("bias", OPTIONAL, FLOATS), True)
        or read_struct(&whole, sizeof(whole), desc, FIRST_CONV_SIZE, "desc")
        or prepare(made, &whole, &weights, &biases, clip)
    )
    if status:
        gradops_conv_layer_destroy(<gradops_conv_layer *>made)
    else:
        layer[0] = <gradops_conv_layer *>made
    return <gradops_status>status


cdef public void gradops_conv_layer_destroy(gradops_conv_layer *layer) noexcept nogil:
    if layer:
        free((<Prepared *>layer).owners[0])
        free((<Prepared *>layer).owners[1])
        free(layer)


cdef gradops_status call_layer(
    const gradops_conv_layer *layer, const gradops_tensor **tensors, const gradops_options *options,
    bint sizing, void *workspace, size_t *size,
) noexcept nogil:
    if not layer:
        return <gradops_status>fail(GRADOPS_ERROR_VALUE, "layer is NULL")
    cdef Prepared *own = <Prepared *>layer
    cdef PreparedParameters parameters = PreparedParameters(sizeof(parameters), <uintptr_t>layer)
    cdef Request request = Request("conv_layer", &parameters, tensors, 2, options)
    if sizing:
        return gradops_private_size(&request, NULL, size)
    cdef KeptPlan *kept = &own.kept if take_flag(&own.busy) else NULL
    cdef gradops_status status = gradops_private_run(&request, kept, workspace, size[0])
    if kept:
        clear_flag(&own.busy)
    return status


cdef public gradops_status gradops_conv_layer_workspace_size(
    const gradops_conv_layer *layer, const gradops_tensor *input, const gradops_tensor *output,
    const gradops_options *options, size_t *size,
) noexcept nogil:
    return call_layer(layer, [input, output], options, True, NULL, size)


cdef public gradops_status gradops_conv_layer_run(
    const gradops_conv_layer *layer, const gradops_tensor *input, const gradops_tensor *output,
    const gradops_options *options, void *workspace, size_t size,
) noexcept nogil:
    return call_layer(layer, [input, output], options, False, workspace, &size)
