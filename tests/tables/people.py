"""A seeded table with a column of each kind, and an encoder that shares no code with fastlin."""

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

LIBRARIES = ["pandas", "polars", "pyarrow", "batch"]


def people(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "job": rng.choice(
                np.array(["nurse", "cook", "$5 & <b>", None]), rows, p=[0.5, 0.3, 0.1, 0.1]
            ),
            "pay": np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(3, 0.5, rows)),
            "zip": pd.Categorical(rng.choice(["90210", "01234", "60601"], rows)),
            "since": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(9000, size=rows), "h"),
            "owner": rng.random(rows) < 0.4,
            "town": [f"town {n}" for n in rng.integers(12, size=rows)],
        }
    )
    terms = by_hand(X).to_numpy()
    effects = (terms - terms.mean(axis=0)) / terms.std(axis=0)
    weights = np.random.default_rng(1).normal(size=terms.shape[1])
    return X, effects @ weights + rng.normal(size=rows)


def by_hand(X, fitted_on=None):
    """The terms as a frame of floats."""
    fitted_on, terms = X if fitted_on is None else fitted_on, {}
    for name in X:
        column, known = (in_days(frame[name]) for frame in (X, fitted_on))
        if pd.api.types.is_numeric_dtype(known):
            terms[name] = column.fillna(known.mean())
        else:
            for level in sorted(known.dropna().unique()):
                terms[f"{name}={level}"] = column.astype(object) == level
        if known.isna().any():
            terms[f"{name} is missing"] = column.isna()
    return pd.DataFrame(terms).astype(float)


def in_days(column):
    if column.dtype.kind == "M":
        return (column - pd.Timestamp("1970")) / pd.Timedelta(days=1)
    return column


def held_by(library, X):
    if library == "pandas":
        return X
    table = pytest.importorskip("pyarrow").Table.from_pandas(X, preserve_index=False)
    if library == "polars":
        return pytest.importorskip("polars").from_arrow(table)
    return table.combine_chunks().to_batches()[0] if library == "batch" else table
