# Cuts a scatter into tasks that each own their cells, so that no thread needs a copy of the result.
#
# A task goes through the points in their order, and adds only to its own band. So each cell's sum
# has the same order however the bands are cut. The task skips the chunks of points that do not
# reach its band. After a pool, or on a smooth grid, those are nearly all.

from libc.stdint cimport int64_t

from pyx.base.cutter cimport Cut, Sides, cut_work
from pyx.base.numbers cimport LINE, ceil_div, even_step, round_up


cdef enum:
    MOST_BANDS = 1024  # of a stack, since each of them looks at every reach


cdef Cut try_bands(void *work, Sides *size, int threads) noexcept nogil:
    """Each band reads all the points of the chunks that reach it."""
    cdef Bands *b = <Bands *>work
    b.height, b.width = even_step(b.layers, size.rows), size.columns
    cdef int64_t columns = b.stacks * ceil_div(b.channels, b.width)
    cdef int64_t bands = ceil_div(b.layers, b.height)
    cdef int64_t band_bytes = round_up(b.height * b.width * b.layer_bytes, LINE)
    cdef double visits = min(1 + b.spread / b.height, bands)
    cdef double cycles = <double>columns * b.points * (visits * (b.fan + 8 + b.width) + 4 * b.fan)
    if min(threads, bands * columns) * band_bytes > b.room:
        threads = <int>(b.room // band_bytes)
    b.tasks = Tasks(bands * columns, threads, band_bytes, 0)
    return Cut(b.tasks.count, threads, cycles + b.stacks * b.layers * b.channels, 0)


cdef void cut_bands(Bands *b, const Reach *reaches, int64_t chunks, int threads) noexcept nogil:
    """The band comes with the size that fits the cache. It grows until few chunks reach into two,
    and then shrinks as far as the threads gain by that."""
    cdef int64_t at, most = b.room // LINE * LINE // max(b.width * b.layer_bytes, 1)
    for at in range(chunks):
        b.spread += <double>max(reaches[at].highest - reaches[at].lowest, 0) / chunks
    cdef int64_t height = max(b.height, <int64_t>(4 * b.spread), b.layers // MOST_BANDS, 1)
    cdef Sides size = Sides(min(height, most if b.layer_bytes else height, b.layers), b.width, 1, 1)
    cut_work(try_bands, b, &size, Sides(1, 4, 1, 1), threads)
