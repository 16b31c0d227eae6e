from libc.stdint cimport int32_t, int64_t


cdef extern from "kernels/kernels.h" nogil:
    enum:
        ROW_BYTES
        STENCIL
        STENCIL_WIDTH

    ctypedef struct Block:
        char *data
        int64_t strides[3]
        int dtype

    ctypedef struct Move:
        Block to, from_
        int64_t shape[3]

    ctypedef struct Fold:
        const int64_t *offsets
        int64_t count
        bint accumulate
        int64_t parts, first_terms, last_terms

    ctypedef struct Strip:
        const char *source
        const int64_t *rows
        const int64_t *terms
        int64_t row_count, term_count
        const char *filter
        int64_t vectors, term_stride, panel_stride
        char *sums
        int64_t sums_stride
        bint overwrite
        const char *ahead
        const int64_t *ahead_offsets
        int64_t ahead_count

    ctypedef struct StencilSums:
        const char *source
        const char *filter
        int64_t source_strides[2]
        int64_t filter_strides[2]
        int64_t ahead, planes, height, width, top, rows, left, right
        char *sums
        int64_t sums_stride

    ctypedef struct Tiles:
        char *cells
        const int64_t *origins
        int64_t count, vectors
        int64_t size[2]
        int64_t cell_strides[2]
        char *points
        int64_t tile_stride, point_stride

    ctypedef struct Maxima:
        const char *source
        const int64_t *offsets
        const int32_t *cells
        int64_t taps, count
        char *best
        int64_t *where

    ctypedef struct Triples:
        char *table
        char *values
        const int64_t *rows
        char *weights
        int64_t count
        bint large
        const char *next
        int64_t next_stride

    ctypedef struct Kernels:
        int dtype, itemsize, lanes, tile_rows, tile_vectors, narrow_rows
        void (*move)(const Move *) noexcept nogil
        void (*fold)(const Move *, const Fold *) noexcept nogil
        void (*multiply)(const Strip *) noexcept nogil
        void (*multiply_lanewise)(const Strip *) noexcept nogil
        void (*sum_stencils)(const StencilSums *) noexcept nogil
        void (*transform_source)(const Tiles *) noexcept nogil
        void (*transform_filter)(const Tiles *) noexcept nogil
        void (*transform_sums)(const Tiles *) noexcept nogil
        void (*find_maxima)(const Maxima *) noexcept nogil
        void (*scatter_triples)(const Triples *) noexcept nogil
        void (*gather_triples)(const Triples *) noexcept nogil
        void (*dot_triples)(const Triples *) noexcept nogil


cdef inline int64_t piece_lanes(const Kernels *kernels) noexcept nogil:
    """The shortest run that the data movers handle as a vector."""
    return 16 // kernels.itemsize
