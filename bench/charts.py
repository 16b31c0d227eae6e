"""The charts of docs/performance.md."""

from pathlib import Path
from typing import Any

from bench.report import Rows
from bench.suites import SUITES

OURS, OTHER = "#0b6fb8", "#e69f00"
# Each chart's suites, one panel each.
CHARTS = {
    "passes": ("forward-auto", "input-auto", "transposed", "unusual"),
    "scatter": ("pad-backward", "unpool-backward", "pool-backward", "interpolate-backward"),
    "training": ("training",),
}
MOST_LABELS = 40


def draw_rates(axes: Any, rows: Rows, peak: float) -> None:
    colours = {"gradops": OURS, "oneDNN": OTHER, "PyTorch": "#999999"}
    libraries = [library for library in colours if library in rows[0][1]]
    width = 0.8 / len(libraries)
    for at, library in enumerate(libraries):
        rates = [case.flops / times[library] / 1e9 for case, times in rows]
        places = [row + at * width for row in range(len(rows))]
        axes.bar(places, rates, width, label=library, color=colours[library])
    axes.axhline(peak / 1e9, color="black", linestyle=":", linewidth=1, label="FMA peak")
    label_cases(axes, rows, 0.4 - width / 2)
    axes.set(
        title="Weight gradient, on dense random data", ylabel="GFLOP/s of the direct algorithm"
    )
    axes.legend(frameon=False)


def draw_ratios(axes: Any, name: str, rows: Rows) -> None:
    """Against the fastest peer. Many cases are sorted, and get no labels."""
    peers = SUITES[name].targets[0].peers
    ratios = [min(times[peer] for peer in peers) / times["gradops"] for _, times in rows]
    if len(rows) > MOST_LABELS:
        ratios.sort()
        axes.set(yscale="log", xticks=[], xlabel=f"{len(rows)} cases, sorted")
        axes.set_yticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    else:
        label_cases(axes, rows, 0)
    axes.bar(range(len(rows)), ratios, color=[OURS if ratio >= 1 else OTHER for ratio in ratios])
    axes.axhline(1, color="black", linestyle=":", linewidth=1)
    axes.set(title=SUITES[name].title, ylabel="Times the peer's speed")


def label_cases(axes: Any, rows: Rows, shift: float) -> None:
    places, names = [row + shift for row in range(len(rows))], [case.name for case, _ in rows]
    axes.set_xticks(places, names, rotation=55, ha="right", rotation_mode="anchor", fontsize=8)


def draw(results: dict[str, Rows], peak: float, setting: str, folder: Path) -> None:
    """Draws each chart whose suites have all run."""
    from matplotlib.figure import Figure

    for chart, names in {"weights": ("weights",), **CHARTS}.items():
        if not all(results.get(name) for name in names):
            continue
        grid = (2, 2) if len(names) > 1 else (1, 1)
        figure = Figure(figsize=(12, 4.2 * grid[0]), layout="constrained")
        for axes, name in zip(figure.subplots(*grid, squeeze=False).flat, names, strict=True):
            if name == "weights":
                draw_rates(axes, results[name], peak)
            else:
                draw_ratios(axes, name, results[name])
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(setting, fontsize=9)
        figure.savefig(folder / f"{chart}.png", dpi=90)
