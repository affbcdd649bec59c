"""Shards on several ranks, played here by threads, against all the rows on one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from fastlin._solve import Ranks, column_statistics, curvature, least_squares, minimize
from native_problem import dataset, network


def on_ranks(work, shards):
    """Each rank's work(shard, ranks)."""
    barrier, posted = threading.Barrier(len(shards), timeout=120), [None] * len(shards)

    def run(rank):
        def all_reduce(values):
            posted[rank] = values.copy()
            barrier.wait()
            values[:] = sum(posted)
            barrier.wait()

        try:
            return work(shards[rank], Ranks(rank, len(shards), all_reduce))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(shards)) as pool:
        return list(pool.map(run, range(len(shards))))


@pytest.mark.parametrize("size", [1, 64, 150])
def test_upper_triangles_add_up(size):
    parts = np.random.default_rng(0).normal(size=(2, 3, size, size))
    expected = np.triu(parts.sum(0))
    on_ranks(lambda part, ranks: ranks.sum_upper(part), parts)
    np.testing.assert_array_equal(np.triu(parts), [expected, expected])


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("rows", "loss", "solve", "options"),
    [
        (5000, "softmax", minimize, {"l2": 1e-3, "tol": 1e-6}),
        (300, "sigmoid", minimize, {"l2": 1e-3, "l1": 0.01, "tol": 1e-6}),
        (300, "absolute_error", minimize, {"l2": 0.1, "tol": 1e-6}),
        (300, "squared_error", least_squares, {}),
        (9, "squared_error", least_squares, {}),
    ],
)
def test_every_rank_ends_with_the_same_bits(rows, loss, solve, options, store):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (rows, 12))
    X[:, 1] = X[:, 0]
    values = np.eye(4)[(X[:, :4] + rng.normal(size=(rows, 4))).argmax(1)]
    weights = rng.uniform(0.5, 2, rows)

    def work(shard, ranks):
        data = dataset(store(X[shard]), values=values[shard], weights=weights[shard])
        model, statistics = network(X, [4], loss=loss), column_statistics(data, ranks=ranks)
        spread = curvature(model, data, ranks=ranks)
        solution = solve(model, data, statistics, loss_scale=1 / rows, ranks=ranks, **options)
        assert solution.converged
        return statistics.table, np.array(spread), solution.parameters, solution.loss_sums

    first, *others = on_ranks(work, [slice(0), slice(rows // 3), slice(rows // 3, None)])
    for other in others:
        assert [part.tobytes() for part in other] == [part.tobytes() for part in first]
    for part, expected in zip(first, work(slice(None), None), strict=True):
        np.testing.assert_allclose(part, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_ranks_agree_on_a_float32_gram_matrix(store):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((7000, 200), np.float32), rng.standard_normal((7000, 1), np.float32)

    def work(shard, ranks):
        data = dataset(store(X[shard]) if ranks.rank == 1 else X[shard], values=y[shard])
        model, statistics = (
            network(X, [1], loss="squared_error"),
            column_statistics(data, ranks=ranks),
        )
        return least_squares(model, data, statistics, loss_scale=1, ranks=ranks).parameters

    expected = np.linalg.lstsq(np.column_stack([X, np.ones(7000)]), y[:, 0].astype(float))[0]
    for parameters in on_ranks(work, [slice(0), slice(100), slice(100, None)]):
        np.testing.assert_allclose(parameters, expected, atol=1e-10)
