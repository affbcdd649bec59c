import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

import fastlin as fl
from models.samples import (
    CLASSIFIERS,
    MODELS,
    features,
    numbers,
    outputs,
    problem,
    quick,
    weights_of,
)


def feed(model, X, y, **options):
    return model.partial_fit(X, y, [0, 1, 2] if type(model) in CLASSIFIERS else None, **options)


@pytest.mark.parametrize(
    "solver",
    [fl.SGD(lr=0.05, momentum=0.9, epochs=3, schedule="cosine"), fl.Adam(lr=0.01, epochs=3)],
    ids=repr,
)
@pytest.mark.parametrize("kind", MODELS)
def test_each_call_is_an_epoch(kind, solver, device):
    X, y = problem(kind)
    whole, model = (quick(kind, solver=solver, l2=0.01, device=device) for _ in range(2))
    whole.fit(X, y)
    for _ in range(3):
        feed(model, X, y)
    assert_allclose(weights_of(model), weights_of(whole), atol=1e-10)
    assert_allclose(model.history_["step_loss"], whole.history_["step_loss"])
    assert model.n_iter_ == 3
    if solver.schedule:
        with pytest.raises(ValueError, match="schedule='cosine' ends"):
            feed(model, X, y)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_new_statistics_do_not_move_the_predictions(kind, fit_intercept, device):
    X, y = problem(kind)
    first = X.copy()
    first[:, 0], first[:, 1] = 0, 2
    model = feed(quick(kind, fit_intercept=fit_intercept, device=device), first, y)
    before = outputs(model, X)
    feed(model.set_params(solver__lr=1e-300), X * 30 + 100, y if kind in CLASSIFIERS else y * 9 - 4)
    assert_allclose(outputs(model, X), before, atol=1e-10)


def test_the_penalty_follows_the_weight_seen(device):
    X, y = problem(fl.SoftmaxRegression)
    automatic, explicit = (quick(fl.SoftmaxRegression, device=device) for _ in range(2))
    for calls in (1, 2, 3):
        feed(automatic, X, y, sample_weight=2)
        feed(explicit.set_params(l2=1 / (2 * len(X) * calls)), X, y, sample_weight=2)
    assert_array_equal(automatic.coef_, explicit.coef_)


@pytest.mark.parametrize("solver", [None, fl.SGD()], ids=repr)
@pytest.mark.parametrize("chunk", [1, 250])
@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.LinearRegression, fl.MLPRegressor])
def test_an_untuned_stream_learns(kind, chunk, solver):
    X, y = problem(kind, rows=5000)
    X = X * 100 + 1e4
    model = kind(solver=solver, random_state=0)
    for start in range(0, min(len(X), 600 * chunk), chunk):
        feed(model, X[start : start + chunk], y[start : start + chunk])
    best = (fl.LogisticRegression if kind in CLASSIFIERS else fl.LinearRegression)().fit(X, y)
    assert model.score(X, y) > best.score(X, y) - 0.03
    assert len(model.history_["loss"]) == model.n_iter_


def test_a_stream_goes_on_from_a_full_fit():
    X, y = problem(fl.LinearRegression, rows=5000)
    model = fl.LinearRegression(random_state=0).fit(X, y)
    before = model.score(X, y)
    assert before - 0.01 < model.partial_fit(X[:50], y[:50]).score(X, y) < before


def test_a_chunk_that_is_refused_or_weightless_changes_nothing(device):
    X, y = problem(fl.MLPClassifier)
    model = feed(quick(fl.MLPClassifier, solver=None, device=device), X, y)
    before = pickle.dumps(model)
    feed(model, X * 5, y, sample_weight=np.zeros(len(X)))
    with pytest.raises(ValueError, match="label 3 at row 2"):
        model.partial_fit(X[:3] * 5, [0, 1, 3])
    with pytest.raises(ValueError, match="not the same as before"):
        model.partial_fit(X, y, classes=[0, 1, 2, 3])
    assert pickle.dumps(model) == before


def test_what_the_first_call_needs():
    X, y = problem(fl.LogisticRegression)
    with pytest.raises(ValueError, match="classes must be passed"):
        fl.LogisticRegression().partial_fit(X, y)
    with pytest.raises(ValueError, match="balanced"):
        feed(fl.LogisticRegression(class_weight="balanced"), X, y)
    model = fl.LogisticRegression().partial_fit(X[:1], ["b"], classes={"c", "a", "b"})
    assert model.classes_.tolist() == ["a", "b", "c"]


def test_a_multilabel_stream_may_begin_with_rows_that_look_one_hot():
    X, _ = problem(fl.LogisticRegression)
    tags = X[:, :3] > X[:, :3].mean(axis=0)
    single = tags.sum(axis=1) == 1
    model = fl.LogisticRegression(random_state=0).partial_fit(X[single][:3], tags[single][:3])
    for _ in range(30):
        model.partial_fit(X, tags)
    assert (model.partial_fit(X[single], tags[single]).predict(X) == tags).mean() > 0.95


def test_a_stream_does_not_forget_an_outlier(housing):
    order = np.random.default_rng(0).permutation(len(housing[1]))
    X, y = (part[order] for part in housing)
    model = fl.LinearRegression(random_state=0)
    for rows in np.split(np.arange(16_000), 16):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X[16_000:], y[16_000:]) > 0.5  # the closed form reaches 0.57


@pytest.mark.parametrize("chunk", [1, 10, 100])
def test_a_stream_of_raw_housing_equals_the_batch_fit(chunk, housing):
    order = np.random.default_rng(chunk).permutation(len(housing[1]))[: 1000 * chunk]
    X, y = (part[order] for part in housing)
    model = fl.LinearRegression()
    for start in range(0, len(X), chunk):
        model.partial_fit(X[start : start + chunk], y[start : start + chunk])
    assert_allclose(model.predict(X), LinearRegression().fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [{}, {"l2": 0.3}, {"standardize": False, "l2": 0.3}, {"fit_intercept": False}],
    ids=str,
)
def test_streamed_least_squares_is_exact(settings, store, device, tmp_path):
    X = features()
    X[:, 1], X[:50, 2] = X[:, 0], 0
    y, weights = numbers(X, 2) + 3, np.arange(len(X)) % 4
    model = fl.LinearRegression(device=device, **settings)
    for rows in np.split(np.arange(len(X)), [2, 3, 40, 41]):
        model.partial_fit(store(X[rows]), y[rows], sample_weight=weights[rows]).save(tmp_path / "m")
        model = fl.load(tmp_path / "m")
    whole = fl.LinearRegression(**settings).fit(X, y, weights)
    assert_allclose(weights_of(model), weights_of(whole), atol=1e-4)


def test_chunks_from_several_threads_all_count():
    X, y = problem(fl.MLPClassifier, rows=2000)
    model = fl.MLPClassifier(random_state=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: feed(model, X, y), range(40)))
    assert model.n_iter_ == 40
