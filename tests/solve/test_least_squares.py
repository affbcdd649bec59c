"""The closed form against SciPy's SVD and scikit-learn's ridge."""

import signal
import threading
import time

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.linear_model import Ridge

import fastlin as fl
from fastlin._fitted.predictor import Scaling
from fastlin._solve import lapack
from native_problem import least_squares, sparse_rows

STORAGE = pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])


def solve(X, Y, device="cpu", *, alpha=0.0, weights=None, bias=True, targets=None):
    """Weights, intercepts and each target's weighted sum of squared errors."""
    parameters, losses = least_squares(
        X, Y, device, weights=weights, targets=targets, bias=bias, ridge=alpha
    )
    W, b = np.split(parameters.reshape(-1, Y.shape[1]), [X.shape[1]])
    return W, b.sum(0), losses


def least_norm(X, Y, cond=1e-10):
    return scipy.linalg.lstsq(X - X.mean(0), Y - Y.mean(0), cond=cond)[0]


@STORAGE
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("shape", [(1, 1), (50, 3), (3000, 5), (700, 150), (20, 60)])
@pytest.mark.parametrize(("alpha", "bias"), [(0, True), (0, False), (3, True), (3, False)])
@pytest.mark.no_stand_in
def test_weighted_ridge_with_many_targets(shape, alpha, bias, store, device):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, shape) * rng.uniform(0.1, 10, shape[1]) * (rng.random(shape) < 0.8)
    Y, weights = rng.normal(5, 1, (len(X), 3)), rng.choice([0, 0.5, 2], len(X))
    weights[0] = 1
    expected = Ridge(alpha or 1e-14, fit_intercept=bias, solver="svd")
    expected.fit(X[weights > 0], Y[weights > 0], weights[weights > 0])
    if not alpha:
        centred = [A - bias * np.average(A, 0, weights) for A in (X, Y)]
        scaled = [A * np.sqrt(weights)[:, None] for A in centred]
        expected.coef_ = scipy.linalg.lstsq(*scaled, cond=1e-10)[0].T
        expected.intercept_ = bias * np.average(Y - X @ expected.coef_.T, 0, weights)

    W, b, losses = solve(store(X), Y, device, alpha=alpha, weights=weights, bias=bias)
    np.testing.assert_allclose(W, expected.coef_.T, atol=1e-10)
    np.testing.assert_allclose(b, expected.intercept_, atol=1e-9)
    np.testing.assert_allclose(losses, weights @ (X @ W + b - Y) ** 2, atol=1e-8)


@STORAGE
@pytest.mark.parametrize("rows", [200, 5])
def test_dependent_columns_get_the_least_norm(rows, store, device):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, rows))
    X = np.column_stack(
        [a, a, 100 * b, a + b + 7, np.full(rows, 3), np.eye(3)[np.arange(rows) % 3]]
    )
    X[-1], Y = X[0], rng.normal(size=(rows, 2))
    np.testing.assert_allclose(solve(store(X), Y, device)[0], least_norm(X, Y), atol=1e-9)


def test_float32_rounding_is_not_taken_for_a_feature(device):
    rng = np.random.default_rng(0)
    a, b = rng.normal(5, 1, size=(2, 500))
    X, Y = np.column_stack([a, b, a + b]), rng.normal(size=(500, 1))
    np.testing.assert_allclose(
        solve(X.astype(np.float32), Y, device)[0], least_norm(X, Y), atol=1e-6
    )


@STORAGE
@pytest.mark.parametrize("condition", [1e3, 1e4, 1e6, 1e8, 1e11])
def test_ill_conditioning_costs_its_own_digits_not_twice_as_many(condition, store, device):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 12)))[0] for rows in (400, 12))
    X, truth = left * np.geomspace(1, 1 / condition, 12) @ right, rng.normal(size=(12, 1))
    np.testing.assert_allclose(solve(store(X), X @ truth, device)[0], truth, atol=1e-14 * condition)


@STORAGE
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_far_from_zero_and_of_any_unit(dtype, store, device):
    rng = np.random.default_rng(0)
    units = np.array([1, 1e-9, 1e9, 1])
    X = ((rng.normal(size=(300, 4)) + np.array([1e4, 0, 0, -1e3])) * units).astype(dtype)
    Y = rng.normal(size=(300, 1)).astype(dtype)
    expected = least_norm(X / units, Y.astype(float))
    np.testing.assert_allclose(solve(store(X), Y, device)[0] * units[:, None], expected, atol=1e-10)


@STORAGE
@pytest.mark.no_stand_in
@pytest.mark.parametrize("noise", [0, 1])
def test_no_matrix_is_as_large_as_the_targets_squared(noise, store, device):
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(6, 2)), rng.normal(size=(2, 200_000))
    Y = X @ truth + noise * rng.normal(size=(6, 200_000))
    W, b, losses = solve(store(X), Y, device)
    np.testing.assert_allclose(W, least_norm(X, Y), atol=1e-12)
    np.testing.assert_allclose(losses, np.square(X @ W + b - Y).sum(0), rtol=1e-6, atol=1e-20)


