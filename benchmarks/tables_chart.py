"""The tables suite as a chart: `python -m benchmarks.tables_chart results.json chart.svg`."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.chart import OURS, PEERS, save
from benchmarks.contest import Result
from benchmarks.suites import tables

SIZES = {"1 member": "members=1", "fastlin": "default", "32 members": "members=32"}
SMALL = {"ames", "credit_data", "kc_housing", "lending_club", "spambase"}


def draw_panel(axes: Any, results: list[Result], title: str) -> None:
    """A model that was not run on all of these tables is left out."""
    ratios = tables.relative_to_catboost(results)
    points = {
        who: [*map(geometric_mean, zip(*each, strict=True))]
        for who, each in ratios.items()
        if len(each) == len(ratios["CatBoost"])
    }
    axes.axhline(1, color=PEERS[-1], linewidth=1)
    axes.plot(*zip(*(points[who] for who in SIZES if who in points), strict=True), color=OURS)
    for who, point in points.items():
        colour = OURS if who in SIZES else PEERS[0]
        rise = -13 if who in SIZES else 5
        axes.plot(*point, "o", color=colour)
        place = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
        axes.annotate(SIZES.get(who, who), point, (0, rise), color=colour, **place)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.set_title(title, fontsize=10)
    axes.set_xlabel("fit time relative to CatBoost's")
    axes.spines[["top", "right"]].set_visible(False)


def draw(document: dict[str, Any], path: Path) -> None:
    """Each model's test loss against its fit time, as geometric means relative to CatBoost's."""
    results = [Result(**result) for result in document["suites"]["tables"]["results"]]
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_panel(left, results, "All ten tables")
    draw_panel(right, [r for r in results if r.data in SMALL], "Five small tables")
    left.set_ylabel("test loss relative to CatBoost's")
    save(figure, path)


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    draw(json.loads(source.read_text()), target)
