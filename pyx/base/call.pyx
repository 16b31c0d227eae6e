from libc.stdlib cimport free, malloc
from libc.string cimport memset
from posix.mman cimport MADV_HUGEPAGE, madvise

from gradops.capi cimport (
    GRADOPS_ERROR_MEMORY, GRADOPS_ERROR_OVERLAP, GRADOPS_ERROR_VALUE, GRADOPS_OK,
    GRADOPS_WORKSPACE_ALIGNMENT,
)
from pyx.base.isa cimport check_instruction_set
from pyx.base.numbers cimport LINE, MIB, round_up
from pyx.base.threads cimport resolve_threads


cdef enum:
    HUGE_PAGE = 2 * MIB


cdef int check_struct(const void *struct_, size_t size, const char *name) noexcept nogil:
    """Checks a public struct against the size that it had in the first release."""
    if not struct_:
        return fail(GRADOPS_ERROR_VALUE, "%s is NULL", name)
    cdef size_t given = (<const size_t *>struct_)[0]
    if given < size:
        return fail(
            GRADOPS_ERROR_VALUE, "%s has struct_size %zu, expected its sizeof, %zu", name, given,
            size
        )
    return GRADOPS_OK


cdef int check_spatial_dims(int64_t spatial_dims) noexcept nogil:
    if 1 <= spatial_dims <= 3:
        return GRADOPS_OK
    return fail(GRADOPS_ERROR_VALUE, "spatial_dims is %ld, expected 1, 2 or 3", spatial_dims)


cdef int begin_run(
    Call *call, const gradops_options *options, void *workspace, size_t size
) noexcept nogil:
    memset(call, 0, sizeof(Call))
    call.workspace, call.workspace_size = <char *>workspace, size
    if options:
        if check_struct(options, sizeof(gradops_options), "options"):
            return GRADOPS_ERROR_VALUE
        if options.num_threads < 0:
            return fail(
                GRADOPS_ERROR_VALUE, "num_threads is %d, expected 0 or more", options.num_threads
            )
        call.threads = options.num_threads
        call.accumulate = options.accumulate != 0
        call.disposable_output = options.disposable_output != 0
    call.threads = resolve_threads(call.threads)
    return check_instruction_set()


cdef int begin_sizing(Call *call, const gradops_options *options, size_t *size) noexcept nogil:
    cdef int status = begin_run(call, options, NULL, 0)
    call.sizing, call.size_asked = True, size
    return status if status or size else fail(GRADOPS_ERROR_VALUE, "size is NULL")


cdef gradops_status end_call(Call *call, int status) noexcept nogil:
    if call.allocation:
        free(call.allocation)
    return GRADOPS_OK if status == FINISHED else <gradops_status>status


cdef int refuse_accumulate(const Call *call) noexcept nogil:
    if call.accumulate:
        return fail(GRADOPS_ERROR_VALUE, "accumulate is set, but this operator only overwrites")
    return GRADOPS_OK


cdef int note_extent(Call *call, Extent extent) noexcept nogil:
    """Refuses bytes that are written and that another tensor spans too."""
    cdef const Extent *other
    cdef int at
    for at in range(call.extent_count):
        other = &call.extents[at]
        if (extent.written or other.written) and max(extent.start, other.start) < min(
            extent.end, other.end
        ):
            return fail(GRADOPS_ERROR_OVERLAP, "%s overlaps %s", extent.name, other.name)
    call.extents[call.extent_count] = extent
    call.extent_count += 1
    return GRADOPS_OK


cdef int check_workspace(Call *call, size_t size) noexcept nogil:
    cdef uintptr_t start = <uintptr_t>call.workspace
    if start % GRADOPS_WORKSPACE_ALIGNMENT:
        return fail(
            GRADOPS_ERROR_VALUE, "workspace is at %p, expected a multiple of %d",
            <void *>call.workspace, <int>GRADOPS_WORKSPACE_ALIGNMENT,
        )
    if call.workspace_size < size:
        return fail(
            GRADOPS_ERROR_VALUE, "workspace has %zu bytes, expected %zu for %d threads",
            call.workspace_size, size, call.threads,
        )
    return note_extent(call, Extent(start, start + size, "workspace", True))


cdef int allocate_workspace(Call *call, size_t size) noexcept nogil:
    cdef bint huge = size >= HUGE_PAGE  # large pages spare the TLB
    call.allocation = malloc(size + 2 * HUGE_PAGE if huge else size)
    if not call.allocation:
        return fail(GRADOPS_ERROR_MEMORY, "cannot allocate a workspace of %zu bytes", size)
    call.workspace = <char *>call.allocation
    if huge:
        call.workspace += -<uintptr_t>call.workspace % HUGE_PAGE
        madvise(call.workspace, round_up(size, HUGE_PAGE), MADV_HUGEPAGE)
    return GRADOPS_OK


cdef int reserve(Call *call, double size) noexcept nogil:
    """Points call.workspace at `size` bytes that start a cache line.

    The size is a double, so that a product that makes it cannot overflow.
    """
    if size > 2.0 ** 52:
        return fail(GRADOPS_ERROR_MEMORY, "cannot allocate a workspace of %.3g bytes", size)
    cdef size_t needed = <size_t>size + LINE if size else 0
    if call.sizing:
        call.size_asked[0] = needed
        return FINISHED
    cdef int status = GRADOPS_OK
    if call.workspace:
        status = check_workspace(call, needed)
    elif needed:
        status = allocate_workspace(call, needed)
    if call.workspace:
        call.workspace += -<uintptr_t>call.workspace % LINE
    return status
