from libc.stdint cimport int64_t


# It starts as gradops_resize_desc does. Only the rows that serve PyTorch have the rest.
cdef struct ResizeParameters:
    size_t struct_size
    int64_t spatial_dims, mode, align_corners, antialias
    double factors[3]  # PyTorch's scale_factor, or 0
