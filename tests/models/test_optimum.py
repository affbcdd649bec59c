"""The penalties and weights mean what the documentation says: checked against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import fastlin as fl
from models.samples import features, labels, numbers, outputs, weights_of

X = features(rows=200, columns=6)
WEIGHTS = np.random.default_rng(2).uniform(0, 3, len(X))
TIGHT = fl.LBFGS(tol=1e-8)


def reference_logistic(**settings):
    return linear_model.LogisticRegression(tol=1e-12, solver="newton-cg", **settings)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_default_l2_is_a_c_of_one(classes, class_weight, device):
    y = labels(X, classes)
    model = fl.LogisticRegression(
        solver=TIGHT, standardize=False, class_weight=class_weight, device=device
    ).fit(X, y, WEIGHTS)
    expected = reference_logistic(class_weight=class_weight).fit(X, y, WEIGHTS)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    assert model.intercept_.shape == expected.intercept_.shape


def test_multilabel_is_one_logistic_regression_for_each_column(device):
    Y = numbers(X, 3, noise=2) > 0
    model = fl.LogisticRegression(
        solver=TIGHT, l2=1 / (0.1 * len(X)), standardize=False, device=device
    )
    model.fit(X, Y)
    for column, coef in zip(Y.T, model.coef_, strict=True):
        assert_allclose(coef, reference_logistic(C=0.1).fit(X, column).coef_[0], atol=1e-5)


@pytest.mark.parametrize("solver", [fl.Exact(), TIGHT], ids=repr)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("targets", [None, 1, 3])
def test_ridge(targets, fit_intercept, solver, device):
    y, alpha = numbers(X, targets) + 5, 7.0
    l2 = 2 * alpha / (WEIGHTS.sum() * (targets or 1))
    model = fl.LinearRegression(
        solver=solver, l2=l2, standardize=False, fit_intercept=fit_intercept, device=device
    ).fit(X, y, WEIGHTS)
    expected = linear_model.Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, WEIGHTS)
    assert_allclose(model.coef_.ravel(), expected.coef_.ravel(), atol=1e-6)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)
    shapes = linear_model.LinearRegression().fit(X, y)
    assert model.coef_.shape == shapes.coef_.shape
    assert model.intercept_.shape == shapes.intercept_.shape
    assert model.predict(X).shape == y.shape


@pytest.mark.parametrize(
    "solver", [TIGHT, fl.SGD(lr=0.05, batch_size=1000, epochs=400, momentum=0.5)], ids=repr
)
def test_lasso_has_exact_zeros(solver, device):
    y = numbers(X)
    model = fl.LinearRegression(solver=solver, l1=2.5, standardize=False, device=device).fit(X, y)
    expected = linear_model.Lasso(1.25, tol=1e-12).fit(X, y)
    assert 0 < np.count_nonzero(expected.coef_) < X.shape[1]
    assert_array_equal(model.coef_ == 0, expected.coef_ == 0)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)


@pytest.mark.no_stand_in
def test_the_default_solver_finds_the_least_absolute_error(device):
    y = numbers(X)
    y[:10] += 1000
    model = fl.LinearRegression(loss="absolute_error", device=device).fit(X, y)
    expected = linear_model.QuantileRegressor(alpha=0).fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=0.05)


@pytest.mark.parametrize(
    ("kind", "settings", "least"),
    [
        (fl.LinearRegression, {"loss": "huber"}, 0.998),
        (fl.LinearRegression, {"loss": "absolute_error"}, 0.999),
        (fl.LinearRegression, {"loss": "absolute_error", "solver": fl.SGD()}, 0.999),
        (fl.LinearRegression, {"loss": "huber", "solver": fl.Adam()}, 0.998),
        (fl.MLPRegressor, {"loss": "huber"}, 0.99),
        (fl.MLPRegressor, {"loss": "absolute_error"}, 0.998),
    ],
    ids=str,
)
@pytest.mark.parametrize("outlier", [9999, -1e12])
def test_outliers_do_not_inflate_a_robust_losss_scale(kind, settings, least, outlier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = X @ [1, 2, 3] + rng.normal(0, 0.1, len(X))
    spoiled = np.where(np.arange(len(X)) % 50, y, outlier)
    assert kind(random_state=0, **settings).fit(X, spoiled).score(X, y) > least


def test_a_robust_stream_of_single_rows_and_mostly_equal_targets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1)) * (rng.random((1500, 1)) < 0.4)
    spoiled = np.where(np.arange(len(X)) % 50, 1e3 * X[:, 0], 1e9)
    model = fl.LinearRegression(loss="huber", random_state=0)
    assert model.fit(X, spoiled).score(X, 1e3 * X[:, 0]) > 0.99
    model = fl.LinearRegression(loss="absolute_error", random_state=0)
    for row in range(1, len(X)):
        model.partial_fit(X[row : row + 1], spoiled[row : row + 1])
    assert model.score(X, 1e3 * X[:, 0]) > 0.95


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.MLPClassifier])
def test_small_weights_do_not_strengthen_the_automatic_penalty(kind):
    y, solver = labels(X), fl.Adam(epochs=5)
    first, second = (
        outputs(kind(solver=solver, random_state=0).fit(X, y, WEIGHTS / total), X)
        for total in (WEIGHTS.sum(), 1e9)
    )
    assert_allclose(first, second, atol=1e-8)
    effective_rows = WEIGHTS.sum() ** 2 / np.square(WEIGHTS).sum()
    if kind is fl.LogisticRegression:
        explicit = kind(solver=solver, l2=1 / effective_rows, random_state=0).fit(X, y, WEIGHTS)
        assert_allclose(first, outputs(explicit, X), atol=1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_targets_far_from_zero_are_predicted_in_float64(dtype, standardize, fit_intercept, device):
    group = np.arange(60) % 4
    dummies, y = np.eye(4, dtype=dtype)[group], 1.7e9 + 10 * group
    model = fl.LinearRegression(standardize=standardize, fit_intercept=fit_intercept, device=device)
    assert_allclose(model.fit(dummies, y).predict(dummies), y, rtol=0, atol=1e-3)
    assert model.fit(dummies, y - 1.7e9).predict(dummies).dtype == np.float32


def test_huber_resists_outliers(device):
    y = numbers(X)
    spoiled = np.where(np.arange(len(X)) < 4, y + 100, y)
    huber, squared = (
        fl.LinearRegression(loss=loss, huber_delta=0.1, device=device).fit(X, spoiled).score(X, y)
        for loss in ("huber", "squared_error")
    )
    assert huber > fl.LinearRegression().fit(X, y).score(X, y) - 0.005 > squared + 0.1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("standardize", [True, False])
def test_features_far_from_zero(standardize, dtype, device):
    y, far = labels(X), (X + 1e4).astype(dtype)
    model = fl.LogisticRegression(standardize=standardize, device=device).fit(far, y)
    near = fl.LogisticRegression(standardize=standardize).fit(far.astype(np.float64) - 1e4, y)
    assert_allclose(model.predict_proba(far), near.predict_proba(X), atol=5e-3)


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.LinearRegression, fl.MLPClassifier])
def test_the_units_of_a_column_do_not_matter(kind, device):
    y, other_units = labels(X), X * [1e-6, 1, 1e6, 3, 1, 1] + [0, 1e6, 0, -50, 0, 0]
    settings = {"solver": fl.Adam(epochs=3)} if kind is fl.MLPClassifier else {}
    first, second = (
        outputs(kind(random_state=0, device=device, **settings).fit(data, y), data)
        for data in (X, other_units)
    )
    assert_allclose(first, second, atol=1e-6)


def test_constant_and_equal_columns(device):
    y, padded = numbers(X), np.column_stack([X, np.full(len(X), 0.1), X[:, 0]])
    model = fl.LinearRegression(device=device).fit(padded, y)
    assert model.coef_[-2] == 0
    assert model.coef_[-1] == pytest.approx(model.coef_[0])
    assert_allclose(model.predict(padded), linear_model.LinearRegression().fit(X, y).predict(X))
    classifier = fl.LogisticRegression(device=device).fit(padded, y > 0)
    assert classifier.coef_[0, -2] == 0
    assert classifier.score(padded, y > 0) > 0.9


def test_a_column_of_ones_stands_in_for_the_intercept(device):
    y, ones = numbers(X) + 5, np.column_stack([X, np.ones(len(X))])
    model = fl.LinearRegression(fit_intercept=False, device=device).fit(ones, y)
    assert_allclose(model.coef_, weights_of(linear_model.LinearRegression().fit(X, y)))
    assert model.intercept_ == 0


def test_more_columns_than_rows(device):
    wide = features(rows=10, columns=40)
    y = numbers(wide)
    assert_allclose(fl.LinearRegression(device=device).fit(wide, y).predict(wide), y, atol=1e-8)
    assert fl.LogisticRegression(device=device).fit(wide, y > 0).score(wide, y > 0) == 1


def test_a_target_far_from_zero_keeps_its_digits_beside_float32_rows(device):
    model = fl.LinearRegression(standardize=False, device=device)
    expected = model.fit(X, numbers(X)).coef_
    assert_allclose(model.fit(X.astype(np.float32), numbers(X) + 1e9).coef_, expected, atol=1e-5)


def test_a_constant_target(device):
    model = fl.LinearRegression(device=device).fit(X, np.full(len(X), 0.1))
    assert_allclose(model.predict(X), 0.1)


def test_lbfgs_trains_an_mlp(device):
    rings = np.hypot(X[:, 0] - X[:, 0].mean(), X[:, 1] - X[:, 1].mean()) > 1.3
    model = fl.MLPClassifier(
        hidden_layer_sizes=8, activation="tanh", solver=fl.LBFGS(), random_state=0, device=device
    )
    assert model.fit(X[:, :2], rings).score(X[:, :2], rings) > 0.95


def test_running_out_of_iterations_warns(device):
    model = fl.LogisticRegression(solver=fl.LBFGS(max_iter=2), device=device)
    with pytest.warns(ConvergenceWarning, match="after 2 iterations") as caught:
        model.fit(X, labels(X))
    assert caught[0].filename == __file__
    assert model.n_iter_ == len(model.history_["loss"]) == 2


def test_long_columns_keep_their_accuracy():
    rows = 1 << 26
    X = np.random.default_rng(0).random((rows, 1), dtype=np.float32)
    solver = fl.SGD(lr=0.5, batch_size=rows, epochs=1, shuffle=False)
    y = (X[:, 0] > 0.25).view(np.uint8)
    model = fl.LogisticRegression(solver=solver).fit(X, y)
    assert model.history_["loss"][0] == pytest.approx(np.log(2), rel=1e-6)
    at_the_mean = model.decision_function([[X.mean(dtype=np.float64)]])
    assert at_the_mean == pytest.approx(0.5 * (y.mean() - 0.5), rel=1e-5)


@pytest.mark.parametrize("solver", [fl.SGD(), fl.Adam()], ids=repr)
def test_an_automatic_rate_converges_on_uncentred_columns(solver):
    y = numbers(X)
    model = fl.LinearRegression(solver=solver, standardize=False, random_state=0).fit(X + 1e4, y)
    assert_allclose(model.coef_, fl.LinearRegression().fit(X, y).coef_, atol=0.01)


@pytest.mark.parametrize(("lr", "standardize"), [("auto", False), (1e-6, True)])
def test_automatic_epochs_that_do_not_suffice_warn(lr, standardize):
    model = fl.LinearRegression(solver=fl.SGD(lr=lr), standardize=standardize)
    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        model.fit(X * [1e4, 1, 1, 1, 1, 1], numbers(X))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("rows", [200, 60_000])
@pytest.mark.parametrize("solver", [fl.SGD(), fl.Adam()], ids=repr)
def test_untuned_descent_warns_where_correlated_columns_hold_it_back(solver, rows):
    common, signal = np.random.default_rng(0).normal(size=(2, rows))
    model = fl.LinearRegression(solver=solver, random_state=0)
    with pytest.warns(ConvergenceWarning, match="more epochs"):
        model.fit(np.c_[common, common + 0.002 * signal], signal)
    model.fit(np.c_[common, common + signal], signal)


def test_more_epochs_than_memory_can_record():
    model = fl.LinearRegression(solver=fl.SGD(epochs=2**31 - 1, batch_size=1))
    with pytest.raises(ValueError, match="steps are too many"):
        model.fit(X, numbers(X))
    assert model.fit(X, numbers(X), callback=lambda model: True).n_iter_ == 1


def test_empty_columns_do_not_let_a_huge_one_drown_the_rest():
    X = np.random.default_rng(0).normal(size=(100, 3))
    padded = np.pad(X * [1e14, 1, 1], [(0, 0), (0, 400)])
    model = fl.LinearRegression(standardize=False).fit(padded, X.sum(axis=1))
    assert_allclose(model.coef_[:3], [1e-14, 1, 1])


def test_denormal_targets_keep_their_values():
    model = fl.LinearRegression().fit(X, (X[:, 0] / X[:, 0].std() * 1e-39).astype(np.float32))
    assert model.coef_[0] * X[:, 0].std() / 1e-39 == pytest.approx(1, rel=1e-4)
