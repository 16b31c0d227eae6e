from libc.stdint cimport int64_t

from pyx.base.call cimport Call
from pyx.base.tensor cimport Tensor
from pyx.base.view cimport View, X, Y, scalar_view, set_axis
from pyx.points.kd_tree cimport Tree


# A tree for each cloud of a tensor.
cdef struct Forest:
    int64_t batches, tree_bytes
    int64_t trees_at  # in the workspace
    int tensor, depth, threads
    int level  # that is being built


cdef extern int expect_cloud(const Tensor *, int64_t batches, const char *axes) noexcept nogil
cdef extern int plan_forest(Forest *, const Call *, int tensor, double cycles) noexcept nogil
cdef extern void grow_forest(const Call *, Forest) noexcept nogil
cdef extern void load_points(
    double *to, int64_t stride, const Tensor *, int64_t batch, int64_t first, int64_t count
) noexcept nogil


cdef inline Tree *tree_of(const Call *call, const Forest *forest, int64_t batch) noexcept nogil:
    return <Tree *>(call.workspace + forest.trees_at + batch * forest.tree_bytes)


cdef inline View rows_of(
    const Tensor *tensor, int64_t batch, int64_t first, int64_t count
) noexcept nogil:
    """Some rows of one batch of a tensor of three axes, as (Y, X)."""
    cdef View view = scalar_view(tensor.data, tensor.dtype)
    view.data += batch * tensor.strides[0] + first * tensor.strides[1]
    set_axis(&view, Y, count, tensor.strides[1])
    set_axis(&view, X, tensor.shape[2], tensor.strides[2])
    return view
