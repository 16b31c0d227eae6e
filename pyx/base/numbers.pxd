# Integer helpers.

from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from * nogil:
    """
    #define PREFETCH_FAR(address) __builtin_prefetch(address, 0, 2)
    """
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t *result)
    bint multiply_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t *result)
    bint is_rare "unlikely"(bint condition)
    int64_t magnitude "__builtin_llabs"(int64_t value)
    int leading_zeros "__builtin_clzll"(uint64_t bits)
    int trailing_zeros "__builtin_ctzll"(uint64_t bits)
    int count_ones "__builtin_popcountll"(uint64_t bits)
    void prefetch "__builtin_prefetch"(const void *address)
    void prefetch_far "PREFETCH_FAR"(const void *address)  # into the second cache

cdef enum:
    LINE = 64  # bytes in a cache line
    KIB = 1024
    MIB = 1024 * 1024
    FLOAT_CELLS = 1 << 23  # on a longer axis, float32 cannot tell a cell's middle from its edge


cdef inline int64_t ceil_div(int64_t count, int64_t step) noexcept nogil:
    """Rounds up without overflowing. A count below zero gives zero."""
    return (count - 1) // step + 1 if count > 0 else 0


cdef inline int64_t round_up(int64_t count, int64_t step) noexcept nogil:
    return ceil_div(count, step) * step


cdef inline int64_t clip(int64_t value, int64_t low, int64_t high) noexcept nogil:
    return max(low, min(value, high))


cdef inline int64_t gcd(int64_t a, int64_t b) noexcept nogil:
    while b:
        a, b = b, a % b
    return a


cdef inline int log2_of(int64_t count) noexcept nogil:
    """Rounds up."""
    return 64 - leading_zeros(count - 1) if count > 1 else 0


cdef inline int64_t even_step(int64_t count, int64_t most) noexcept nogil:
    """The step that cuts count into the fewest parts of at most `most`, as evenly as it can."""
    return ceil_div(count, ceil_div(count, most)) if count > 0 else 1


cdef inline int64_t part_start(int64_t count, int64_t parts, int64_t part) noexcept nogil:
    """Where a part starts when count is cut into parts that differ by at most one."""
    return part * (count // parts) + min(part, count % parts)


cdef inline uint32_t next_random(uint64_t *state) noexcept nogil:
    """Steps a pseudo-random sequence, which is the same on every run."""
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <uint32_t>(state[0] >> 32)


cdef inline int64_t odd_lines(int64_t size) noexcept nogil:
    """At least size bytes, as a stride that spreads over all the sets of a cache."""
    return (ceil_div(size, LINE) | 1) * LINE


cdef inline int64_t claim(int64_t *used, int64_t size) noexcept nogil:
    """Takes whole cache lines for size bytes from a layout, and returns their offset."""
    cdef int64_t offset = used[0]
    used[0] += round_up(size, LINE)
    return offset
