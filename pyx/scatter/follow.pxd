from libc.stdint cimport int64_t, uint64_t, uint8_t

from pyx.base.indices cimport Cells
from pyx.base.view cimport View


cdef enum:  # the tensors
    VALUES
    INDEX  # each value's cell in its plane
    PLANES
    WEIGHTS  # of an interpolation

cdef enum Action:
    ADD_IN_PLACE
    ADD_SINGLES  # halves, in a table of float32
    ADD  # in a table of float64
    STORE
    GATHER
    DROP_REPEATS  # zeroes what was gathered through all but the last repeat of an index

# What a task can meet, as bits.
cdef enum:
    BAD_INDEX = 1
    CROWDED_CELL = 2

# A task's cells, and a table with a word for each: its count, its sum or its last value.
cdef struct Band:
    uint64_t first, count
    Action action
    bint is_planar, counts
    bint wraps  # a negative index counts from the end
    Cells cells
    char *data
    int64_t channel_stride
    int64_t ahead  # how far after each cell to prefetch
    double *table
    uint8_t *counters
    int64_t channel_words, cell_words

cdef extern int follow_views(const Band *, const View *views) noexcept nogil
