"""What gradops.torch and gradops.jax share: their start, the switch, the report and the runner."""

import sys
from importlib import import_module


def load(package: str, name: str, oldest: str, newest: str) -> None:
    """Imports a framework and the private names that gradops uses, or says why it cannot."""
    try:
        version = import_module(package).__version__
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        advice = f"gradops.{package} needs {name}: pip install '{package}>={oldest}'"
        raise ModuleNotFoundError(advice, name=package) from error
    try:
        import_module(f"gradops.{package}._internals")
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"gradops.{package} works with {name} {oldest} to {newest}, "
            f"and {version} lacks a name that it uses: {error}"
        ) from error


def runner_is_starting() -> bool:
    """Whether Python is now looking for the module of `python -m gradops.torch` or `gradops.jax`.

    It imports both packages on the way, and they must then load nothing. NumPy, OpenMP and the
    frameworks read settings such as OMP_NUM_THREADS once, and a job often sets them first.
    """
    if sys.argv[:1] != ["-m"]:
        return False
    before_the_arguments = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return "".join(before_the_arguments).endswith(("mgradops.torch", "mgradops.jax"))


def start_runner(package: str) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # the current folder, whose random.py is not the one that the runner needs
    loaded = set(sys.modules)
    import_module("gradops._frameworks.runner").main(package, loaded)
