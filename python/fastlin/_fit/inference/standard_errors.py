"""Standard errors from the information matrices.

The covariance is the dispersion times the inverse of the Fisher information, which is the Hessian
for every loss here but the gamma and Tweedie ones. The robust covariance is White's (1980) sandwich
of the Hessian and the rows' gradients. An L2 penalty adds to the Hessian in both.
"""

from typing import Literal, NamedTuple

import numpy as np

from ..._fitted.state import Fitted
from ..._inputs.arrays import Array, Floats
from ..._inputs.ranks import Ranks
from ..._solve.covariance import Inverse, Root
from ...ops import matmul
from ..examples import Examples
from .contrasts import Contrasts
from .information import Information, Likelihood

Weighting = Literal["auto", "counts", "precisions"]

_TINY = np.finfo(np.float64).tiny


class Weights(NamedTuple):
    of_loss: Floats
    of_scores: Floats  # in the sum of the squared gradients
    observations: float
    notes: list[str]


def weigh(
    examples: Examples, factors: Floats | None, weighting: Weighting, ranks: Ranks
) -> Weights:
    given = np.ones(examples.rows) if examples.weights is None else examples.weights
    if all(ranks.gather(examples.weights is None and factors is None and examples.rows > 0)):
        return Weights(given, given, sum(ranks.gather(examples.rows)), [])
    combined = examples._replace(weights=given).weighted(factors).weights
    assert combined is not None
    if not any(ranks.gather(combined.any())):
        raise ValueError("There are no rows of non-zero weight to summarise")
    if weighting == "auto":
        weighting = "counts" if all(ranks.gather((given == np.rint(given)).all())) else "precisions"
    repeats = given if weighting == "counts" else np.sign(given)
    of_scores = combined**2 / np.where(repeats, repeats, 1)
    reading = (
        "counts of repeated rows" if weighting == "counts" else "precisions, such as exposures"
    )
    notes = [] if examples.weights is None else [f"The weights are read as {reading}."]
    return Weights(combined, of_scores, sum(ranks.gather(repeats.sum())), notes)


class Errors(NamedTuple):
    """For one group of outputs."""

    deviations: Floats
    collinear: Array
    dispersion: float
    freedom: float


class Covariance:
    """The covariance of each group of outputs, in the units that the loss was minimised in."""

    def __init__(
        self,
        fitted: Fitted,
        information: Information,
        contrasts: Contrasts,
        weights: Weights,
        ridge: float,
        robust: bool,
        ranks: Ranks,
    ) -> None:
        self._information, self._weights, self._ranks = information, weights, ranks
        self._robust, self._stated = robust, contrasts.stated
        predictor, scale = fitted.predictor, information.scale
        self._loss, terms = predictor.architecture.criterion, len(scale)
        # From weights on the standardised terms to the stated effects. A constant term has none.
        to_raw = np.diag(
            np.append(np.where(scale, scale, 1), np.ones(int(predictor.architecture.bias)))
        )
        to_raw[terms:, :terms] = -information.shift * scale
        self._contrasts = matmul(contrasts.matrix, to_raw)
        own = predictor.features.scale if predictor.features else np.ones(terms)
        self._penalty = np.zeros(len(to_raw))  # the root of its Hessian's diagonal
        self._penalty[:terms] = np.sqrt(ridge) * scale / np.where(own, own, np.inf)

    def errors(self, rows: Likelihood, y_factor: float) -> Errors:
        information, weights, count = self._information, self._weights, rows.slopes.shape[1]
        contrasts = np.kron(np.eye(count), self._contrasts).astype(np.float64, copy=False)
        # A reference's term is the constant less its group's other terms, so it is left out.
        stated = (len(self._penalty) * np.arange(count)[:, None] + self._stated).ravel()
        for exact in (False, True):
            root = information.curvature(rows, weights.of_loss, observed=self._robust, exact=exact)
            inverse = Inverse.of(root._replace(matrix=root.matrix[:, stated]), information.rounding)
            if rows.coupled or inverse.is_clear_of(root.resolution):
                break
        collinear = inverse.undetermined(contrasts[:, stated])
        freedom = weights.observations - inverse.rank / count
        if self._penalty.any():
            # A softmax's penalty is on all of its classes' weights, which have a sum of zero.
            across = np.linalg.cholesky(np.eye(count) - rows.coupled / (count + 1)).T
            stacked = np.vstack([root.matrix, np.kron(across, np.diag(self._penalty))])
            inverse, stated = (
                Inverse.of(root._replace(matrix=stacked), 0),
                np.arange(stacked.shape[1]),
            )

        dispersion = y_factor**self._loss.degree
        if self._loss.dispersion == "estimated":  # Pearson's
            # A far row's mean can underflow to 0, and its slope with it.
            pearson = rows.slopes[:, 0] ** 2 / (2 * np.maximum(rows.expected[:, 0], _TINY))
            total = sum(self._ranks.gather(np.einsum("r,r", pearson, weights.of_loss)))
            dispersion = total / freedom if freedom > 0 else np.nan
        if self._robust:
            scores = information.scores(rows, weights.of_scores, exact=exact)
            scores = Root(scores.matrix[:, stated], scores.resolution)
            deviations = inverse.deviations(contrasts[:, stated], scores)
        else:  # a deviance is twice a negative log likelihood
            variance = 1 if self._loss.is_cross_entropy else 2 * dispersion
            deviations = inverse.deviations(contrasts[:, stated]) * np.sqrt(variance)
        deviations[inverse.undetermined(contrasts[:, stated])] = np.nan
        return Errors(deviations, collinear, dispersion, freedom)
