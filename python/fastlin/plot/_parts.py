"""What the pictures share: axes, and the names of labels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .._inputs.arrays import to_numpy

ClassNames = Sequence[str] | Mapping[Any, str] | None


def as_labels(y: Any) -> NDArray[Any]:
    labels = to_numpy(y)
    return labels.argmax(axis=1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.ravel()


def namer(classes: NDArray[Any], class_names: ClassNames) -> Callable[[Any], str]:
    """Return the function that names a label, one of the sorted `classes`."""
    if class_names is None:
        return str
    if isinstance(class_names, Mapping):
        names = dict(class_names)
    elif len(class_names) == len(classes):
        names = dict(zip(classes, class_names, strict=True))
    else:  # only some of the classes occur, so their labels must be indices
        names = dict(enumerate(class_names))
    if unnamed := [label for label in classes.tolist() if label not in names]:
        raise ValueError(f"class_names has no name for the labels {unnamed}")
    return lambda label: str(names[label])


def chart(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return ax


def grid(ax: Axes | Sequence[Axes] | None, count: int, columns: int) -> list[Axes]:
    """Return `count` axes without ticks."""
    if count == 0:
        raise ValueError("There are no images to draw")
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    if ax is None:
        side = max(7.2 / max(columns, 3), 1.0)
        figure = plt.figure(figsize=(side * columns, (side + 0.25) * rows), layout="constrained")
        tiles = [figure.add_subplot(rows, columns, 1 + index) for index in range(count)]
    elif isinstance(ax, Axes):
        ax.set_axis_off()
        cells = (divmod(index, columns) for index in range(count))
        tiles = [
            ax.inset_axes(((x + 0.05) / columns, 1 - (y + 1) / rows, 0.9 / columns, 0.75 / rows))
            for y, x in cells
        ]
    else:
        tiles = list(np.asarray(ax).flat)[:count]
    for tile in tiles:
        tile.set(xticks=[], yticks=[])
        plt.setp(tile.spines.values(), color="0.8")
    return tiles


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # the second step leaves a subfigure


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    """The names are users' text: no "$" starts a formula, and no "_" hides an entry."""
    box = ax.legend(handles, ["?"] * len(names), frameon=False, **options)
    for text, name in zip(
        box.get_texts(), names[:: -1 if options.get("reverse") else 1], strict=True
    ):
        text.set(text=name, parse_math=False)
