"""Softmax fits with many weights for their rows, against scikit-learn and the gradient."""

import _thread
import threading

import numpy as np
import pytest
import scipy.sparse
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

import fastlin as fl
from native_problem import dataset, minimize, network, using_threads

FEW = 25  # sweeps; L-BFGS takes more iterations than this on the texts


def texts(dtype=np.float64, rows=900, words=2500, classes=13):
    """Rows of unit length. Some occur twice with different labels, and one is empty."""
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    drawn = (rng.random((rows, 12)) ** 3 * (words - 100)).astype(int)
    drawn[:, :3] = 50 + 3 * labels[:, None] + rng.integers(8, size=(rows, 3))
    drawn[-10:] = drawn[:10]
    X = np.zeros((rows, words), dtype)
    X[np.arange(rows)[:, None], drawn] = 12**-0.5
    X[20] = 0
    return scipy.sparse.csr_array(X), labels


def embeddings(dtype=np.float64, rows=450, columns=130, classes=67):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    X = rng.normal(0.5, 1, (rows, columns)) + 0.5 * rng.normal(size=(classes, columns))[labels]
    return (X / columns**0.5).astype(dtype), labels


KINDS = pytest.mark.parametrize("kind", [texts, embeddings])


def fit(X, labels, l2, *, bias=True, targets=(), **options):
    model = network(X, [labels.max() + 1], loss="softmax", bias=bias)
    data = dataset(X, labels=labels, **dict(targets))
    return minimize(model, data, loss_scale=1, l2=l2, **options)


def outputs(X, parameters):
    layer = parameters.reshape(X.shape[1] + 1, -1)
    return X @ layer[:-1] + layer[-1]


def steepest_slope(X, labels, l2, parameters, weights=1.0, offsets=0.0):
    errors = softmax(outputs(X, parameters) + offsets, axis=1)
    errors[np.arange(len(labels)), labels] -= 1
    errors *= np.reshape(weights, (-1, 1))
    slopes = X.T @ errors + l2 * parameters.reshape(X.shape[1] + 1, -1)[:-1]
    return max(abs(slopes).max(), abs(errors.sum(0)).max())


@KINDS
@pytest.mark.parametrize("bias", [True, False])
def test_the_optimum_is_that_of_scikit_learn(kind, bias):
    X, labels = kind()
    weights = np.random.default_rng(1).choice([0, 1, 1, 1, 3.0], len(labels))
    expected = LogisticRegression(C=20, solver="newton-cg", tol=1e-11, fit_intercept=bias)
    expected.fit(X, labels, weights)
    optimum = np.vstack([expected.coef_.T, expected.intercept_][: 1 + bias]).ravel()
    for dtype, tol, error in (np.float32, 1e-4, 3e-3), (float, 1e-4, 3e-3), (float, 1e-7, 5e-6):
        found = fit(X.astype(dtype), labels, 0.05, bias=bias, targets={"weights": weights}, tol=tol)
        assert found.converged
        assert found.iterations < (FEW if tol == 1e-4 else 2 * FEW)
        np.testing.assert_allclose(found.parameters, optimum, atol=error)


@KINDS
@pytest.mark.parametrize("l2", [1e3, 1, 1e-3])
def test_offsets_a_subset_and_classes_that_are_rare_or_absent(kind, l2):
    (X, labels), rng = kind(), np.random.default_rng(1)
    offsets = rng.normal(size=(len(labels), labels.max() + 1))
    kept = rng.permutation(np.append(np.flatnonzero(labels > 1), 1))
    found = fit(X, labels, l2, targets={"offsets": offsets, "subset": kept}, tol=1e-6)
    X, labels, offsets = X[kept], labels[kept], offsets[kept]
    assert found.converged
    assert steepest_slope(X, labels, l2, found.parameters, offsets=offsets) < 1e-3
    logs = log_softmax(outputs(X, found.parameters) + offsets, axis=1)
    assert found.loss == pytest.approx(-logs[np.arange(len(labels)), labels].sum(), rel=1e-9)
    assert found.losses[-1] == found.loss


def test_a_sparse_column_far_from_zero():
    X, labels = texts()
    years = 2000 + np.random.default_rng(1).normal(size=(len(labels), 1)) / 4
    X = scipy.sparse.hstack([X, years], format="csr")
    found = fit(X, labels, 0.05)
    assert found.converged
    assert found.iterations < FEW
    centred = fit(scipy.sparse.hstack([X[:, :-1], years - 2000], format="csr"), labels, 0.05)
    expected = outputs(X, centred.parameters) - 2000 * centred.parameters[-26:-13]
    np.testing.assert_allclose(outputs(X, found.parameters), expected, atol=5e-3)


@KINDS
def test_a_warm_start_saves_sweeps(kind):
    X, labels = kind()
    cold = fit(X, labels, 0.05)
    for l2, most in (0.05, cold.iterations // 2), (0.06, cold.iterations - 1), (50, FEW):
        warm = fit(X, labels, 0.05, start=fit(X, labels, l2).parameters)
        assert warm.converged
        assert warm.iterations <= most
        np.testing.assert_allclose(warm.parameters, cold.parameters, atol=5e-3)


@pytest.mark.parametrize("l2", [1e-2, 1e-7])
def test_rows_that_no_weights_separate_are_left_to_lbfgs(l2):
    X, labels = embeddings()
    X[:, 4:] = 0
    found = fit(10 * X, labels, l2)
    assert found.converged
    assert steepest_slope(10 * X, labels, l2, found.parameters) < 0.02


@KINDS
def test_the_same_bits_from_run_to_run(kind):
    X, labels = kind(np.float32)
    with using_threads(2):
        first, second = (fit(X, labels, 0.05).parameters for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_a_callback_follows_and_stops_it():
    X, labels = texts()
    seen = []

    def callback(model):
        seen.append(model.predict_proba(X))
        return len(seen) == 3

    model = fl.LogisticRegression().fit(X, labels, callback=callback)
    assert model.n_iter_ == len(model.history_["loss"]) == 3
    np.testing.assert_allclose(model.predict_proba(X), seen[-1], atol=1e-12)
    assert abs(seen[-1] - seen[0]).max() > 0.01


def test_running_out_of_sweeps():
    found = fit(*texts(), 0.05, max_iter=2)
    assert found.iterations == 2
    assert not found.converged


def test_ctrl_c():
    X, labels = texts(rows=3000, words=1400, classes=400)
    model, data = network(X, [400], loss="softmax"), dataset(X, labels=labels)
    interrupt = threading.Timer(0.05, _thread.interrupt_main)

    def watch(loss, parameters):
        if interrupt.ident is None:
            interrupt.start()

    with pytest.raises(KeyboardInterrupt):
        minimize(model, data, l2=1e-7, tol=0, max_iter=100_000, watch=watch)
    interrupt.join()


@KINDS
def test_a_missing_value_is_named(kind):
    X, labels = kind()
    (X.data if scipy.sparse.issparse(X) else X.reshape(-1))[5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        fl.LogisticRegression().fit(X, labels)
