"""Shards on several ranks, played here by threads, against all the rows on one."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from fastlin import _core
from fastlin._inputs.statistics import column_statistics
from native_problem import dataset, least_squares, minimize, network


class ThreadRanks:
    def __init__(self, rank, barrier, posted):
        self.rank, self.size, self._barrier, self._posted = rank, len(posted), barrier, posted

    def gather(self, value):
        self._posted[self.rank] = copy.deepcopy(value)
        self._barrier.wait()
        values = copy.deepcopy(self._posted)
        self._barrier.wait()
        return values

    def first(self, value):
        return self.gather(value)[0]

    def sum(self, values):
        values[...] = sum(self.gather(values))
        return values


def on_ranks(work, shards):
    """Each rank's work(shard, ranks)."""
    barrier, posted = threading.Barrier(len(shards), timeout=120), [None] * len(shards)

    def run(rank):
        try:
            return work(shards[rank], ThreadRanks(rank, barrier, posted))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(shards)) as pool:
        return list(pool.map(run, range(len(shards))))


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("rows", "columns", "loss", "options"),
    [
        (5000, 12, "softmax", {"l2": 1e-3, "tol": 1e-6}),
        (600, 70, "squared_error", {"l2": 1e-3, "tol": 1e-6}),
        (300, 12, "sigmoid", {"l2": 1e-3, "l1": 0.01, "tol": 1e-6}),
        (300, 12, "absolute_error", {"l2": 0.1, "tol": 1e-6}),
        (300, 12, "squared_error", None),
        (9, 12, "squared_error", None),
    ],
)
def test_every_rank_ends_with_the_same_bits(rows, columns, loss, options, store):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (rows, columns))
    X[:, 1] = X[:, 0]
    values = np.eye(4)[(X[:, :4] + rng.normal(size=(rows, 4))).argmax(1)]
    weights = rng.uniform(0.5, 2, rows)

    def work(shard, ranks):
        data = dataset(store(X[shard]), values=values[shard], weights=weights[shard])
        model, statistics = network(X, [4], loss=loss), column_statistics(data, ranks=ranks)
        spread = _core.Objective(model, data, statistics.table, ranks=ranks).spectrum()
        if options:
            *found, _, converged = minimize(
                model, data, loss_scale=1 / rows, ranks=ranks, **options
            )
            assert converged
        else:
            found = least_squares(
                store(X[shard]), values[shard], weights=weights[shard], ranks=ranks
            )
        return statistics.table, np.array(spread), *map(np.asarray, found)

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
        rows = store(X[shard]) if ranks.rank == 1 else X[shard]
        return least_squares(rows, y[shard], ranks=ranks)[0].ravel()

    expected = np.linalg.lstsq(np.column_stack([X, np.ones(7000)]), y[:, 0].astype(float))[0]
    for parameters in on_ranks(work, [slice(0), slice(100), slice(100, None)]):
        np.testing.assert_allclose(parameters, expected, atol=1e-10)
