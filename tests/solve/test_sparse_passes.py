"""Passes over sparse rows against the same passes in dense float64 NumPy."""

from dataclasses import asdict

import numpy as np
import pytest
import scipy.sparse

from fastlin import _core
from native_problem import ORDINALS, dataset, network, sparse_rows
from numpy_network import NumpyNetwork

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("threads")]


class Problem:
    def __init__(self, seed, device):
        rng = self.rng = np.random.default_rng(seed)
        self.device, self.real = device, [np.float32, np.float64][seed % 2]
        self.rows, inputs = self.pick(1, 40, 300, 3000), self.pick(1, 7, 60, 500)
        outputs, hidden = self.pick(1, 1, 2, 8, 13, 70), self.pick([], [], [], [5], [45])
        loss = self.pick("sigmoid", "squared_error", "softmax" if outputs > 1 else "huber")
        bias = self.pick(True, True, False)
        self.oracle = NumpyNetwork([inputs, *hidden, outputs], loss, "tanh", bias)

        dense = sparse_rows(rng, self.rows, inputs, self.pick(0.02, 0.3), self.real).toarray()
        shift, scale, self.scaling = np.zeros(inputs), np.ones(inputs), {}
        if self.pick(True, True, False):
            shift = rng.normal(0, 0.2, inputs).astype(self.real)
            scale = rng.uniform(0.5, 1.5, inputs).astype(self.real)
            if self.pick(True, False):  # one column far from zero, and one with gaps
                dense[:, -1] += 1e4
                shift[-1], shift[0] = 1e4, 9 if inputs > 1 else 1e4
            self.scaling = {"shift": shift, "scale": scale}
        self.Z = (dense.astype(float) - shift) * scale
        self.X = scipy.sparse.csr_array(dense)
        if self.pick(True, False):  # wide, unsorted indices
            flipped = scipy.sparse.csr_array(dense[:, ::-1])
            self.X.data, self.X.indices = flipped.data, (inputs - 1 - flipped.indices).astype(int)

        self.labels = rng.integers(max(outputs, 2), size=self.rows)
        self.targets = np.eye(max(outputs, 2))[self.labels, -outputs:]
        self.weights = rng.uniform(0, 2, self.rows).astype(self.real)
        self.start = (rng.normal(size=self.oracle.size) / np.sqrt(inputs + 9)).astype(self.real)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def network(self):
        network = _core.Network(
            **asdict(self.oracle) | self.scaling,
            float64=self.real == np.float64,
            device=ORDINALS[self.device],
        )
        network.write(self.start)
        return network

    def data(self, **more):
        return dataset(self.X, self.device, labels=self.labels, weights=self.weights, **more)

    def batch(self, rows):
        return self.Z[rows], self.targets[rows], self.weights[rows].astype(float)

    def assert_close(self, actual, expected):
        tolerance = (1e-11 if self.real == np.float64 else 2e-5) * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(60))
def test_outputs_loss_and_gradient(seed, device):
    problem = Problem(seed, device)
    rows = problem.pick(None, problem.rng.permutation(problem.rows)[: problem.rows // 2 + 1])
    network, data = problem.network(), problem.data(subset=rows)
    start, batch = problem.start.astype(float), problem.batch(slice(None) if rows is None else rows)

    outputs, _ = network.predict(data, "outputs")
    problem.assert_close(outputs, problem.oracle.forward(start, batch[0])[-1])
    loss, expected = problem.oracle.evaluate(start, *batch)
    gradient = np.full(network.size, np.nan)
    problem.assert_close(network.evaluate(data, gradient, 0.5).sum(), loss)
    problem.assert_close(network.evaluate(data).sum(), loss)
    problem.assert_close(gradient, 0.5 * expected)


@pytest.mark.parametrize("seed", range(100, 160))
def test_steps(seed, device):
    problem = Problem(seed, device)
    size = max(problem.pick(1, 16, 100, 2500), problem.rows // 40)
    # At the largest two penalties a step leaves a half of the weights, or nothing.
    l2, momentum = problem.pick(0, 0.3, 256, 512), problem.pick(0, 0, 0, 0.5)
    tuning = {"lr": 1 / 512, "momentum": momentum, "l2": l2, "l1": problem.pick(0, 0, 0, 0.05)}
    network = problem.network()
    trainer = _core.Trainer(
        network, problem.data(), method="sgd", batch_size=size, tuning=[tuple(tuning.values())]
    )
    orders = [_core.shuffled_rows(problem.rows, seed=0, epoch=epoch) for epoch in range(2)]
    batches = [problem.batch(o[i : i + size]) for o in orders for i in range(0, len(o), size)]
    expected, losses = problem.oracle.descend(
        problem.start.astype(float), batches, method="sgd", nesterov=False, **tuning
    )
    problem.assert_close(trainer.run(2).ravel(), losses)
    problem.assert_close(network.read(), expected)


@pytest.mark.no_stand_in
def test_members_with_their_own_settings_step_as_on_dense_rows(device):
    rng = np.random.default_rng(0)
    X, labels = sparse_rows(rng, 200, 30), rng.integers(3, size=200)
    scaling = {"shift": X.mean(0), "scale": rng.uniform(1, 2, 30)}

    def train(X):
        model = network(X, [6], device, members=2, **scaling)
        _core.Trainer(
            model, dataset(X, device, labels=labels), method="sgd", batch_size=7,
            tuning=[(0.1, 0, 0.5, 0), (0.03, 0, 0, 0)], schedule="cosine", schedule_steps=100,
        ).run(3)  # fmt: skip
        return model.read()

    np.testing.assert_allclose(train(X), train(X.toarray()), rtol=0, atol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("widths", [[1], [9], [1, 2]])
def test_a_bad_value_shows_in_the_outputs(bad, widths, device):
    X = sparse_rows(np.random.default_rng(0), 50, 9)
    X.data[7] = bad
    model = network(X, widths, device)
    model.write(np.ones(model.size))
    assert not model.predict(dataset(X, device), "classes")[1]


@pytest.mark.parametrize(("indices", "repeats"), [([2, 0, 2, 0], False), ([2, 0, 1, 1], True)])
def test_only_a_column_twice_in_one_row_is_a_repeat(indices, repeats):
    X = scipy.sparse.csr_array((np.ones(4), indices, [0, 2, 4]), shape=(2, 3))
    assert _core.repeats_entries(dataset(X)) is repeats
