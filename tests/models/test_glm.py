"""Counts, amounts, quantiles and offsets, against scikit-learn and plain Newton iterations."""

import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import linear_model, metrics
from sklearn.model_selection import KFold, cross_val_score

import fastlin as fl
from devices import to_device, to_numpy
from models.samples import features, labels, numbers, quick, weights_of
from models.textbook import POWERS, amounts, newton

X = features(rows=300, columns=4)
OFFSET = np.random.default_rng(3).normal(0, 1, len(X))
WEIGHTS = np.random.default_rng(4).uniform(0, 2, len(X))
TIGHT = fl.LBFGS(tol=1e-8)
FAMILIES = pytest.mark.parametrize("loss", POWERS)


@FAMILIES
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "settings", [{}, {"standardize": False}, {"fit_intercept": False}], ids=str
)
def test_the_optimum_with_weights_and_offsets(loss, settings, store, device):
    y = amounts(loss, X, OFFSET)
    model = fl.LinearRegression(loss=loss, solver=TIGHT, device=device, **settings)
    model.fit(store(X), y, WEIGHTS, offset=OFFSET)
    A = np.c_[X, np.full(len(X), model.fit_intercept)][:, : 4 + model.fit_intercept]
    expected = newton(loss, A, y, WEIGHTS, OFFSET)
    assert_allclose(weights_of(model)[: len(expected)], expected, atol=1e-5)

    means = np.exp(A @ expected + OFFSET)
    assert_allclose(model.predict(store(X), offset=OFFSET), means, rtol=1e-4)
    assert_allclose(model.predict(X, offset=0), means / np.exp(OFFSET), rtol=1e-4)
    options = {"sample_weight": WEIGHTS, "power": POWERS[loss]}
    deviance = metrics.mean_tweedie_deviance(y, means, **options)
    assert model.history_["loss"][-1] == pytest.approx(deviance)
    explained = metrics.d2_tweedie_score(y, means, **options)
    assert model.score(X, y, WEIGHTS, offset=OFFSET) == pytest.approx(explained, abs=1e-5)


@FAMILIES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("standardize", [True, False])
def test_defaults_converge_on_raw_policies(loss, standardize, dtype):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(20_000, 4))
    offset = np.log(np.where(rng.random(len(Z)) < 0.05, 1e-9, rng.uniform(0.01, 1, len(Z))))
    y = amounts(loss, Z, offset - 3) * (1 if loss == "poisson" else 1e7)
    raw = (Z * [1e-3, 1, 1e5, 10] + [0, 2000, 1e6, 0]).astype(dtype)
    raw[0, 3] = 1e4  # a far row
    assert loss == "gamma" or np.mean(y == 0) > 0.8
    model = fl.LinearRegression(loss=loss, standardize=standardize).fit(raw, y, offset=offset)
    A = np.c_[(raw - raw.mean(0, float)) / raw.std(0, float), np.ones(len(Z))]
    expected = newton(loss, A, y, np.ones(len(y)), offset)
    assert_allclose(model.coef_ * raw.std(0, float), expected[:-1], atol=5e-3)
    assert np.isfinite(model.predict(raw * 1e3, offset=0)).all()


@FAMILIES
def test_a_start_that_would_overflow_finds_its_way_back(loss):
    y = amounts(loss, X)
    model = fl.LinearRegression(loss=loss, warm_start=True).fit(X, y).fit(X * 1e4, y)
    assert_allclose(model.coef_ * 1e4, fl.LinearRegression(loss=loss).fit(X, y).coef_, atol=1e-3)


@FAMILIES
def test_l1_meets_its_optimality_conditions(loss, device):
    y, l1 = amounts(loss, X, OFFSET), 0.3
    model = fl.LinearRegression(loss=loss, l1=l1, solver=TIGHT, standardize=False, device=device)
    means = model.fit(X, y, offset=OFFSET).predict(X, offset=OFFSET)
    slopes = 2 * (means - y) * means ** (1 - POWERS[loss]) @ X / len(X)
    moved = model.coef_ != 0
    assert 0 < moved.sum() < 4
    assert_allclose(slopes[moved], -l1 * np.sign(model.coef_[moved]), atol=1e-4)
    assert (abs(slopes[~moved]) <= l1).all()


