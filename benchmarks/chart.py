"""The training suite as a chart: `python -m benchmarks.chart results.json chart.svg`."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.report import duration

OURS = "#d9480f"
PEERS = ("#1c7ed6", "#74c0fc", "#868e96", "#ced4da")


def draw(document: dict[str, Any], path: Path) -> None:
    """A group of bars for each float32 row: speed relative to its fastest peer, with the times."""
    every = document["suites"]["training"]["results"]
    results = [r for r in every if r["subject"] == "fastlin" and "bf16" not in r["name"]]
    names = list(dict.fromkeys(who for result in results for who in result["seconds"]))
    figure = Figure(figsize=(8, 1.3 + 0.17 * len(results) * (len(names) + 1)), layout="constrained")
    axes = figure.subplots()
    height = 1 / (len(names) + 1)

    for slot, (who, colour) in enumerate(zip(names, (OURS, *PEERS), strict=False)):
        rows = [(row, result) for row, result in enumerate(results) if who in result["seconds"]]
        positions = [row + (slot - (len(names) - 1) / 2) * height for row, _ in rows]
        speeds = [r["seconds"][r["against"]] / r["seconds"][who] for _, r in rows]
        labels = [
            (f"{r['ratio']:.1f}×,  " if who == "fastlin" else "") + duration(r["seconds"][who])
            for _, r in rows
        ]
        bars = axes.barh(positions, speeds, height, color=colour, label=who)
        axes.bar_label(bars, labels, padding=3, fontsize=8)

    machine = document["machine"]
    axes.set_yticks(range(len(results)), [result["name"] for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.margins(x=0.2)
    axes.set_xlabel("training speed relative to the fastest peer, and time per epoch")
    axes.set_title(f"{machine['name']}; {machine['instruction_set']}; float32", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastlin"}):
        figure.savefig(path, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    draw(json.loads(source.read_text()), target)
