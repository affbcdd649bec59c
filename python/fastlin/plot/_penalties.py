"""How a linear model changes with its penalty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ._parts import chart, figure_of, legend

_MOST_CURVES, _NAMED_CURVES = 300, 8


def path(result: Any, *, ax: Axes | None = None) -> Figure:
    """Draw the weights along a path, or a model's cross-validated loss, against the penalty.

    Weights are those on the standardised features, so that they compare. The largest are named.

    Parameters
    ----------
    result : what `fastlin.path` returned, or a model fitted with ``l1="cv"`` or ``l2="cv"``
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not hasattr(result, "values_") and not hasattr(result, "cv_results_"):
        raise TypeError(
            'path needs what fl.path returned, or a model fitted with l1="cv" or l2="cv"'
        )
    ax = chart(ax)
    penalty, values = (_draw_weights if hasattr(result, "values_") else _draw_trials)(result, ax)
    if values.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=values[values > 0].min(initial=1))
    ax.invert_xaxis()
    ax.set_xlabel(penalty)
    return figure_of(ax)


def _draw_trials(model: Any, ax: Axes) -> tuple[str, NDArray[Any]]:
    found = model.cv_results_
    penalty = "l1" if "l1" in found else "l2"
    values, mean, error = found[penalty], found["mean_loss"], found["std_error"]
    chosen = getattr(model, f"{penalty}_")
    ax.fill_between(values, mean - error, mean + error, color="C0", alpha=0.2, lw=0)
    ax.plot(values, mean, "C0", marker="o", ms=3, label="mean ± standard error")
    ax.axvline(chosen, color="C1", ls="--", label=f"{penalty} = {chosen:.3g}")
    ax.set_ylabel("held-out loss")
    ax.legend(frameon=False)
    return penalty, values


def _draw_weights(result: Any, ax: Axes) -> tuple[str, NDArray[Any]]:
    model, values = result.model(-1), result.values_
    coefs, scaling = result.coefs_, model._predictor().features
    if scaling:
        coefs = coefs / np.where(scaling.scale == 0, 1, scaling.scale)
    curves, terms = coefs.reshape(len(values), -1), coefs.shape[-1]
    largest = np.argsort(-abs(curves).max(axis=0), kind="stable")[:_MOST_CURVES]
    names = model.term_names_
    outputs = getattr(model, "classes_", range(curves.shape[1] // terms))
    ax.plot(values, curves[:, largest[_NAMED_CURVES:]], color="0.75", lw=0.6)
    lines, labels = ax.plot(values, curves[:, largest[:_NAMED_CURVES]]), []
    for output, term in zip(*np.divmod(largest[:_NAMED_CURVES], terms), strict=True):
        name = str(names[term])
        labels.append(name if curves.shape[1] == terms else f"{name} → {outputs[output]}")
    legend(ax, lines, labels, fontsize="small")
    ax.set_ylabel("weight on the standardised feature" if scaling else "weight")
    return result.penalty_, values
