"""Runs each row of the manual's tables of scikit-learn's models and their equivalents."""

import re
import warnings
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, neural_network
from sklearn.base import is_classifier
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlin as fl

PAGE = next(
    text
    for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    if "| scikit-learn | fastlin |" in (text := page.read_text(encoding="utf-8"))
)
SAME_OPTIMUM, SAME_OBJECTIVE = (
    re.findall(r"^\| `(.*)` \| `(.*)` \|$", table.partition("\n\n")[0], re.MULTILINE)
    for table in PAGE.split("| scikit-learn | fastlin |")[1:]
)
SETTINGS = {
    "alpha": 0.8,
    "C": 0.05,
    "r": 0.3,
    "q": 0.8,
    "p": 1.3,
    "a": 0.05,
    "b": 32,
    "lr": 0.001,
    "e": 30,
}


def fit_both(theirs, ours, X, y, **tight):
    names = SETTINGS | {"X": X, "n": len(X), "targets": 1}
    helpers = {"make_pipeline": make_pipeline, "StandardScaler": StandardScaler}
    theirs = eval(theirs, vars(linear_model) | vars(neural_network) | helpers | names)
    ours = eval(
        ours,
        {name: getattr(fl, name) for name in dir(fl) if name[0].isupper()} | names | {"fl": fl},
    )
    last = theirs[-1] if hasattr(theirs, "steps") else theirs
    if getattr(last, "solver", None) == "lbfgs":
        last.solver = "newton-cholesky"
    if type(last) is not linear_model.LinearRegression:  # its tol cuts singular values off
        last.set_params(**{name: value for name, value in tight.items() if hasattr(last, name)})
    y = y > 140 if is_classifier(ours) else y
    return theirs.fit(X, y), ours.set_params(random_state=0).fit(X, y), y


@pytest.mark.parametrize(("theirs", "ours"), SAME_OPTIMUM)
def test_the_same_optimum_on_raw_columns(theirs, ours):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    if "saga" in theirs:
        X = X - X.mean(axis=0)  # or it would need minutes
    theirs, ours, _ = fit_both(theirs, ours, X, y, tol=1e-9, max_iter=10**5)
    if is_classifier(ours):
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=0.005 * y.std())


@pytest.mark.parametrize(("theirs", "ours"), SAME_OBJECTIVE)
def test_about_the_same_loss(theirs, ours):
    X, y = load_diabetes(return_X_y=True)
    X = X / X.std(axis=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stochastic Optimizer", ConvergenceWarning)
        *models, y = fit_both(theirs, ours, X, y, random_state=0)
    first, second = (log_loss(y, model.predict_proba(X)) for model in models)
    assert second == pytest.approx(first, rel=0.03)
