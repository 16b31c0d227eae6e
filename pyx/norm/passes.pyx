# Runs a planned normalisation: it sums each block, finds its factors, and maps it.

from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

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
from pyx.norm.norm cimport FACTOR_ROWS, INPUT, MEAN, RESULT, ROLES, SUM_ROWS, VAR, Norm
from pyx.norm.sums cimport join_sums, load_origins, sum_chunks


cdef inline double[:, ::1] as_sums(const Norm *norm, uint8_t *memory) noexcept nogil:
    return borrow_rows(<double *>memory, SUM_ROWS, norm.layout.slots)


cdef inline int64_t first_chunk(const Norm *norm, int64_t slab) noexcept nogil:
    """The longer slabs are spread evenly, so that each thread's run of them is as long."""
    return count_boxes(&norm.layout.chunks, SAMPLE) * slab // norm.layout.slabs


cdef void sum_slabs(
    const void *work, Slab slabs, uint8_t[::1] memory, uint8_t[::1] scratch
) noexcept nogil:
    """A task that has a whole block joins its slabs as map_in_parallel would have."""
    cdef const Norm *norm = <const Norm *>work
    cdef Box block = box_at(&norm.layout.blocks, slabs.block)
    cdef double[:, ::1] sums = as_sums(norm, &memory[0])
    cdef double[:, ::1] more = as_sums(norm, &scratch[norm.layout.slab_sums_at])
    cdef int64_t slab = slabs.first
    cdef uint8_t *own = &scratch[0]
    if norm.formula != PRELU_GRADIENT:
        load_origins(norm, &block, own)
    if not norm.takes_sums:
        memset(&memory[0], 0, memory.shape[0])
        return
    sum_chunks(norm, &block, first_chunk(norm, slab), first_chunk(norm, slab + 1), sums, own)
    for slab in range(slabs.first + 1, slabs.end):
        sum_chunks(norm, &block, first_chunk(norm, slab), first_chunk(norm, slab + 1), more, own)
        join_sums(norm, sums, more)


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
    map_slabs(norm, Slab(block, 0, norm.layout.slabs), sums, scratch)


cdef void map_owned_slabs(
    const Norm *norm, Slab slabs, uint8_t[:, ::1] sums, uint8_t[::1] scratch
) noexcept nogil:
    """Joins the sums of all the block's slabs in the thread's own scratch, and maps some."""
    cdef const Reduction *r = &norm.layout.reduction
    cdef uint8_t[::1] joined = scratch[norm.layout.slab_sums_at:]
    cdef int64_t slab, first = slabs.block * r.slabs
    if norm.takes_sums:
        memcpy(&joined[0], &sums[first, 0], r.sums_bytes)
        for slab in range(first + 1, first + r.slabs):
            join_sums(norm, as_sums(norm, &joined[0]), as_sums(norm, &sums[slab, 0]))
    else:
        memset(&joined[0], 0, r.sums_bytes)
    map_slabs(norm, slabs, joined, scratch)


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
                map_owned_slabs(norm, slabs, sums, scratch[owner])


cdef public int run_norm(const Call *call, const Plan *plan) noexcept nogil:
    cdef Norm norm = (<const Norm *>plan.room)[0]
    cdef int role, thread
    for role in range(ROLES):
        if norm.places[role] != ABSENT:
            norm.views[role].data = call.tensors[norm.places[role]].data
    norm.workspace = call.workspace
    if team_for(norm.threads) == 1:
        norm.layout.reduction.slabs = 1
    cdef Reducer reducer = Reducer(&norm, sizeof(double), 1, sum_slabs, finish_block)
    cdef const Reduction *r = &norm.layout.reduction
    if count_of(&norm.views[INPUT]):
        for thread in range(norm.threads):  # a short vector has lanes that belong to no slot
            memset(
                norm.workspace + thread * r.scratch_bytes + norm.layout.factors_at, 0,
                FACTOR_ROWS * norm.layout.factors_bytes,
            )
        if r.slabs > 1:
            reducer.store = NULL
        if norm.takes_sums or r.slabs == 1:
            run_reduction(r, reducer, norm.workspace, norm.threads)
        if r.slabs > 1:
            map_in_parallel(&norm)
    elif norm.formula == NORM_OUTPUT and not norm.parameters.inference:
        clear_view(&norm.views[MEAN])
        clear_view(&norm.views[VAR])
    if norm.formula == NORM_GRADIENT:
        store_parameter_gradients(&norm)
    return GRADOPS_OK
