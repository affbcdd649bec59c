"""Column statistics and curvature against float64 NumPy."""

import numpy as np
import pytest
import scipy.sparse

from fastlin import _core
from fastlin._inputs.statistics import column_statistics
from native_problem import dataset, network, sparse_rows

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("threads")]


def spectrum(model, data):
    return _core.Objective(model, data, column_statistics(data).table).spectrum()


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "sparse": scipy.sparse.csr_array,
}


def assert_summarises(statistics, X, weights, tolerance):
    X, weights = X[weights > 0].astype(float), weights[weights > 0].astype(float)
    mean = np.average(X, axis=0, weights=weights)
    variance = np.average((X - mean) ** 2, axis=0, weights=weights)
    assert statistics.weight == pytest.approx(weights.sum(), rel=1e-12)
    assert (abs(statistics.mean - mean) <= tolerance * variance**0.5 + 1e-14 * abs(mean)).all()
    np.testing.assert_allclose(statistics.variance, variance, rtol=100 * tolerance, atol=1e-20)
    for row, extreme in enumerate([X.min(0), X.max(0)], 3):
        np.testing.assert_array_equal(statistics.table[row], extreme)
        np.testing.assert_allclose(statistics.table[row + 2], weights @ (extreme == X), rtol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(24))
def test_statistics_of_any_type_and_layout(seed, layout, device):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([1, 2, 130, 4500]), rng.choice([1, 3, 8, 31, 300])
    types = [np.float32, np.float64, np.uint8, np.float16, np.int32, np.int64]
    dtype = types[seed % (2 if layout == "sparse" else 6)]
    X = abs(rng.normal(size=(rows, columns))).clip(0.3, 2) * 9 * (rng.random((rows, columns)) < 0.7)
    X = (X + (dtype != np.uint8) * rng.choice([0, 1e4, -5], columns)).astype(dtype)
    weights, subset, given = np.ones(rows), np.arange(rows), {}
    if rng.random() < 0.5:
        weights = given["weights"] = rng.choice([0, 1e-3, 0.7, 40], rows).astype(np.float32)
        weights[0] = 1
    if rng.random() < 0.3:
        subset = given["subset"] = np.append(rng.permutation(rows)[: rows // 2], 0)

    statistics = column_statistics(dataset(LAYOUTS[layout](X), device, **given))
    exact = X.itemsize == 8 or dtype == np.int32
    assert_summarises(statistics, X[subset], weights[subset], 1e-11 if exact else 1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_float32_columns_may_have_any_unit(unit, device):
    X = (np.random.default_rng(0).normal(size=(500, 9)) * unit).astype(np.float32)
    variance = column_statistics(dataset(X, device)).variance
    np.testing.assert_allclose(variance, X.astype(float).var(0), rtol=1e-5)


@pytest.mark.no_stand_in
def test_many_rows_keep_their_accuracy(device):
    X = np.random.default_rng(0).random((1 << 12, 1), np.float32)
    repeated = np.tile(X, (1 << 12, 1))
    statistics = column_statistics(dataset(repeated, device))
    np.testing.assert_allclose(statistics.mean, X.astype(float).mean(), rtol=1e-7)
    np.testing.assert_allclose(statistics.variance, X.astype(float).var(), rtol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("row", "weight"), [(0, 1), (0, 0), (299, 1), (150, 0)])
def test_a_bad_value_makes_its_mean_nan(layout, bad, row, weight, device):
    X, weights = np.ones((300, 11), np.float32), np.ones(300)
    X[row, 9], weights[row] = bad, weight
    statistics = column_statistics(dataset(LAYOUTS[layout](X), device, weights=weights))
    assert not statistics.finite
    np.testing.assert_array_equal(np.isnan(statistics.mean), np.arange(11) == 9)


def test_merging_parts_gives_the_whole():
    X = np.random.default_rng(0).integers(5, size=(100, 4)) + 1e6
    first, empty, rest = (column_statistics(dataset(part)) for part in (X[:3], X[:0], X[3:]))
    assert_summarises(empty.merge(first).merge(empty).merge(rest), X, np.ones(100), 1e-9)


@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.no_stand_in
def test_curvature(rows, sparse, device):
    rng = np.random.default_rng(0)
    X = sparse_rows(rng, rows, 20, 0.5).toarray()
    X[:, :8] += X[:, :1]
    weights, shift, scale = rng.uniform(0, 6, rows), X.mean(0), 1 / X.std(0)
    Z = np.column_stack([(X - shift) * scale, np.ones(rows)])
    Z *= np.sqrt(weights / weights.mean())[:, None]

    data = dataset(scipy.sparse.csr_array(X) if sparse else X, device, weights=weights)
    top, longest = spectrum(network(X, [1], device, shift=shift, scale=scale), data)
    norms = np.square(Z).sum(1)
    assert top == pytest.approx(np.linalg.eigvalsh(Z.T @ Z / rows)[-1], rel=0.05)
    assert np.quantile(norms, 0.999) <= longest <= 1.05 * norms.max()


@pytest.mark.no_stand_in
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("columns", [1, 3, 21])
def test_tall_unweighted_rows(layout, dtype, columns, device):
    X = np.random.default_rng(columns).integers(0, 200, (20_011, columns)).astype(dtype)
    X[-1] = 255
    statistics = column_statistics(dataset(LAYOUTS[layout](X), device))
    assert_summarises(statistics, X, np.ones(len(X)), 1e-6)
