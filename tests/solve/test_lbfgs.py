"""L-BFGS against the optima of scikit-learn and SciPy, and against the optimality conditions."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import (
    ElasticNet,
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
    Ridge,
    lars_path,
)

import fastlin as fl
from native_problem import dataset, minimize, network, sparse_rows
from numpy_network import NumpyNetwork

STORAGE = pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
PRECISION = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def fit(X, targets, widths, loss, device="cpu", *, settings=(), **options):
    model = network(X, widths, device, loss=loss, **dict(settings))
    return minimize(model, dataset(X, device, **targets), **options)


def checking_losses(model, data, rtol=1e-7):
    """A watcher that holds each iteration's loss to that of its parameters."""

    def watch(loss, parameters):
        model.write(parameters)
        assert loss == pytest.approx(model.evaluate(data).sum(), rel=rtol)

    return watch


def converged(X, targets, outputs, *args, **options):
    """The weights and, in the last row, the intercepts."""
    solution = fit(X, targets, [outputs], *args, **options)
    assert solution.converged
    return solution.parameters.reshape(-1, outputs)


def steepest_slope(oracle, found, X, targets, weights, l2, l1):
    """The largest element of the objective's least subgradient."""
    _, gradient = oracle.evaluate(found.ravel(), X, targets, weights / weights.sum())
    W, slopes = found[:-1], gradient.reshape(found.shape)
    smooth = slopes[:-1] + l2 * W
    slopes[:-1] = np.where(W == 0, np.maximum(abs(smooth) - l1, 0), smooth + l1 * np.sign(W))
    return abs(slopes).max()


def correlated(rng, rows, columns):
    return rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(rows, 1))


def draw_labels(rng, X, classes):
    logits = (X - X.mean(0)) @ rng.normal(size=(X.shape[1], classes))
    return (2 * logits / logits.std() + rng.gumbel(size=logits.shape)).argmax(1)


@STORAGE
@PRECISION
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("rows", "bias"), [(60, True), (60, False), (9000, True)])
@pytest.mark.no_stand_in
def test_logistic_optimum_on_raw_columns(rows, bias, classes, dtype, store, device):
    rng = np.random.default_rng(0)
    Z = correlated(rng, rows, 6)
    labels, weights = draw_labels(rng, Z, classes), rng.choice([0, 1, 3.0], rows)
    X = (Z * [1, 1e-3, 1e3, 1, 30, 1] + [0, 0, 0, 1e4 if bias else 9, -50, 0]).astype(dtype)
    centre = bias * X.mean(0, dtype=float)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-12, fit_intercept=bias)
    expected.fit(X - centre, labels, weights)

    outputs, loss = (1, "sigmoid") if classes == 2 else (classes, "softmax")
    found = converged(
        store(X), {"labels": labels, "weights": weights}, outputs, loss, device,
        settings={"bias": bias}, l2=1 / weights.sum(),
    )  # fmt: skip
    spread = X.std(0, dtype=float)[:, None]
    np.testing.assert_allclose(found[:6] * spread, expected.coef_.T * spread, atol=5e-4)
    if bias:
        np.testing.assert_allclose(found[6] + centre @ found[:6], expected.intercept_, atol=5e-4)


