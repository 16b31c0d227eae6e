# The workspace has each thread's scratch, which ends with a stack of sums. If blocks have several
# parts, then the sums of each part follow, and a counter for each pair that is to be added.

from libc.string cimport memset

from pyx.base.borrow cimport borrow_scratch
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport LINE, ceil_div, log2_of
from pyx.base.threads cimport add_atomically, run_tasks


cdef enum:
    USUAL_TASKS = 64  # that slabs are cut for
    MOST_TASKS = 256  # if the slabs are still four times as long as they have to be
    SLAB_CYCLES = 100000  # the least that is worth one

cdef struct Reducing:
    const Reduction *r
    Reducer reducer
    uint8_t *part_sums
    int64_t *counters


cdef int64_t choose_slabs(double cycles, int64_t blocks, int64_t most) noexcept nogil:
    """Returns as few slabs as give many cores a task each, beside so many blocks. Each slab costs
    an addition of its sums, on one thread too."""
    cdef int64_t slabs = 1
    while 1.5 * slabs * blocks <= min(cycles / SLAB_CYCLES, <double>MOST_TASKS) and (
        slabs * (2 if 1.5 * slabs * blocks <= USUAL_TASKS else 8) <= most
    ):
        slabs *= 2
    return slabs


cdef Cut cut_of(Reduction *r, Sides *size, int threads, double cycles) noexcept nogil:
    """Completes a reduction that has its blocks, slabs and bytes. `cycles` are for its chunks."""
    r.parts = <int64_t>1 << log2_of(ceil_div(r.slabs, size.slabs))
    size.slabs = r.slabs // r.parts
    r.threads = <int>min(threads, r.blocks * r.parts)
    # The sums of a part go through memory, and a block's last additions leave other threads idle.
    cdef double additions = r.blocks * (r.slabs - 1.0 + 2 * (r.parts - 1))
    cdef double idle = max(threads - r.blocks, 0) * log2_of(r.parts)
    cycles += (additions + idle) * r.sums_bytes * tuning().cycles.copied_byte
    return Cut(r.blocks * r.parts, threads, cycles, 0)


cdef Tasks tasks_of(const Reduction *r) noexcept nogil:
    cdef int64_t stack = (log2_of(r.slabs // r.parts) + (r.parts == 1)) * r.sums_bytes
    return Tasks(r.blocks * r.parts, r.threads, r.scratch_bytes + stack, r.state_bytes)


cdef double reduction_bytes(const Reduction *r) noexcept nogil:
    cdef double rows = r.blocks * r.parts if r.parts > 1 else 0
    return <double>r.threads * tasks_of(r).scratch_bytes + rows * (r.sums_bytes + LINE)


cdef inline uint8_t[::1] sums_at(const Reduction *r, uint8_t *rows, int64_t row) noexcept nogil:
    return borrow_scratch(rows, row + 1, r.sums_bytes)[row]


cdef inline uint8_t[::1] own_part(const Reduction *r, uint8_t[::1] memory) noexcept nogil:
    """The operator's scratch, without the stack."""
    return borrow_scratch(&memory[0], 1, r.scratch_bytes)[0]


cdef void join(const Reducer *reducer, uint8_t[::1] sums, uint8_t[::1] more) noexcept nogil:
    if reducer.join:
        reducer.join(reducer.work, sums, more)
    else:
        reducer.kernels.add(
            <char *>&sums[0], <char *>&more[0], sums.shape[0] // reducer.kernels.itemsize
        )


cdef void sum_branch(
    const Reducing *s, int64_t block, int64_t first, int64_t slabs, uint8_t[::1] sums,
    uint8_t *stack, uint8_t[::1] scratch,
) noexcept nogil:
    if slabs == 1:
        s.reducer.sum_slab(s.reducer.work, slab_at(s.r, block, first), sums, scratch)
        return
    cdef uint8_t[::1] more = sums_at(s.r, stack, 0)
    sum_branch(s, block, first, slabs // 2, sums, stack, scratch)
    sum_branch(s, block, first + slabs // 2, slabs // 2, more, stack + s.r.sums_bytes, scratch)
    join(&s.reducer, sums, more)


cdef int sum_part(
    const Call *call, const void *work, int64_t task, uint8_t[::1] memory
) noexcept nogil:
    """Of two branches that are a pair, the task that ends later adds them, and goes on upward."""
    cdef const Reducing *s = <const Reducing *>work
    cdef const Reduction *r = s.r
    cdef int64_t block = task % r.blocks, part = task // r.blocks, slabs = r.slabs // r.parts
    cdef int64_t row = block * r.parts + part, width = 1
    cdef uint8_t[::1] sums, scratch = own_part(r, memory)
    cdef uint8_t *stack = &memory[r.scratch_bytes]
    if r.parts == 1:
        sums = sums_at(r, stack, 0)
        sum_branch(s, block, 0, slabs, sums, stack + r.sums_bytes, scratch)
        s.reducer.store(s.reducer.work, block, 0, sums, scratch)
        return 0
    sum_branch(s, block, part * slabs, slabs, sums_at(r, s.part_sums, row), stack, scratch)
    while width < r.parts and add_atomically(&s.counters[row // width * width | width], 1):
        row -= row % (2 * width)
        join(&s.reducer, sums_at(r, s.part_sums, row), sums_at(r, s.part_sums, row + width))
        width *= 2
    return 0


cdef int store_piece(
    const Call *call, const void *work, int64_t task, uint8_t[::1] memory
) noexcept nogil:
    cdef const Reducing *s = <const Reducing *>work
    cdef int64_t block = task % s.r.blocks
    cdef uint8_t[::1] sums = sums_at(s.r, s.part_sums, block * s.r.parts)
    s.reducer.store(s.reducer.work, block, task // s.r.blocks, sums, own_part(s.r, memory))
    return 0


cdef void run_reduction(const Reduction *r, Reducer reducer, const Call *call) noexcept nogil:
    cdef Tasks tasks = tasks_of(r)
    cdef Reducing s = Reducing(r, reducer, NULL, NULL)
    if r.parts > 1:
        s.part_sums = <uint8_t *>call.workspace + r.threads * tasks.scratch_bytes
        s.counters = <int64_t *>(s.part_sums + tasks.count * r.sums_bytes)
        memset(s.counters, 0, tasks.count * sizeof(int64_t))
    run_tasks(sum_part, call, &s, tasks)
    if r.parts > 1:
        run_tasks(store_piece, call, &s, tasks)
