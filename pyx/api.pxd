from gradops.capi cimport (
    gradops_ball_desc, gradops_conv_desc, gradops_pad_desc, gradops_padding, gradops_pool_desc,
)
from pyx.base.operator cimport Operator
from pyx.pool.lookup cimport LookupParameters


# Each struct of parameters that an operator can have. Python fills them in by these names.
cdef union Descriptor:
    gradops_conv_desc conv
    gradops_pad_desc pad
    gradops_padding padding
    gradops_pool_desc pool
    gradops_ball_desc ball
    LookupParameters lookup


cdef extern const Operator *find_operator "gradops_private_operator"(const char *) noexcept nogil
