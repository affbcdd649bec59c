"""Wide sparse rows with mostly empty columns, against the same rows without them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastlin as fl
from models.samples import labels, numbers, outputs

WIDTH = 40_000
rng = np.random.default_rng(0)
USED = np.sort(rng.choice(WIDTH, 12, replace=False))
DENSE = rng.normal(1, 1, (180, 12)) * (rng.random((180, 12)) < 0.5)
DENSE[60:, 0] = DENSE[:120, 1] = 0  # one column leaves a stream, and one joins it

SOLVERS = [
    fl.Adam(lr=0.05, epochs=3),
    fl.SGD(lr=0.05, momentum=0.9, epochs=3),
    fl.SGD(lr=0.05, epochs=3),
]


def scattered(dense, columns=USED):
    X = sparse.csr_array(dense)
    return sparse.csr_array((X.data, columns[X.indices], X.indptr), (len(dense), WIDTH))


def assert_same(wide, narrow, tolerance=1e-9):
    assert wide.n_features_in_ == WIDTH
    assert_allclose(wide.coef_[..., USED], narrow.coef_, atol=tolerance)
    assert not np.delete(wide.coef_, USED, axis=-1).any()
    assert_allclose(outputs(wide, scattered(DENSE)), outputs(narrow, DENSE), atol=10 * tolerance)


@pytest.mark.parametrize(
    "settings", [{}, {"standardize": False}, {"fit_intercept": False}], ids=str
)
@pytest.mark.parametrize("solver", [*SOLVERS, fl.LBFGS(tol=1e-9)], ids=repr)
def test_a_fit_and_a_warm_start(solver, settings, device):
    y, seen = labels(DENSE), []
    wide = fl.LogisticRegression(solver=solver, warm_start=True, random_state=0, **settings)
    narrow = clone(wide.set_params(device=device))
    for rows in (slice(0, 100), slice(70, None)):
        narrow.fit(DENSE[rows], y[rows], validation_data=(DENSE, y))
        wide.fit(
            scattered(DENSE[rows]),
            y[rows],
            validation_data=(scattered(DENSE), y),
            callback=lambda model: seen.append(model.score(scattered(DENSE), y)),
        )
        assert_same(wide, narrow, 1e-6)
        assert seen[-1] == pytest.approx(narrow.history_["val_score"][-1])
        assert wide.history_["val_loss"][-1] == pytest.approx(narrow.history_["val_loss"][-1])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("solver", [None, *SOLVERS], ids=repr)
def test_a_stream_that_is_saved_on_the_way(solver, standardize, tmp_path):
    y = labels(DENSE)
    wide = fl.SoftmaxRegression(solver=solver, standardize=standardize, l1=1e-3, random_state=0)
    narrow, resumed = clone(wide), clone(wide)
    for rows in np.split(np.arange(180), 3):
        narrow.partial_fit(DENSE[rows], y[rows], range(3))
        for model in (wide, resumed):
            model.partial_fit(scattered(DENSE[rows]), y[rows], range(3))
        resumed.save(tmp_path / "model")
        resumed = fl.load(tmp_path / "model")
        assert_same(resumed, narrow)
        wide = pickle.loads(pickle.dumps(wide))  # which is never read, and so stays narrow
    assert_array_equal(resumed.coef_, wide.coef_)


def test_a_stream_may_outgrow_its_empty_columns():
    y, crowded = numbers(DENSE), sparse.random_array((60, WIDTH), density=0.02, rng=0).tocsr()
    chunks = [scattered(DENSE[:60]), crowded, scattered(DENSE[120:])]
    stored, dense = (fl.LinearRegression(solver=fl.Adam(lr=1e-3), random_state=0) for _ in range(2))
    for X, targets in zip(chunks, np.split(y, 3), strict=True):
        stored.partial_fit(X, targets)
        dense.partial_fit(X.toarray(), targets)
    assert_allclose(stored.coef_, dense.coef_, rtol=1e-6, atol=1e-8)


def test_an_automatic_rate_is_that_of_the_dense_rows():
    X, model = scattered(DENSE), fl.LinearRegression(solver=fl.SGD(epochs=1), random_state=0)
    stored, dense = (clone(model).fit(rows, numbers(DENSE)) for rows in (X, X.toarray()))
    assert_allclose(stored.coef_, dense.coef_, atol=1e-12)


@pytest.mark.parametrize("solver", [None, SOLVERS[0]], ids=repr)
def test_a_sweep(solver):
    y, grid = labels(DENSE), {"l2": [0.01, 0.1]}
    model = fl.LogisticRegression(solver=solver, random_state=0)
    wide, narrow = (
        fl.sweep(model, X, y, grid, validation_data=(X, y)) for X in (scattered(DENSE), DENSE)
    )
    for pair in zip(wide.models_, narrow.models_, strict=True):
        assert_same(*pair, 1e-3)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "row 7, column {}"), (1e-150, "column {} ")]
)
def test_an_error_names_the_given_column(value, message):
    dense = DENSE.copy()
    dense[:, 5], dense[7, 5] = 0, value
    with pytest.raises(ValueError, match=message.format(USED[5])):
        fl.LogisticRegression().fit(scattered(dense), labels(DENSE))


@pytest.mark.parametrize("index", [-1, WIDTH])
def test_a_stray_validation_index_is_refused(index):
    broken, y = scattered(DENSE), labels(DENSE)
    broken.indices[3] = index
    with pytest.raises(ValueError, match="indices must be"):
        fl.LogisticRegression().fit(scattered(DENSE), y, validation_data=(broken, y))
