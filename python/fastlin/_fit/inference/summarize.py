"""From a fitted linear model and its rows to a `Summary`."""

import numpy as np
from scipy import special

from ..._fitted.effects import term_names
from ..._fitted.loss import Loss
from ..._fitted.state import Fitted
from ..._inputs.arrays import Floats, to_numpy
from ..._inputs.offsets import read_offsets
from ..._inputs.ranks import Ranks
from ..._inputs.targets import read_target, read_weights
from ...ops import matmul
from .. import labels
from ..arguments import Given
from ..examples import Examples
from ..separation import listed, separating_terms
from ..settings import Settings
from ..tables import without_blends
from .contrasts import Contrasts, contrasts_of
from .information import Information, Likelihood
from .standard_errors import Covariance, Weighting, Weights, weigh
from .summary import Summary

_RATIOS = {"log": "rate ratio", "logit": "odds ratio", "softmax": "odds ratio"}


def summarize(
    settings: Settings,
    fitted: Fitted,
    given: Given,
    *,
    robust: bool,
    level: float,
    weighting: Weighting,
    ranks: Ranks,
) -> Summary:
    if not fitted.resumable:  # the penalty acts on scaled columns, and their scales may be gone
        raise ValueError("The model was saved with resumable=False, so it can give no summary")
    architecture, coding = fitted.predictor.architecture, fitted.coding
    loss, (l2, l1) = architecture.criterion, settings.penalties_of(fitted)
    if loss.kinked or l1:
        cause = "an l1 penalty" if l1 else f"the {loss.name} loss"
        raise ValueError(f"summary needs a smooth objective, but {cause} has a kink")
    with ranks:
        examples = _read(settings, fitted, given)
        features = examples.features._replace(float64=True)
        outputs = to_numpy(fitted.predictor(features, "outputs", None, examples.offsets))
    factors = labels.class_factors(settings, examples, coding, ranks)
    weights = weigh(examples, factors, weighting, ranks)
    # Only the sandwich holds for a loss that is no likelihood, as one with class weights is not.
    robust = robust or loss.dispersion == "none" or factors is not None

    bias, device = architecture.bias, features.device
    information = Information(fitted, examples.features, weights.of_loss, ranks)
    contrasts = contrasts_of(fitted, information.statistics.mean)
    y_factor, output_factor = _target_factors(settings, fitted)
    groups = _likelihoods(loss, outputs, examples, y_factor)
    ridge = l2 * fitted.seen.weight * (1 if loss.is_cross_entropy else len(y_factor))
    covariance = Covariance(fitted, information, contrasts, weights, ridge, robust, ranks)
    errors = [
        covariance.errors(rows, factor) for rows, factor in zip(groups, y_factor, strict=False)
    ]

    estimate = _estimate(fitted, contrasts)
    count, names = len(estimate), np.array(contrasts.names, dtype=object)
    deviations = (
        np.reshape([e.deviations for e in errors], (count, -1)) / output_factor[:count, None]
    )
    freedom = errors[0].freedom if loss.quadratic and not robust else None
    p_value, width = _test(estimate, deviations, level, freedom)
    dispersion = np.array([e.dispersion for e in errors]) / y_factor[: len(errors)] ** loss.degree

    collinear = names[np.reshape([e.collinear for e in errors], (count, -1)).any(axis=0)].tolist()
    found = separating_terms(
        examples, loss, coding.width, intercept=bias, device=device, ranks=ranks
    )
    separating, notes = np.array(term_names(fitted), dtype=object)[found].tolist(), []
    if loss.is_cross_entropy and not separating and all(ranks.gather(_all_right(groups, weights))):
        notes.append("The terms together separate the classes, so there is no finite optimum.")
    if loss.dispersion == "estimated":
        notes.append(f"Dispersion: {', '.join(f'{value:.4g}' for value in dispersion)}.")

    pick = 0 if count == 1 else slice(None)
    every_output = np.arange(count) if coding.classes is None else coding.classes
    return Summary(
        title=f"{settings.name}: {loss.name} loss, {weights.observations:,.0f} observations, "
        + ("robust (HC0) errors" if robust else "model-based errors"),
        names=names,
        estimate=estimate[pick],
        std_error=deviations[pick],
        p_value=p_value[pick],
        lower=(estimate - width)[pick],
        upper=(estimate + width)[pick],
        outputs=None if count == 1 else every_output[-count:],
        level=level,
        dispersion=float(dispersion[0]) if len(errors) == 1 else dispersion,
        ratio=_RATIOS.get(loss.link),
        collinear=collinear,
        separating=separating,
        notes=[*_notes(fitted, contrasts, collinear, separating, l2), *notes, *weights.notes],
    )