@PRECISION
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("l1", [0, 2e-3])
@pytest.mark.parametrize("shape", [(3000, 90), (200, 3000)])
@pytest.mark.parametrize("loss", ["softmax", "sigmoid", "squared_error", "huber"])
@pytest.mark.no_stand_in
def test_the_optimality_conditions_hold(loss, shape, l1, dtype, device):
    rng = np.random.default_rng(0)
    X = sparse_rows(rng, *shape, 15 / shape[1], dtype)
    targets, l2 = np.eye(3)[draw_labels(rng, X.toarray(), 3)], 1 / shape[0]
    settings = {"loss_parameter": 0.1}
    found = converged(X, {"values": targets}, 3, loss, device, settings=settings, l2=l2, l1=l1)

    oracle = NumpyNetwork([shape[1], 3], loss, **settings)
    assert steepest_slope(oracle, found, X, targets, np.ones(len(targets)), l2, l1) < 3e-5


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("l1", [10, 0.1, 2e-3])  # no weight, a few, and more than a set may hold
@pytest.mark.parametrize("loss", ["softmax", "sigmoid", "squared_error", "huber"])
def test_working_sets_end_at_the_optimum(loss, l1, dtype):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.integers(0, 4, (200, 520)), dtype, order="F" if dtype == np.uint8 else "C")
    X[:, 0] = 3
    targets, weights = np.eye(3)[draw_labels(rng, X, 3)], rng.choice([0, 1, 3.0], 200)
    subset = rng.permutation(200)[:180]
    given = {"values": targets, "weights": weights, "subset": subset}
    data, model = dataset(X, **given), network(X, [3], loss=loss, loss_parameter=0.5)
    watch = checking_losses(model, data, 1e-4)
    solution = minimize(model, data, l2=0.01, l1=l1, tol=1e-5, watch=watch)
    assert solution.converged
    oracle, found = (
        NumpyNetwork([520, 3], loss, loss_parameter=0.5),
        solution.parameters.reshape(-1, 3),
    )
    rows = X[subset].astype(float), targets[subset], weights[subset]
    assert steepest_slope(oracle, found, *rows, 0.01, l1) < 1e-4


def test_a_few_iterations_go_to_all_the_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 600))
    y = X @ rng.normal(size=600)
    solution = fit(X, {"values": y}, [1], "squared_error", l1=2e-3, max_iter=10)
    assert solution.loss < 0.02 * len(y) * y.var()


@pytest.mark.parametrize(("common", "offset"), [(30, 0), (0, 1000)])
@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_in_a_narrow_valley_reaches_its_end(seed, common, offset):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(30, 500)) + common * rng.normal(size=(30, 1))) / (1 + common)
    y = X[:, :10] @ rng.normal(size=10)
    X += offset
    best = lars_path(X, y, alpha_min=0.0015, method="lasso", max_iter=5000)[2][:, -1]
    solution = fit(X, {"values": y}, [1], "squared_error", settings={"bias": False}, l1=0.003)
    ours, least = (
        np.mean((X @ W - y) ** 2) + 0.003 * abs(W).sum() for W in (solution.parameters, best)
    )
    assert solution.converged
    assert ours < 1.01 * least


def test_a_lasso_on_features_with_a_common_factor_needs_few_iterations():
    rng = np.random.default_rng(0)
    X = correlated(rng, 300, 150)
    y = X @ rng.normal(size=150) + rng.normal(size=300)
    converged(X, {"values": y}, 1, "squared_error", l1=0.01, max_iter=20)


@STORAGE
@PRECISION
@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize("shape", [(300, 30), (40, 100), (60, 900)])
def test_elastic_net_has_scikit_learns_zeros(shape, l2, dtype, store, device):
    rng = np.random.default_rng(0)
    X = (correlated(rng, *shape) * rng.uniform(0.3, 3, shape[1]) + 20).astype(dtype)
    y = X[:, :5] @ rng.normal(size=5) + rng.normal(size=len(X))
    expected = ElasticNet((0.2 + l2) / 2, l1_ratio=0.2 / (0.2 + l2), tol=1e-12, max_iter=10**6)
    expected.fit(X.astype(float), y)
    W = converged(store(X), {"values": y}, 1, "squared_error", device, l1=0.2, l2=l2)[:-1, 0]
    np.testing.assert_array_equal(W == 0, expected.coef_ == 0)
    np.testing.assert_allclose(W, expected.coef_, atol=1e-3)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("l1", [0, 3e-3])
@pytest.mark.no_stand_in
def test_empty_and_lone_columns_are_solved_as_dense_ones(l1, bias, device):
    rng = np.random.default_rng(0)
    X, kept = sparse_rows(rng, 150, 2500, 0.003), rng.permutation(150)[:120]
    targets = {"labels": rng.integers(3, size=150), "weights": rng.random(150), "subset": kept}
    scaling = {"shift": bias * rng.normal(0, 0.1, 2500), "scale": rng.uniform(0.5, 2, 2500)}
    start = rng.normal(0, 0.1, 3 * (2500 + bias))

    def solve(X):
        data, model = dataset(X, device, **targets), network(X, [3], device, bias=bias, **scaling)
        solution = minimize(
            model, data, start=start, loss_scale=1 / 60, l2=0.02, l1=l1, tol=1e-6,
            watch=checking_losses(model, data),
        )  # fmt: skip
        assert solution.converged
        return solution.parameters

    np.testing.assert_allclose(solve(X), solve(X.toarray()), atol=1e-5)