@pytest.mark.parametrize("loss", [*POWERS, "quantile"])
@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        (fl.LinearRegression, fl.SGD()),
        (fl.LinearRegression, fl.Adam()),
        (fl.MLPRegressor, None),
        (fl.MLPRegressor, fl.SGD()),
        (fl.LinearRegression, "stream"),
    ],
    ids=str,
)
def test_untuned_descent_comes_close_to_the_optimum(kind, solver, loss):
    rng = np.random.default_rng(0)
    Z, offset = rng.normal(size=(6000, 4)), rng.normal(-3, 1, 6000)
    y = amounts("gamma" if loss == "quantile" else loss, Z, offset) * 1e6
    best = fl.LinearRegression(loss=loss, quantile=0.8).fit(Z, y, offset=offset)
    model = kind(loss=loss, quantile=0.8, random_state=0)
    if solver == "stream":
        for rows in np.split(np.arange(len(Z)), 30) * 3:
            model.partial_fit(Z[rows], y[rows], offset=offset[rows])
    else:
        model.set_params(solver=solver).fit(Z, y, offset=offset)
    assert model.score(Z, y, offset=offset) > best.score(Z, y, offset=offset) - 0.02


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_an_sgd_stream_withstands_rare_claims(loss):
    rng = np.random.default_rng(0)
    Z = np.c_[rng.normal(size=(4000, 3)), rng.lognormal(10, 1, 4000)]
    offset = rng.uniform(-9, 0, len(Z))
    y = rng.poisson(np.exp(0.7 * Z[:, 0] - 0.3 * Z[:, 1] + offset - 1))
    model = fl.LinearRegression(loss=loss, solver=fl.SGD(), random_state=0)
    for rows in np.split(np.arange(len(Z)), 40):
        model.partial_fit(Z[rows], y[rows], offset=offset[rows])
    best = fl.LinearRegression(loss=loss).fit(Z, y, offset=offset)
    assert model.score(Z, y, offset=offset) > best.score(Z, y, offset=offset) - 0.02


@pytest.mark.parametrize(("power", "loss"), [(1, "poisson"), (2, "gamma")])
def test_the_ends_of_the_tweedie_range(power, loss):
    y = amounts("gamma", X)
    tweedie = fl.LinearRegression(loss="tweedie", tweedie_power=power).fit(X, y)
    assert_array_equal(tweedie.coef_, fl.LinearRegression(loss=loss).fit(X, y).coef_)


@pytest.mark.no_stand_in
@pytest.mark.parametrize("quantile", [0.01, 0.3, 0.9])
def test_quantiles_reach_the_linear_programme(quantile, device):
    y = numbers(X) + np.random.default_rng(0).standard_cauchy(len(X))
    model = fl.LinearRegression(loss="quantile", quantile=quantile, device=device).fit(
        X, y, WEIGHTS
    )
    best = linear_model.QuantileRegressor(quantile=quantile, alpha=0).fit(X, y, WEIGHTS)
    options = {"sample_weight": WEIGHTS, "alpha": quantile}
    ours, least = (metrics.mean_pinball_loss(y, m.predict(X), **options) for m in (model, best))
    assert ours == pytest.approx(least, rel=1e-4)
    explained = metrics.d2_pinball_score(y, model.predict(X), **options)
    assert model.score(X, y, WEIGHTS) == pytest.approx(explained, abs=1e-4)


@pytest.mark.parametrize("kind", [fl.LinearRegression, fl.MLPRegressor])
@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
def test_a_quantile_covers_its_share_of_new_rows(kind, quantile):
    rng = np.random.default_rng(0)
    Z = rng.uniform(0, 1, (30_000, 3))
    y = 1e5 * (Z @ [1, 2, 3] + (1 + Z[:, 0]) * rng.exponential(size=len(Z)))
    model = kind(loss="quantile", quantile=quantile, random_state=0).fit(Z[:10_000], y[:10_000])
    assert np.mean(y[10_000:] <= model.predict(Z[10_000:])) == pytest.approx(quantile, abs=0.015)


