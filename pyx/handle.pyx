# A prepared layer as C holds it. Its two phases are those of the operator "conv_layer".

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free

from gradops.capi cimport (
    GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_VALUE, gradops_conv_desc, gradops_conv_layer,
    gradops_status, gradops_tensor,
)
from pyx.base.isa cimport check_instruction_set
from pyx.base.tensor cimport FLOATS, OPTIONAL, READ, Argument, Tensor, read_struct, read_tensor
from pyx.base.threads cimport add_atomically
from pyx.conv.prepared cimport Prepared, PreparedParameters, free_weights, prepare
from pyx.headers cimport fail


cdef int64_t layers_made


cdef public gradops_status gradops_conv_layer_create(
    const gradops_conv_desc *desc, const gradops_tensor *input, const gradops_tensor *weight,
    const gradops_tensor *bias, const double *clip, gradops_conv_layer **layer,
) noexcept nogil:
    if not layer:
        return <gradops_status>fail(GRADOPS_ERROR_VALUE, "layer is NULL")
    cdef Prepared *made = <Prepared *>calloc(1, sizeof(Prepared))
    if not made:
        return <gradops_status>fail(GRADOPS_ERROR_MEMORY, "cannot allocate a layer")
    made.parameters = PreparedParameters(
        sizeof(PreparedParameters), <uintptr_t>made, add_atomically(&layers_made, 1)
    )
    cdef Tensor weights, biases
    cdef int status = (
        check_instruction_set()
        or read_tensor(&made.input, input, Argument("input", READ, FLOATS, 0), False)
        or read_tensor(&weights, weight, Argument("weight", READ, FLOATS, 0), True)
        or read_tensor(&biases, bias, Argument("bias", OPTIONAL, FLOATS, 0), True)
        or read_struct(&made.desc, sizeof(made.desc), desc, "desc")
        or prepare(made, &weights, &biases, clip)
    )
    if status:
        gradops_conv_layer_destroy(<gradops_conv_layer *>made)
    else:
        layer[0] = <gradops_conv_layer *>made
    return <gradops_status>status


cdef public void gradops_conv_layer_destroy(gradops_conv_layer *layer) noexcept nogil:
    if layer:
        free_weights(<Prepared *>layer)
        free(layer)
