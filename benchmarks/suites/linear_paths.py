"""Paths of 100 L1 penalties, and cross-validated penalties.

A path's check is its mean objective, and a search's its test loss.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model, metrics

import fastlin as fl
from benchmarks import datasets, tables
from benchmarks.contest import Case, Claim, Contender, Contest
from benchmarks.datasets import Data
from benchmarks.options import Options
from benchmarks.suites.linear_counts import deviance, policies

Weights = tuple[np.ndarray, np.ndarray]  # a row of them for each value, and the intercepts


def standardized(X: np.ndarray) -> np.ndarray:
    X = X[:, X.std(axis=0) > 0]
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))


def correlated(rows: int, columns: int, options: Options, classes: bool = False) -> Data:
    """Standard normal columns plus 0.7 of one shared factor, and 30 true weights."""
    rng, rows, columns = (
        np.random.default_rng(0),
        options.size(rows, 150),
        options.size(columns, 40),
    )
    X = standardized(rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1)))
    y = X[:, :30] @ rng.normal(size=30) + 2 * rng.normal(size=rows)
    return Data(X, (y > 0).astype(int) if classes else y)


def ames(options: Options) -> Data:
    import pandas as pd

    if options.quick or (table := tables.read("ames", options)) is None:
        return correlated(2930, 350, options)
    X = pd.get_dummies(table.drop(columns="Sale_Price")).fillna(0).to_numpy(float)
    return Data(standardized(X), np.log(table["Sale_Price"].to_numpy(float)), source="Ames")


def genes(options: Options, classes: bool = False) -> Data:
    if options.quick or (table := tables.read("leukemia_golub", options)) is None:
        return correlated(72, 7129, options, classes)
    X, y = table.drop(columns="target").to_numpy(float), table["target"] == table["target"].max()
    return Data(standardized(X), y.to_numpy(int if classes else float), source="Golub's leukemia")


def quietly(call: Callable[..., Any], *args: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return call(*args)


# The peers halve the squared error, and so their penalty.


def by_glmnet(X: np.ndarray, y: np.ndarray, values: np.ndarray, logistic: bool) -> Weights:
    import glmnet

    kind = glmnet.LogitNet if logistic else glmnet.ElasticNet
    model = kind(lambda_path=values / (1 if logistic else 2), standardize=False, n_splits=0).fit(
        X, y
    )
    return model.coef_path_.reshape(X.shape[1], -1).T, model.intercept_path_.ravel()


def by_sklearn(X: np.ndarray, y: np.ndarray, values: np.ndarray) -> Weights:
    _, weights, _ = linear_model.lasso_path(X, y - y.mean(), alphas=values / 2)
    return weights.T, np.full(len(values), y.mean())


def by_celer(X: np.ndarray, y: np.ndarray, values: np.ndarray) -> Weights:
    import celer

    _, weights, _ = celer.celer_path(X, y - y.mean(), "lasso", alphas=values / 2, tol=1e-4)
    return weights.T, np.full(len(values), y.mean())


def by_skglm(X: np.ndarray, y: np.ndarray, values: np.ndarray) -> Weights:
    import skglm

    _, weights, *_ = skglm.Lasso(fit_intercept=False).path(X, y - y.mean(), values / 2)
    return weights.T, np.full(len(values), y.mean())


def path(options: Options, load: Callable[[Options], Data], rivals: Sequence[str]) -> Contest:
    data = load(options)
    X, y, logistic = data.X, data.y, data.y.dtype.kind == "i"
    model = (fl.LogisticRegression if logistic else fl.LinearRegression)(
        standardize=False, verbose=False
    )
    values, by_columns = fl.path(model, X, y).values_, np.asfortranarray(X)

    def ours() -> Weights:
        found = fl.path(model, X, y)
        return found.coefs_.reshape(len(values), -1), found.intercepts_.ravel()

    def objective(found: Weights) -> float:
        weights, intercepts = found
        errors = X @ weights.T + intercepts
        losses = (
            np.logaddexp(0, errors * (1 - 2 * y[:, None]))
            if logistic
            else (errors - y[:, None]) ** 2
        )
        return float(np.mean(losses.mean(axis=0) + values * abs(weights).sum(axis=1)))

    calls: dict[str, Any] = {
        "glmnet": partial(by_glmnet, logistic=logistic),
        "sklearn": by_sklearn,
        "celer": by_celer,
        "skglm": by_skglm,
    }
    peers = [
        Contender(
            name.replace("sklearn", "scikit-learn"),
            partial(quietly, call, by_columns, y, values),
            objective,
            partial(quietly, call, by_columns, y, values[:3]),
        )
        for name, call in calls.items()
        if name in rivals and options.has(name)
    ]
    contender = Contender("fastlin", ours, objective)
    return Contest([contender], peers, lambda a, b: a / b - 1, 1e-6, [Claim(2, 4)], data.source)


def search(
    options: Options,
    data: Data,
    makers: dict[str, Callable[[], Any]],
    loss: Callable[[Any], float],
    claim: Claim,
) -> Contest:
    """The first maker is ours. With values and folds of their own, losses may differ by 3%."""
    small = data.head(300)
    ours, *peers = (
        Contender(
            name,
            partial(quietly, lambda make: make().fit(data.X, data.y), make),
            loss,
            partial(quietly, lambda make: make().fit(small.X[:, :5], small.y % 2), make),
        )
        for name, make in makers.items()
    )
    tolerance = 0.2 if options.quick else 0.03  # a quick run has too few rows to choose by
    return Contest([ours], peers, lambda a, b: a / b - 1, tolerance, [claim], data.source)


def embeddings(options: Options, rows: int) -> Contest:
    """Rows of unit length, whose 77 classes overlap in a space of falling variances."""
    rng, classes, columns = np.random.default_rng(0), options.size(77, 4), options.size(384, 20)
    y = np.arange(options.size(rows, 300) + 3000) % classes
    X = 0.35 * rng.normal(size=(classes, columns))[y] + rng.normal(size=(len(y), columns))
    X = (X / np.sqrt(np.arange(3, columns + 3)) + 0.1) @ np.linalg.qr(
        rng.normal(size=(columns, columns))
    )[0]
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    data = datasets.hold_out(Data(X, y), 3000)
    makers: dict[str, Callable[[], Any]] = {
        "fastlin": partial(fl.LogisticRegression, l2="cv", random_state=0, verbose=False),
        "scikit-learn": partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss"),
    }

    def loss(model: Any) -> float:
        return float(metrics.log_loss(data.y_test, model.predict_proba(data.X_test)))

    return search(options, data, makers, loss, Claim(10, 20))


def ridge(options: Options, rows: int, columns: int) -> Contest:
    held = options.size(1000, 50)
    data = datasets.hold_out(correlated(rows + held, columns, options), held)
    makers: dict[str, Callable[[], Any]] = {
        "fastlin": partial(fl.LinearRegression, l2="cv", random_state=0, verbose=False),
        "scikit-learn": partial(linear_model.RidgeCV, np.logspace(-2, 5, 15)),
    }

    def loss(model: Any) -> float:
        return float(metrics.mean_squared_error(data.y_test, model.predict(data.X_test)))

    return search(options, data, makers, loss, Claim(2, 5))


def poisson(options: Options) -> Contest:
    """glum tries 20 values. The check is the deviance on all the rows."""
    from glum import GeneralizedLinearRegressorCV

    data = policies("poisson", options)
    models = {
        "fastlin": fl.LinearRegression(loss="poisson", l1="cv", random_state=0, verbose=False),
        "glum": GeneralizedLinearRegressorCV(family="poisson", l1_ratio=1, n_alphas=20, cv=5),
    }
    few = {name: values[:3000] for name, values in data.given.items()}
    ours, peer = (
        Contender(
            name,
            partial(model.fit, data.X, data.y, **data.given),
            partial(deviance, "poisson", data),
            partial(quietly, partial(model.fit, data.X[:3000], data.y[:3000], **few)),
        )
        for name, model in models.items()
    )
    tolerance = 0.05 if options.quick else 1e-3
    return Contest([ours], [peer], lambda a, b: a / b - 1, tolerance, [Claim(10, 20)], data.source)


def cases(options: Options) -> list[Case]:
    if not (options.has("pandas") and options.has("sklearn")):
        return []
    # celer and skglm are made for wide rows. At 1000 × 20000 scikit-learn takes minutes.
    tall, wide = ("glmnet", "sklearn"), ("glmnet", "celer", "skglm", "sklearn")
    paths: dict[str, tuple[Callable[[Options], Data], Sequence[str]]] = {
        "lasso path ames": (ames, tall),
        "lasso path 10000x1000": (partial(correlated, 10_000, 1000), tall),
        "lasso path genes": (genes, wide),
        "lasso path 102x12600": (partial(correlated, 102, 12_600), wide),
    }
    if options.has("glmnet"):
        paths |= {
            "lasso path 1000x20000": (partial(correlated, 1000, 20_000), wide[:-1]),
            "logistic path genes": (partial(genes, classes=True), wide[:1]),
            "logistic path 102x12600": (partial(correlated, 102, 12_600, classes=True), wide[:1]),
            "logistic path 10000x1000": (partial(correlated, 10_000, 1000, classes=True), wide[:1]),
        }
    return [
        *([Case("poisson cv fremtpl2", partial(poisson, options))] if options.has("glum") else []),
        *(Case(name, partial(path, options, *how)) for name, how in paths.items()),
        *(
            Case(f"logistic cv {rows}x384", partial(embeddings, options, rows))
            for rows in (616, 10_000)
        ),
        *(
            Case(f"ridge cv {rows}x{columns}", partial(ridge, options, rows, columns))
            for rows, columns in ((100_000, 100), (10_000, 1000), (500, 5000))
        ),
    ]
