# What every call goes through: read the arguments, make or recall the plan, find a workspace, run.
#
# Planning takes longer than a small call does, so all callers share one table of plans. A digest of
# the call picks a set of places in it. A new plan takes the one that was used longest ago.

from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset, strcmp

from gradops.capi cimport (
    GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_VALUE, GRADOPS_OK, GRADOPS_UINT8,
    GRADOPS_WORKSPACE_ALIGNMENT, gradops_options,
)
from pyx.base.call cimport PLACES, Call, Plan
from pyx.base.isa cimport check_instruction_set
from pyx.base.numbers cimport LINE, round_up
from pyx.base.overlap cimport check_overlap
from pyx.base.tensor cimport (
    ACCUMULATED, IN_PLACE, Tensor, have_one_layout, make_absent, read_struct, read_tensor,
)
from pyx.base.threads cimport add_atomically, note_call, resolve_threads
from pyx.headers cimport allocate_workspace, fail


cdef extern from * nogil:
    bint test_and_set "__sync_lock_test_and_set"(bint *flag, bint value)
    void release "__sync_lock_release"(bint *flag)

cdef enum:
    SETS = 127
    WAYS = 8  # places in a set; an unused one takes no memory

# All that a plan follows from.
cdef struct Key:
    const Operator *operator
    int64_t parameters[PARAMETER_WORDS]
    Call call

cdef struct KeptPlan:
    Key key
    Plan plan

cdef struct Place:
    int64_t digest, last_used
    bint is_busy  # a thread is using its plan

cdef KeptPlan plans[SETS * WAYS]
cdef Place places[SETS * WAYS]
cdef int64_t calls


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
    call.kind, call.variant = operator.kind, operator.variant
    call.workspace = <char *>request.workspace
    call.reusable = request.runs == 0 or request.workspace != NULL
    if not request.size:
        return fail(GRADOPS_ERROR_VALUE, "size is NULL")
    if request.count != operator.count:
        return fail(
            GRADOPS_ERROR_VALUE, "%s was given %d tensors, expected %d", operator.name,
            request.count, operator.count,
        )
    cdef int at, status = check_instruction_set() or read_options(call, operator, request.options)
    cdef Tensor *tensor
    cdef bint is_first
    key.operator, call.parameters = operator, memset(key.parameters, 0, sizeof(key.parameters))
    for at in range(PLACES):
        make_absent(&call.tensors[at])
    for at in range(operator.count):
        tensor = &call.tensors[operator.arguments[at].place]
        status = status or read_tensor(
            tensor, request.tensors[at], operator.arguments[at], request.runs
        )
        is_first = operator.arguments[at].role & IN_PLACE != 0 and (
            tensor.data == call.tensors[0].data and have_one_layout(tensor, &call.tensors[0])
        )
        status = status or check_overlap(tensor, &call.tensors[is_first], PLACES - is_first)
    if status or not operator.family.parameters_size:
        return status
    return read_struct(
        key.parameters, operator.family.parameters_size, request.parameters,
        "desc" if strcmp(operator.family.parameters, "layer") else "layer",
    )


cdef bint are_alike(const Key *a, const Key *b) noexcept nogil:
    cdef bint alike = (
        a.operator == b.operator and a.call.threads == b.call.threads
        and a.call.accumulate == b.call.accumulate and a.call.reusable == b.call.reusable
        and memcmp(a.parameters, b.parameters, sizeof(a.parameters)) == 0
    )
    cdef int at
    for at in range(PLACES):
        alike = alike and have_one_layout(&a.call.tensors[at], &b.call.tensors[at])
    return alike


cdef int64_t digest_of(const Key *key) noexcept nogil:
    cdef uint64_t mixed = <uintptr_t>key.operator + 4 * key.call.threads
    mixed += 2 * key.call.accumulate + key.call.reusable
    cdef const Tensor *tensor
    cdef int at, axis
    for at in range(key.operator.family.parameters_size // 8):
        mixed = mixed * 1000003 + key.parameters[at]
    for at in range(PLACES):
        tensor = &key.call.tensors[at]
        mixed = mixed * 1000003 + tensor.dtype
        for axis in range(tensor.ndim):
            mixed = (mixed * 1000003 + tensor.shape[axis]) * 1000003 + tensor.strides[axis]
    return mixed >> 1 ^ mixed & 1


cdef int take_place(int64_t digest) noexcept nogil:
    """Returns -1 if other threads have them all. The caller compares the whole key, so a race here
    can only cost time."""
    cdef int at, best = -1, first = digest % SETS * WAYS
    for at in range(first, first + WAYS):
        if places[at].is_busy:
            continue
        if best < 0 or places[at].digest == digest or places[at].last_used < places[best].last_used:
            best = at
        if places[at].digest == digest:
            break
    if best < 0 or test_and_set(&places[best].is_busy, True):
        return -1
    places[best].digest, places[best].last_used = digest, add_atomically(&calls, 1) + 1
    return best


cdef void forget_plans() noexcept nogil:
    cdef int at
    for at in range(SETS * WAYS):
        if places[at].last_used:
            plans[at].key.operator = NULL


cdef int make_plan(Plan *plan, const Key *key) noexcept nogil:
    plan.workspace_bytes, plan.summary.method = 0, NULL
    cdef int status = key.operator.family.make_plan(&key.call, plan)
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
    span.dtype, span.ndim, span.shape[0], span.strides[0] = GRADOPS_UINT8, 1, needed, 1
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
    return check_overlap(&span, key.call.tensors, PLACES)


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
    status = status or key.operator.family.run_plan(call, plan)
    free(owner)
    return status


cdef int call_operator(const Operator *row, const Request *request, Summary *seen) noexcept nogil:
    """`seen` is NULL, or gets the plan's summary."""
    cdef Key key
    note_call(False)
    cdef int status = read_call(&key, row, request)
    if status:
        return status
    cdef int place = take_place(digest_of(&key))
    cdef KeptPlan unshared
    cdef KeptPlan *kept = &plans[place] if place >= 0 else &unshared
    unshared.key.operator = NULL
    if not are_alike(&key, &kept.key):
        kept.key = key
        status = make_plan(&kept.plan, &key)
    if status:
        kept.key.operator = NULL
    elif request.runs:
        status = run_plan(&key, &kept.plan, request.size[0])
    else:
        request.size[0] = bytes_needed(&kept.plan)
    if seen:
        seen[0] = kept.plan.summary
    if place >= 0:
        release(&places[place].is_busy)
    note_call(True)
    return status
