from pyx.base.call cimport Call
from pyx.conv.correlation cimport Correlation
from pyx.conv.methods.table cimport MethodSet
from pyx.conv.schedule cimport Schedule


# What sends a call to the other schedule, as bits.
cdef enum:
    MOST_IN_DOUBT = 1
    EXACT_SUMS = 2
    HAND_MADE_FILTER = 4
    MANY_ZEROS = 8

cdef struct Wish:
    MethodSet asked
    MethodSet methods  # those of them that may run, unless the data sends a call elsewhere
    bint is_careful  # only a learned layer may run a fast algorithm

cdef struct Choice:
    Schedule asked, other
    int reasons
    double many_zeros  # as a share of the source
    double workspace_bytes


cdef extern int plan_choice(Choice *, const Correlation *, Wish, const Call *) noexcept nogil
cdef extern const Schedule *choose(const Choice *, const Correlation *) noexcept nogil
