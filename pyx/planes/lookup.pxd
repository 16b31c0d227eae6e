# What the operators that follow pooling indices share: a pooled tensor, its indices, and an
# unpooled tensor whose cells they name.

from libc.stdint cimport int64_t

from gradops.capi cimport gradops_tensor
from pyx.base.call cimport Call
from pyx.base.tensor cimport Dtypes, Tensor
from pyx.base.view cimport View
from pyx.planes.planes cimport Planes


# The operands of Lookup.planes.
cdef enum:
    POOLED
    INDEX
    UNPOOLED

cdef struct Lookup:
    Tensor pooled, indices, unpooled
    Planes planes
    int64_t cells  # in an unpooled plane
    int threads

# Tasks that each own some channels, and a band of their unpooled cells along one axis. A task
# reads all the indices of its channels, so there are bands only where channels are too few.
cdef struct Bands:
    int64_t tasks, channels, channel_blocks, count
    int axis

cdef struct Band:
    View views[3]  # cropped to the channels
    View owned  # the unpooled view, cropped to the band too
    int64_t first, count  # the indices that name it


cdef extern int read_lookup(
    Call *call, Lookup *lookup, int spatial_dims, const gradops_tensor *pooled,
    const char *pooled_name, const gradops_tensor *indices, const gradops_tensor *unpooled,
    const char *unpooled_name, bint writes_pooled, Dtypes dtypes,
) noexcept nogil
cdef extern Bands cut_bands(const Lookup *lookup, int64_t most_cells) noexcept nogil
cdef extern void take_band(
    Band *band, const Lookup *lookup, const Bands *bands, int64_t task
) noexcept nogil
