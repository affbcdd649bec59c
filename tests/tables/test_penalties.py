"""Paths and cross-validated penalties on frames."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import fastlin as fl
from tables.people import LIBRARIES, by_hand, held_by, people

X, Y = people(150)
FOLDS = KFold(3, shuffle=True, random_state=0)
PENALTIES = pytest.mark.parametrize("penalty", ["l1", "l2"])


@PENALTIES
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frames_path_is_that_of_its_terms(library, penalty):
    model, frame = fl.LinearRegression(l2=0.01), held_by(library, X)
    found = fl.path(model, frame, Y, penalty=penalty)
    expected = fl.path(model, by_hand(X).to_numpy(), Y, penalty=penalty)
    assert_allclose(found.values_, expected.values_)
    assert_allclose(found.coefs_, expected.coefs_, atol=1e-6)
    assert list(found.model(50).term_names_) == list(by_hand(X))


@PENALTIES
def test_a_point_of_a_binned_path_is_the_separate_fit(penalty):
    counts, offset = np.random.default_rng(0).poisson(np.exp(Y / 8)), np.linspace(-1, 0, len(X))
    model = fl.LinearRegression(loss="poisson", bins=4, solver=fl.LBFGS(tol=1e-7))
    point = fl.path(model, X, counts, penalty=penalty, offset=offset).model(50)
    alone = clone(point).fit(X, counts, offset=offset)
    assert_allclose(point.predict(X, offset=0), alone.predict(X, offset=0), rtol=1e-4)


@PENALTIES
def test_the_folds_share_the_terms_of_all_the_rows(penalty):
    frame = X.assign(town=["only here", *X.town[1:]])
    # Under l1 alone, a column's levels can shift together at no cost.
    model = fl.LinearRegression(**{"l2": 0.01, penalty: "cv"}, cv=FOLDS)
    found = model.fit(frame, Y).cv_results_
    expected = model.fit(by_hand(frame).to_numpy(), Y).cv_results_
    assert_allclose(found["mean_loss"], expected["mean_loss"], rtol=1e-4)


@PENALTIES
def test_without_gaps_or_rare_levels_the_choice_is_a_grid_searchs(penalty):
    frame, y = X.drop(columns="pay"), np.median(Y) < Y
    model = fl.LogisticRegression(**{penalty: "cv"}, cv=FOLDS).fit(frame, y)
    grid = {penalty: model.cv_results_[penalty].tolist()}
    expected = GridSearchCV(clone(model), grid, scoring="neg_log_loss", cv=FOLDS).fit(frame, y)
    assert getattr(model, f"{penalty}_") == expected.best_params_[penalty]
    assert_array_equal(model.coef_, expected.best_estimator_.coef_)


def test_a_sweep_bins_each_fold_by_its_own_rows():
    model, grid = fl.LinearRegression(bins=4), {"l2": [1, 0.01]}
    expected = GridSearchCV(model, grid, cv=FOLDS).fit(X, Y).cv_results_["mean_test_score"]
    assert_allclose(fl.sweep(model, X, Y, grid, cv=FOLDS).scores_, expected)
