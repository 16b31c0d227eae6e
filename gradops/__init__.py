"""Fast, reproducible gradient operators for CPUs."""

from importlib.util import find_spec as _find_spec

from gradops import _restart

if _find_spec("gradops._core") is None:
    raise ImportError(
        f"{__path__[0]} holds gradops's source, which is not built. "
        "Run `pip install -e .` in the checkout, or start Python in another folder."
    )
if (_flags := _restart.runner_flags()) is not None:
    _restart.restart(_flags)

from gradops._avg_pool import (
    avg_pool1d,
    avg_pool1d_backward,
    avg_pool2d,
    avg_pool2d_backward,
    avg_pool3d,
    avg_pool3d_backward,
)
from gradops._conv import conv, conv_backward_bias, conv_backward_input, conv_backward_weights
from gradops._conv_transpose import (
    conv_transpose,
    conv_transpose_backward_input,
    conv_transpose_backward_weights,
)
from gradops._grid import grid_sample, grid_sample_backward
from gradops._norm import batch_norm, batch_norm_backward, group_norm, group_norm_backward
from gradops._pad import (
    pad,
    pad_backward,
    replication_pad1d,
    replication_pad1d_backward,
    replication_pad2d,
    replication_pad2d_backward,
    replication_pad3d,
    replication_pad3d_backward,
)
from gradops._plan import ConvPlan
from gradops._points import (
    ball_query,
    farthest_point_sample,
    group_points,
    group_points_backward,
    knn,
    three_interpolate,
    three_interpolate_backward,
    three_interpolate_backward_weight,
    three_nn,
)
from gradops._pool import (
    max_pool1d,
    max_pool1d_backward,
    max_pool2d,
    max_pool2d_backward,
    max_pool3d,
    max_pool3d_backward,
    max_unpool1d,
    max_unpool1d_backward,
    max_unpool2d,
    max_unpool2d_backward,
    max_unpool3d,
    max_unpool3d_backward,
)
from gradops._prepared import PreparedConv
from gradops._resize import resize, resize_backward
from gradops._runtime import get_include, get_library_dir, info

__all__ = [
    "ConvPlan",
    "PreparedConv",
    "avg_pool1d",
    "avg_pool1d_backward",
    "avg_pool2d",
    "avg_pool2d_backward",
    "avg_pool3d",
    "avg_pool3d_backward",
    "ball_query",
    "batch_norm",
    "batch_norm_backward",
    "conv",
    "conv_backward_bias",
    "conv_backward_input",
    "conv_backward_weights",
    "conv_transpose",
    "conv_transpose_backward_input",
    "conv_transpose_backward_weights",
    "farthest_point_sample",
    "get_include",
    "get_library_dir",
    "grid_sample",
    "grid_sample_backward",
    "group_norm",
    "group_norm_backward",
    "group_points",
    "group_points_backward",
    "info",
    "knn",
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "max_pool3d",
    "max_pool3d_backward",
    "max_unpool1d",
    "max_unpool1d_backward",
    "max_unpool2d",
    "max_unpool2d_backward",
    "max_unpool3d",
    "max_unpool3d_backward",
    "pad",
    "pad_backward",
    "replication_pad1d",
    "replication_pad1d_backward",
    "replication_pad2d",
    "replication_pad2d_backward",
    "replication_pad3d",
    "replication_pad3d_backward",
    "resize",
    "resize_backward",
    "three_interpolate",
    "three_interpolate_backward",
    "three_interpolate_backward_weight",
    "three_nn",
]
__version__ = info().version  # also where a bad GRADOPS_ISA or GRADOPS_CPU stops the import