def test_a_problem_too_large_to_hold_is_an_error():
    X = scipy.sparse.eye_array(40_000, format="csr")
    with pytest.raises(ValueError, match="too many to solve in closed form"):
        solve(X, np.ones((40_000, 1)))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("shape", [(90, 45), (45, 90)])
def test_more_targets_than_are_solved_at_once(shape):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], 701))
    np.testing.assert_allclose(solve(X, Y, alpha=1)[0], Ridge(1).fit(X, Y).coef_.T, atol=1e-10)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("columns", "targets"), [(1, 1), (5, 1300), (40, 1), (40, 900)])
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.no_stand_in
def test_targets_in_panels(columns, targets, noise, order, device):
    rng = np.random.default_rng(0)
    X, weights = np.asarray(rng.normal(size=(731, columns)), order=order), rng.uniform(0, 2, 731)
    Y = X @ rng.normal(size=(columns, targets)) + noise * rng.normal(size=(731, targets))
    W, b, losses = solve(X, Y, device, weights=weights)
    np.testing.assert_allclose(
        W.T, Ridge(0).fit(X, Y, weights).coef_.reshape(targets, -1), 0, 1e-12
    )
    np.testing.assert_allclose(losses, weights @ (X @ W + b - Y) ** 2, rtol=1e-9, atol=1e-20)


@STORAGE
@pytest.mark.parametrize("rows", [4, 300])
def test_targets_are_scaled_as_they_are_read(rows, store, device):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(rows, 6)), rng.normal([1e9, -5], [1, 1e-3], (rows, 2))
    shift, scale = np.array([1e9, -5]), np.array([2, 1e3])
    W = solve(store(X), Y, device, targets=Scaling(shift, scale))[0]
    np.testing.assert_allclose(W, least_norm(X, (Y - shift) * scale), atol=1e-11)


@pytest.mark.parametrize("alpha", [0, 300])
@pytest.mark.parametrize(
    "kind", ["plain", "correlated", "close", "dependent", "far", "rare", "tiny", "noiseless"]
)
@pytest.mark.no_stand_in
def test_a_float32_gram_matrix_costs_no_digits(kind, alpha, device):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(7500, 220)), rng.choice([0, 0.5, 2], 7500)
    gaps = {"correlated": 0.1, "close": 1e-3, "dependent": 0}
    X[:, 0] = X[:, 1] + gaps.get(kind, 1) * X[:, 0]
    X[:, 2] += 1e5 * (kind == "far")
    X[20:, 3] *= kind != "rare"
    X[:, 4] *= 1e-25 if kind == "tiny" else 1
    X = X.astype(np.float32)
    Y = X[:, 5:] @ rng.normal(size=(215, 2)) + (kind != "noiseless") * rng.normal(size=(7500, 2))
    Y, exact = Y.astype(np.float32), X.astype(float)

    W, b, losses = solve(X, Y, device, alpha=alpha, weights=weights)
    A, B = (np.sqrt(weights)[:, None] * (M - np.average(M, 0, weights)) for M in (exact, Y))
    A, B = np.vstack([A, np.sqrt(alpha) * np.eye(220)]), np.vstack([B, np.zeros((220, 2))])
    norms = np.linalg.norm(A, axis=0)[:, None]
    expected = scipy.linalg.lstsq(A / norms.T, B, cond=1e-10)[0]
    np.testing.assert_allclose(W * norms, expected, atol=1e-8 * abs(expected).max())
    np.testing.assert_allclose(losses, weights @ (exact @ W + b - Y) ** 2, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "solver"),
    [((60, 400), None), ((900, 300), None), ((60, 400), fl.LBFGS(tol=1e-6)), ((80, 6000), None)],
)
def test_sparse_rows_get_the_least_norm_as_dense_ones_do(shape, solver):
    rng = np.random.default_rng(0)
    X = sparse_rows(rng, *shape, 30 / shape[1]).toarray() * rng.uniform(0.3, 3, shape[1])
    X[:, 0], y = 3 * X[:, 1], rng.normal(size=len(X))
    model = fl.LinearRegression(standardize=False, solver=solver)
    model.fit(scipy.sparse.csr_array(X), y)
    np.testing.assert_allclose(model.coef_, least_norm(X, y), atol=1e-4)


def test_ctrl_c_does_not_wait_for_lapack(monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def factorise(matrix):
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert threading.current_thread() is not threading.main_thread()
        released.wait(30)
        finished.set()

    monkeypatch.setattr(lapack, "_LARGE", 0)
    signal.siginterrupt(signal.SIGINT, False)  # as polars' handler has it
    with pytest.raises(KeyboardInterrupt):
        lapack._factorise(factorise, np.eye(2))
    signal.siginterrupt(signal.SIGINT, True)
    assert not finished.is_set()
    released.set()
