"""Predict one column of a table that has gaps and text columns.

A text target is classified and a numeric one is regressed. The frame goes in as it was read.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import train_test_split

import fastlin as fl


def housing_with_gaps() -> pd.DataFrame:
    X, y = fl.data.load_california_housing()
    table = pd.DataFrame(X, columns=fl.data.CALIFORNIA_HOUSING_FEATURES)
    table["Region"] = pd.cut(table["Latitude"], 3, labels=["south", "centre", "north"])
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.02)
    return table.assign(Value=y)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?", help="default: California housing with 2%% of cells blanked")
parser.add_argument("target", nargs="?", help="the column to predict (default: the last)")
arguments = parser.parse_args()

if arguments.csv:
    table = pd.read_csv(
        arguments.csv, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True
    )
else:
    table = housing_with_gaps()
target = arguments.target or table.columns[-1]
if target not in table or table[target].isna().all():
    parser.error(f"there are no values for {target!r}; choose from {list(table.columns)}")

X = table.dropna(subset=target)
y = X.pop(target)
X, X_test, y, y_test = train_test_split(X, y, random_state=0)
print(f"{len(X)} training rows with {X.isna().sum().sum()} gaps; predicting {target}")
print("text columns:", ", ".join(X.select_dtypes(exclude="number")) or "none")

if pd.api.types.is_any_real_numeric_dtype(y):
    metric, models = "R²", [DummyRegressor(), fl.LinearRegression(), fl.MLPRegressor()]
else:
    metric, models = "accuracy", [DummyClassifier(), fl.LogisticRegression(), fl.MLPClassifier()]
try:
    for model in models:
        score = model.fit(X, y).score(X_test, y_test)
        print(f"{type(model).__name__:20}test {metric} {score:.3f}")
except ValueError as error:  # it names the column to blame, and the cure
    parser.exit(1, f"{error}\n")
importances = pd.Series(models[1].feature_importances_, X.columns)
print("most important:", ", ".join(map(str, importances.nlargest(3).index)))
