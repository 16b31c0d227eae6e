# One call of an operator, in either phase.
#
# An operator checks its arguments, asks for its workspace with reserve(), and runs. Each step
# returns a status, and anything but zero ends the call, so checks chain with `or`. In the sizing
# phase it is reserve() that ends it.

from libc.stdint cimport int64_t, uintptr_t

from gradops.capi cimport gradops_options, gradops_status


cdef extern from "glue/runtime.h" nogil:
    int fail(int status, const char *format, ...)

cdef enum:
    FINISHED = -1  # a status: nothing is left to do
    MOST_TENSORS = 5

# The bytes that a tensor or the workspace spans.
cdef struct Extent:
    uintptr_t start, end
    const char *name
    bint written

cdef struct Call:
    bint sizing, accumulate, disposable_output
    int threads
    size_t *size_asked
    char *workspace
    size_t workspace_size
    void *allocation
    Extent extents[MOST_TENSORS]
    int extent_count


cdef extern int begin_sizing(
    Call *call, const gradops_options *options, size_t *size
) noexcept nogil
cdef extern int begin_run(
    Call *call, const gradops_options *options, void *workspace, size_t size
) noexcept nogil
cdef extern gradops_status end_call(Call *call, int status) noexcept nogil
cdef extern int check_struct(const void *struct_, size_t size, const char *name) noexcept nogil
cdef extern int check_spatial_dims(int64_t spatial_dims) noexcept nogil
cdef extern int refuse_accumulate(const Call *call) noexcept nogil
cdef extern int note_extent(Call *call, Extent extent) noexcept nogil
cdef extern int reserve(Call *call, double size) noexcept nogil
