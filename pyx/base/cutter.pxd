from libc.stdint cimport int64_t


# The ways in which a task can shrink. An operator gives the first three its own meanings, and
# leaves those that it does not need at 1.
cdef struct Sides:
    int64_t rows, columns, groups
    int64_t slabs  # that one task sums; see reduction.pxd

# What one size of task makes of a call.
cdef struct Cut:
    int64_t tasks
    int threads  # the most that can run at once
    double cycles  # of all the tasks, on one core
    double excess  # the most that any buffer is over its budget, as a ratio; 1 or less fits

# It lays out tasks of at most this size in `work`, and may lower the sides to what they came to.
ctypedef Cut TrySize(void *work, Sides *size, int threads) noexcept nogil


cdef extern Cut cut_work(TrySize *, void *work, Sides *size, Sides unit, int threads) noexcept nogil
cdef extern int64_t cut_range(
    int64_t size, int64_t repeats, int64_t most, int64_t unit, int threads, double cycles
) noexcept nogil
