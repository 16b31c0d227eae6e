# What every call goes through: read the arguments, make or recall the plan, find a workspace, run.
#
# Planning takes longer than a small call does, so plans are kept. Python's operations and prepared
# layers each own a place for one. Other callers share a table, indexed by a digest of the call.

from libc.stdint cimport uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset

from gradops.capi cimport (
    GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_VALUE, GRADOPS_OK, GRADOPS_WORKSPACE_ALIGNMENT,
    gradops_options,
)
from pyx.base.isa cimport check_instruction_set
from pyx.base.numbers cimport LINE, round_up
from pyx.base.tensor cimport (
    ACCUMULATED, Tensor, check_overlap, have_one_layout, read_struct, read_tensor,
)
from pyx.base.threads cimport note_call, resolve_threads
from pyx.headers cimport allocate_workspace, fail


cdef extern from * nogil:
    bint test_and_set "__sync_lock_test_and_set"(bint *flag, bint value)
    uint64_t swap_if "__sync_val_compare_and_swap"(uint64_t *place, uint64_t old, uint64_t new)
    void release "__sync_lock_release"(bint *flag)

cdef enum:
    SHARED_PLANS = 509  # for the three passes of a large model; an unused one takes no memory
    PLACES_TRIED = 4

cdef KeptPlan shared_plans[SHARED_PLANS]


cdef int read_options(Call *call, const Operator *operator, const void *given) noexcept nogil:
    cdef gradops_options options
    memset(&options, 0, sizeof(options))
    if given and read_struct(&options, sizeof(options), given, "options"):
        return GRADOPS_ERROR_VALUE
    if options.num_threads < 0:
        return fail(
            GRADOPS_ERROR_VALUE, "num_threads is %d, expected 0 or more", options.num_threads
        )
    if options.accumulate and not operator.arguments[operator.count - 1].role & ACCUMULATED:
        return fail(GRADOPS_ERROR_VALUE, "accumulate is set, but this operator only overwrites")
    call.threads, call.accumulate = resolve_threads(options.num_threads), options.accumulate != 0
    call.disposable_output = options.disposable_output != 0
    return GRADOPS_OK


cdef int read_call(Key *key, const Operator *operator, const Request *request) noexcept nogil:
    cdef Call *call = &key.call
    call.kind, call.workspace = operator.kind, <char *>request.workspace
    call.reusable = request.runs == 0 or request.workspace != NULL
    if not request.size:
        return fail(GRADOPS_ERROR_VALUE, "size is NULL")
    if request.count != operator.count:
        return fail(
            GRADOPS_ERROR_VALUE, "%s was given %d tensors, expected %d", operator.name,
            request.count, operator.count,
        )
    cdef int at, status = check_instruction_set() or read_options(call, operator, request.options)
    key.operator, call.parameters, call.count = operator, key.parameters, operator.count
    for at in range(operator.count):
        status = status or read_tensor(
            &call.tensors[at], request.tensors[at], operator.arguments[at], request.runs
        ) or check_overlap(&call.tensors[at], call.tensors, at)
    if status or not operator.parameters.size:
        return status
    return read_struct(key.parameters, operator.parameters.size, request.parameters, "desc")


cdef bint are_alike(const Key *a, const Key *b) noexcept nogil:
    cdef bint alike = (
        a.operator == b.operator and a.call.threads == b.call.threads
        and a.call.accumulate == b.call.accumulate and a.call.reusable == b.call.reusable
        and memcmp(a.parameters, b.parameters, a.operator.parameters.size) == 0
    )
    cdef int at
    for at in range(a.operator.count):
        alike = alike and have_one_layout(&a.call.tensors[at], &b.call.tensors[at])
    return alike