@STORAGE
@PRECISION
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("largest", [1, 1e3])
def test_few_rows_of_many_columns(largest, bias, dtype, store, device):
    rng = np.random.default_rng(0)
    X = (correlated(rng, 30, 200) + 1).astype(dtype)
    X[:, 0] *= largest
    X[1] = X[0]
    labels, weights = np.arange(30) % 3, rng.choice([0, 1, 3.0], 30)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-12, fit_intercept=bias)
    expected.fit(X.astype(float), labels, weights)
    data = dataset(store(X), device, labels=labels, weights=weights)
    model = network(X, [3], device, bias=bias)

    def solve(start=None):
        watch = checking_losses(model, data, 1e-3)
        return minimize(model, data, start=start, loss_scale=1 / 40, l2=1 / 40, watch=watch)

    solution = solve()
    assert solution.converged
    assert solution.iterations < 60
    W, b = np.split(solution.parameters.reshape(-1, 3), [200])
    np.testing.assert_allclose(W, expected.coef_.T, atol=2e-4)
    np.testing.assert_allclose(softmax(X @ W + b.sum(0), 1), expected.predict_proba(X), atol=1e-3)
    assert solve(solution.parameters).iterations <= 3  # from where it ended


def test_a_huge_column_does_not_drown_the_others_of_few_rows(device):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 50)), rng.normal(size=10)
    X[:, 0] *= 1e9
    found = converged(X, {"values": y}, 1, "squared_error", device, l2=2 / 10)
    np.testing.assert_allclose(found[:-1, 0], Ridge(solver="svd").fit(X, y).coef_, atol=1e-4)


@pytest.mark.no_stand_in
def test_ridge_on_wide_sparse_rows(device):
    rng = np.random.default_rng(0)
    X, y = sparse_rows(rng, 300, 5000, 0.004), rng.normal(size=300)
    found = converged(X, {"values": y}, 1, "squared_error", device, l2=2 / 300)
    np.testing.assert_allclose(found[:-1, 0], Ridge().fit(X.toarray(), y).coef_, atol=1e-4)


@PRECISION
@pytest.mark.parametrize("unit", [1, 1e4])
@pytest.mark.parametrize("rows", [25, 1000])
@pytest.mark.no_stand_in
def test_absolute_error_reaches_the_linear_programme(rows, unit, dtype, device):
    rng = np.random.default_rng(0)
    X = (correlated(rng, rows, 5) + 100).astype(dtype)
    y = ((X - 100) @ rng.normal(size=5) + rng.standard_cauchy(rows)).astype(dtype)
    best = abs(QuantileRegressor(alpha=0).fit(X, y).predict(X.astype(float)) - y).mean()
    solution = fit(X, {"values": unit * y}, [1], "absolute_error", device)
    assert solution.converged
    reached = abs(X @ solution.parameters[:-1] + solution.parameters[-1] - unit * y).mean() / unit
    assert reached - best < 5e-5
    assert solution.loss / rows / unit == pytest.approx(reached, rel=1e-4)


@PRECISION
def test_absolute_error_ignores_outliers_from_an_exact_fit(dtype, device):
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(dtype)
    y = X @ [1, 2, 3] + 4
    y[:20] += 1000
    found = converged(X, {"values": y}, 1, "absolute_error", device)
    np.testing.assert_allclose(found.ravel(), [1, 2, 3, 4], atol=1e-4)


