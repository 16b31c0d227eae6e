"""The spellings of arguments that are not arrays. The engine checks what their values may be."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]
Integers: TypeAlias = Sequence[SupportsIndex] | NDArray[np.integer[Any]]
PerAxis: TypeAlias = SupportsIndex | Integers

_INT64_MAX = 2**63 - 1
_INT32_MAX = 2**31 - 1


def integer(value: Any, name: str) -> int:
    if type(value) is not int:
        try:
            if isinstance(value, bool | np.bool_):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} is {value!r}, expected an integer") from None
    if not -_INT64_MAX - 1 <= value <= _INT64_MAX:
        raise ValueError(f"{name} is {value}, expected it to fit in 64 bits")
    return value  # type: ignore[no-any-return]


def size(value: Any, name: str) -> int:
    count = integer(value, name)
    if count < 0:
        raise ValueError(f"{name} is {count}, expected 0 or more")
    return count


def real(value: Any, name: str) -> float:
    value = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}, expected a real number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is {value}, expected it to fit in a float") from None


def flag(value: Any, name: str) -> bool:
    if value is not None and not isinstance(value, (int, np.bool_, np.integer)):
        raise TypeError(f"{name} has type {type(value).__name__}, expected True or False")
    return bool(value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def per_axis(value: Any, axes: int, name: str) -> Shape:
    """One integer for all the axes, or one for each."""
    if type(value) is int or not is_sequence(value):
        return (integer(value, name),) * axes
    if len(value) != axes:
        raise ValueError(
            f"{name} is {value!r}, expected one integer, or {axes}: one for each spatial axis"
        )
    return tuple([integer(entry, name) for entry in value])


def shape(value: Any, name: str) -> Shape:
    if not is_sequence(value):
        raise TypeError(f"{name} is {value!r}, expected a sequence of sizes")
    return tuple([size(entry, f"a size in {name}") for entry in value])


def threads(num_threads: Any) -> int:
    """The C interface's count, where 0 is the default."""
    if num_threads is None:
        return 0
    count = integer(num_threads, "num_threads")
    if count < 1:
        raise ValueError(f"num_threads is {count}, expected 1 or more, or None")
    return min(count, _INT32_MAX)


def choice(value: Any, choices: tuple[str, ...], name: str) -> int:
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} is {value!r}, expected one of {', '.join(map(repr, choices))}")
    return choices.index(value)
