"""With no settings and raw data, the models match scikit-learn's on standardised data."""

import io
from functools import cache

import numpy as np
import pytest
from PIL import Image

import fastlin as fl
from models import real_data

# Test scores of make_pipeline(StandardScaler(), model) with scikit-learn 1.9's default linear model
# and MLP, averaged over that many splits. MNIST's are the higher ones, on pixels over 255.
SCIKIT_LEARN = {
    "mnist": (1, 0.925, 0.975),
    "a9a": (1, 0.8499, None),
    "spam": (1, 0.9742, 0.9842),
    "housing": (2, 0.5921, 0.7642),
    "penguins": (4, 0.9792, 0.9762),
    "wine": (4, 0.6006, 0.5925),
}
CASES = [(name, mlp) for name, scores in SCIKIT_LEARN.items() for mlp in (0, 1) if scores[1 + mlp]]


@cache
def load(name, split):
    return getattr(real_data, name)(split)


@cache
def fitted(name, split, mlp, sgd):
    X, _, y, _ = load(name, split)
    regressors = fl.LinearRegression, fl.MLPRegressor
    kind = (regressors if name == "housing" else (fl.LogisticRegression, fl.MLPClassifier))[mlp]
    return kind(solver=fl.SGD() if sgd else None, random_state=split).fit(X, y)


@pytest.mark.parametrize(("sgd", "margin"), [(False, 0.005), (True, 0.02)], ids=["default", "sgd"])
@pytest.mark.parametrize(("name", "mlp"), CASES)
def test_untuned_scores(name, mlp, sgd, margin):
    splits, expected = SCIKIT_LEARN[name][0], SCIKIT_LEARN[name][1 + mlp]
    scores = [fitted(name, at, mlp, sgd).score(*load(name, at)[1::2]) for at in range(splits)]
    assert np.mean(scores) >= expected - margin


def through_jpeg(images):
    file = io.BytesIO()
    padded = np.pad(images, [(0, 0), (0, 4), (0, 4)])  # each image keeps to its own 8×8 blocks
    Image.fromarray(np.vstack(padded)).save(file, "JPEG")
    return np.asarray(Image.open(file)).reshape(padded.shape)[:, :28, :28]


@pytest.mark.parametrize("mlp", [0, 1])
def test_a_little_noise_costs_under_a_point(mlp):
    model = fitted("mnist", 0, mlp, False)
    X, y = (part[:2000] for part in load("mnist", 0)[1::2])
    noisy = (X + np.random.default_rng(0).integers(0, 9, X.shape)).clip(max=255).astype(np.uint8)
    assert model.score(noisy, y) > model.score(X, y) - 0.01
    assert model.score(through_jpeg(X), y) > model.score(X, y) - 0.01


def test_a_stream_recovers_from_a_late_outlier():
    X, X_test, y, y_test = load("housing", 0)  # its first rows understate one column's spread
    model = fl.LinearRegression(random_state=0)
    for rows in np.array_split(np.arange(len(X)), 8) * 5:
        model.partial_fit(X[rows], y[rows])
    assert model.score(X_test, y_test) > 0.5


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_an_automatic_rate_survives_heavy_tails_and_wide_layers(activation):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (600, 1)) + 0.1 * rng.standard_t(3, (600, 8))
    model = fl.MLPRegressor(
        hidden_layer_sizes=500, activation=activation, solver=fl.SGD(epochs=20), random_state=0
    )
    assert model.fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9


def test_an_automatic_rate_that_is_too_high_is_lowered(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 3))
    monkeypatch.setattr("fastlin._fit.auto.Tuner._fastest_rate", lambda *arguments: 10.0)
    model = fl.LinearRegression(solver=fl.SGD(), random_state=0).fit(X, X[:, 0])
    assert model.coef_ == pytest.approx([1, 0, 0], abs=1e-6)
