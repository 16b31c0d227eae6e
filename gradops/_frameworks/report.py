"""What gradops did for a framework's program, and how that compared with the framework's own."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_MOST_SHAPES = 12  # that a table prints
_PROFILING = {
    "PyTorch": "run it in `with torch.profiler.profile() as profile:`,\n"
    'and print `profile.key_averages().table(sort_by="self_cpu_time_total")`.',
    "XLA": "run it in `with jax.profiler.trace(folder):`.",
}


class Comparison(NamedTuple):
    """The largest max|ours - PyTorch's| / max|PyTorch's|, and each side's time for all calls."""

    difference: float = 0
    seconds: float = 0
    pytorch_seconds: float = 0


class Finding(NamedTuple):
    """A comparison on one shape."""

    operator: str
    shape: str
    difference: float
    seconds: float
    pytorch_seconds: float
    is_noisy: bool  # its trials disagreed on the speed-up
    # Each side's difference from float64, where the two differ by more than rounding.
    error: float | None = None
    pytorch_error: float | None = None


def _joined(findings: Sequence[Finding]) -> Comparison:
    return Comparison(
        max((finding.difference for finding in findings), default=0),
        sum(finding.seconds for finding in findings),
        sum(finding.pytorch_seconds for finding in findings),
    )


def _is_noisy(findings: Sequence[Finding]) -> bool:
    """Whether the noisy ones have much of the time."""
    return 3 * sum(f.seconds for f in findings if f.is_noisy) > _joined(findings).seconds


