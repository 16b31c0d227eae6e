"""Views of other libraries' arrays. NumPy's own reader lacks bfloat16, makes up memory for a tensor
that has none, and before 2.3 gives only read-only views."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradops import _core

# Carries bfloat16 between other libraries and the engine, so that ml_dtypes stays optional.
RAW_BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)

_KINDS = {code: kind for kind, code in _core.DLPACK_CODES.items()}
_HOST_DEVICES = (1, 3, 11, 13)  # the CPU, and pinned or managed memory
_READ_ONLY_OR_COPIED = 3


class _Exported:
    """Shows NumPy the memory of a capsule, which stays unused and so frees it in the end."""

    def __init__(self, capsule: object, interface: dict[str, Any]) -> None:
        self._capsule, self.__array_interface__ = capsule, interface


def view(value: Any) -> NDArray[Any]:
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__()
    tensor = _core.read_dlpack(capsule)
    code, bits, lanes = tensor["dtype"]
    if tensor["device_type"] not in _HOST_DEVICES:
        raise BufferError(f"it is on a device of DLPack type {tensor['device_type']}")
    if code not in _KINDS or bits % 8 or lanes != 1 or (_KINDS[code] == "V" and bits != 16):
        raise BufferError(f"it has the DLPack dtype {tensor['dtype']}")
    dtype = RAW_BFLOAT16 if _KINDS[code] == "V" else np.dtype(f"{_KINDS[code]}{bits // 8}")
    if 0 in tensor["shape"]:
        return np.empty(tensor["shape"], dtype)
    if tensor["address"] is None:
        raise BufferError("it has no memory of its own")
    # A capsule from before DLPack 1.0 has no flags. PyTorch's may be written, but JAX's may not.
    flags = tensor["flags"]
    read_only = not hasattr(value, "copy_") if flags is None else flags & _READ_ONLY_OR_COPIED
    interface = {
        "version": 3,
        "data": (tensor["address"], bool(read_only)),
        "typestr": dtype.str,
        "shape": tensor["shape"],
        "strides": tensor["strides"] and tuple(step * bits // 8 for step in tensor["strides"]),
    }
    return np.asarray(_Exported(capsule, interface)).view(dtype)


def is_lazy(value: Any) -> bool:
    """Whether it is a PyTorch tensor whose values are not those in its memory."""
    return hasattr(value, "is_neg") and (value.is_neg() or value.is_conj())
