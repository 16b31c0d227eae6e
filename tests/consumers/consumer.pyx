from libc.stdint cimport int64_t

from gradops cimport capi


def fold_edges(double[::1] padded, double[::1] plain):
    cdef int64_t padded_size = padded.shape[0], plain_size = plain.shape[0]
    cdef capi.gradops_pad_desc desc
    cdef capi.gradops_tensor source, target
    cdef capi.gradops_status status
    with nogil:
        desc.struct_size, desc.spatial_dims, desc.low[0], desc.high[0] = sizeof(desc), 1, 1, 1
        source = capi.gradops_make_tensor(&padded[0], capi.GRADOPS_FLOAT64, 1, &padded_size, NULL)
        target = capi.gradops_make_tensor(&plain[0], capi.GRADOPS_FLOAT64, 1, &plain_size, NULL)
        status = capi.gradops_replication_pad_backward(&desc, &source, &target, NULL, NULL, 0)
    return status
