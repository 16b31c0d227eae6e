from libc.stdint cimport int64_t

from pyx.base.boxes cimport Tiling
from pyx.base.call cimport Call, Plan
from pyx.base.planes cimport Planes
from pyx.base.tensor cimport Tensor
from pyx.scatter.follow cimport Action


# One way to follow all the indices. Its tasks are boxes of the planes, or in a gather of the
# values. A unit is the channels of one batch that a task has.
cdef struct Pass:
    Action action
    bint counts, is_banded, wraps
    Planes planes
    Tiling chunks  # of a unit's indices
    double cycles
    int64_t room  # for the tables of the bands, after which the reaches lie

cdef struct Lookup:
    Pass first, second  # the second starts again in float64, or else drops the repeats

cdef extern double plan_lookup(
    Lookup *, const Call *, const Tensor *, int spatial_dims, Action, int64_t most_repeats,
    bint wraps,
) noexcept nogil
cdef extern int run_lookup(const Call *, const Plan *) noexcept nogil
cdef extern int follow_indices(const Call *, const Lookup *) noexcept nogil