def _table(heading: tuple[str, ...], rows: list[tuple[str, ...]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in (heading, *rows))


def _first_shapes(heading: tuple[str, ...], rows: list[tuple[str, ...]], alignments: str) -> str:
    more = f"\nand {len(rows) - _MOST_SHAPES} more" if len(rows) > _MOST_SHAPES else ""
    return _table(heading, rows[:_MOST_SHAPES], alignments) + more


def _times(findings: Sequence[Finding]) -> tuple[str, str, str]:
    _, ours, theirs = _joined(findings)
    mark = "noisy " if _is_noisy(findings) else ""
    return f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{mark}{theirs / ours:.2f}x"


@dataclass
class Report:
    """The calls that gradops ran, by operator, and those that it passed on, by reason too."""

    ran: Counter[str] = field(default_factory=Counter)
    passed_on: Counter[tuple[str, str]] = field(default_factory=Counter)
    seconds: float = 0
    """The wall time since `enable`."""
    gradops_seconds: float = 0
    """The part of it that was spent in gradops's kernels."""
    _peer: str = "PyTorch"  # that runs what is passed on
    _findings: list[Finding] = field(default_factory=list)
    _comparing_seconds: float = 0
    _entering_seconds: float = 0  # that all the calls took to enter gradops's kernels

    @classmethod
    def of_processes(cls, parts: Sequence["Report"]) -> "Report":
        """Adds up the reports of a job. A process without calls, such as a launcher, has no say."""
        total = cls()
        for part in [part for part in parts if part.ran or part.passed_on] or parts[-1:]:
            for name, value in vars(part).items():
                setattr(total, name, value if name == "_peer" else getattr(total, name) + value)
        return total

    @property
    def compared(self) -> dict[str, Comparison]:
        """By operator. It is empty unless `enable` was given compare=True."""
        return {name: _joined(findings) for name, findings in self._grouped("operator").items()}

    @property
    def speed_up(self) -> float | None:
        """With `compare`, the whole run's time with PyTorch's kernels over that with gradops's."""
        if not self._findings and not self._entering_seconds:
            return None
        _, ours, theirs = _joined(self._findings)
        return max(1 + (theirs - ours - self._entering_seconds) / self._own_seconds(), 0)

    def as_json(self) -> dict[str, Any]:
        """As plain values. A difference that is not finite is a string."""
        findings = [finding._asdict().items() for finding in self._findings]
        return {
            "ran": dict(self.ran),
            "passed_on": [
                {"operator": name, "reason": reason, "calls": calls}
                for (name, reason), calls in self.passed_on.items()
            ],
            "seconds": self.seconds,
            "gradops_seconds": self.gradops_seconds,
            "speed_up": self.speed_up,
            "compared": [{key: "inf" if x == math.inf else x for key, x in f} for f in findings],
        }

    def _own_seconds(self) -> float:
        """Kernels of several threads can add up to more than the wall time."""
        return max(self.seconds - self._comparing_seconds, self.gradops_seconds, 1e-9)

    def _grouped(self, *keys: str) -> dict[Any, list[Finding]]:
        groups = defaultdict(list)
        for finding in self._findings:
            key = tuple(getattr(finding, name) for name in keys)
            groups[key if len(key) > 1 else key[0]].append(finding)
        return dict(sorted(groups.items()))

    def _calls_table(self) -> str:
        rows: list[tuple[str, ...]] = [(name, "gradops", str(n)) for name, n in self.ran.items()]
        rows += [
            (name, f"{self._peer} ({why})", str(n)) for (name, why), n in self.passed_on.items()
        ]
        return _table(("Operator", "Run by", " Calls"), sorted(rows), "<<>")

    def _comparison_table(self) -> str:
        rows: list[tuple[str, ...]] = [
            (name, f"{_joined(findings).difference:.1e}", *_times(findings))
            for name, findings in self._grouped("operator").items()
        ]
        heading = "Operator", "Difference", "gradops ms", "PyTorch ms", "Speed-up"
        return _table(heading, rows, "<>>>>")

    def _errors_table(self) -> str:
        """The largest differences come first."""
        rows: list[tuple[str, ...]] = []
        for finding in sorted(self._findings, key=lambda finding: -finding.difference):
            ours, theirs = finding.error, finding.pytorch_error
            if ours is not None and theirs is not None:
                nearer = "gradops" if ours < theirs else "PyTorch" if theirs < ours else "neither"
                errors = f"{ours:.1e}", f"{theirs:.1e}"
                rows.append((finding.operator, nearer, *errors, finding.shape))
        heading = "Past rounding", "Nearer to float64", "gradops error", "PyTorch error", "Shape"
        return _first_shapes(heading, rows, "<<>><") if rows else ""

    def _slower_table(self) -> str:
        """The shapes that lost the most time come first."""
        shapes = self._grouped("operator", "shape")
        gains = {key: sum(f.pytorch_seconds - f.seconds for f in shapes[key]) for key in shapes}
        rows: list[tuple[str, ...]] = [
            (name, *_times(shapes[name, shape]), shape)
            for name, shape in sorted(gains, key=gains.__getitem__)
            if gains[name, shape] < 0
        ]
        heading = "Slower in gradops", "gradops ms", "PyTorch ms", "Speed-up", "Shape"
        return _first_shapes(heading, rows, "<>>><") if rows else "gradops was slower on no shape"

    def _verdict(self) -> str:
        share = self.gradops_seconds / self._own_seconds()
        verdict = f"gradops ran {share:.0%} of this run"
        if self.speed_up is not None:
            doubt = ", by noisy timings" if _is_noisy(self._findings) else ""
            verdict += f", and made it {self.speed_up:.2f} times as fast{doubt}"
        hint = f"To see where the rest of the time goes, {_PROFILING[self._peer]}\n"
        return f"{hint if share < 0.1 else ''}{verdict}."

    def __str__(self) -> str:
        if not self.ran and not self.passed_on:
            return "gradops saw no calls"
        parts = [self._calls_table()]
        if self._findings:
            parts += [self._comparison_table(), self._errors_table(), self._slower_table()]
        return "\n\n".join([*filter(None, parts), self._verdict()])

    __repr__ = __str__


class Tally:
    """The calls since an `enable`. Any thread adds to it, so it is read only through copies."""

    def __init__(self) -> None:
        self.ran: dict[str, int] = defaultdict(int)
        self.passed_on: dict[tuple[str, str], int] = defaultdict(int)
        self.gradops_seconds = 0.0
        self._earlier_seconds = 0.0
        self._start: float | None = None

    def set_clock(self, runs: bool) -> None:
        """The run's clock stands while gradops is disabled."""
        self._earlier_seconds, self._start = self._seconds(), time.perf_counter() if runs else None

    def _seconds(self) -> float:
        return self._earlier_seconds + (time.perf_counter() - self._start if self._start else 0)

    def report(self, peer: str) -> Report:
        counts = +Counter(self.ran.copy()), +Counter(self.passed_on.copy())
        return Report(*counts, self._seconds(), self.gradops_seconds, peer)
