"""Logistic regression from a pandas frame, and prediction for a frame of one row."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastlin as fl
from benchmarks import tables
from benchmarks.contest import Case, Claim, Contender, Contest
from benchmarks.datasets import Data
from benchmarks.options import Options

TABLES = {"adult": tables.adult, "fremtpl2": tables.claims}


def pipeline() -> Any:
    prepare = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(prepare, LogisticRegression(solver="newton-cholesky"))


def by_glum(X: Any, y: Any) -> Callable[[], Any]:
    """glum takes only categories, so any text is converted on its clock."""
    from glum import GeneralizedLinearRegressor

    def fit() -> Any:
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=1 / len(y), l1_ratio=0, cat_missing_method="convert"
        )
        with tables.one_blas_thread():
            return model.fit(tables.as_categories(X), y)

    return fit


def logistic(options: Options, load: Callable[[Options], Data], text: bool) -> Contest:
    data = load(options)
    X = data.X if text else tables.as_categories(data.X)

    def loss(model: Any) -> float:
        if hasattr(model, "predict_proba"):
            return float(log_loss(data.y_test, model.predict_proba(data.X_test)))
        known = tables.as_categories(data.X).select_dtypes("category")  # glum refuses other levels
        rows = data.X_test.assign(
            **{
                c: data.X_test[c].where(data.X_test[c].isin(known[c]), known[c].iloc[0])
                for c in known
            }
        )
        return float(log_loss(data.y_test, model.predict(tables.as_categories(rows))))

    ours = Contender("fastlin", lambda: fl.LogisticRegression(verbose=False).fit(X, data.y), loss)
    peers = [Contender("scikit-learn", lambda: pipeline().fit(X, data.y), loss)]
    claim = Claim()  # the target is set against glum
    if options.has("glum"):
        peers.append(Contender("glum", by_glum(X, data.y), loss))
        claim = Claim(5, 10)
    tolerance = 0.05 if options.quick else 1e-3
    return Contest([ours], peers, lambda a, b: a / b - 1, tolerance, [claim], data.source)


def one_row(options: Options) -> Contest:
    data = tables.adult(options)
    row = data.X_test[:1].copy()
    ours, peer = (
        Contender(
            name, partial(model.fit(data.X, data.y).predict_proba, row), lambda p: float(p[0, 1])
        )
        for name, model in (("fastlin", fl.LogisticRegression()), ("scikit-learn", pipeline()))
    )
    return Contest([ours], [peer], lambda a, b: abs(a - b), 0.05, [Claim(10)], data.source)


def cases(options: Options) -> list[Case]:
    if not (options.has("pandas") and options.has("sklearn")):
        return []
    fits = [
        Case(f"table {name}, {form}", partial(logistic, options, load, form == "text"))
        for name, load in TABLES.items()
        for form in ("categories", "text")
    ]
    return [*fits, Case("table adult, one row", partial(one_row, options))]
