# Runs a planned normalisation: it sums each block, finds its factors, and maps it.

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint8_t

from gradops.capi cimport GRADOPS_OK
from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.boxes cimport Box, box_at
from pyx.base.call cimport ABSENT, Call, Plan
from pyx.base.copy cimport clear_view
from pyx.base.numbers cimport part_start
from pyx.base.reduction cimport Reducer, Reduction, Slab, count_sums, run_reduction, slab_at
from pyx.base.threads cimport team_for
from pyx.base.view cimport count_of
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT, PRELU_GRADIENT
from pyx.norm.chunks cimport find_chunk, map_chunk
from pyx.norm.factors cimport find_factors, store_parameter_gradients
from pyx.norm.norm cimport COUNTS, INPUT, MEAN, RESULT, ROLES, SUM_ROWS, VAR, Norm
from pyx.norm.sums cimport load_origins, sum_chunks


cdef inline double[:, ::1] as_sums(const Norm *norm, uint8_t *memory) noexcept nogil:
    return borrow_rows(<double *>memory, SUM_ROWS, norm.layout.slots)


cdef void sum_slab(
    const void *work, Slab slab, uint8_t[::1] memory, uint8_t[::1] scratch
) noexcept nogil:
    """A task that has a whole block adds its slabs as the reduction would have."""
    cdef const Norm *norm = <const Norm *>work
    cdef Box block = box_at(&norm.layout.blocks, slab.block)
    cdef double[:, ::1] sums = as_sums(norm, &memory[0])
    cdef double[:, ::1] more = as_sums(norm, &scratch[norm.layout.slab_sums_at])
    cdef int64_t part, row, slot, parts = norm.layout.slabs // norm.layout.reduction.slabs
    cdef int64_t chunks = slab.end - slab.first if norm.takes_sums else 0
    if norm.formula != PRELU_GRADIENT:
        load_origins(norm, &block, &scratch[0])
    cdef int64_t end = slab.first + part_start(chunks, parts, 1)
    sum_chunks(norm, &block, slab.first, end, sums, &scratch[0])
    for part in range(1, parts):
        sum_chunks(
            norm, &block, part_start(chunks, parts, part), part_start(chunks, parts, part + 1),
            more, &scratch[0],
        )
        for row in range(COUNTS):
            for slot in range(sums.shape[1]):
                sums[row, slot] += more[row, slot]


cdef void map_slab(
    const Norm *norm, Slab slab, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef Box chunk, block = box_at(&norm.layout.blocks, slab.block)
    cdef int64_t number
    if norm.layout.reduction.slabs > 1 and norm.formula != PRELU_GRADIENT:
        load_origins(norm, &block, &scratch[0])
    find_factors(norm, &block, as_sums(norm, &sums[0]), &scratch[0], slab.first == 0)
    if not norm.views[RESULT].dtype:
        return
    for number in range(slab.first, slab.end):
        if find_chunk(&chunk, norm, &block, number):
            map_chunk(norm, &block, &chunk, &scratch[0])


cdef void finish_block(
    const void *work, int64_t block, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Norm *norm = <const Norm *>work
    if norm.layout.reduction.slabs == 1:
        map_slab(norm, slab_at(&norm.layout.reduction, block, 0), sums, scratch)


cdef void map_slabs(const Norm *norm) noexcept nogil:
    """The last slabs go first, as they are the likeliest to be in the cache."""
    cdef const Reduction *r = &norm.layout.reduction
    cdef uint8_t *workspace = <uint8_t *>norm.workspace
    cdef uint8_t[:, ::1] scratch = borrow_scratch(workspace, norm.threads, r.scratch_bytes)
    cdef uint8_t[:, ::1] sums = borrow_scratch(
        workspace + norm.threads * r.scratch_bytes, count_sums(r, norm.threads), r.sums_bytes
    )
    cdef int64_t task, block, last = r.blocks * r.slabs - 1
    cdef Slab slab
    for task in prange(last, -1, -1, num_threads=norm.threads, schedule="dynamic"):
        block = task % r.blocks
        slab = slab_at(r, block, task // r.blocks)
        map_slab(norm, slab, sums[block * r.slabs], scratch[threadid()])


cdef public int run_norm(const Call *call, const Plan *plan) noexcept nogil:
    cdef Norm norm = (<const Norm *>plan.room)[0]
    cdef int role
    for role in range(ROLES):
        if norm.places[role] != ABSENT:
            norm.views[role].data = call.tensors[norm.places[role]].data
    norm.workspace = call.workspace
    if team_for(norm.threads) == 1:
        norm.layout.reduction.slabs = 1
    if count_of(&norm.views[INPUT]):
        if norm.takes_sums or norm.layout.reduction.slabs == 1:
            run_reduction(
                &norm.layout.reduction, Reducer(&norm, sizeof(double), sum_slab, finish_block),
                norm.workspace, norm.threads,
            )
        if norm.layout.reduction.slabs > 1:
            map_slabs(&norm)
    elif norm.formula == NORM_OUTPUT and not norm.parameters.inference:
        clear_view(&norm.views[MEAN])
        clear_view(&norm.views[VAR])
    if norm.formula == NORM_GRADIENT:
        store_parameter_gradients(&norm)
    return GRADOPS_OK
