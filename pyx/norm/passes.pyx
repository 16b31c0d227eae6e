# Runs a planned normalisation: it sums each block, finds its factors, and maps it.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from gradops.capi cimport GRADOPS_OK
from pyx.base.borrow cimport borrow_rows
from pyx.base.boxes cimport Box, box_at, count_boxes
from pyx.base.call cimport Call, Plan
from pyx.base.copy cimport clear_view
from pyx.base.reduction cimport Reducer, Slab, run_reduction
from pyx.base.view cimport SAMPLE, count_of
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT, PRELU_GRADIENT
from pyx.norm.chunks cimport find_chunk, map_chunk
from pyx.norm.factors cimport find_factors, store_parameter_gradients
from pyx.norm.norm cimport INPUT, MEAN, ORIGINS, RESULT, ROLES, SUM_ROWS, VAR, Norm
from pyx.norm.sums cimport join_sums, load_origins, sum_chunks


cdef inline double[:, ::1] as_sums(const Norm *norm, uint8_t[::1] memory) noexcept nogil:
    return borrow_rows(<double *>&memory[0], SUM_ROWS, norm.layout.slots)


cdef Box open_block(const Norm *norm, int64_t number, uint8_t[::1] scratch) noexcept nogil:
    """A thread's scratch starts with the number of the block whose origins it has, plus one."""
    cdef Box block = box_at(&norm.layout.blocks, number)
    cdef int64_t *loaded = <int64_t *>&scratch[0]
    if loaded[0] != number + 1 and norm.formula != PRELU_GRADIENT:
        load_origins(norm, &block, &scratch[0])
    loaded[0] = number + 1
    return block


cdef void sum_slab(
    const void *work, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Norm *norm = <const Norm *>work
    cdef Box block = open_block(norm, slab.block, scratch)
    memset(&sums[0], 0, sums.shape[0])
    cdef double[:, ::1] rows = as_sums(norm, sums)
    if norm.takes_sums:
        memcpy(&rows[ORIGINS, 0], &scratch[norm.layout.origins_at], rows.strides[0])
        sum_chunks(norm, &block, slab.first, slab.end, rows, &scratch[0])


cdef void join_slabs(const void *work, uint8_t[::1] sums, uint8_t[::1] more) noexcept nogil:
    cdef const Norm *norm = <const Norm *>work
    join_sums(norm, as_sums(norm, sums), as_sums(norm, more))


cdef void map_piece(
    const void *work, int64_t number, int64_t piece, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """Without sums, each piece is a block of the reduction, and the numbers go round again."""
    cdef const Norm *norm = <const Norm *>work
    cdef int64_t at, chunks = norm.layout.reduction.chunks, pieces = norm.layout.pieces
    cdef Box chunk, block = box_at(&norm.layout.blocks, number)
    if norm.formula != NORM_OUTPUT or norm.parameters.inference:
        open_block(norm, number, scratch)
    piece += number // count_boxes(&norm.layout.blocks, SAMPLE)
    find_factors(norm, &block, as_sums(norm, sums), &scratch[0], piece == 0)
    for at in range(chunks * piece // pieces, chunks * (piece + 1) // pieces):
        if norm.views[RESULT].dtype and find_chunk(&chunk, norm, &block, at):
            map_chunk(norm, &block, &chunk, &scratch[0])


cdef public int run_norm(const Call *call, const Plan *plan) noexcept nogil:
    cdef Norm norm = (<const Norm *>plan.room)[0]
    cdef int at
    for at in range(ROLES):
        norm.views[at].data = call.tensors[at].data
    norm.workspace = call.workspace
    if count_of(&norm.views[INPUT]):
        run_reduction(
            &norm.layout.reduction, Reducer(&norm, NULL, sum_slab, join_slabs, map_piece), call
        )
    elif norm.formula == NORM_OUTPUT and not norm.parameters.inference:
        for at in range(MEAN, VAR + 1):
            if norm.views[at].dtype:
                clear_view(&norm.views[at])
    if norm.formula == NORM_GRADIENT:
        store_parameter_gradients(&norm)
    return GRADOPS_OK
