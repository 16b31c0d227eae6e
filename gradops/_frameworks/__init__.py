"""What gradops.torch and gradops.jax share: the switch, the report and the runner."""

import sys


def runner_is_starting() -> bool:
    """Whether Python is now looking for the module of `python -m gradops.torch`.

    It imports both packages on the way, and they must then load nothing. NumPy, OpenMP and PyTorch
    read settings such as OMP_NUM_THREADS once, and a job often sets them in its first lines.
    """
    if sys.argv[:1] != ["-m"]:
        return False
    before_the_arguments = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return "".join(before_the_arguments).endswith("mgradops.torch")
