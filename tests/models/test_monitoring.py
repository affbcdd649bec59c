"""Validation, patience, callbacks and the progress bar."""

import copy
import itertools
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_squared_error

import fastlin as fl
from models.samples import MODELS, features, labels, numbers, outputs, problem, quick, weights_of


@pytest.mark.parametrize("solver", [fl.SGD(lr=0.05, epochs=3), fl.LBFGS()], ids=repr)
@pytest.mark.parametrize("kind", MODELS)
def test_validation_curves_are_those_of_the_model_that_a_callback_sees(kind, solver, device):
    X, y = problem(kind)
    X_val, y_val, weights = X[90:], y[90:], np.linspace(0, 2, 30)
    seen = []

    def callback(model):
        if hasattr(model, "predict_proba"):
            loss = log_loss(y_val, model.predict_proba(X_val), sample_weight=weights)
        else:
            loss = mean_squared_error(y_val, model.predict(X_val), sample_weight=weights)
        seen.append((loss, model.score(X_val, y_val, weights)))
        assert model.n_iter_ == len(model.history_["val_loss"]) == len(seen)
        return len(seen) == 2

    model = quick(kind, solver=solver, device=device)
    model.fit(X[:90], y[:90], validation_data=(X_val, y_val, weights), callback=callback)
    assert model.n_iter_ == len(seen) <= 2
    assert_allclose(np.c_[model.history_["val_loss"], model.history_["val_score"]], seen)


@pytest.mark.parametrize("kind", MODELS)
def test_watching_changes_nothing(kind, device):
    X, y = problem(kind)
    model = quick(kind, solver=fl.Adam(epochs=4), device=device)
    expected, history = weights_of(model.fit(X, y)), model.history_
    assert sorted(history) == ["loss", "step_loss"]
    model.fit(X, y, validation_data=(X, y), callback=lambda model: None)
    assert_array_equal(weights_of(model), expected)
    assert_array_equal(model.history_["step_loss"], history["step_loss"])


@pytest.mark.parametrize(("patience", "epochs_run"), [(5, 10), (1, 9)])
def test_patience_restores_the_best_epoch(patience, epochs_run, device):
    X = features()
    y = numbers(X)
    model = quick(fl.LinearRegression, device=device).set_params(solver__lr=0.01, solver__epochs=8)
    eighth = model.fit(X, y).predict(X)  # as validation targets, these make epoch 8 the best
    model.set_params(solver__epochs=10, solver__patience=patience)
    model.fit(X, y, validation_data=(X, eighth))
    assert model.n_iter_ == len(model.history_["val_loss"]) == epochs_run
    assert_array_equal(model.predict(X), eighth)


def test_patience_alone_holds_out_a_tenth(device):
    X = features(rows=100, columns=30)
    noise = np.arange(100) % 2
    solver = fl.SGD(lr=0.5, batch_size=1, epochs=200, patience=2)
    model = fl.LogisticRegression(solver=solver, random_state=0, device=device).fit(X, noise)
    assert model.n_iter_ == model.history_["val_loss"].argmin() + 3 < 200
    assert len(model.history_["step_loss"]) == 90 * model.n_iter_


def test_a_failing_callback_leaves_the_model_as_it_was():
    X, y = problem(fl.MLPClassifier)
    model = quick(fl.MLPClassifier).fit(X, y)
    before = outputs(model, X)
    with pytest.raises(ZeroDivisionError):
        model.fit(X[:, :2], y > 0, callback=lambda model: 1 / 0)
    assert_array_equal(outputs(model, X), before)


def test_a_copy_made_in_a_callback_is_that_epochs_model():
    X, y = problem(fl.SoftmaxRegression)
    copies = []
    quick(fl.SoftmaxRegression).fit(X, y, callback=lambda m: copies.append(copy.deepcopy(m)))
    expected = quick(fl.SoftmaxRegression).set_params(solver__epochs=1).fit(X, y)
    assert_array_equal(copies[0].coef_, expected.coef_)


@pytest.mark.parametrize("solver", [fl.SGD(epochs=3), fl.LBFGS()], ids=repr)
@pytest.mark.parametrize(
    ("verbose", "terminal", "slow", "shown"),
    [
        (True, False, False, True),
        (False, True, True, False),
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
    ],
)
def test_the_progress_bar(solver, verbose, terminal, slow, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("fastlin._fit.progress.monotonic", itertools.count(step=2 * slow).__next__)
    X = features()
    fl.SoftmaxRegression(solver=solver, verbose=verbose).fit(X, labels(X))
    assert ("loss=" in capsys.readouterr().err) == shown


def test_a_class_of_two_rows_is_never_held_out_whole():
    y = np.append(np.arange(15).repeat(2), np.full(300, 15))
    X = np.eye(16)[y]
    solver = fl.Adam(lr=0.3, epochs=12, batch_size=33, patience=12)
    for seed in range(40):
        model = fl.LogisticRegression(solver=solver, l2=0, random_state=seed).fit(X, y)
        assert_array_equal(model.predict(X), y)


def test_patience_lets_a_decaying_rate_finish():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (4000, 2))
    y = np.sin(3 * X[:, 0]) * np.cos(3 * X[:, 1]) + rng.normal(0, 0.1, len(X))
    plain, patient = (
        fl.MLPRegressor(
            hidden_layer_sizes=(32, 32),
            solver=fl.Adam(epochs=100, patience=patience),
            random_state=0,
        ).fit(X[:3000], y[:3000], validation_data=(X[3000:], y[3000:]))
        for patience in (None, 3)
    )
    assert patient.history_["val_loss"].min() < 1.02 * plain.history_["val_loss"][-1]


@pytest.mark.parametrize("kind", [fl.LinearRegression, fl.MLPRegressor])
def test_patience_still_ends_a_decaying_run_that_learns_nothing(kind):
    X, noise = features(rows=500, columns=20), np.random.default_rng(1).normal(size=500)
    model = kind(solver=fl.Adam(epochs=1000, patience=5), random_state=0).fit(X, noise)
    assert model.n_iter_ < 100
