"""Examples and weights as images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .._inputs.arrays import to_numpy
from ._parts import ClassNames, as_labels, figure_of, grid, namer

_WRONG = "#d62728"


def samples(
    X: Any,
    y: Any,
    predicted: Any = None,
    *,
    class_names: ClassNames = None,
    limit: int = 24,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw a grid of images with their labels, and mark wrong predictions in red.

    Parameters
    ----------
    X : array-like
        Images: grey, colour with the channels last or first, or square grey ones flattened.
    y, predicted : array-like
        A label, or a row of class scores, for each image.
    class_names : sequence or mapping, optional
        The names to show for the labels.
    limit : int, default 24
        How many of the first images to draw.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        One to divide into the grid, or one for each image.

    Returns
    -------
    matplotlib.figure.Figure
    """
    truth = as_labels(y)
    guesses = truth if predicted is None else as_labels(predicted)
    if not len(X) == len(truth) == len(guesses):
        lengths = [len(part) for part in (X, y, predicted) if part is not None]
        raise ValueError(f"The images and their labels differ in length: {lengths}")
    if _is_text(truth) != _is_text(guesses):
        raise ValueError(f"y holds {truth.dtype} labels, but predicted holds {guesses.dtype} ones")
    name = namer(np.union1d(truth, guesses), class_names)
    images = _as_images(to_numpy(X[:limit]))
    if images.dtype != np.uint8:
        images = np.interp(images, (images.min(), images.max()), (0, 255)).round().astype(np.uint8)

    tiles = grid(ax, len(images), columns=8)
    for tile, image, label, guess in zip(tiles, images, truth, guesses, strict=False):
        tile.imshow(image, cmap="gray_r", vmin=0, vmax=255, interpolation="nearest")
        if guess == label:
            tile.set_title(name(label), fontsize=9, pad=3, parse_math=False)
        else:
            separator = " " if len(name(guess) + name(label)) <= 8 else "\n"
            title = f"{name(guess)},{separator}not {name(label)}"
            tile.set_title(title, fontsize=9, pad=3, parse_math=False, color=_WRONG)
            plt.setp(tile.spines.values(), color=_WRONG, linewidth=2)
    return figure_of(tiles[0])


def weights(
    model: Any,
    shape: tuple[int, ...],
    *,
    class_names: ClassNames = None,
    limit: int = 40,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw each class's weights as an image; for an MLP, those of its first hidden units.

    In a grey image, red speaks for the class and blue against it. In a colour image, each pixel
    leans from grey towards the colour that speaks for the class.

    Parameters
    ----------
    model : fitted model
    shape : tuple of int
        The shape of one image, such as ``(28, 28)`` or ``(32, 32, 3)``.
    class_names : sequence or mapping, optional
        The names to show for ``model.classes_``.
    limit : int, default 40
        How many of the first classes or units to draw.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        One to divide into the grid, or one for each image.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if hasattr(model, "coefs_"):
        rows = model.coefs_[0].T
        titles = [f"unit {unit}" for unit in range(len(rows))]
    else:
        rows = np.atleast_2d(model.coef_)
        titles = [f"output {output}" for output in range(len(rows))]
        if hasattr(model, "classes_"):
            names = list(map(namer(model.classes_, class_names), model.classes_))
            titles = names if len(names) == len(rows) else [" vs ".join(reversed(names))]
    if math.prod(shape) != rows.shape[1]:
        raise ValueError(f"shape {shape} does not fit the model's {rows.shape[1]} features")

    images = _as_images(rows[:limit].reshape(-1, *shape))
    # The few pixels that are almost never lit have weights that would wash out all the others.
    strongest = np.quantile(np.abs(images[images != 0]), 0.99) if images.any() else 1
    images = np.clip(0.5 + images / (2 * strongest), 0, 1)
    tiles = grid(ax, len(images), columns=5 if len(images) <= 10 else 8)
    for tile, image, title in zip(tiles, images, titles, strict=False):
        tile.imshow(image, cmap="RdBu_r", vmin=0, vmax=1, interpolation="nearest")
        tile.set_title(title, fontsize=9, pad=3, parse_math=False)
    return figure_of(tiles[0])


def _is_text(labels: NDArray[Any]) -> bool:
    return any(isinstance(label, str) for label in labels[:1])


def _as_images(X: NDArray[Any]) -> NDArray[Any]:
    """Return a stack of images as (n, height, width), or with RGB or RGBA channels last."""
    if X.ndim == 2 and (side := math.isqrt(X.shape[1])) ** 2 == X.shape[1]:
        return X.reshape(-1, side, side)
    if X.ndim == 4 and X.shape[3] not in (1, 3, 4) and X.shape[1] in (1, 3, 4):
        X = np.moveaxis(X, 1, 3)
    if X.ndim == 4 and X.shape[3] == 1:
        X = X[..., 0]
    if X.ndim == 3 or (X.ndim == 4 and X.shape[3] in (3, 4)):
        return X
    raise ValueError(
        f"Cannot draw shape {X.shape[1:]} as an image: "
        "it should be (height, width) or (height, width, 3)"
    )
