"""What each column adds to a linear model's outputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from .._fitted.effects import Effect, column_names, effect_of
from ._parts import ClassNames, figure_of, legend, namer

_MOST_LEVELS = 15
_LONGEST_NAME = 28


def effects(
    model: Any,
    columns: Sequence[Any] | str | None = None,
    *,
    class_names: ClassNames = None,
    limit: int | None = 24,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw a linear model's line, curve or levels for each column, about the column's average.

    An effect is in the units of the outputs: the target's, or log-odds for a classifier. A dashed
    line is that of a gap. Of many levels, the 15 commonest are drawn.

    Parameters
    ----------
    model : fitted linear model
    columns : sequence, optional
        The names or positions of those to draw. By default, the most important come first.
    class_names : sequence or mapping, optional
        The names to show for ``model.classes_``.
    limit : int or None, default 24
        How many columns to draw at most, if they are not named.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        One for each column.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fitted = model._state()
    if not fitted.predictor.architecture.linear:
        raise TypeError(f"effects needs a linear model, but a {type(model).__name__} mixes columns")
    names = column_names(fitted)
    if columns is None:
        chosen = np.argsort(-model.feature_importances_, kind="stable")[:limit].tolist()
    else:
        chosen = [
            _place(each, names) for each in ([columns] if isinstance(columns, str) else columns)
        ]
    panels = _panels(ax, len(chosen))
    for panel, at in zip(panels, chosen, strict=True):
        effect = effect_of(fitted, at)
        handles = (_draw_levels if effect.along.dtype == object else _draw_curve)(panel, effect)
        panel.set_title(names[at], fontsize=10, parse_math=False)

    if len(handles) > 1:
        outputs = [f"output {output}" for output in range(len(handles))]
        if hasattr(model, "classes_"):
            outputs = list(map(namer(model.classes_, class_names), model.classes_))
        legend(panels[-1], handles, outputs, fontsize=8)
    return figure_of(panels[0])


def _place(column: Any, names: list[str]) -> int:
    if isinstance(column, (int, np.integer)) and -len(names) <= column < len(names):
        return int(column) % len(names)
    if str(column) not in names:
        raise ValueError(f"The model has no column {column!r}")
    return names.index(str(column))


def _panels(ax: Axes | Sequence[Axes] | None, count: int) -> list[Axes]:
    if count == 0:
        raise ValueError("There are no columns to draw")
    if ax is not None:
        given = list(np.asarray(ax).flat)
        if len(given) < count:
            raise ValueError(f"There are {count} columns to draw, but only {len(given)} axes")
        return given[:count]
    rows = math.ceil(count / 4)
    across = math.ceil(count / rows)
    figure = plt.figure(figsize=(3.4 * across, 2.7 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, across, 1 + at) for at in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return panels


def _draw_curve(ax: Axes, effect: Effect) -> list[Any]:
    lines = ax.plot(effect.along, effect.values, marker=".")
    for line, gap in zip(lines, () if effect.gap is None else effect.gap, strict=False):
        ax.axhline(gap, color=line.get_color(), lw=1, ls="--")
    if effect.along.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    ax.set_ylabel("effect", fontsize=8)
    ax.grid(alpha=0.25)
    return lines


def _draw_levels(ax: Axes, effect: Effect) -> list[Any]:
    shown = np.sort(np.argsort(-effect.shares, kind="stable")[:_MOST_LEVELS])
    names = ["(missing)" if level is None else str(level) for level in effect.along[shown]]
    names = [
        name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names
    ]
    lines = ax.plot(effect.values[shown], range(len(shown)), "o", ms=4)
    ax.axvline(0, color="0.6", lw=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), names, parse_math=False)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    hidden = len(effect.along) - len(shown)
    ax.set_xlabel("effect" + f" ({hidden} rarer levels left out)" * bool(hidden), fontsize=8)
    ax.grid(alpha=0.25)
    return lines
