from libc.stdint cimport int64_t


cdef enum:
    STATE_BYTES = 256  # at the start of a thread's scratch, zero when the reduction starts

# Overwrites `sums` with the sum of chunks first to last (exclusive) of a block.
ctypedef void (*SumChunks)(
    const void *plan, int64_t block, int64_t first, int64_t last, char *sums, char *scratch
) noexcept nogil

# Writes a block's finished sums to the result. `spare` is free, and as large as `sums`.
ctypedef void (*StoreBlock)(const void *plan, int64_t block, char *sums, char *spare) noexcept nogil

cdef struct Reduction:
    const void *plan
    SumChunks sum_chunks
    StoreBlock store_block
    int64_t blocks, chunks, slabs
    int64_t span  # the most chunks to sum in one go
    int64_t sums_bytes, scratch_bytes  # whole cache lines
    int itemsize


cdef extern int64_t choose_slabs(
    double cycles, int64_t finest_blocks, int64_t most_slabs, double result_bytes
) noexcept nogil
cdef extern double reduction_bytes(const Reduction *reduction, int threads) noexcept nogil
cdef extern void run_reduction(const Reduction *reduction, int threads, char *memory) noexcept nogil
cdef extern void add_sums(
    char *sums, const char *more, int64_t size, int itemsize, int sign
) noexcept nogil
