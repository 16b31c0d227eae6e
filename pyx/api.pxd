from gradops.capi cimport (
    gradops_avg_pool_desc, gradops_ball_desc, gradops_conv_desc, gradops_grid_desc,
    gradops_norm_desc, gradops_pad_desc, gradops_padding, gradops_pool_desc, gradops_resize_desc,
)
from pyx.base.call cimport LookupParameters
from pyx.base.operator cimport Operator
from pyx.conv.prepared cimport PreparedParameters
from pyx.norm.norm cimport NormParameters
from pyx.resample.operators cimport ResizeParameters
from pyx.scatter.operators cimport TakeParameters


# Each struct of parameters that an operator can have. Python fills them in by these names.
cdef union Descriptor:
    gradops_conv_desc conv
    gradops_pad_desc pad
    gradops_padding padding
    gradops_pool_desc pool
    gradops_ball_desc ball
    gradops_norm_desc norm
    NormParameters torch_norm
    gradops_resize_desc resize
    ResizeParameters torch_resize
    gradops_avg_pool_desc average
    gradops_grid_desc grid
    LookupParameters lookup
    TakeParameters take
    PreparedParameters layer


cdef extern const Operator *find_operator "gradops_private_operator"(const char *) noexcept nogil
