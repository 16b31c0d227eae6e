"""Tables and verdicts."""

import statistics

from bench.suites import RESNET, Case, Suite, Target

Times = dict[str, float]  # seconds, by library
Rows = list[tuple[Case, Times]]


def table(header: list[str], lines: list[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in lines
    )


def verdict(target: Target, rows: Rows) -> str | None:
    weighted = target.kinds == RESNET
    rows = [
        (case, times)
        for case, times in rows
        if (case.count if weighted else case.kind in (target.kinds or [case.kind]))
    ]
    if not rows or not all(peer in rows[0][1] for peer in target.peers):
        return None
    rows = [row for row in rows if row[1][target.peers[0]] > target.shortest] or rows
    pairs = [(min(times[peer] for peer in target.peers), times["gradops"]) for _, times in rows]
    ratios = [theirs / ours for theirs, ours in pairs]
    mean = statistics.geometric_mean(ratios)
    if weighted:
        theirs, ours = (
            sum(case.count * pair[side] for (case, _), pair in zip(rows, pairs, strict=True))
            for side in (0, 1)
        )
        mean = theirs / ours
    wanted = f"{target.mean}x" + (f", none under {target.floor}x" if target.floor else "")
    met = mean >= target.mean and min(ratios) >= target.floor
    outcome = f" Target {wanted}: {'met' if met else 'MISSED'}." if target.mean else ""
    return (
        f"- {' and '.join(target.kinds) or 'All'} against {' or '.join(target.peers)}: "
        f"{mean:.2f}x, lowest {min(ratios):.2f}x.{outcome}"
    )


def describe(suite: Suite, rows: Rows, peak: float) -> str:
    peers = [peer for peer in suite.peers if peer in rows[0][1]]
    rates = bool(rows[0][0].flops)
    header = [
        "Case",
        "ms",
        *(["GFLOP/s", "of peak"] if rates else []),
        *(f"vs {peer}" for peer in peers),
    ]
    lines = []
    for case, times in rows:
        ours = times["gradops"]
        rate = (
            [f"{case.flops / ours / 1e9:.0f}", f"{case.flops / ours / peak:.0%}"] if rates else []
        )
        lines.append(
            [
                case.name,
                f"{ours * 1e3:.3g}",
                *rate,
                *(f"{times[peer] / ours:.2f}x" for peer in peers),
            ]
        )
    rows = [(case, times | {"peak": case.flops / peak}) for case, times in rows]
    verdicts = filter(None, (verdict(target, rows) for target in suite.targets))
    return "\n".join([f"### {suite.title}", "", table(header, lines), "", *verdicts, ""])