def _estimate(fitted: Fitted, contrasts: Contrasts) -> Floats:
    """A row for each output; for a softmax, for each class's lead over the first."""
    architecture, [layer] = fitted.predictor.architecture, fitted.predictor.raw_layers
    effects: Floats = matmul(contrasts.matrix, np.vstack(layer[: 1 + architecture.bias])).T
    return effects[1:] - effects[0] if architecture.criterion.link == "softmax" else effects


def _read(settings: Settings, fitted: Fitted, given: Given) -> Examples:
    features, coding = without_blends(fitted.expects(settings.name).read(given.X)), fitted.coding
    rows, outputs = features.shape[0], fitted.predictor.architecture.widths[-1]
    fitted.check_offset(given.offset)
    coding.check_order(given.y)
    return Examples(
        features,
        labels.encode(settings, read_target(given.y, rows), coding, "y"),
        read_weights(given.sample_weight, rows),
        read_offsets(given.offset, rows, coding, outputs),
    )


def _target_factors(settings: Settings, fitted: Fitted) -> tuple[Floats, Floats]:
    """What the fit multiplied each target by, and each output."""
    predictor, statistics = fitted.predictor, fitted.seen.targets
    ones = np.ones(predictor.architecture.widths[-1])
    if predictor.architecture.criterion.link != "log":
        return (predictor.targets.scale if predictor.targets else ones,) * 2
    assert statistics
    return 1 / statistics.mean if settings.standardizes else ones, ones


def _likelihoods(
    loss: Loss, outputs: Floats, examples: Examples, factor: Floats
) -> list[Likelihood]:
    classes, targets = examples.targets
    if targets is None:
        assert classes is not None
        targets = classes[:, None] == np.arange(outputs.shape[1]) + (outputs.shape[1] == 1)
    if loss.link == "softmax":
        return [Likelihood.of_softmax(outputs, targets)]
    outputs = outputs + np.log(factor) if loss.link == "log" else outputs * factor
    targets = targets * factor
    return [
        Likelihood.pointwise(loss, outputs[:, at, None], targets[:, at, None])
        for at in range(len(factor))
    ]


def _all_right(groups: list[Likelihood], weights: Weights) -> bool:
    """Whether some output gives every row's own class more than half of the probability."""
    counted = weights.of_loss > 0
    return any(
        (
            np.maximum(abs(rows.slopes).max(axis=1), abs(rows.slopes.sum(axis=1)))[counted] < 0.5
        ).all()
        for rows in groups
    )


def _test(
    estimate: Floats, deviations: Floats, level: float, freedom: float | None
) -> tuple[Floats, Floats]:
    """Two-sided p-values and the intervals' half widths, by Student's t or else the normal."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, upper = -abs(estimate / deviations), (1 + level) / 2
    if freedom is None:
        return 2 * special.ndtr(ratio), deviations * special.ndtri(upper)
    return 2 * special.stdtr(freedom, ratio), deviations * special.stdtrit(freedom, upper)


def _notes(
    fitted: Fitted, contrasts: Contrasts, collinear: list[str], separating: list[str], l2: float
) -> list[str]:
    notes = []
    if fitted.predictor.architecture.criterion.link == "softmax":
        assert fitted.coding.classes is not None
        notes.append(f"Each class is stated against {fitted.coding.classes.tolist()[0]!r}.")
    if contrasts.references:
        notes.append(f"The reference levels are {', '.join(map(repr, contrasts.references))}.")
    if collinear:
        notes.append(
            f"Collinear terms, whose effects the data cannot tell apart: {listed(collinear)}."
        )
    if separating:
        parted = "the classes" if fitted.coding.classes is not None else "rows in which y is 0"
        notes.append(
            f"Terms that separate {parted}, whose estimates only a penalty keeps finite: "
            f"{listed(separating)}."
        )
    if l2:
        notes.append(
            f"l2={l2:.3g} shrank the estimates towards 0, and their errors too. For classical "
            "tests, fit with l2=0."
        )
    return notes
