# What the operators that follow pooling indices share: a pooled tensor, its indices, and an
# unpooled tensor whose cells they name.

from libc.stdint cimport int64_t

from pyx.base.boxes cimport Box, Tiling
from pyx.base.call cimport Call
from pyx.base.planes cimport Planes
from pyx.base.view cimport View


cdef struct LookupParameters:
    size_t struct_size
    int64_t spatial_dims, duplicates

# The views of a Band, and the tensors of a call that scatters. A gather has them in reverse.
cdef enum:
    POOLED
    INDEX
    UNPOOLED

cdef struct Lookup:
    Planes planes
    int pooled, unpooled  # which of the call's tensors they are
    int64_t cells  # in an unpooled plane
    int threads

# A task owns some channels, and a band of their unpooled cells along the outermost axis. It reads
# all the indices of its channels, so there are bands only where channels are too few.
cdef struct Band:
    View views[3]  # cropped to the channels
    int64_t first, count  # the indices that name the band


cdef extern int read_lookup(Lookup *, const Call *, bint gathers) noexcept nogil
cdef extern Tiling cut_bands(const Lookup *, int64_t most_cells) noexcept nogil
cdef extern Box take_band(
    Band *, const Call *, const Lookup *, const Tiling *, int64_t task
) noexcept nogil
