"""Tables as pandas reads them, where FASTLIN_DATA has them, and otherwise seeded stand-ins."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split
from threadpoolctl import ThreadpoolController

from benchmarks.datasets import Data, local_file
from benchmarks.options import Options


@cache
def read(name: str, options: Options) -> Any:
    """The whole frame of tables/NAME.csv.xz, or None if there is no such file."""
    import pandas as pd

    path, rows = local_file(f"tables/{name}.csv.xz"), 4000 if options.quick else None
    return path and pd.read_csv(path, keep_default_na=False, na_values=[""], nrows=rows)


def as_categories(X: Any) -> Any:
    text = X.select_dtypes(exclude=["number", "bool", "category"])
    return X.astype(dict.fromkeys(text, "category")) if text.size else X


_pools = cache(ThreadpoolController)


def one_blas_thread() -> Any:
    """glum is faster so, since BLAS then does not spin against its own OpenMP loops."""
    return _pools().limit(limits=1, user_api="blas")


def split(X: Any, y: np.ndarray, source: str) -> Data:
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
    return Data(X, y, X_test, y_test, source)


def stand_in(rows: int, numbers: int, levels: Sequence[int]) -> Data:
    """Two classes, from that many columns of numbers and one of text for each count of levels."""
    import pandas as pd

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("number ")
    logits = X.to_numpy() @ rng.normal(0, 0.5, numbers)
    for at, count in enumerate(levels):
        codes = rng.integers(count, size=rows)
        X[f"text {at}"] = np.array([f"level {code}" for code in range(count)])[codes]
        logits += rng.normal(0, 0.5, count)[codes]
    return split(X, (logits > rng.logistic(size=rows)).astype(int), "synthetic")


def adult(options: Options) -> Data:
    """Whether a person's income is the higher one."""
    if (table := read("adult", options)) is None:
        return stand_in(options.size(48_842, 4000), 6, [9, 16, 7, 15, 6, 5, 2, 42])
    y = table["income"] == table["income"].max()
    return split(table.drop(columns="income"), y.to_numpy(int), "Adult")


def claims(options: Options) -> Data:
    """Whether a motor policy had a claim."""
    if (table := read("fremtpl2", options)) is None:
        return stand_in(options.size(677_991, 4000), 6, [11, 2, 6, 22])
    X, y = table.drop(columns=["IDpol", "ClaimNb", "ClaimAmount"]), table["ClaimNb"] > 0
    return split(X, y.to_numpy(int), "freMTPL2")
