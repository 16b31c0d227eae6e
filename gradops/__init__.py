"""Fast, reproducible gradient operators for CPUs.

An array is anything that `np.asarray` takes, or a CPU array with DLPack. These arguments mean the
same in every function that has them. A size for each axis is one integer, or a sequence of them.

| Argument | Meaning |
|---|---|
| `input` | What the forward operator reads: (N, C, *size), unless it says otherwise |
| `weight`, `bias` | The layer's parameters. A bias has one value for each output channel. |
| `grad_output` | The gradient of the loss with respect to the forward operator's result |
| `channels_last` | The channel axis is the last one in every array's shape, not the second |
| `kernel_size` | A window's cells, for each axis |
| `stride` | The distance between windows, for each axis. A pool's default is its window. |
| `dilation` | The distance between a window's cells, for each axis |
| `padding` | The cells that are added at both ends, for each axis |
| `output_padding` | More results at the high end of a transposed convolution, for each axis |
| `ceil_mode` | A pool keeps a last window that reaches past the padding |
| `count_include_pad` | An average counts the padding's zeros |
| `groups` | The channels are cut into so many groups, which do not mix |
| `algorithm` | "direct", "winograd", "fft", or "auto" for the one that should be fastest |
| `align_corners` | The centres of the corner cells line up, not their outer edges |
| `indices` | Where each maximum lay, as a flat position in its channel's plane |
| `output_size` | The spatial shape that is unpooled into, or the whole shape |
| `mean`, `var` | A norm's statistics. The variance is the biased one. |
| `eps` | What a norm adds to the variance |
| `out` | The array to write and return, or a tuple of them for several results |
| `accumulate` | Adds the result to what `out` holds |
| `workspace` | A uint8 array of `workspace_size()` bytes, so that the call allocates nothing |
| `num_threads` | The most threads to use. None is OpenMP's maximum. It never changes a result. |
"""

from importlib.util import find_spec as _find_spec

from gradops import _frameworks

if _find_spec("gradops._core") is None:
    raise ImportError(
        f"{__path__[0]} holds gradops's source, which is not built. "
        "Run `pip install -e .` in the checkout, or start Python in another folder."
    )

if not _frameworks.runner_is_starting():
    from gradops._conv.functions import (
        conv,
        conv_backward_bias,
        conv_backward_input,
        conv_backward_weights,
    )
    from gradops._conv.plan import ConvPlan
    from gradops._conv.prepared import PreparedConv
    from gradops._conv.transposed import (
        conv_transpose,
        conv_transpose_backward_input,
        conv_transpose_backward_weights,
    )
    from gradops._grid import grid_sample, grid_sample_backward
    from gradops._norm import (
        batch_norm,
        batch_norm_backward,
        group_norm,
        group_norm_backward,
        layer_norm,
        layer_norm_backward,
    )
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
    from gradops._resample.avg_pool import (
        avg_pool1d,
        avg_pool1d_backward,
        avg_pool2d,
        avg_pool2d_backward,
        avg_pool3d,
        avg_pool3d_backward,
    )
    from gradops._resample.resize import resize, resize_backward
    from gradops._runtime import get_include, get_library_dir, info
    from gradops._take import take_along_axis_backward, take_backward

    __version__ = info().version  # A bad GRADOPS_ISA or GRADOPS_CPU stops the import here.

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
    "layer_norm",
    "layer_norm_backward",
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
    "take_along_axis_backward",
    "take_backward",
    "three_interpolate",
    "three_interpolate_backward",
    "three_interpolate_backward_weight",
    "three_nn",
]
