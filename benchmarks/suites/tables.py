"""Ensembles beside boosted trees, all with default settings, from raw frames.

The check shows test losses: log loss, or the root mean square error over the target's deviation.
"""

import importlib
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

import fastlin as fl
from benchmarks import tables
from benchmarks.contest import Case, Claim, Contender, Contest, Figure, Result
from benchmarks.datasets import Data
from benchmarks.options import Options

CLASS_TARGETS = {
    "adult": "income",
    "covertype_50k": "Target",
    "credit_data": "Status",
    "lending_club": "Class",
    "letter": "lettr",
    "spambase": "type",
}
NUMBER_TARGETS = {
    "diamonds": "price",
    "ames": "Sale_Price",
    "kc_housing": "price",
    "protein": "RMSD",
}
TARGETS = CLASS_TARGETS | NUMBER_TARGETS
PEERS = {"CatBoost": "catboost", "LightGBM": "lightgbm", "HistGradientBoosting": "sklearn.ensemble"}


class Trees:
    """A peer with its default settings, told which columns are text in the way that it prefers."""

    def __init__(self, peer: str, kind: str) -> None:
        self._peer, self._kind = peer, kind

    def fit(self, X: Any, y: np.ndarray) -> "Trees":
        self._text = list(X.select_dtypes(exclude=["number", "bool"]))
        prefix, settings = {
            "CatBoost": (
                "CatBoost",
                {"cat_features": self._text, "verbose": False, "allow_writing_files": False},
            ),
            "LightGBM": ("LGBM", {"verbose": -1}),
            "HistGradientBoosting": ("HistGradientBoosting", {"random_state": 0}),
        }[self._peer]
        make = getattr(importlib.import_module(PEERS[self._peer]), prefix + self._kind)
        self.model = make(**settings).fit(self.typed(X), y)
        return self

    def typed(self, X: Any) -> Any:
        if self._peer == "CatBoost":
            return X.fillna(dict.fromkeys(self._text, "missing")) if self._text else X
        return X.astype(dict.fromkeys(self._text, "category")) if self._text else X


def load(name: str, options: Options) -> tuple[Data, str]:
    """The split, and the kind of estimator that it needs."""
    if (table := tables.read(name, options)) is None:
        return tables.stand_in(options.size(20_000, 1000), 6, [9, 16, 7]), "Classifier"
    y = table[TARGETS[name]].to_numpy()
    X = table.drop(columns=[TARGETS[name], "date"], errors="ignore")
    return tables.split(X, y, name), "Classifier" if name in CLASS_TARGETS else "Regressor"


def predict(fitted: Any, X: Any) -> np.ndarray:
    model, X = (fitted.model, fitted.typed(X)) if isinstance(fitted, Trees) else (fitted, X)
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def loss(data: Data, predicted: np.ndarray) -> float:
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((predicted - data.y_test) ** 2) / np.var(data.y_test)))
    normalized = predicted / predicted.sum(axis=1, keepdims=True)
    return float(log_loss(data.y_test, normalized, labels=np.unique(data.y)))


def ensemble(kind: str, options: Options, **settings: Any) -> Any:
    make = getattr(fl, f"Tabular{kind}")
    return make(random_state=0, verbose=False, device=options.device, **settings)


def installed(options: Options) -> list[str]:
    return [peer for peer, module in PEERS.items() if options.has(module.partition(".")[0])]


def fitting(name: str, options: Options) -> Contest:
    data, kind = load(name, options)
    few = data.head(300)

    def contender(who: str, make: Callable[[], Any]) -> Contender:
        return Contender(
            who,
            lambda: make().fit(data.X, data.y),
            lambda fitted: loss(data, predict(fitted, data.X_test)),
            lambda: make().fit(few.X, few.y),
        )

    sizes = {"1 member": 1, "32 members": options.size(32, 2)}
    ours = [contender("fastlin", partial(ensemble, kind, options))]
    ours += [
        contender(who, partial(ensemble, kind, options, members=n)) for who, n in sizes.items()
    ]
    peers = [contender(peer, partial(Trees, peer, kind)) for peer in installed(options)]
    claims = [
        Claim(1, against=["CatBoost"]),
        Claim(label="beside the quicker peers", against=["LightGBM", "HistGradientBoosting"]),
        *(Claim(label=who, subject=who, against=["CatBoost"]) for who in sizes),
    ]
    # The losses have targets of their own. This only catches a model that has gone wrong.
    return Contest(ours, peers, lambda ours, peer: ours / peer - 1, 0.5, claims, data.source)


def predicting(name: str, options: Options, rows: int | None) -> Contest:
    data, kind = load(name, options)
    models = {"fastlin": ensemble(kind, options), "LightGBM": Trees("LightGBM", kind)}
    ours, peer = (
        Contender(who, partial(predict, model.fit(data.X, data.y), data.X_test[:rows]), np.shape)
        for who, model in models.items()
    )
    return Contest([ours], [peer], lambda a, b: float(a != b), 0, [Claim(1)], data.source)


def cases(options: Options) -> list[Case]:
    found = [Case(f"{name}: fit", partial(fitting, name, options)) for name in TARGETS]
    if options.has("lightgbm"):
        for label, rows in (("predict", None), ("predict one row", 1)):
            found += [
                Case(f"{name}: {label}", partial(predicting, name, options, rows))
                for name in TARGETS
            ]
    return found


def relative_to_catboost(results: list[Result]) -> dict[str, list[tuple[float, float]]]:
    """For each contender, its fit time and its loss over CatBoost's, on each table."""
    measured: dict[str, dict[str, tuple[float, float]]] = {}
    for result in results:
        table = measured.setdefault(result.name.partition(":")[0], {})
        table.update({who: (result.seconds[who], loss) for who, loss in result.outcomes.items()})
    ratios: dict[str, list[tuple[float, float]]] = {}
    for table in measured.values():
        for who, figures in table.items() if "CatBoost" in table else ():
            ratios.setdefault(who, []).append(tuple(np.divide(figures, table["CatBoost"]).tolist()))
    return ratios


def summarize(results: list[Result]) -> list[Figure]:
    def at_most(name: str, value: float, most: float | None) -> Figure:
        return Figure(name, value, "×", f"{most}×" if most else "", not most or value <= most)

    figures = []
    for who, ratios in relative_to_catboost(results).items():
        times, losses = zip(*ratios, strict=True)
        ours = who == "fastlin"
        if who != "CatBoost":
            figures += [
                at_most(
                    f"{who}: mean loss over CatBoost's",
                    geometric_mean(losses),
                    0.96 if ours else None,
                ),
                at_most(f"{who}: worst loss over CatBoost's", max(losses), 1.1 if ours else None),
                at_most(
                    f"{who}: mean time over CatBoost's",
                    geometric_mean(times),
                    0.2 if ours else None,
                ),
            ]
    return figures
