from libc.stdint cimport int64_t

from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Job, Layout, Method


cdef extern void cut_shares(Layout *, const Method *, const Correlation *, int) noexcept nogil
cdef extern void take_share(Job *, int64_t number) noexcept nogil
