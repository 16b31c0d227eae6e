"""enable and disable, from any threads.

Each call adds a change to a list, and the last change holds. The end of a `with` block takes its
own change out, wherever that then stands, so blocks of different threads may overlap.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from gradops._arguments import choice, flag
from gradops.torch import _dispatch
from gradops.torch._recipe import ALGORITHMS, Setting


@dataclass(eq=False, repr=False)
class _Change:
    setting: Setting | None
    thread: int = field(default_factory=threading.get_ident)
    is_block: bool = False

    def is_plain_call_in(self, thread: int) -> bool:
        return self.thread == thread and not self.is_block

    def __enter__(self) -> None:
        self.is_block = True

    def __exit__(self, *_: object) -> None:
        """Also undoes the plain calls of enable and disable that the block made."""
        with _dispatch.lock:
            if self in _changes:
                at = _changes.index(self)
                _changes[at:] = [
                    c for c in _changes[at + 1 :] if not c.is_plain_call_in(self.thread)
                ]
            _dispatch.switch(_changes[-1].setting if _changes else None)

    def __repr__(self) -> str:
        return "<gradops is enabled>"


_changes: list[_Change] = []


def _change_to(setting: Setting | None) -> _Change:
    change = _Change(setting)
    with _dispatch.lock:
        # A plain call that the same thread's next one has replaced can never hold again.
        if len(_changes) > 1 and all(c.is_plain_call_in(change.thread) for c in _changes[-2:]):
            del _changes[-2]
        _changes.append(change)
        _dispatch.switch(setting)
    return change


def _read_skip(skip: str | Iterable[str]) -> frozenset[str]:
    if not isinstance(skip, Iterable):
        raise TypeError(f"skip is {skip!r}, expected names of operators")
    names = [skip] if isinstance(skip, str) else list(skip)
    for name in names:
        choice(name, tuple(_dispatch.OPERATORS), "a name in skip")
    return frozenset(names)


def enable(
    algorithm: str = "auto",
    *,
    always: bool = False,
    skip: str | Iterable[str] = (),
    compare: bool = False,
) -> _Change:
    """Makes gradops run PyTorch's operators on the CPU, in every thread.

    Those are the convolutions, batch and group norm, PReLU's gradient, padding, pooling,
    upsampling, grid_sample, and on some CPUs the matrix products.

    `algorithm` is "auto", which keeps hand-made filters exact, "fastest" or "direct". A call goes
    on to PyTorch where gradops cannot take it, or, unless `always` is set, where PyTorch is faster.
    So do the operators that `skip` names. With `compare`, PyTorch also runs the first calls of each
    shape, and `report` tells how far the results differ and which side is faster.

    As a context manager, it restores the earlier setting at its end.
    """
    choice(algorithm, ALGORITHMS, "algorithm")
    setting = Setting(algorithm, flag(always, "always"), _read_skip(skip), flag(compare, "compare"))
    _dispatch.start_tally()
    return _change_to(setting)


def disable() -> None:
    """Ends `enable`. Accelerated models stay accelerated."""
    _change_to(None)
