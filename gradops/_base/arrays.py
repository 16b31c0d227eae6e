"""Turns what a caller passes into arrays that the engine can read in place."""

import functools
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradops import _core
from gradops._base import arguments, dlpack
from gradops._base.arguments import Shape
from gradops._base.dlpack import RAW_BFLOAT16


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


Array: TypeAlias = NDArray[Any]
Data: TypeAlias = ArrayLike | SupportsDLPack
DType: TypeAlias = np.dtype[Any]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
_FLOATS = frozenset(map(np.dtype, "efdFD"))
_NUMBERS = _FLOATS | frozenset(map(np.dtype, "?bBhHiIlLqQ"))


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and (dtype.type.__name__ == "bfloat16" or dtype == RAW_BFLOAT16)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and (dtype.kind == "f" or is_bfloat16(dtype))


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS or is_bfloat16(dtype)


@functools.cache
def _bfloat16() -> DType:
    try:
        import ml_dtypes  # noqa: PLC0415
    except ImportError:
        raise TypeError("bfloat16 arrays need the ml_dtypes package") from None
    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def float_dtype(value: Any, name: str) -> DType:
    dtype: DType
    try:
        dtype = _bfloat16() if isinstance(value, str) and value == "bfloat16" else np.dtype(value)
    except TypeError as error:
        raise TypeError(f"{name} is {value!r}, expected a float dtype: {error}") from None
    if not dtype.isnative:
        dtype = dtype.newbyteorder()
    if not is_float(dtype):
        raise TypeError(
            f"{name} is {dtype}, expected float16, bfloat16, float32, float64 or complex"
        )
    return dtype


def _has_mask(value: Any) -> bool:
    if isinstance(value, list | tuple):
        kinds = set(map(type, value)) - {int, float, complex, bool, np.ndarray}
        return bool(kinds) and any(map(_has_mask, value))
    return isinstance(value, np.ndarray) and bool(np.any(getattr(value, "_mask", False)))


def _from_dlpack(value: Any) -> Array:
    array = dlpack.view(value.clone() if dlpack.is_lazy(value) else value)
    return array.view(_bfloat16()) if array.dtype == RAW_BFLOAT16 else array


def to_numpy(value: Any, name: str) -> Array:
    """Without a copy, where the value is an array of any library."""
    if type(value) is np.ndarray:
        return value
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            try:
                return _from_dlpack(value)
            except (BufferError, RuntimeError, TypeError):
                if not hasattr(value, "__array__") or hasattr(value, "__torch_function__"):
                    raise
        array = np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as a CPU array: {error}") from error
    if array.dtype.names is None and _has_mask(value):
        raise ValueError(f"{name} has masked cells, expected none: fill them first")
    return array


def converted(array: Array, dtype: DType) -> Array:
    if array.dtype == RAW_BFLOAT16 != dtype:  # NumPy would take its bits for integers
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(FLOAT32)
    return array if array.dtype == dtype else array.astype(dtype)


def numbers(value: Any, name: str) -> Array:
    """A native, aligned array of a dtype that the engine knows."""
    array = to_numpy(value, name)
    dtype = array.dtype
    if dtype in _NUMBERS and array.flags.aligned:
        return array
    native = dtype if dtype.isnative else dtype.newbyteorder()
    if native not in _NUMBERS and not is_bfloat16(native):
        raise TypeError(
            f"{name} has dtype {dtype}, expected bool, integer, float or complex of up to 64 bits"
        )
    return array if dtype.isnative and array.flags.aligned else array.astype(native)


def _promote(first: DType, second: DType) -> DType:
    try:
        return np.promote_types(first, second)
    except TypeError:  # bfloat16 does not promote with every dtype; the float32 it extends does
        return np.promote_types(
            *(FLOAT32 if is_bfloat16(dtype) else dtype for dtype in (first, second))
        )


def floats(**values: Any) -> list[Array]:
    """Arrays of one float dtype: promoted as in NumPy, with integers as float64."""
    arrays = [numbers(value, name) for name, value in values.items()]
    dtype = arrays[0].dtype
    for array in arrays:
        if array.dtype != dtype:
            dtype = _promote(dtype, array.dtype)
    if not is_float(dtype):
        dtype = FLOAT64
    return [array if array.dtype == dtype else converted(array, dtype) for array in arrays]


def promoted(value: Any, name: str, dtype: DType) -> Array:
    """An array of a plan's dtype, which has to hold the value's."""
    array = numbers(value, name)
    if array.dtype == dtype:
        return array
    if _promote(array.dtype, dtype) != dtype:
        raise TypeError(f"{name} has dtype {array.dtype}, expected the plan's {dtype}")
    return converted(array, dtype)


def aligned(memory: Array, alignment: int) -> Array:
    """Bytes, from the first at such an address."""
    return memory[-_core.address_of(memory) % alignment :]


def indices(value: Any, name: str) -> Array:
    """An int32, int64 or uint64 array."""
    array = numbers(value, name)
    if array.dtype.kind not in "iu" and (array.size or isinstance(value, np.ndarray)):
        raise TypeError(f"{name} has dtype {array.dtype}, expected an integer dtype")
    if array.dtype == INT32 or (array.dtype.kind in "iu" and array.itemsize == 8):
        return array
    return array.astype(INT64)


def shape_of(value: Any, ndim: int, name: str) -> Shape:
    """The shape of an array that should have ndim axes, or such a shape itself."""
    if isinstance(value, tuple) or (isinstance(value, list) and len(value) == ndim > 1):  # noqa: SIM102
        if not any(map(arguments.is_sequence, value)):
            return arguments.shape(value, name)
    return tuple(value.shape if hasattr(value, "shape") else to_numpy(value, name).shape)
