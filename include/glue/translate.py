"""Cython to C. The build's worker processes import this, as they cannot import setup.py."""

from pathlib import Path

import generate

BINDING = Path("pyx/_core.pyx")
ENGINE_OPTIONS = {
    # Engine code has no exceptions to raise, so Cython must generate none.
    "compiler_directives": {
        "boundscheck": False,
        "wraparound": False,
        "initializedcheck": False,
        "cdivision": True,
        "cpow": True,
    },
    # Leaves the Python side of memoryviews to a module that is never built. It halves the build.
    "shared_utility_qualified_name": "never_built",
}


def write(path: Path, text: str) -> Path:
    """Leaves a file that is up to date alone, so that nothing is made from it again."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


def to_c(source: Path) -> Path:
    from Cython.Build import cythonize  # noqa: PLC0415 - an sdist is made without it
    from Cython.Compiler import Errors  # noqa: PLC0415

    Errors.LEVEL = 3 if source == BINDING else 1  # Cython warns of its own code for a union
    options = {} if source == BINDING else ENGINE_OPTIONS
    (module,) = cythonize(  # type: ignore[no-untyped-call]
        [str(source)], build_dir="build/cython", language_level=3, quiet=True, **options
    )
    result = Path(module.sources[0])
    if source == BINDING:
        return result
    return write(result.with_suffix(".engine.c"), generate.engine_code(result.read_text()))
