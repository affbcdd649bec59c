"""A table job and an image job, each beside its peers: `python -m benchmarks.demo [mnist]`."""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fastlin as fl
from benchmarks import report, tables
from benchmarks.contest import judge
from benchmarks.datasets import Data, hold_out
from benchmarks.descent import Descent
from benchmarks.descent_contest import descent_contest
from benchmarks.options import Options


def load(name: str) -> Data:
    if name == "mnist":
        (X, y), (X_test, y_test) = fl.data.load_mnist()
        return Data(X.reshape(-1, 784), y, X_test.reshape(-1, 784), y_test, "MNIST").scaled()
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return hold_out(Data(np.float32(X[order] / 16), y[order], source="scikit-learn's digits"), 360)


def customers(rows: int = 20_000) -> Data:
    """A made-up table with text, a date and gaps. Who leaves depends on all of it, not linearly."""
    rng = np.random.default_rng(0)
    plan, town = rng.integers(3, size=rows), rng.integers(40, size=rows)
    age, days = rng.integers(18, 80, rows), rng.integers(2000, size=rows)
    bill = rng.lognormal(3, 0.6, rows).round(2)
    log_odds = ((age - 45) / 15) ** 2 - days / 500 + 4 * (plan - 1) * np.log(bill / 20)
    log_odds += rng.normal(size=40)[town]
    X = pd.DataFrame(
        {
            "age": age,
            "plan": np.array(["basic", "plus", "family"])[plan],
            "town": [f"town {number}" for number in town],
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D"),
            "bill": np.where(rng.random(rows) < 0.05, np.nan, bill),
        }
    )
    return tables.split(X, np.where(log_odds > rng.logistic(size=rows), "leaves", "stays"), "")


def boosted_trees() -> Any:
    """With the steps that scikit-learn needs to read the table."""

    def readable(X: pd.DataFrame) -> pd.DataFrame:
        return tables.as_categories(X.assign(joined=X["joined"].astype("int64")))

    return make_pipeline(
        FunctionTransformer(readable), HistGradientBoostingClassifier(random_state=0)
    )


def print_scores(models: dict[str, Any], data: Data) -> None:
    rows = []
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(data.X, data.y)
        spent = report.duration(time.perf_counter() - start)
        rows.append([name, spent, f"{model.score(data.X_test, data.y_test):.1%}"])
    print(report.table(["Model", "Time", "Test accuracy"], rows), end="\n\n")


def table_job() -> None:
    data = customers()
    print(f"A made-up table of customers: {len(data.y)} to train on, {len(data.y_test)} to test\n")
    print(data.X.head(4).assign(outcome=data.y[:4]).to_string(index=False), end="\n\n")
    print("fastlin takes it as it is:\n")
    ours = fl.LogisticRegression(), fl.LogisticRegression(bins=8), fl.TabularClassifier()
    ours[0].fit(data.X[:100], data.y[:100])  # loads the modules that read a table, off the clock
    models = {f"fl.{model}": model for model in ours}
    ours[2].set_params(random_state=0)
    print_scores(models | {"scikit-learn's boosted trees": boosted_trees()}, data)


def image_job(name: str) -> None:
    data = load(name)
    print(f"{data.source}: {len(data.y)} images to train on, {len(data.y_test)} to test\n")

    descent = Descent("softmax", 64, 0.2, epochs=5 if name == "mnist" else 100, shuffle=True)
    options = Options(without=("torch", "jax"))
    contest = descent_contest(descent, data.X, data.y, options)
    (result,) = judge(name, contest, options)
    ((weights, intercepts),) = contest.peers[0].call()
    predicted = {
        "fastlin": contest.ours[0].call().predict(data.X_test),
        "NumPy": (data.X_test @ weights + intercepts).argmax(axis=1),
    }
    rows = [
        [
            who,
            report.duration(result.seconds[who] * descent.epochs),
            f"{result.outcomes[who]:.4f}",
            f"{np.mean(labels == data.y_test):.1%}",
        ]
        for who, labels in predicted.items()
    ]
    print(f"Softmax regression, {descent.epochs} epochs of SGD on the same batches of 64:\n")
    print(report.table(["Trainer", "Time", "Loss", "Test accuracy"], rows))
    print(f"\nfastlin ran {result.ratio:.1f} times as fast as a hand-written NumPy loop.\n")

    print("With no settings at all:\n")
    print_scores({f"fl.{m}": m for m in (fl.SoftmaxRegression(), fl.MLPClassifier())}, data)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.demo", description=__doc__)
    parser.add_argument("images", nargs="?", choices=("digits", "mnist"), default="digits")
    images = parser.parse_args().images
    print(fl.info(), end="\n\n")
    table_job()
    image_job(images)


if __name__ == "__main__":
    main()
