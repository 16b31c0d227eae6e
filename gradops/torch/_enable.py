"""enable and disable."""

from collections.abc import Iterable

from gradops._base.arguments import choice, flag
from gradops._conv.geometry import FRAMEWORK_ALGORITHMS
from gradops._frameworks.switch import Change, Switch
from gradops.torch import _dispatch
from gradops.torch._recipe import Setting

_switch = Switch(_dispatch.switch, _dispatch.lock)


def _read_skip(skip: str | Iterable[str]) -> frozenset[str]:
    if not isinstance(skip, Iterable):
        raise TypeError(f"skip is {skip!r}, expected names of operators")
    names = [skip] if isinstance(skip, str) else list(skip)
    known = tuple(dict.fromkeys(name.rstrip("_") for name in _dispatch.OPERATORS))
    for name in names:
        choice(name, known, "a name in skip")
    return frozenset(names)


def enable(
    algorithm: str = "auto",
    *,
    always: bool = False,
    skip: str | Iterable[str] = (),
    compare: bool = False,
) -> Change:
    """Makes gradops run PyTorch's operators on the CPU, in every thread.

    Those are the convolutions, batch, group and layer norm, PReLU's gradient, padding, pooling,
    upsampling, grid_sample, the gradients of indexing, and on some CPUs the matrix products.

    `algorithm` is "auto", which keeps hand-made filters exact, "fastest" or "direct". A call goes
    on to PyTorch where gradops cannot take it, or, unless `always` is set, where PyTorch is faster.
    So do the operators that `skip` names. With `compare`, PyTorch also runs the first calls of each
    shape, and `report` tells how far the results differ and which side is faster.

    As a context manager, it restores the earlier setting at its end.
    """
    choice(algorithm, FRAMEWORK_ALGORITHMS, "algorithm")
    setting = Setting(algorithm, flag(always, "always"), _read_skip(skip), flag(compare, "compare"))
    _dispatch.start_tally()
    return _switch.change_to(setting)


def disable() -> None:
    """Ends `enable`. Accelerated models stay accelerated."""
    _switch.change_to(None)
