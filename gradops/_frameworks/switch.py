"""A framework's enable and disable, from any threads.

Each call adds a change to a list, and the last change holds. The end of a `with` block takes its
own change out, wherever that then stands, so blocks of different threads may overlap.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, repr=False)
class Change:
    switch: "Switch"
    setting: Any
    thread: int = field(default_factory=threading.get_ident)
    is_block: bool = False

    def is_plain_call_in(self, thread: int) -> bool:
        return self.thread == thread and not self.is_block

    def __enter__(self) -> None:
        self.is_block = True

    def __exit__(self, *_: object) -> None:
        self.switch.undo(self)

    def __repr__(self) -> str:
        return "<gradops is enabled>"


class Switch:
    """`apply` is called under the lock with each setting that comes to hold. None is off."""

    def __init__(self, apply: Callable[[Any], None], lock: AbstractContextManager[Any]) -> None:
        self._apply, self._lock = apply, lock
        self._changes: list[Change] = []

    def change_to(self, setting: Any) -> Change:
        change, changes = Change(self, setting), self._changes
        with self._lock:
            # A plain call that the same thread's next one has replaced can never hold again.
            if len(changes) > 1 and all(c.is_plain_call_in(change.thread) for c in changes[-2:]):
                del changes[-2]
            changes.append(change)
            self._apply(setting)
        return change

    def undo(self, block: Change) -> None:
        """Also undoes the plain calls of enable and disable that the block made."""
        changes = self._changes
        with self._lock:
            if block in changes:
                at = changes.index(block)
                changes[at:] = [
                    c for c in changes[at + 1 :] if not c.is_plain_call_in(block.thread)
                ]
            self._apply(changes[-1].setting if changes else None)
