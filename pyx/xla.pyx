# The handler that XLA calls for gradops.jax. It knows no operator, and needs no Python.
#
# The call's one attribute is an Order. Its last result is the workspace, so XLA provides that too.

from libc.string cimport memcpy

from gradops.capi cimport (
    GRADOPS_ERROR_VALUE, gradops_last_error, gradops_make_tensor, gradops_options, gradops_tensor,
)
from pyx.base.threads cimport add_atomically, peek
from pyx.headers cimport (
    XLA_INVALID_ARGUMENT, XLA_MAJOR, XLA_METADATA, XLA_MINOR, XLA_STRING, Request, XlaBuffer,
    XlaError, XlaFrame, XlaVersion, fail, gradops_private_call,
)


cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    const fenv_t *FE_DFL_ENV
    int fegetenv(fenv_t *)
    int fesetenv(const fenv_t *)

cdef extern from "<omp.h>" nogil:
    double omp_get_wtime()

cdef int64_t tally[COUNTERS + 1]


cdef const XlaBuffer *buffer_at(const XlaFrame *frame, int64_t at) noexcept nogil:
    if at < frame.operands.count:
        return frame.operands.buffers[at]
    return frame.results.buffers[at - frame.operands.count]


cdef int run_order(const XlaFrame *frame) noexcept nogil:
    cdef Order order
    if frame.attributes.count != 1 or frame.attributes.kinds[0] != XLA_STRING or (
        frame.attributes.values[0].length != sizeof(order)
    ):
        return fail(GRADOPS_ERROR_VALUE, "another version of gradops has compiled this program")
    memcpy(&order, frame.attributes.values[0].chars, sizeof(order))
    cdef gradops_tensor tensors[ORDER_TENSORS]
    cdef const gradops_tensor *given[ORDER_TENSORS]
    cdef const Seen *seen
    cdef int at
    for at in range(order.count):
        seen = &order.tensors[at]
        tensors[at] = gradops_make_tensor(
            buffer_at(frame, seen.buffer).data + seen.offset, seen.dtype, seen.ndim, seen.shape,
            seen.strides,
        )
        given[at] = &tensors[at] if seen.dtype else NULL
    cdef const XlaBuffer *workspace = frame.results.buffers[frame.results.count - 1]
    cdef size_t size = workspace.shape[0]
    cdef gradops_options options = gradops_options(sizeof(options), order.threads, False, True)
    cdef Request request = Request(
        &order.operator_name[0], &order.parameters, &given[0], order.count, &options, True,
        workspace.data, &size,
    )
    cdef double start = omp_get_wtime()
    cdef int status = gradops_private_call(&request, NULL)
    add_atomically(&tally[COUNTERS], <int64_t>(1e9 * (omp_get_wtime() - start)))
    add_atomically(&tally[order.counter], 1)
    return status


cdef public void *gradops_private_xla_handler(void *call_frame) noexcept nogil:
    cdef const XlaFrame *frame = <const XlaFrame *>call_frame
    if frame.extension != NULL and frame.extension.kind == XLA_METADATA:
        frame.extension.metadata.version = XlaVersion(
            sizeof(XlaVersion), NULL, XLA_MAJOR, XLA_MINOR
        )
        frame.extension.metadata.traits = 0
        return NULL
    # XLA flushes subnormals to zero. An OpenMP thread that started now would do so for good.
    cdef fenv_t xla_mode
    fegetenv(&xla_mode)
    fesetenv(FE_DFL_ENV)
    cdef int status = run_order(frame)
    fesetenv(&xla_mode)
    if not status:
        return NULL
    cdef XlaError error = XlaError(sizeof(error), NULL, gradops_last_error(), XLA_INVALID_ARGUMENT)
    return frame.api.create_error(&error)


cdef public int64_t gradops_private_xla_tally(int index) noexcept nogil:
    return peek(&tally[index])
