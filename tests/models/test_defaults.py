"""With no settings and raw data, the models match scikit-learn's on standardised data."""

import io
from functools import cache

import numpy as np
import pytest
from PIL import Image
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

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


# Test losses of make_pipeline(StandardScaler(), model) with scikit-learn 1.9's linear models: the
# log loss, or the RMSE over the target's deviation.
TABLE_LOSSES = {
    "adult": 0.3155,
    "covertype_50k": 0.6287,
    "credit_data": 0.4469,
    "lending_club": 0.1848,
    "letter": 0.8373,
    "spambase": 0.2566,
    "diamonds": 0.2818,
    "ames": 0.4708,
    "kc_housing": 0.5560,
    "protein": 0.8511,
}


@pytest.mark.parametrize("name", TABLE_LOSSES)
def test_the_ten_tables(name):
    X, X_test, y, y_test = real_data.split(*real_data.encoded_table(name), 0)

    def loss(classifier, regressor):
        if name in real_data.CLASS_TABLES:
            return log_loss(y_test, classifier(random_state=0).fit(X, y).predict_proba(X_test))
        return np.sqrt(1 - regressor(random_state=0).fit(X, y).score(X_test, y_test))

    linear = loss(fl.LogisticRegression, fl.LinearRegression)
    assert linear < 1.05 * TABLE_LOSSES[name]
    assert loss(fl.MLPClassifier, fl.MLPRegressor) < 1.05 * linear


@pytest.mark.parametrize("seed", range(3))
def test_an_mlp_does_not_memorise_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(6000, 40))
    y = X[:, 0] + rng.logistic(size=len(X)) > 1.5
    linear, mlp = (
        log_loss(y[2000:], kind(random_state=seed).fit(X[:2000], y[:2000]).predict_proba(X[2000:]))
        for kind in (fl.LogisticRegression, fl.MLPClassifier)
    )
    assert mlp < 1.05 * linear


def long_tailed():
    rng = np.random.default_rng(0)
    x = rng.lognormal(3, 1.5, 4000) * (rng.random(4000) > 0.55)
    return x[:, None], x / 5 - 2 + rng.logistic(size=len(x)) > 0


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("load", [long_tailed, lambda: real_data.encoded_table("spambase")])
def test_long_tailed_columns_keep_their_say(load, sign):
    X, y = load()
    reference = make_pipeline(StandardScaler(), linear_model.LogisticRegression())
    folds = StratifiedKFold(shuffle=True, random_state=0)
    ours, theirs = (
        cross_val_score(model, sign * X, y, cv=folds).mean()
        for model in (fl.LogisticRegression(), reference)
    )
    assert ours > theirs - 0.005


def test_tfidf_keeps_its_idf():
    X, X_test, y, y_test = real_data.newsgroups()
    assert fl.LogisticRegression().fit(X, y).score(X_test, y_test) >= 0.924


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_rows_of_unit_length_share_one_scale(dtype, device):
    rng = np.random.default_rng(0)
    X = normalize(rng.normal(size=(300, 40)) * rng.lognormal(size=40)).astype(dtype)
    X[5], y = 0, X[:, :20].sum(axis=1) > 0
    model = fl.LogisticRegression(device=device).fit(X, y)
    X = X.astype(float)
    expected = linear_model.LogisticRegression(C=20 / X.var(axis=0).sum(), tol=1e-8).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=0.02)


@pytest.mark.parametrize("large", [np.ones((400, 1)), np.eye(20)[np.arange(400) % 20]])
def test_tiny_columns_are_not_lost_in_rows_that_have_unit_length_by_chance(large):
    tiny = 1e-4 * np.random.default_rng(0).normal(size=(400, 20))
    X, y = np.hstack([large, tiny]), tiny[:, 0] > 0
    assert fl.LogisticRegression().fit(X, y).score(X, y) > 0.95


def test_weights_that_sum_to_one():
    X, y = real_data.encoded_table("credit_data")
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    given, scaled = (
        fl.LogisticRegression().fit(X, y, w) for w in (weights, weights / weights.sum())
    )
    assert scaled.score(X, y) == pytest.approx(given.score(X, y), abs=0.002)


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
    model = fl.LinearRegression(solver=fl.SGD(), random_state=0)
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
