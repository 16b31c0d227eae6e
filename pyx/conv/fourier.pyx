# The Fourier transform of a real sequence whose length n is a power of two, for correlating.
#
# The sequence is a polynomial modulo x^n + 1. That is the same as a complex one modulo
# x^(n/2) - i, with the first half as its real parts and the second as its imaginary parts. Each
# level splits a block modulo x^m - c into two, modulo x^(m/2) -+ sqrt(c), so a block has one root.
#
# The top levels leave 16 blocks. They are transposed into the lanes, and split further side by
# side. A spectrum is only ever multiplied point by point, so it is never put in order.

from libc.math cimport sqrt

from pyx.base.borrow cimport borrow_rows
from pyx.base.dtypes cimport real
from pyx.base.isa cimport tuning
from pyx.base.numbers cimport log2_of
from pyx.headers cimport Butterflies, Move


cdef enum:
    TOP_STAGES = TOP_LEVELS // 2
    ANGLES = 2 * MOST_STAGES + 4

cdef struct Root:
    double re, im


cdef Fourier plan_fourier(const Kernels *kernels, int64_t length) noexcept nogil:
    cdef Fourier f
    cdef int levels, level = 0, depth = log2_of(length // 2)
    cdef int64_t blocks
    f.kernels, f.size, f.roots_size, f.stages = kernels, length * kernels.itemsize, 0, 0
    while level < depth:
        levels = 1 if level == TOP_LEVELS and depth % 2 else 2
        blocks = (<int64_t>1 << level) // (kernels.lanes if level >= TOP_LEVELS else 1)
        f.stage[f.stages] = Stage(level, levels, blocks, f.roots_size)
        f.roots_size += 2 * blocks * kernels.lanes * kernels.itemsize
        f.stages += 1
        level += levels
    return f


cdef inline Root times(Root a, Root b) noexcept nogil:
    return Root(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


cdef Root turned(Root root, const Root *angles, int64_t block) noexcept nogil:
    """Bit k of a block's number turns its root by pi / 2^(k + 2)."""
    while block:
        if block & 1:
            root = times(root, angles[2])
        block, angles = block >> 1, angles + 1
    return root


cdef void list_stage(const Stage *stage, const Root *angles, real[:, ::1] roots) noexcept nogil:
    """For each block, the real and then the imaginary parts of its first half's root."""
    cdef Root root
    cdef Root of_lane[1 << TOP_LEVELS]
    cdef int below = max(stage.level - TOP_LEVELS, 0)
    cdef int64_t block, lane, lanes = roots.shape[1]
    cdef int64_t apart = lanes if stage.level >= TOP_LEVELS else 1
    for lane in range(lanes):
        of_lane[lane] = turned(angles[stage.level + 3], angles, lane % apart << below)
    for block in range(stage.blocks):
        root = turned(Root(1, 0), angles, block + ((block >> below) * (apart - 1) << below))
        for lane in range(lanes):
            roots[2 * block, lane] = <real>times(root, of_lane[lane]).re
            roots[2 * block + 1, lane] = <real>times(root, of_lane[lane]).im


cdef void list_roots(const Fourier *f, char *roots) noexcept nogil:
    """Halving angles takes only square roots, which unlike cosines are the same in any libm."""
    cdef Root angles[ANGLES]  # of pi / 2^k
    cdef int at, lanes = f.kernels.lanes
    angles[1] = Root(0, 1)
    for at in range(2, ANGLES):
        angles[at].re = sqrt((1 + angles[at - 1].re) / 2)
        angles[at].im = angles[at - 1].im / (2 * angles[at].re)
    cdef const Stage *stage
    cdef char *table
    for at in range(f.stages):
        stage = &f.stage[at]
        table = roots + stage.roots_at
        if f.kernels.itemsize == 4:
            list_stage(stage, angles, borrow_rows(<float *>table, 2 * stage.blocks, lanes))
        else:
            list_stage(stage, angles, borrow_rows(<double *>table, 2 * stage.blocks, lanes))


cdef void run_stages(
    const Fourier *f, const char *roots, char *data, int at, int end, int64_t first, int64_t count,
    bint inverse,
) noexcept nogil:
    """Takes some blocks through the stages from `at` to `end`, depth first, or back."""
    if at == end:
        return
    cdef const Stage *stage = &f.stage[at]
    cdef int64_t block, size = f.size // 2 // stage.blocks
    if count > 1 and count * size > tuning().bytes.strip:
        for block in range(first, first + count):
            run_stages(f, roots, data, at, end, block, 1, inverse)
        return
    cdef Butterflies butterflies = Butterflies(
        data=data + first * size, imaginary=f.size // 2, blocks=count, block_bytes=size,
        roots=roots + stage.roots_at + 2 * first * f.kernels.lanes * f.kernels.itemsize,
        levels=stage.levels, inverse=inverse,
    )
    if not inverse:
        f.kernels.run_butterflies(&butterflies)
    run_stages(f, roots, data, at + 1, end, first << stage.levels, count << stage.levels, inverse)
    if inverse:
        f.kernels.run_butterflies(&butterflies)


cdef void transpose(const Fourier *f, char *to, char *from_, bint into_lanes) noexcept nogil:
    cdef int64_t itemsize = f.kernels.itemsize, length = f.size // itemsize >> TOP_LEVELS + 1
    cdef int64_t rows = length if into_lanes else f.kernels.lanes
    cdef int64_t columns = f.kernels.lanes if into_lanes else length
    cdef int64_t plane = rows * columns * itemsize
    cdef Move move
    move.to.data, move.from_.data = to, from_
    move.to.dtype = move.from_.dtype = f.kernels.dtype
    move.shape[:] = [f.size // plane, rows, columns]
    move.to.strides[:] = [plane, columns * itemsize, itemsize]
    move.from_.strides[:] = [plane, itemsize, rows * itemsize]
    f.kernels.move(&move)


cdef void to_spectrum(
    const Fourier *f, const char *roots, char *cells, char *spectrum
) noexcept nogil:
    """Spoils the cells."""
    run_stages(f, roots, cells, 0, TOP_STAGES, 0, 1, False)
    transpose(f, spectrum, cells, True)
    run_stages(f, roots, spectrum, TOP_STAGES, f.stages, 0, f.stage[TOP_STAGES].blocks, False)


cdef void from_spectrum(
    const Fourier *f, const char *roots, char *cells, char *spectrum
) noexcept nogil:
    """Spoils the spectrum. multiply_spectra has done the scaling."""
    run_stages(f, roots, spectrum, TOP_STAGES, f.stages, 0, f.stage[TOP_STAGES].blocks, True)
    transpose(f, cells, spectrum, False)
    run_stages(f, roots, cells, 0, TOP_STAGES, 0, 1, True)
