"""Learning curves, and a classifier's probability curve."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._inputs.arrays import to_numpy
from ._parts import ClassNames, as_labels, chart, figure_of, legend, namer

_MOST_POINTS = 2000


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
    ax = chart(ax)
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
    return figure_of(ax)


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
    classes, labels = model.classes_, as_labels(y)
    if len(classes) != 2:
        raise ValueError(f"probability_curve needs two classes, but the model has {len(classes)}")
    if unknown := set(labels.tolist()) - set(classes.tolist()):
        raise ValueError(f"y holds labels that the model does not know: {sorted(unknown)}")
    name = namer(classes, class_names)

    encoding = model._state().encoding if hasattr(model, "_state") else None
    is_number = not encoding or getattr(encoding.rule(0), "unit", None) == "number"
    one_feature = model.n_features_in_ == 1 and is_number
    x = to_numpy(X if one_feature else model.decision_function(X)).astype(np.float64).ravel()
    if len(x) != len(labels):
        raise ValueError(f"X gives {len(x)} values to draw, but y has {len(labels)} labels")
    x, labels = x[~np.isnan(x)], labels[~np.isnan(x)]
    margin = 0.1 * np.ptp(x) or 1
    along = np.linspace(x.min() - margin, x.max() + margin, 400)
    if not one_feature:
        xlabel, probability = "log-odds", np.exp(-np.logaddexp(0, -along))
    elif hasattr(model, "feature_names_in_") and hasattr(X, "columns"):
        xlabel = model.feature_names_in_[0]
        probability = model.predict_proba(
            nw.from_dict({xlabel: along}, backend=nw.get_native_namespace(X)).to_native()
        )[:, 1]
    else:
        xlabel, probability = "x", model.predict_proba(along[:, np.newaxis])[:, 1]

    ax = chart(ax)
    ax.axhline(0.5, color="0.6", lw=0.8, ls="--")
    ax.plot(along, probability, color="0.15")
    for level, label in enumerate(classes):
        points = x[labels == label]
        opacity = 1 if len(x) <= 50 else 0.3
        ax.scatter(points, np.full(len(points), level), alpha=opacity, zorder=3)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(f"P({name(classes[1])})", parse_math=False)
    rising = probability[-1] > probability[0]
    place = {"loc": "center right", "bbox_to_anchor": (1, 0.75 - rising / 2)}
    legend(ax, ax.collections[-2:], list(map(name, classes)), reverse=True, **place)
    return figure_of(ax)
