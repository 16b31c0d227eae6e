# Finds out whether two tensors share a byte.
#
# Step forward from the first byte of one tensor, and backward from the last byte of the other. They
# share a byte if the steps can add up to the distance between those two. That is a knapsack
# problem, which is hard in general. But in slices of one array each stride is about as long as all
# the shorter ones reach, so a search from the longest down has few counts to try.

from libc.stdint cimport int64_t

from gradops.capi cimport GRADOPS_ERROR_OVERLAP, GRADOPS_MAX_DIMS, GRADOPS_OK
from pyx.base.dtypes cimport itemsize_of
from pyx.base.numbers cimport ceil_div, gcd, magnitude
from pyx.headers cimport fail


cdef enum:
    MOST_TRIES = 100000  # which take about a millisecond

# A stride can be taken from no times up to `most`.
cdef struct Step:
    int64_t stride, most
    int64_t reach  # of all the shorter strides together

cdef struct Search:
    Step steps[2 * GRADOPS_MAX_DIMS + 1]  # from the shortest up
    int count, tries


cdef void add_step(Search *search, int64_t stride, int64_t most) noexcept nogil:
    cdef int at = 0, later
    while at < search.count and search.steps[at].stride < stride:
        at += 1
    if at == search.count or search.steps[at].stride > stride:
        for later in range(search.count, at, -1):
            search.steps[later] = search.steps[later - 1]
        search.steps[at], search.count = Step(stride, 0, 0), search.count + 1
    search.steps[at].most += most


cdef void add_steps(Search *search, const Tensor *tensor) noexcept nogil:
    cdef int axis
    add_step(search, 1, itemsize_of(tensor.dtype) - 1)
    for axis in range(tensor.ndim):
        if tensor.strides[axis]:
            add_step(search, magnitude(tensor.strides[axis]), tensor.shape[axis] - 1)


cdef bint may_add_up(Search *search, int at, int64_t distance) noexcept nogil:
    """Whether the steps up to this one can cover the distance. It is True if the tries run out."""
    cdef const Step *step = &search.steps[at]
    if at == 0:
        return distance <= step.most
    # Some of the next shorter stride can be traded for some of this one. So it is enough to try the
    # counts at which that trade is not possible: this stride is nearly used up, or that one is
    # hardly used.
    cdef const Step *shorter = step - 1
    cdef int64_t count, common = gcd(step.stride, shorter.stride)
    cdef int64_t few = min(step.stride // common - 1, shorter.most)
    cdef int64_t rest = few * shorter.stride + shorter.reach
    cdef int64_t fewest = max(
        min(step.most + 1 - shorter.stride // common, ceil_div(distance - rest, step.stride)),
        ceil_div(distance - step.reach, step.stride),
    )
    for count in range(fewest, min(step.most, distance // step.stride) + 1):
        search.tries += 1
        if search.tries > MOST_TRIES or may_add_up(search, at - 1, distance - count * step.stride):
            return True
    return False


cdef int check_pair(const Tensor *a, const Tensor *b) noexcept nogil:
    cdef Search search
    cdef Step *step
    cdef int at
    search.count = search.tries = 0
    add_steps(&search, a)
    add_steps(&search, b)
    for at in range(1, search.count):
        step = &search.steps[at - 1]
        search.steps[at].reach = step.reach + step.most * step.stride
    if not may_add_up(&search, search.count - 1, b.end - 1 - a.start):
        return GRADOPS_OK
    if search.tries <= MOST_TRIES:
        return fail(GRADOPS_ERROR_OVERLAP, "%s overlaps %s", a.name, b.name)
    return fail(
        GRADOPS_ERROR_OVERLAP, "%s may overlap %s: their strides take too long to tell apart",
        a.name, b.name,
    )


cdef int check_overlap(const Tensor *tensor, const Tensor *others, int count) noexcept nogil:
    """Refuses bytes that are written and that belong to another tensor too."""
    cdef int at, status = GRADOPS_OK
    for at in range(count):
        if max(tensor.start, others[at].start) < min(tensor.end, others[at].end):
            if tensor != &others[at] and (tensor.is_written or others[at].is_written):
                status = status or check_pair(tensor, &others[at])
    return status
