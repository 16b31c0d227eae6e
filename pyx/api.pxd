from gradops.capi cimport gradops_conv_desc, gradops_pad_desc, gradops_pool_desc
from pyx.base.operator cimport Operator
from pyx.pool.lookup cimport LookupParameters


# Each struct of parameters that an operator can have. Python fills them in by these names.
cdef union Descriptor:
    gradops_conv_desc conv
    gradops_pad_desc pad
    gradops_pool_desc pool
    LookupParameters lookup


cdef extern const Operator *find_operator "gradops_private_operator"(const char *) noexcept nogil
