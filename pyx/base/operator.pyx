# What every call goes through: read the arguments, make or recall the plan, find a workspace, run.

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
    ACCUMULATED, Extent, check_overlap, have_one_layout, read_struct, read_tensor,
)
from pyx.base.threads cimport resolve_threads
from pyx.headers cimport allocate_workspace, fail


cdef enum:
    FIRST_OPTIONS_SIZE = 24


cdef int read_options(Call *call, const Operator *operator, const void *given) noexcept nogil:
    cdef gradops_options options
    memset(&options, 0, sizeof(options))
    if given and read_struct(&options, sizeof(options), given, FIRST_OPTIONS_SIZE, "options"):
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


cdef int read_call(
    KeptPlan *fresh, const Operator *operator, const Request *request, bint with_memory
) noexcept nogil:
    cdef Call *call = &fresh.call
    if request.count != operator.count:
        return fail(
            GRADOPS_ERROR_VALUE, "%s was given %d tensors, expected %d", operator.name,
            request.count, operator.count,
        )
    cdef int at, status = check_instruction_set() or read_options(call, operator, request.options)
    fresh.operator, call.parameters = operator, fresh.parameters
    for at in range(operator.count):
        status = status or read_tensor(
            &call.tensors[at], request.tensors[at], operator.arguments[at], with_memory
        ) or check_overlap(&call.tensors[at].extent, call.tensors, at)
    if status or not operator.parameters.size:
        return status
    return read_struct(
        fresh.parameters, operator.parameters.size,
        request.parameters, operator.parameters.first_size, "desc",
    )


cdef bint are_alike(const KeptPlan *a, const KeptPlan *b) noexcept nogil:
    cdef bint alike = (
        a.operator == b.operator and a.call.threads == b.call.threads
        and a.call.accumulate == b.call.accumulate and a.call.reusable == b.call.reusable
        and memcmp(a.parameters, b.parameters, a.operator.parameters.size) == 0
    )
    cdef int at
    for at in range(a.operator.count):
        alike = alike and have_one_layout(&a.call.tensors[at], &b.call.tensors[at])
    return alike


cdef int find_plan(const Plan **plan, KeptPlan *fresh, KeptPlan *kept) noexcept nogil:
    if kept and are_alike(fresh, kept):
        plan[0] = &kept.plan
        return GRADOPS_OK
    plan[0], fresh.plan.workspace_bytes, fresh.plan.summary.method = &fresh.plan, 0, NULL
    cdef int status = fresh.operator.make_plan(&fresh.call, &fresh.plan)
    if not status and fresh.plan.workspace_bytes > 2.0 ** 52:
        return fail(
            GRADOPS_ERROR_MEMORY, "cannot allocate a workspace of %.3g bytes",
            fresh.plan.workspace_bytes,
        )
    if kept and not status:
        kept[0] = fresh[0]
    return status


cdef inline size_t bytes_needed(const Plan *plan) noexcept nogil:
    """With room to start on a cache line."""
    return <size_t>plan.workspace_bytes + LINE if plan.workspace_bytes else 0


cdef int check_workspace(const KeptPlan *fresh, size_t size, size_t needed) noexcept nogil:
    cdef uintptr_t start = <uintptr_t>fresh.call.workspace
    cdef Extent extent = Extent(start, start + needed, "workspace", True)
    if start % GRADOPS_WORKSPACE_ALIGNMENT:
        return fail(
            GRADOPS_ERROR_VALUE, "workspace is at %p, expected a multiple of %d",
            <void *>start, <int>GRADOPS_WORKSPACE_ALIGNMENT,
        )
    if size < needed:
        return fail(
            GRADOPS_ERROR_VALUE, "workspace has %zu bytes, expected %zu for %d threads",
            size, needed, fresh.call.threads,
        )
    return check_overlap(&extent, fresh.call.tensors, fresh.operator.count)


cdef int size_operator(
    const Operator *operator, const Request *request, KeptPlan *kept, size_t *size
) noexcept nogil:
    cdef KeptPlan fresh
    cdef const Plan *plan = NULL
    if not size:
        return fail(GRADOPS_ERROR_VALUE, "size is NULL")
    fresh.call.reusable = True
    cdef int status = read_call(&fresh, operator, request, False) or find_plan(&plan, &fresh, kept)
    if not status:
        size[0] = bytes_needed(plan)
    return status


cdef int run_operator(
    const Operator *operator, const Request *request, KeptPlan *kept, void *workspace, size_t size
) noexcept nogil:
    cdef KeptPlan fresh
    cdef Call *call = &fresh.call
    cdef const Plan *plan = NULL
    cdef void *owner = NULL
    call.reusable, call.workspace = workspace != NULL, <char *>workspace
    cdef int status = read_call(&fresh, operator, request, True) or find_plan(&plan, &fresh, kept)
    if status:
        return status
    cdef size_t needed = bytes_needed(plan)
    if workspace:
        status = check_workspace(&fresh, size, needed)
    elif needed:
        call.workspace = <char *>allocate_workspace(needed, &owner)
        if not owner:
            return fail(GRADOPS_ERROR_MEMORY, "cannot allocate a workspace of %zu bytes", needed)
    call.workspace = <char *>round_up(<uintptr_t>call.workspace, LINE)
    status = status or operator.run_plan(call, plan)
    free(owner)
    return status
