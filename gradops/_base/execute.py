"""Runs an operator into new arrays, or into the caller's `out`."""

import itertools
import re
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradops import _core
from gradops._base import arguments, dlpack
from gradops._base.arguments import Shape
from gradops._base.arrays import INT64, Array, DType, aligned, to_numpy
from gradops._core import Operation

# A shape, a dtype, and maybe an array whose memory order to follow.
Result: TypeAlias = tuple[Shape, DType, Array | None]


class Options(NamedTuple):
    """The arguments that every operator shares, as the caller gave them."""

    out: Any
    num_threads: Any
    accumulate: Any = False
    workspace: Array | None = None


class _KeptWorkspace(threading.local):
    """One for each thread of a framework. It only grows, so that no call waits for fresh pages."""

    memory: Array = np.empty(0, np.uint8)

    def of(self, size: int) -> Array | None:
        if self.memory.size < size:
            self.memory = np.empty(size, np.uint8)
        return self.memory if size else None


kept_workspace = _KeptWorkspace()


def _allocate(shape: Shape, dtype: DType, like: Array | None) -> Array:
    try:
        if like is None or like.flags.c_contiguous or like.ndim != len(shape):
            return np.empty(shape, dtype)
        if all(like.strides):
            return np.empty_like(like, dtype, shape=shape)
        # A broadcast axis says nothing of the order, so it keeps its place.
        moving = [axis for axis, stride in enumerate(like.strides) if stride]
        ranked = iter(sorted(moving, key=lambda axis: -abs(like.strides[axis])))
        order = [next(ranked) if axis in moving else axis for axis in range(like.ndim)]
        array = np.empty([shape[axis] for axis in order], dtype)
        return array.transpose([order.index(axis) for axis in range(like.ndim)])
    except ValueError:
        raise ValueError(f"the result would have shape {shape}, too large for an array") from None


def _check_out(out: Any, name: str, shape: Shape, dtype: DType) -> Array:
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"{name} has type {type(out).__name__}, expected an array")
    if dlpack.is_lazy(out):
        raise ValueError(f"{name} is a lazily negated or conjugated tensor, expected a plain one")
    array = to_numpy(out, name)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise TypeError(f"{name} has dtype {array.dtype}, expected {dtype}")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only, expected a writable array")
    return array


def check_outs(out: Any, results: Sequence[Result]) -> list[Array]:
    if len(results) == 1:
        return [_check_out(out, "out", *results[0][:2])]
    wanted = "a pair of" if len(results) == 2 else len(results)
    if not isinstance(out, tuple | list):
        raise TypeError(f"out has type {type(out).__name__}, expected {wanted} arrays")
    if len(out) != len(results):
        raise ValueError(f"out has {len(out)} entries, expected {wanted} arrays")
    return [_check_out(out[at], f"out[{at}]", *results[at][:2]) for at in range(len(out))]


def check_workspace(workspace: Any, needed: int) -> Array:
    if not isinstance(workspace, np.ndarray) or workspace.dtype != np.uint8:
        given = getattr(workspace, "dtype", type(workspace).__name__)
        raise TypeError(f"workspace is of type {given}, expected a uint8 array")
    if not workspace.flags.carray:
        raise ValueError("workspace is strided or read-only, expected it contiguous and writable")
    if workspace.size < needed:
        raise ValueError(f"workspace has {workspace.size} bytes, expected at least {needed}")
    return aligned(workspace.ravel(), _core.WORKSPACE_ALIGNMENT)


def _overlaps_itself(array: Array) -> bool:
    axes = sorted(
        (abs(stride), size)
        for stride, size in zip(array.strides, array.shape, strict=True)
        if size > 1
    )
    span, nested = array.itemsize, True
    for stride, size in axes:
        nested = nested and stride >= span
        span += stride * (size - 1)
    if nested or not array.size:
        return False
    if span < array.nbytes:
        return True
    offsets = np.zeros(1, np.int64)
    for stride, size in axes:
        offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
    return bool(np.diff(np.sort(offsets)).min() < array.itemsize)


def _tensors(
    inputs: Sequence[Array | None], results: Sequence[Array], wanted: Sequence[Result | None]
) -> list[Array | None]:
    arrays = iter(results)
    return [*inputs, *[result and next(arrays) for result in wanted]]


def execute_all(
    operation: Operation,
    inputs: Sequence[Array | None],
    wanted: Sequence[Result | None],
    options: Options,
) -> Any:
    """Returns the one result, or a tuple of them. Those that are not wanted are left out."""
    results = [result for result in wanted if result]
    out, num_threads, accumulate, workspace = options
    threads, accumulate = arguments.threads(num_threads), arguments.flag(accumulate, "accumulate")
    if out is None:
        if accumulate:
            raise ValueError("accumulate=True needs out, the array to add to")
        fresh = [_allocate(*result) for result in results]
        operation.run(_tensors(inputs, fresh, wanted), threads, False, True, workspace)
        return fresh[0] if len(fresh) == 1 else tuple(fresh)

    targets = check_outs(out, results)
    returned = tuple(out) if isinstance(out, list) else out
    if all(target.flags.aligned and target.dtype.isnative for target in targets):
        try:
            operation.run(_tensors(inputs, targets, wanted), threads, accumulate, False, workspace)
        except _core.OverlapError:
            pass
        else:
            return returned

    # The engine cannot write these arrays as they lie, so it gets stand-ins.
    pairs = itertools.combinations(targets, 2)
    if any(map(_overlaps_itself, targets)) or any(np.shares_memory(*pair) for pair in pairs):
        raise ValueError("out overlaps itself, expected each element to have its own memory")
    stand_ins = [target.astype(result[1]) for target, result in zip(targets, results, strict=True)]
    operation.run(_tensors(inputs, stand_ins, wanted), threads, accumulate, True, workspace)
    for target, stand_in in zip(targets, stand_ins, strict=True):
        target[...] = stand_in
    return returned


def execute(
    operation: Operation,
    inputs: Sequence[Array | None],
    result: Result,
    options: Options,
) -> Array:
    """As execute_all, for one result."""
    array: Array = execute_all(operation, inputs, [result], options)
    return array


def execute_indexed(
    operation: Operation,
    inputs: Sequence[Array],
    indices: Array,
    result: Result,
    options: Options,
) -> Array:
    """As execute, where `indices` is among the inputs. The engine reads uint64 as int64."""
    unsigned = indices.dtype.kind == "u"
    at = max(at for at, array in enumerate(inputs) if array is indices)
    tensors = [*inputs[:at], indices.view(INT64) if unsigned else indices, *inputs[at + 1 :]]
    try:
        return execute(operation, tensors, result, options)
    except IndexError as error:
        if not unsigned:
            raise
        raise IndexError(
            re.sub(r"-\d+", lambda value: str(int(value[0]) + 2**64), str(error))
        ) from None