@PRECISION
@pytest.mark.parametrize("shape", [(12, 10), (40, 36), (60, 59), (30, 40)])
@pytest.mark.parametrize(("loss", "quantile"), [("absolute_error", 0.5), ("quantile", 0.9)])
def test_a_kinked_loss_on_about_as_many_rows_as_columns(shape, loss, quantile, dtype):
    rng = np.random.default_rng(shape[0])
    X, y = rng.normal(size=shape).astype(dtype), rng.normal(size=shape[0]).astype(dtype)
    weights, l1 = rng.lognormal(size=len(X)), 0.02 * (shape[1] > shape[0])
    best = QuantileRegressor(quantile=quantile, alpha=l1).fit(X, y, weights * len(X) / sum(weights))

    def objective(W, b):
        errors = y - X.astype(float) @ W - b
        pinball = np.maximum(quantile * errors, (quantile - 1) * errors)
        return np.average(pinball, weights=weights) + l1 * abs(W).sum()

    found = converged(
        X, {"values": y, "weights": weights}, 1, loss, settings={"loss_parameter": quantile},
        l1=l1 * (2 if loss == "absolute_error" else 1), max_iter=3000,
    )[:, 0]  # fmt: skip
    assert objective(found[:-1], found[-1]) < 1.001 * objective(best.coef_, best.intercept_) + 1e-5


@PRECISION
@pytest.mark.parametrize("outlier", [1e4, 1e9])
@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_the_size_of_outliers_changes_nothing(loss, outlier, dtype):
    rng = np.random.default_rng(0)
    X = correlated(rng, 1000, 8).astype(dtype)
    y = X @ rng.normal(size=8) / 5 + rng.normal(0, 0.1, 1000)

    def weights(outlier, **options):
        y[::50] = outlier
        return converged(X, {"values": y}, 1, loss, settings={"loss_parameter": 0.1}, **options)

    np.testing.assert_allclose(weights(outlier), weights(50, tol=1e-6), atol=1e-3)


@PRECISION
@pytest.mark.parametrize("factor", [10, 1e4, -1e8])
@pytest.mark.parametrize("l1", [0, 0.01])
def test_a_warm_start_on_other_data_reaches_the_cold_optimum(factor, l1, dtype):
    X, y = load_iris(return_X_y=True)
    moved = (X * [1, factor, 1, 1]).astype(dtype)
    warm = fl.LogisticRegression(l1=l1, warm_start=True).fit(X.astype(dtype), y).fit(moved, y)
    cold = fl.LogisticRegression(l1=l1).fit(moved, y)
    np.testing.assert_allclose(warm.predict_proba(moved), cold.predict_proba(moved), atol=1e-3)


@PRECISION
@pytest.mark.parametrize("mean", [1e-4, 1, 1e6])
def test_a_log_link_survives_steps_that_overflow(mean, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (2000, 4)).astype(dtype)
    y = (mean * rng.poisson(np.exp(np.tanh(X) @ [1, -1, 0.5, 0]))).astype(dtype)
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    expected.fit(X.astype(float), y.astype(float) / mean)
    found = converged(X, {"values": y}, 1, "poisson")[:, 0]
    np.testing.assert_allclose(found[:-1], expected.coef_, atol=1e-4)
    assert found[-1] == pytest.approx(expected.intercept_ + np.log(mean), abs=1e-4)


@PRECISION
def test_huber_far_from_its_targets(dtype, device):
    rng = np.random.default_rng(0)
    X = correlated(rng, 500, 4).astype(dtype)
    y = (X @ [30, -20, 5, 0] + 500 + rng.standard_cauchy(500)).astype(dtype)
    expected = scipy.optimize.least_squares(
        lambda p: X @ p[:4] + p[4] - y, [30, -20, 5, 0, 500], loss="huber", ftol=1e-15, xtol=1e-15
    )
    found = converged(X, {"values": y}, 1, "huber", device)
    np.testing.assert_allclose(found.ravel(), expected.x, atol=1e-3)


@PRECISION
@pytest.mark.parametrize("tol", [1e-4, 0])
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.no_stand_in
def test_separable_classes_and_useless_columns_without_a_penalty(outputs, tol, dtype, device):
    x = np.linspace(-1, 1, 20)
    X, labels = np.column_stack([x, x, np.full(20, 5)]).astype(dtype), (x > 0).astype(int)
    loss = "sigmoid" if outputs == 1 else "softmax"
    found = converged(X, {"labels": labels}, outputs, loss, device, tol=tol)
    np.testing.assert_array_equal((X @ found[:-1] + found[-1])[:, -1] > 0, labels)
    assert not found[2].any()


