"""Counts, amounts and quantiles. Each side fits with no penalty, and must reach the same loss."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import fastlin as fl
from benchmarks import tables
from benchmarks.contest import Case, Claim, Contender, Contest, relative_error
from benchmarks.options import Options

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


class Policies(NamedTuple):
    X: Any
    y: np.ndarray
    given: dict[str, np.ndarray]  # the offset or the weights
    source: str


def policies(loss: str, options: Options) -> Policies:
    """Claims with their exposure, their cost a year, or the cost of each."""
    if (table := tables.read("fremtpl2", options)) is None or options.quick:
        data, rng = (
            tables.stand_in(options.size(900_000, 8000), 5, [11, 2, 6, 22]),
            np.random.default_rng(0),
        )
        X, exposure, source = data.X, rng.uniform(0.01, 1, len(data.y)), data.source
        claims = rng.poisson(exposure * np.where(data.y, 0.4, 0.2))
        cost = rng.gamma(claims, 2000)
    else:
        exposure, claims, cost = (
            table[c].to_numpy() for c in ("Exposure", "ClaimNb", "ClaimAmount")
        )
        X, source = table.drop(columns=["IDpol", "Exposure", "ClaimNb", "ClaimAmount"]), "freMTPL2"
    X = tables.as_categories(X)
    if loss == "poisson":
        return Policies(X, claims, {"offset": np.log(exposure)}, source)
    if loss == "tweedie":
        return Policies(X, cost / exposure, {"sample_weight": exposure}, source)
    paid = (cost > 0) & (claims > 0)
    return Policies(X[paid], cost[paid] / claims[paid], {"sample_weight": claims[paid]}, source)


def deviance(loss: str, data: Policies, model: Any) -> float:
    means = model.predict(data.X, offset=data.given.get("offset"))
    weights = data.given.get("sample_weight")
    return float(mean_tweedie_deviance(data.y, means, sample_weight=weights, power=POWERS[loss]))


def by_glum(loss: str, data: Policies, **options: Any) -> Any:
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    family = TweedieDistribution(POWERS[loss]) if loss == "tweedie" else loss
    model = GeneralizedLinearRegressor(
        family=family, link="log", alpha=0, drop_first=True, robust=False, expected_information=True
    )
    with tables.one_blas_thread():
        return model.fit(data.X, data.y, **data.given, **options)


def glm(options: Options, loss: str) -> Contest:
    data, model = policies(loss, options), fl.LinearRegression(loss=loss, verbose=False)
    judge = partial(deviance, loss, data)
    ours = Contender("fastlin", lambda: model.fit(data.X, data.y, **data.given), judge)
    peer = Contender("glum", partial(by_glum, loss, data), judge)
    return Contest([ours], [peer], lambda a, b: a / b - 1, 1e-6, [Claim(4, 8)], data.source)


def glm_with_errors(options: Options, loss: str) -> Contest:
    """The sides choose other reference levels, so the check is on the numeric columns' errors."""
    data, model = policies(loss, options), fl.LinearRegression(loss=loss, verbose=False)
    numbers = list(data.X.select_dtypes("number"))

    def summarize() -> Any:
        reading = "counts"  # as glum reads weights
        return model.fit(data.X, data.y, **data.given).summary(
            data.X, data.y, **data.given, weighting=reading
        )

    def relative(errors: np.ndarray) -> np.ndarray:
        # glum estimates a dispersion for the Poisson family too, which scales all errors alike.
        return errors / errors[0] if loss == "poisson" else errors

    def our_errors(summary: Any) -> np.ndarray:
        return relative(summary.std_error[np.isin(summary.names, numbers)])

    def their_errors(fitted: Any) -> np.ndarray:
        return relative(fitted.std_errors()[1:][np.isin(fitted.feature_names_, numbers)])

    ours = Contender("fastlin", summarize, our_errors)
    peer = Contender(
        "glum", partial(by_glum, loss, data, store_covariance_matrix=True), their_errors
    )
    return Contest([ours], [peer], relative_error, 1e-2, [Claim(4, 8)], data.source)


def quantile(options: Options, level: float) -> Contest:
    rng, rows = np.random.default_rng(0), options.size(100_000, 500)
    X = rng.normal(size=(rows, 50)) + 0.7 * rng.normal(size=(rows, 1))
    y = X @ rng.normal(size=50) + rng.standard_t(3, rows) * (1 + 0.3 * abs(X[:, 0]))

    def contender(name: str, fit: Any, predict: Any) -> Contender:
        def loss(fitted: Any) -> float:
            return float(mean_pinball_loss(y, predict(fitted), alpha=level))

        return Contender(name, partial(fit, X, y), loss, partial(fit, X[:500], y[:500]))

    model = fl.LinearRegression(loss="quantile", quantile=level, verbose=False)
    ours = contender("fastlin", model.fit, lambda fitted: fitted.predict(X))
    if options.has("statsmodels"):
        from statsmodels.api import QuantReg, add_constant

        def by_statsmodels(X: np.ndarray, y: np.ndarray) -> Any:
            return QuantReg(y, add_constant(X)).fit(level, max_iter=5000, p_tol=1e-4)

        peer = contender("statsmodels", by_statsmodels, lambda fitted: fitted.fittedvalues)
    else:  # a linear programme, which takes far longer
        stock = QuantileRegressor(quantile=level, alpha=0, solver="highs-ipm")
        peer = contender("scikit-learn", stock.fit, lambda fitted: fitted.predict(X))
    return Contest([ours], [peer], lambda a, b: a / b - 1, 1e-4, [Claim(10)])


def cases(options: Options) -> list[Case]:
    found = []
    if options.has("glum"):
        for loss in POWERS:
            found.append(Case(f"{loss} fremtpl2", partial(glm, options, loss)))
            found.append(Case(f"{loss} fremtpl2, errors", partial(glm_with_errors, options, loss)))
    if options.has("statsmodels") or (options.quick and options.has("sklearn")):
        found += [Case(f"quantile {q}", partial(quantile, options, q)) for q in (0.5, 0.9)]
    return found
