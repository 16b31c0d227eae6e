# Most methods first pack their filter: they copy or transform it into the order that their kernel
# reads. A panel is a few columns of one chunk in that order. packing.pyx fills and finds them.

from libc.stdint cimport int64_t

from pyx.base.view cimport AXES


cdef enum Lifetime:
    ONE_CHUNK  # a thread packs each chunk just before it multiplies it
    KEPT  # a thread keeps all the chunks that it has packed, for its next block
    SHARED  # the threads pack all chunks together, before they start on the blocks
    PREPARED  # all were packed when the layer was prepared

cdef struct PackedFilter:
    Lifetime lifetime
    const void *method  # that has packed a prepared filter
    int64_t chunk[AXES]  # the sizes of a chunk
    int64_t tile[AXES]  # the results of one transform, if the filter is transformed
    int64_t panel_columns, panel_bytes
    int64_t panel_stride, chunk_stride, group_stride, part_stride
    char *data  # of a prepared filter
    bint is_finite  # if set, a prepared filter has no NaN or Inf
    int64_t offset  # of any other, in a thread's scratch
    int64_t shared_bytes
    bint has_spare_lanes  # which packing leaves as they are
