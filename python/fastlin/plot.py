"""Pictures of models and of their data. Needs Matplotlib: ``pip install "fastlin[plot]"``.

Each function draws on `ax`, or else on a new figure. It returns the figure and never shows it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlin._inputs.arrays import to_numpy

try:
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    error.add_note('fastlin.plot needs Matplotlib: pip install "fastlin[plot]"')
    raise

__all__ = ["history", "probability_curve", "samples", "weights"]

ClassNames = Sequence[str] | Mapping[Any, str] | None

_MOST_POINTS = 2000
_WRONG = "#d62728"


def history(model: Any, *, ax: Axes | None = None) -> Figure:
    """Draw the loss of each batch and epoch, and the validation loss if there is one.

    Parameters
    ----------
    model : fitted model
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    curves = model.history_
    epochs = np.arange(1, len(curves["loss"]) + 1)
    steps = curves.get("step_loss", np.empty(0))
    ax = _chart(ax)
    if len(steps) > len(epochs):
        starts = np.arange(0, len(steps), math.ceil(len(steps) / _MOST_POINTS))
        stops = np.append(starts[1:], len(steps))
        means = np.add.reduceat(steps, starts) / (stops - starts)
        ax.plot(stops * len(epochs) / len(steps), means, "C0", alpha=0.3, lw=0.6, label="batches")
    marker = "o" if len(epochs) <= 30 else None
    for name, label, colour in (("loss", "training", "C0"), ("val_loss", "validation", "C1")):
        if len(curve := curves.get(name, ())):
            # A fit that was continued may have had validation data only in its later epochs.
            ax.plot(epochs[-len(curve) :], curve, colour, marker=marker, ms=4, label=label)

    losses = curves["loss"]
    if len(losses) and 0 < 20 * losses.min() < losses.max():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="epoch" if len(steps) > len(epochs) else "iteration", ylabel="loss")
    ax.legend(frameon=False, loc="upper right")
    return _figure(ax)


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
    truth = _labels(y)
    guesses = truth if predicted is None else _labels(predicted)
    if not len(X) == len(truth) == len(guesses):
        lengths = [len(part) for part in (X, y, predicted) if part is not None]
        raise ValueError(f"The images and their labels differ in length: {lengths}")
    if _is_text(truth) != _is_text(guesses):
        raise ValueError(f"y holds {truth.dtype} labels, but predicted holds {guesses.dtype} ones")
    name = _namer(np.union1d(truth, guesses), class_names)
    images = _as_images(to_numpy(X[:limit]))
    if images.dtype != np.uint8:
        images = np.interp(images, (images.min(), images.max()), (0, 255)).round().astype(np.uint8)

    tiles = _grid(ax, len(images), columns=8)
    for tile, image, label, guess in zip(tiles, images, truth, guesses, strict=False):
        tile.imshow(image, cmap="gray_r", vmin=0, vmax=255, interpolation="nearest")
        if guess == label:
            tile.set_title(name(label), fontsize=9, pad=3)
        else:
            separator = " " if len(name(guess) + name(label)) <= 8 else "\n"
            title = f"{name(guess)},{separator}not {name(label)}"
            tile.set_title(title, fontsize=9, pad=3, color=_WRONG)
            plt.setp(tile.spines.values(), color=_WRONG, linewidth=2)
    return _figure(tiles[0])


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
            names = list(map(_namer(model.classes_, class_names), model.classes_))
            titles = names if len(names) == len(rows) else [" vs ".join(reversed(names))]
    if math.prod(shape) != rows.shape[1]:
        raise ValueError(f"shape {shape} does not fit the model's {rows.shape[1]} features")

    images = _as_images(rows[:limit].reshape(-1, *shape))
    # The few pixels that are almost never lit have weights that would wash out all the others.
    strongest = np.quantile(np.abs(images[images != 0]), 0.99) if images.any() else 1
    images = np.clip(0.5 + images / (2 * strongest), 0, 1)
    tiles = _grid(ax, len(images), columns=5 if len(images) <= 10 else 8)
    for tile, image, title in zip(tiles, images, titles, strict=False):
        tile.imshow(image, cmap="RdBu_r", vmin=0, vmax=1, interpolation="nearest")
        tile.set_title(title, fontsize=9, pad=3)
    return _figure(tiles[0])


def probability_curve(
    model: Any, X: Any, y: Any, *, class_names: ClassNames = None, ax: Axes | None = None
) -> Figure:
    """Draw a two-class model's probability curve over the examples.

    Parameters
    ----------
    model : fitted classifier of two classes
    X : array-like
        With one feature, the curve runs along that feature; with more, along the log-odds.
    y : array-like
        The labels. Examples are drawn at probability 0 or 1.
    class_names : sequence or mapping, optional
        The names to show for ``model.classes_``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    classes, labels = model.classes_, _labels(y)
    if len(classes) != 2:
        raise ValueError(f"probability_curve needs two classes, but the model has {len(classes)}")
    if unknown := set(labels.tolist()) - set(classes.tolist()):
        raise ValueError(f"y holds labels that the model does not know: {sorted(unknown)}")
    name = _namer(classes, class_names)

    one_feature = model.n_features_in_ == 1
    x = to_numpy(X if one_feature else model.decision_function(X)).astype(np.float64).ravel()
    if len(x) != len(labels):
        raise ValueError(f"X gives {len(x)} values to draw, but y has {len(labels)} labels")
    margin = 0.1 * np.ptp(x) or 1
    along = np.linspace(x.min() - margin, x.max() + margin, 400)
    if not one_feature:
        xlabel, probability = "log-odds", np.exp(-np.logaddexp(0, -along))
    elif hasattr(model, "feature_names_in_") and hasattr(X, "columns"):
        xlabel = model.feature_names_in_[0]
        probability = model.predict_proba(type(X)({xlabel: along}))[:, 1]
    else:
        xlabel, probability = "x", model.predict_proba(along[:, np.newaxis])[:, 1]

    ax = _chart(ax)
    ax.axhline(0.5, color="0.6", lw=0.8, ls="--")
    ax.plot(along, probability, color="0.15")
    for level, label in enumerate(classes):
        points = x[labels == label]
        opacity = 1 if len(x) <= 50 else 0.3
        ax.scatter(points, np.full(len(points), level), alpha=opacity, zorder=3, label=name(label))
    ax.set(xlabel=xlabel, ylabel=f"P({name(classes[1])})")
    rising = probability[-1] > probability[0]
    ax.legend(
        frameon=False, reverse=True, loc="center right", bbox_to_anchor=(1, 0.75 - rising / 2)
    )
    return _figure(ax)


def _labels(y: Any) -> NDArray[Any]:
    labels = to_numpy(y)
    return labels.argmax(axis=1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.ravel()


def _is_text(labels: NDArray[Any]) -> bool:
    return any(isinstance(label, str) for label in labels[:1])


def _namer(classes: NDArray[Any], class_names: ClassNames) -> Callable[[Any], str]:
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


def _chart(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return ax


def _grid(ax: Axes | Sequence[Axes] | None, count: int, columns: int) -> list[Axes]:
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


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure  # the second step leaves a subfigure
