"""What is installed, and where."""

import os
from typing import NamedTuple

from gradops import _core


class Info(NamedTuple):
    version: str
    isa: str
    available_isas: tuple[str, ...]
    max_threads: int
    cpu: str
    cpu_is_fitted: bool


def info() -> Info:
    """The version, the instruction sets, the default threads, and the CPU that plans are for."""
    isa = _core.isa()
    return Info(_core.version(), isa, _core.available_isas(), _core.max_threads(), *_core.cpu())


def get_library_dir() -> str:
    """The folder of the C library, its CMake package file and its pkg-config file."""
    return os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """The folder of gradops.h."""
    return os.path.join(get_library_dir(), "include")
