from pyx.base.call cimport Call
from pyx.base.reduction cimport Slab
from pyx.scatter.entries cimport Indexing, Rows


cdef extern bint add_narrow_rows(const Call *, const Indexing *, const Rows *, Slab) noexcept nogil
