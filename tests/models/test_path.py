"""Paths against the optimality conditions, against separate fits and against scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, lasso_path

import fastlin as fl

MODELS = {
    "squared_error": fl.LinearRegression(),
    "two_targets": fl.LinearRegression(),
    "huber": fl.LinearRegression(loss="huber", huber_delta=0.5),
    "poisson": fl.LinearRegression(loss="poisson"),
    "sigmoid": fl.LogisticRegression(),
    "softmax": fl.LogisticRegression(),
}


def problem(kind, rows, columns, density=1.0):
    """Correlated columns, of which one is repeated and one is constant."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(rows, 1))
    X *= rng.random(X.shape) < density
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 3, rng.normal(50, 1, rows)
    z = (X - X.mean(0))[:, :20] @ rng.normal(size=(20, 3))
    z = z / z.std(0) + rng.normal(0, 0.5, z.shape)
    y = {
        "two_targets": z[:, :2],
        "poisson": rng.poisson(np.exp(z[:, 0] / 2)),
        "sigmoid": z[:, 0] > 0,
        "softmax": z.argmax(1),
    }.get(kind, z[:, 0])
    return X, y, rng.choice([0, 1, 3.0], rows)


def slopes(kind, outputs, y):
    """Of each row's loss along its outputs."""
    if kind == "softmax":
        return softmax(outputs, axis=1) - np.eye(3)[y]
    y = y.reshape(len(y), -1)
    if kind == "sigmoid":
        return expit(outputs) - y
    if kind == "huber":
        return np.clip(outputs - y, -0.5, 0.5)
    return 2 * ((np.exp(outputs) if kind == "poisson" else outputs) - y) / y.shape[1]


def assert_optimal(found, kind, X, y, weights, l1=0.0, l2=0.0, atol=1e-3):
    centred = X - np.average(X, 0, weights)
    for value, coef, intercept in zip(found.values_, found.coefs_, found.intercepts_, strict=True):
        l1, l2 = (value, l2) if found.penalty_ == "l1" else (l1, value)
        W = np.atleast_2d(coef).T
        pulls = slopes(kind, X @ W + intercept, y) * (weights / weights.sum())[:, None]
        smooth = centred.T @ pulls + l2 * W
        left = np.where(W == 0, np.maximum(abs(smooth) - l1, 0), smooth + l1 * np.sign(W))
        assert max(abs(left).max(), abs(pulls.sum(0)).max()) < atol, value


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("shape", "density", "dtype", "l2"),
    [
        ((200, 30), 1, np.float32, 0.0),
        ((40, 600), 1, np.float64, 0.0),
        ((60, 300), 1, np.float32, 0.05),
        ((150, 40), 0.2, np.float64, 0.0),
    ],
)
def test_every_point_of_an_l1_path_is_optimal(kind, shape, density, dtype, l2):
    X, y, weights = problem(kind, *shape, density)
    X = X.astype(dtype)
    given = scipy.sparse.csr_array(X) if density < 1 else X
    model = clone(MODELS[kind]).set_params(standardize=False, l2=l2)
    found = fl.path(model, given, y, weights)

    assert len(found.values_) == 100
    assert (np.diff(found.values_) < 0).all()
    assert not found.coefs_[0].any()
    assert found.coefs_[1].any()
    assert_optimal(found, kind, X.astype(float), y, weights, l2=l2)
    for at in (30, 99):
        alone = clone(found.model(at)).fit(given, y, weights)
        assert (alone.l1_, alone.l2_) == (found.values_[at], l2)
        outputs = [
            X[weights > 0] @ own.coef_.T + own.intercept_ for own in (alone, found.model(at))
        ]
        np.testing.assert_allclose(*outputs, atol=0.02)


@pytest.mark.parametrize("kind", MODELS)
def test_long_sparse_rows_take_coordinate_descent_to_the_optimum(kind):
    X, y, weights = problem(kind, 1200, 2000, 0.01)
    model = clone(MODELS[kind]).set_params(standardize=False)
    found = fl.path(model, scipy.sparse.csr_array(X), y, weights, values=[0.01, 2e-3, 1e-3])
    assert np.count_nonzero(found.coefs_[-1]) > 200
    assert_optimal(found, kind, X, y, weights, atol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("shape", "l1"), [((200, 30), 0), ((30, 200), 0), ((40, 300), 0.02)])
def test_every_point_of_an_l2_path_is_optimal(kind, shape, l1):
    X, y, weights = problem(kind, *shape)
    model = clone(MODELS[kind]).set_params(standardize=False, l1=l1)
    found = fl.path(model, X, y, weights, penalty="l2", values=np.geomspace(1e-3, 100, 11))
    assert found.values_[0] == 100
    assert_optimal(found, kind, X, y, weights, l1=l1, atol=2e-3)


def test_paths_equal_scikit_learns(device):
    X, y, _ = problem("squared_error", 80, 25)
    X, model = X[:, 1:], fl.LinearRegression(standardize=False, device=device)
    lasso = fl.path(model, X, y, values=np.geomspace(1, 1e-3, 10))
    expected = lasso_path(
        X - X.mean(0), y - y.mean(), alphas=lasso.values_ / 2, tol=1e-13, max_iter=10**6
    )
    np.testing.assert_allclose(lasso.coefs_, expected[1].T, atol=1e-7)

    ridge = fl.path(model, X, y, penalty="l2")
    assert abs(ridge.coefs_[0]).max() < 0.01 * abs(ridge.coefs_[-1]).max()
    for at in (0, 50, 99):
        expected = Ridge(ridge.values_[at] * len(X) / 2).fit(X, y)
        np.testing.assert_allclose(ridge.coefs_[at], expected.coef_, atol=1e-7)
        assert ridge.intercepts_[at] == pytest.approx(expected.intercept_, abs=1e-6)


def test_a_point_is_a_model_like_any_other(tmp_path):
    X, y, _ = problem("squared_error", 100, 20)
    offset, template = X[:, 5], fl.LinearRegression(loss="quantile", quantile=0.8)
    found = fl.path(template, X, y, values=[0, 0.02], offset=offset)
    assert not hasattr(template, "coef_")
    for at, l1 in enumerate([0.02, 0]):
        found.model(at).save(tmp_path / "point.safetensors")
        loaded = fl.load(tmp_path / "point.safetensors")
        assert loaded.l1 == loaded.l1_ == l1
        alone = clone(loaded).fit(X, y, offset=offset)
        assert loaded.score(X, y, offset=offset) == pytest.approx(
            alone.score(X, y, offset=offset), abs=2e-3
        )


def test_bad_arguments_are_named():
    X, y, _ = problem("sigmoid", 50, 20)
    model = fl.LogisticRegression()
    for values in ([], [-1], [np.nan], [[1]], ["1"], 3):
        with pytest.raises(ValueError, match="values must be"):
            fl.path(model, X, y, values=values)
    with pytest.raises(ValueError, match="penalty must be"):
        fl.path(model, X, y, penalty="l0")
    with pytest.raises(TypeError, match="linear"):
        fl.path(fl.MLPClassifier(), X, y)
    with pytest.raises(ValueError, match=r"fl\.sweep"):
        fl.path(fl.LogisticRegression(solver=fl.SGD()), X, y)
    with pytest.raises(ValueError, match="a number for l2"):
        fl.path(fl.LogisticRegression(l2="cv"), X, y)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fl.path(fl.LogisticRegression(solver=fl.LBFGS(max_iter=1)), X, y, values=[1e-3])
