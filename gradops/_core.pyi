from collections.abc import Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Shape: TypeAlias = tuple[int, ...]
_Described: TypeAlias = tuple[np.dtype[Any], _Shape]
_Tensors: TypeAlias = Sequence[NDArray[Any] | _Described | None]

WORKSPACE_ALIGNMENT: int

class Operator(IntEnum):
    CONV = 0
    CONV_BACKWARD_WEIGHTS = 1
    CONV_BACKWARD_INPUT = 2
    CONV_BACKWARD_BIAS = 3
    REPLICATION_PAD = 4
    REPLICATION_PAD_BACKWARD = 5
    MAX_POOL = 6
    MAX_POOL_BACKWARD = 7
    MAX_UNPOOL = 8
    MAX_UNPOOL_BACKWARD = 9
    THREE_NN = 10
    THREE_INTERPOLATE = 11
    THREE_INTERPOLATE_BACKWARD = 12
    THREE_INTERPOLATE_BACKWARD_WEIGHT = 13

class OverlapError(ValueError): ...

def run(
    operator: Operator,
    desc: tuple[Any, ...],
    tensors: _Tensors,
    threads: int,
    accumulate: bool,
    disposable: bool,
    workspace: NDArray[np.uint8] | None,
) -> None: ...
def conv_workspace_size(
    operator: Operator, desc: tuple[Any, ...], tensors: _Tensors, threads: int
) -> int: ...
def conv_describe(
    desc: tuple[Any, ...], input: _Described, out_channels: int, with_strides: bool
) -> tuple[int, _Shape, _Shape, tuple[_Shape, ...]]: ...
def max_pool_shape(desc: tuple[Any, ...], input: _Described) -> _Shape: ...
def retype_bfloat16(capsule: object) -> bool: ...
def version() -> str: ...
def isa() -> str: ...
def available_isas() -> tuple[str, ...]: ...
def max_threads() -> int: ...
def is_plain(value: object) -> bool: ...
def adopt_openmp(library: bytes) -> None: ...
