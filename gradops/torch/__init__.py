"""gradops for PyTorch. Nothing is compiled against PyTorch, and tensors are read in place."""

import os as _os

from gradops import _frameworks

if not _frameworks.runner_is_starting():
    _frameworks.load("torch", "PyTorch", "2.9", "2.16")

    from gradops import _core
    from gradops.torch import _internals
    from gradops.torch._accelerate import _revive, accelerate  # noqa: F401 - pickles name it
    from gradops.torch._dispatch import report
    from gradops.torch._enable import disable, enable
    from gradops.torch._features import gather_points, grouping_operation, three_interpolate
    from gradops.torch._neighbours import ball_query, furthest_point_sample, knn, three_nn

    # Two OpenMP runtimes would each leave threads spinning on the cores that the other needs.
    _core.adopt_openmp(_os.fsencode(_internals.LIBRARY))

__all__ = [
    "accelerate",
    "ball_query",
    "disable",
    "enable",
    "furthest_point_sample",
    "gather_points",
    "grouping_operation",
    "knn",
    "report",
    "three_interpolate",
    "three_nn",
]