@pytest.mark.no_stand_in
def test_the_few_rows_that_separate_digits_do_not_starve_the_sample(device):
    X, labels = load_digits(return_X_y=True)
    solution = fit(X.astype(np.float32), {"labels": labels}, [10], "softmax", device)
    assert solution.converged
    assert solution.iterations < 150


@PRECISION
def test_units_change_no_probability(dtype, device):
    rng = np.random.default_rng(0)
    X = correlated(rng, 400, 8).round(2)
    labels = draw_labels(rng, X, 3)

    def probabilities(X):
        found = converged(X.astype(dtype), {"labels": labels}, 3, "softmax", device)
        return softmax(X @ found[:-1] + found[-1], axis=1)

    moved = (X + rng.choice([0, 50], 8)) * np.geomspace(1e-15, 1e15, 8)
    np.testing.assert_allclose(probabilities(moved), probabilities(X), atol=1e-4)


def test_the_hook_sees_each_iteration_and_may_stop_and_a_warm_start_resumes(device):
    rng = np.random.default_rng(0)
    X = correlated(rng, 300, 5) + 3
    targets = {"labels": draw_labels(rng, X, 3)}
    data, model, seen = dataset(X, device, **targets), network(X, [3], device), []

    def watch(loss, parameters):
        checking_losses(model, data)(loss, parameters)
        seen.append(loss)
        return len(seen) == 2

    stopped = minimize(model, data, l2=0.01, watch=watch)
    np.testing.assert_array_equal(stopped.losses, seen)
    assert (stopped.iterations, stopped.converged) == (2, False)
    assert not fit(X, targets, [3], "softmax", device, l2=0.01, max_iter=2).converged

    whole = fit(X, targets, [3], "softmax", device, l2=0.01)
    for start in (whole.parameters + 5, rng.normal(0, 30, 18)):
        resumed = fit(X, targets, [3], "softmax", device, l2=0.01, start=start)
        np.testing.assert_allclose(resumed.parameters, whole.parameters, atol=1e-3)
    assert fit(X, targets, [3], "softmax", device, l2=0.01, start=whole.parameters).iterations <= 1


@pytest.mark.parametrize("l1", [0, 1e-3])
@pytest.mark.no_stand_in
def test_a_hidden_layer_learns_xor_from_raw_columns(l1, device):
    rng = np.random.default_rng(0)
    Z = rng.uniform(-1, 1, (300, 2))
    X, labels = Z * 3 + 2, (Z.prod(1) > 0).astype(int)
    oracle = NumpyNetwork([2, 12, 1], "sigmoid", "tanh")
    solution = fit(
        X, {"labels": labels}, [12, 1], "sigmoid", device, settings={"activation": "tanh"},
        start=rng.uniform(-0.5, 0.5, oracle.size), l2=1e-4, l1=l1,
    )  # fmt: skip
    assert solution.converged
    assert np.mean((oracle.forward(solution.parameters, X)[-1][:, 0] > 0) == labels) > 0.96
    assert (solution.parameters == 0).any() == bool(l1)


def test_targets_that_are_not_finite_are_reported(device):
    solution = fit(np.eye(3), {"values": np.array([1, np.nan, 2])}, [1], "squared_error", device)
    assert not solution.converged
    assert np.isnan(solution.loss)


def test_mnist_converges_in_a_few_dozen_passes(mnist):
    (X, y), (X_test, y_test) = mnist
    data = dataset(X.reshape(len(X), -1), labels=y)
    model = network(X_test.reshape(len(X_test), -1), [10])
    solution = minimize(model, data, l2=255**2 / len(X))
    model.write(solution.parameters)
    assert solution.converged
    assert solution.iterations < 50
    predicted, _ = model.predict(X_test.reshape(len(X_test), -1), "classes")
    assert np.mean(predicted == y_test) >= 0.925
