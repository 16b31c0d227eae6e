"""What gradops did for a framework's program, and how that compared with the framework's own."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

_MOST_SLOWER_SHAPES = 12  # that are printed


class Comparison(NamedTuple):
    """The largest max|ours - PyTorch's| / max|PyTorch's|, and each side's time for all calls."""

    difference: float = 0
    seconds: float = 0
    pytorch_seconds: float = 0


def _joined(first: Comparison, second: Comparison) -> Comparison:
    return Comparison(
        max(first.difference, second.difference),
        first.seconds + second.seconds,
        first.pytorch_seconds + second.pytorch_seconds,
    )


def _table(rows: list[tuple[str, ...]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def _times(comparison: Comparison) -> tuple[str, str, str]:
    _, ours, theirs = comparison
    return f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.2f}x"


@dataclass
class Report:
    """The calls that gradops ran, by operator, and those that it passed on, by reason too."""

    ran: Counter[str] = field(default_factory=Counter)
    passed_on: Counter[tuple[str, str]] = field(default_factory=Counter)
    _by_shape: dict[tuple[str, str], Comparison] = field(default_factory=dict)
    _peer: str = "PyTorch"  # that runs what is passed on

    @property
    def compared(self) -> dict[str, Comparison]:
        """By operator. It is empty unless `enable` was given compare=True."""
        totals: dict[str, Comparison] = {}
        for (name, _), comparison in self._by_shape.items():
            totals[name] = _joined(totals.get(name, Comparison()), comparison)
        return totals

    def _add_shape(self, name: str, shape: str, comparison: Comparison) -> None:
        earlier = self._by_shape.get((name, shape), Comparison())
        self._by_shape[name, shape] = _joined(earlier, comparison)

    def _add(self, other: "Report") -> None:
        self.ran += other.ran
        self.passed_on += other.passed_on
        for (name, shape), comparison in other._by_shape.items():
            self._add_shape(name, shape, comparison)

    def _calls_table(self) -> str:
        rows = [(name, "gradops", str(calls)) for name, calls in self.ran.items()]
        rows += [
            (name, f"{self._peer} ({why})", str(n)) for (name, why), n in self.passed_on.items()
        ]
        return _table([("Operator", "Run by", " Calls"), *sorted(rows)], "<<>")

    def _comparison_table(self) -> str:
        rows = [
            (name, f"{comparison.difference:.1e}", *_times(comparison))
            for name, comparison in sorted(self.compared.items())
        ]
        heading = "Operator", "Difference", "gradops ms", "PyTorch ms", "Speed-up"
        return _table([heading, *rows], "<>>>>")

    def _slower_table(self) -> str:
        """The shapes that lost the most time come first."""
        losses = sorted(
            (comparison.pytorch_seconds - comparison.seconds, name, shape, comparison)
            for (name, shape), comparison in self._by_shape.items()
            if comparison.seconds > comparison.pytorch_seconds
        )
        if not losses:
            return "gradops was slower on no shape"
        rows = [(name, *_times(c), shape) for _, name, shape, c in losses[:_MOST_SLOWER_SHAPES]]
        heading = "Slower in gradops", "gradops ms", "PyTorch ms", "Speed-up", "Shape"
        more = len(losses) - len(rows)
        return _table([heading, *rows], "<>>><") + f"\nand {more} more, which lost less" * bool(
            more
        )

    def __str__(self) -> str:
        if not self.ran and not self.passed_on:
            return "gradops saw no calls"
        comparisons = [self._comparison_table(), self._slower_table()] if self._by_shape else []
        return "\n\n".join([self._calls_table(), *comparisons])

    __repr__ = __str__


class Tally:
    """The calls since an `enable`. Any thread adds to it, so it is read only through copies."""

    def __init__(self) -> None:
        self.ran: dict[str, int] = defaultdict(int)
        self.passed_on: dict[tuple[str, str], int] = defaultdict(int)

    def report(self, peer: str) -> Report:
        return Report(+Counter(self.ran.copy()), +Counter(self.passed_on.copy()), _peer=peer)