cdef uint64_t digest_of(const Key *key) noexcept nogil:
    cdef uint64_t mixed = <uintptr_t>key.operator + 2 * key.call.threads + key.call.reusable
    cdef const Tensor *tensor
    cdef int at, axis
    for at in range(key.operator.parameters.size // 8):
        mixed = mixed * 1000003 + key.parameters[at]
    for at in range(key.call.count):
        tensor = &key.call.tensors[at]
        for axis in range(tensor.ndim):
            mixed = (mixed * 1000003 + tensor.shape[axis]) * 1000003 + tensor.strides[axis]
    return mixed


cdef KeptPlan *shared_plan_for(const Key *key) noexcept nogil:
    """It only picks a place. The caller compares the whole key, so a race here does no harm."""
    cdef uint64_t digest = digest_of(key), found
    cdef KeptPlan *kept = NULL
    cdef int turn
    for turn in range(PLACES_TRIED):
        kept = &shared_plans[(digest % SHARED_PLANS + turn) % SHARED_PLANS]
        found = swap_if(&kept.digest, 0, digest)
        if found == 0 or found == digest:
            break
    return kept


cdef void forget_shared_plans() noexcept nogil:
    cdef int at
    for at in range(SHARED_PLANS):
        shared_plans[at].key.operator = NULL


cdef int make_plan(Plan *plan, const Key *key) noexcept nogil:
    plan.workspace_bytes, plan.summary.method = 0, NULL
    cdef int status = key.operator.make_plan(&key.call, plan)
    if not status and plan.workspace_bytes > 2.0 ** 52:
        return fail(
            GRADOPS_ERROR_MEMORY, "cannot allocate a workspace of %.3g bytes", plan.workspace_bytes
        )
    return status


cdef inline size_t bytes_needed(const Plan *plan) noexcept nogil:
    """With room to start on a cache line."""
    return round_up(<size_t>plan.workspace_bytes, LINE) + LINE if plan.workspace_bytes else 0


cdef int check_workspace(const Key *key, size_t size, size_t needed) noexcept nogil:
    cdef uintptr_t start = <uintptr_t>key.call.workspace
    cdef Tensor span
    span.name, span.is_written, span.start, span.end = "workspace", True, start, start + needed
    if start % GRADOPS_WORKSPACE_ALIGNMENT:
        return fail(
            GRADOPS_ERROR_VALUE, "workspace is at %p, expected a multiple of %d",
            <void *>start, <int>GRADOPS_WORKSPACE_ALIGNMENT,
        )
    if size < needed:
        return fail(
            GRADOPS_ERROR_VALUE, "workspace has %zu bytes, expected %zu for %d threads",
            size, needed, key.call.threads,
        )
    return check_overlap(&span, key.call.tensors, key.operator.count)


cdef int run_plan(Key *key, const Plan *plan, size_t size) noexcept nogil:
    cdef Call *call = &key.call
    cdef size_t needed = bytes_needed(plan)
    cdef void *owner = NULL
    cdef int status = check_workspace(key, size, needed) if call.workspace else GRADOPS_OK
    if needed and not call.workspace:
        call.workspace = <char *>allocate_workspace(needed, &owner)
        if not owner:
            return fail(GRADOPS_ERROR_MEMORY, "cannot allocate a workspace of %zu bytes", needed)
    call.workspace = <char *>round_up(<uintptr_t>call.workspace, LINE)
    status = status or key.operator.run_plan(call, plan)
    free(owner)
    return status


cdef int call_operator(const Operator *row, const Request *request, KeptPlan *kept) noexcept nogil:
    cdef Key key
    note_call(False)
    cdef int status = read_call(&key, row, request)
    if status:
        return status
    cdef KeptPlan unshared
    kept = kept if kept else shared_plan_for(&key)
    if test_and_set(&kept.is_busy, True):
        kept, unshared.key.operator = &unshared, NULL
    if not are_alike(&key, &kept.key):
        kept.key = key
        status = make_plan(&kept.plan, &key)
    if status:
        kept.key.operator = NULL
    elif request.runs:
        status = run_plan(&key, &kept.plan, request.size[0])
    else:
        request.size[0] = bytes_needed(&kept.plan)
    release(&kept.is_busy)
    note_call(True)
    return status
