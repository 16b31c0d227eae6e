# Runs a planned normalisation: it sums each block, finds its factors, and maps it.

from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from gradops.capi cimport GRADOPS_OK
from pyx.base.borrow cimport borrow_rows, borrow_scratch
from pyx.base.boxes cimport Box, box_at, count_boxes
from pyx.base.call cimport ABSENT, Call, Plan
from pyx.base.copy cimport clear_view
from pyx.base.reduction cimport Reducer, Reduction, Slab, count_sums, owned_chunks, run_reduction
from pyx.base.threads cimport team_for
from pyx.base.view cimport SAMPLE, count_of
from pyx.headers cimport NORM_GRADIENT, NORM_OUTPUT, PRELU_GRADIENT
from pyx.norm.chunks cimport find_chunk, map_chunk
from pyx.norm.factors cimport find_factors, store_parameter_gradients
from pyx.norm.norm cimport COUNTS, INPUT, MEAN, RESULT, ROLES, SUM_ROWS, VAR, Norm
from pyx.norm.sums cimport load_origins, sum_chunks


cdef inline double[:, ::1] as_sums(const Norm *norm, uint8_t *memory) noexcept nogil:
    return borrow_rows(<double *>memory, SUM_ROWS, norm.layout.slots)


cdef inline int64_t first_chunk(const Norm *norm, int64_t slab) noexcept nogil:
    """The longer slabs are spread evenly, so that each thread's run of them is as long."""
    return count_boxes(&norm.layout.chunks, SAMPLE) * slab // norm.layout.slabs


cdef void sum_slabs(
    const void *work, Slab slabs, uint8_t[::1] memory, uint8_t[::1] scratch
) noexcept nogil:
    """A task that has a whole block adds its slabs as the reduction would have."""
    cdef const Norm *norm = <const Norm *>work
    cdef Box block = box_at(&norm.layout.blocks, slabs.block)
    cdef double[:, ::1] sums = as_sums(norm, &memory[0])
    cdef double[:, ::1] more = as_sums(norm, &scratch[norm.layout.slab_sums_at])
    cdef int64_t slab = slabs.first, row, slot
    cdef uint8_t *own = &scratch[0]
    if norm.formula != PRELU_GRADIENT:
        load_origins(norm, &block, own)
    if not norm.takes_sums:
        memset(&memory[0], 0, memory.shape[0])
        return
    sum_chunks(norm, &block, first_chunk(norm, slab), first_chunk(norm, slab + 1), sums, own)
    for slab in range(slabs.first + 1, slabs.end):
        sum_chunks(norm, &block, first_chunk(norm, slab), first_chunk(norm, slab + 1), more, own)
        for row in range(COUNTS):
            for slot in range(sums.shape[1]):
                sums[row, slot] += more[row, slot]


cdef void map_slabs(
    const Norm *norm, Slab slabs, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef Box chunk, block = box_at(&norm.layout.blocks, slabs.block)
    cdef int64_t number
    if norm.layout.reduction.slabs > 1 and norm.formula != PRELU_GRADIENT:
        load_origins(norm, &block, &scratch[0])
    find_factors(norm, &block, as_sums(norm, &sums[0]), &scratch[0], slabs.first == 0)
    if not norm.views[RESULT].dtype:
        return
    for number in range(first_chunk(norm, slabs.first), first_chunk(norm, slabs.end)):
        if find_chunk(&chunk, norm, &block, number):
            map_chunk(norm, &block, &chunk, &scratch[0])


cdef void finish_block(
    const void *work, int64_t block, uint8_t[::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    cdef const Norm *norm = <const Norm *>work
    if norm.layout.reduction.slabs == 1:
        map_slabs(norm, Slab(block, 0, norm.layout.slabs), sums, scratch)


cdef void map_in_parallel(const Norm *norm) noexcept nogil:
    """Each thread maps the slabs that it summed, as they may still be in its cache."""
    cdef const Reduction *r = &norm.layout.reduction
    cdef uint8_t *workspace = <uint8_t *>norm.workspace
    cdef uint8_t[:, ::1] scratch = borrow_scratch(workspace, norm.threads, r.scratch_bytes)
    cdef uint8_t[:, ::1] sums = borrow_scratch(
        workspace + norm.threads * r.scratch_bytes, count_sums(r, norm.threads), r.sums_bytes
    )
    cdef int64_t owner, block
    cdef Slab slabs
    for owner in prange(r.owners, num_threads=norm.threads, schedule="static"):
        for block in range(r.blocks):
            slabs = owned_chunks(r, owner, block)
            if slabs.first < slabs.end:
                map_slabs(norm, slabs, sums[block * r.slabs], scratch[owner])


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
                &norm.layout.reduction, Reducer(&norm, sizeof(double), sum_slabs, finish_block),
                norm.workspace, norm.threads,
            )
        if norm.layout.reduction.slabs > 1:
            map_in_parallel(&norm)
    elif norm.formula == NORM_OUTPUT and not norm.parameters.inference:
        clear_view(&norm.views[MEAN])
        clear_view(&norm.views[VAR])
    if norm.formula == NORM_GRADIENT:
        store_parameter_gradients(&norm)
    return GRADOPS_OK