@pytest.mark.parametrize("solver", [fl.Exact(), fl.SGD(lr=0.05, epochs=3)], ids=repr)
def test_an_offset_comes_off_a_plain_regressions_targets(solver, device):
    y, model = numbers(X, 2), quick(fl.LinearRegression, solver=solver, device=device)
    expected = model.fit(X, y - OFFSET[:, None]).predict(X) + OFFSET[:, None]
    model.fit(X, y, offset=OFFSET, validation_data=(X, y, None, OFFSET))
    found = model.predict(to_device(X, device), offset=OFFSET)
    assert_allclose(to_numpy(found), expected, atol=1e-10)
    assert model.history_["val_score"][-1] == pytest.approx(metrics.r2_score(y, expected))


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.SoftmaxRegression])
def test_an_offset_on_the_log_odds(kind, device):
    y = numbers(X, noise=3) + OFFSET > 0
    model = kind(l2=0, solver=TIGHT, device=device).fit(X, y, offset=OFFSET)
    A = np.c_[X, np.ones(len(X))]
    logits = A @ newton("logistic", A, y, np.ones(len(X)), OFFSET) + OFFSET
    assert_allclose(model.decision_function(X, offset=OFFSET), logits, atol=1e-5)
    assert_allclose(model.predict_proba(X, offset=OFFSET)[:, 1], expit(logits), atol=1e-5)
    assert_array_equal(model.predict(X, offset=OFFSET), logits > 0)
    assert model.score(X, y, offset=OFFSET) == np.mean((logits > 0) == y)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("classes", [3, 60])
@pytest.mark.parametrize("kind", [fl.SoftmaxRegression, fl.MLPClassifier])
def test_offsets_for_each_class_reach_every_kernel(kind, classes, store, device):
    y = np.arange(len(X)) % classes
    offset = np.random.default_rng(0).normal(size=(len(X), classes))
    model = quick(kind, solver=fl.SGD(lr=1e-12, batch_size=30, epochs=1), device=device)
    shares = model.fit(store(X), y, offset=offset).predict_proba(X, offset=offset)
    assert_allclose(shares, softmax(model.decision_function(X, offset=0) + offset, axis=1))
    assert model.history_["loss"][0] == pytest.approx(metrics.log_loss(y, shares))


def test_offsets_through_metadata_routing_a_sweep_and_a_file(tmp_path):
    y, folds = amounts("poisson", X, OFFSET), KFold(3)
    model = fl.LinearRegression(loss="poisson")
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, X, y, cv=folds, params={"offset": OFFSET})
    fit, test = next(folds.split(X))
    held = X[test], y[test], None, OFFSET[test]
    found = fl.sweep(model, X[fit], y[fit], {"l2": [0]}, offset=OFFSET[fit], validation_data=held)
    assert scores[0] == pytest.approx(found.best_score_)
    found.best_estimator_.save(tmp_path / "model")
    loaded = fl.load(tmp_path / "model")
    assert loaded.score(X[test], y[test], offset=OFFSET[test]) == found.best_score_
    with pytest.raises(ValueError, match="offset=0"):
        loaded.predict(X)


@pytest.mark.parametrize(
    ("settings", "y", "options", "message"),
    [
        ({"loss": "poisson"}, [1, 0, -2], {}, "y is -2 at row 2, but the poisson loss"),
        ({"loss": "tweedie"}, [1, -1.5, 2], {}, "-1.5 at row 1"),
        ({"loss": "gamma"}, [1, 0, 2], {}, "0 at row 1, but the gamma loss needs targets above 0"),
        ({"loss": "poisson"}, [0, 0, 0], {}, "0 in every row"),
        ({"loss": "tweedie", "tweedie_power": 0.5}, [1, 0, 2], {}, "tweedie_power must be"),
        ({"loss": "quantile", "quantile": 1}, [1, 0, 2], {}, "quantile must be"),
        ({"loss": "poisson", "solver": fl.Exact()}, [1, 0, 2], {}, "Exact needs"),
        ({}, [1, 0, 2], {"offset": [1, 2]}, r"offset must .* \(3,\), not \(2,\)"),
        ({}, [1, 0, 2], {"offset": [1, -np.inf, 2]}, "offset contains infinity at row 1"),
        ({}, [1, 0, 2], {"offset": 1, "validation_data": (X[:1], [1])}, "validation rows need"),
    ],
)
def test_bad_input_is_named(settings, y, options, message):
    with pytest.raises(ValueError, match=message):
        fl.LinearRegression(**settings).fit(X[:3], y, **options)


def test_one_offset_for_all_classes_is_refused():
    with pytest.raises(ValueError, match=r"every class.*\(300, 3\)"):
        fl.LogisticRegression().fit(X, labels(X), offset=OFFSET)


def test_a_stream_recovers_from_first_chunks_with_no_claims():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(4000, 2))
    y = 1e6 * rng.poisson(np.exp(0.7 * Z[:, 0] - 2)) * (np.arange(len(Z)) >= 100)
    model = fl.LinearRegression(loss="tweedie", random_state=0)
    for rows in np.split(np.arange(len(Z)), 40):
        model.partial_fit(Z[rows], y[rows])
    assert model.score(Z, y) > fl.LinearRegression(loss="tweedie").fit(Z, y).score(Z, y) - 0.02
