"""The native passes against NumPy, over seeded draws of shape, type, layout and settings."""

from dataclasses import asdict

import numpy as np
import pytest

from fastlin import _core
from native_problem import ORDINALS, using_threads
from numpy_network import NumpyNetwork

pytestmark = pytest.mark.kernels

LOSSES = ["softmax", "sigmoid", "squared_error", "absolute_error", "huber"]
LAYOUTS = [
    np.ascontiguousarray,
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: X[::-1].copy()[::-1],
]


class Problem:
    def __init__(self, seed, *, device="cpu", float64=None, hidden=None, losses=LOSSES):
        self.ordinal = ORDINALS[device]
        rng = self.rng = np.random.default_rng(seed)

        def pick(*options):
            return options[rng.integers(len(options))]

        self.pick = pick
        self.rows = rows = pick(1, 5, 17, 64, 131, 700, 1500)
        inputs, outputs = pick(1, 3, 8, 33, 100, 257, 900), pick(1, 2, 3, 7, 10, 17, 45, 130)
        hidden = pick([], [], [19], [70, 9]) if hidden is None else hidden
        self.float64 = pick(False, True) if float64 is None else float64
        self.tolerance = 1e-11 if self.float64 else 3e-5
        # In float32 a value next to a kink may fall on its other side.
        smooth = not self.float64
        loss = pick(*[name for name in losses if not (smooth and name == "absolute_error")])
        activation = pick("tanh", "sigmoid") if smooth else pick("relu", "relu", "tanh")
        outputs = max(outputs, 2) if loss == "softmax" else outputs
        self.oracle = NumpyNetwork(
            [inputs, *hidden, outputs], loss, activation, pick(True, True, False), 0.7
        )

        real = np.float64 if self.float64 else np.float32
        stored = pick(real, real, real, np.uint8, np.float16, np.int32)
        centre = pick(0, 0, 100) if np.dtype(stored).kind == "f" else 4
        self.X = pick(*LAYOUTS)(
            (rng.normal(size=(rows, inputs)).clip(-3, 3) + centre).astype(stored)
        )
        self.Z, self.scaling = self.X.astype(float), {}
        if centre or pick(False, True):
            shift = (centre + rng.normal(size=inputs) / 4).astype(real)
            scale = rng.uniform(0.5, 1.5, inputs).astype(real)
            self.Z, self.scaling = (self.Z - shift) * scale, {"shift": shift, "scale": scale}

        if pick(False, True):
            labels = rng.integers(max(outputs, 2), size=rows, dtype=pick(np.int32, np.int64))
            self.targets = np.eye(max(outputs, 2))[labels, -outputs:]
            self.given = {"labels": labels}
        else:
            self.targets = rng.dirichlet(np.ones(outputs + 1), rows)[:, 1:].astype(real)
            self.given = {"values": self.targets}
        self.weights = np.ones(rows)
        if pick(False, True):
            self.weights = self.given["weights"] = rng.uniform(0, 2, rows).astype(real)
        self.parameters = (rng.normal(size=self.oracle.size) / np.sqrt(inputs + 9)).astype(real)

    def network(self, **changes):
        network = _core.Network(
            **asdict(self.oracle) | self.scaling | changes,
            float64=self.float64,
            device=self.ordinal,
        )
        network.write(np.resize(self.parameters, network.size))
        return network

    def data(self, **more):
        return _core.Dataset(
            self.X, float64=self.float64, device=self.ordinal, **self.given, **more
        )

    def batch(self, rows):
        return self.Z[rows], self.targets[rows].astype(float), self.weights[rows].astype(float)

    def assert_close(self, actual, expected):
        scale = max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=self.tolerance * scale)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.no_stand_in
def test_outputs_loss_and_gradient(seed, device):
    problem = Problem(seed, device=device)
    network, parameters = problem.network(), problem.parameters.astype(float)

    outputs, finite = network.predict(problem.X, "outputs")
    assert finite
    problem.assert_close(outputs, problem.oracle.forward(parameters, problem.Z)[-1])
    largest = outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
    np.testing.assert_array_equal(network.predict(problem.X, "classes")[0], largest)

    subset = problem.pick(None, problem.rng.permutation(problem.rows)[: problem.rows // 2 + 1])
    batch = problem.batch(slice(None) if subset is None else subset)
    loss, expected = problem.oracle.evaluate(parameters, *batch)
    gradient = np.full(network.size, np.nan)
    data = problem.data(subset=subset)
    problem.assert_close(network.evaluate(data, gradient, 0.5).sum(), loss)
    problem.assert_close(network.evaluate(data).sum(), loss)
    problem.assert_close(gradient, 0.5 * expected)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("seed", range(100, 180))
@pytest.mark.no_stand_in
def test_steps(seed, device):
    problem = Problem(seed, device=device)
    pick, rows = problem.pick, problem.rows
    batch_size = max(pick(1, 6, 50, 64, 300, 2000), rows // 12)
    method, shuffle = pick("sgd", "sgd", "adam"), pick(False, True)
    momentum = pick(0, 0, 0.8) if method == "sgd" else 0
    tuning = {"lr": 1e-3, "momentum": momentum, "l2": pick(0, 0.3), "l1": pick(0, 0, 0.05)}
    rule = {"method": method, "nesterov": bool(momentum) and pick(False, True)}

    def train():
        network = problem.network()
        trainer = _core.Trainer(
            network, problem.data(), **rule, tuning=[tuple(tuning.values())], eps=1e-3,
            batch_size=batch_size, shuffle=shuffle, seed=seed,
        )  # fmt: skip
        return trainer.run(2).ravel(), network.read()

    batches = [
        problem.batch(order[begin : begin + batch_size])
        for epoch in range(2)
        for order in [
            _core.shuffled_rows(rows, seed=seed, epoch=epoch) if shuffle else np.arange(rows)
        ]
        for begin in range(0, rows, batch_size)
    ]
    expected, expected_losses = problem.oracle.descend(
        problem.parameters.astype(float), batches, **rule, **tuning
    )
    losses, parameters = train()
    problem.assert_close(losses, expected_losses)
    problem.assert_close(parameters, expected)
    assert train()[1].tobytes() == parameters.tobytes()


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("blank", [0, 0.85])
@pytest.mark.parametrize(
    ("widths", "batch_size", "bias"),
    [
        ([900, 70], 9, True),
        ([300, 150, 5], 24, True),
        ([300, 150, 5], 24, False),
        ([1000, 9, 130, 3], 6, True),
        ([20, 200, 100, 210, 4], 10, True),
        ([30, 60, 4], 300, True),
        ([130, 330, 45], 700, True),
    ],
)
def test_every_way_of_sharing_steps(widths, batch_size, bias, blank, count, real):
    """Threads split inputs, hidden units or rows by the shape, and skip zeros if there are many."""
    rng, rows = np.random.default_rng(0), 12 * batch_size + 1
    X = (rng.normal(size=(rows, widths[0])) * (rng.random((rows, widths[0])) > blank)).astype(real)
    labels, scale = rng.integers(widths[-1], size=rows), rng.uniform(0.5, 1, widths[0]).astype(real)
    oracle = NumpyNetwork(widths, "softmax", "relu" if real == np.float64 else "tanh", bias)
    start = (rng.normal(size=oracle.size) / np.sqrt(max(widths))).astype(real)
    tuning, float64 = {"lr": 1e-2, "momentum": 0.8, "l2": 0.1, "l1": 0}, real == np.float64

    def train(threads, dropout=0):
        network = _core.Network(
            **asdict(oracle), float64=float64, shift=0 * scale, scale=scale, dropout=dropout
        )
        network.write(start)
        trainer = _core.Trainer(
            network, _core.Dataset(X, float64=float64, labels=labels), method="sgd",
            batch_size=batch_size, shuffle=False, tuning=[tuple(tuning.values())],
        )  # fmt: skip
        with using_threads(threads):
            losses = trainer.run(2)
        return np.concatenate([network.read(), losses.ravel()])

    columns = X.astype(float) * scale, np.eye(widths[-1])[labels], np.ones(rows)
    batches = [[each[i : i + batch_size] for each in columns] for i in range(0, rows, batch_size)]
    expected = oracle.descend(
        start.astype(float), 2 * batches, method="sgd", nesterov=False, **tuning
    )
    close = {"rtol": 0, "atol": 1e-11 if float64 else 3e-5}
    np.testing.assert_allclose(train(count), np.concatenate(expected), **close)
    np.testing.assert_allclose(train(count, dropout=0.3), train(1, dropout=0.3), **close)


@pytest.mark.parametrize("seed", range(200, 215))
def test_gradient_agrees_with_finite_differences(seed):
    problem = Problem(seed, float64=True)
    network, data = problem.network(), problem.data()
    gradient = np.empty(network.size)
    network.evaluate(data, gradient)
    direction = problem.rng.normal(size=network.size)

    def loss_at(distance):
        network.write(problem.parameters + distance * direction)
        return network.evaluate(data).sum()

    slope = (loss_at(1e-8) - loss_at(-1e-8)) / 2e-8
    assert slope == pytest.approx(gradient @ direction, abs=1e-5 * np.linalg.norm(gradient))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("seed", range(300, 315))
def test_fused_steps_equal_general_ones(seed):
    """Fifty copies of a model side by side are too wide to fuse, and each must match the one."""
    problem = Problem(seed, float64=True, hidden=[])
    inputs, outputs = problem.oracle.widths
    members = 50 if outputs < 10 else 5
    start = problem.parameters.reshape(-1, outputs)
    alone, together = (
        problem.network(),
        problem.network(widths=[inputs, members * outputs], members=members),
    )
    together.write(np.tile(start, members))
    tuning = [(1e-3 / (1 + member), 0.5, 0.1, 0.01) for member in range(members)]
    settings = {"method": "sgd", "batch_size": 100}

    losses = _core.Trainer(alone, problem.data(), tuning=tuning[-1:], **settings).run()
    all_losses = _core.Trainer(together, problem.data(), tuning=tuning, **settings).run()
    problem.assert_close(all_losses[..., -1:], losses)
    problem.assert_close(
        together.read().reshape(len(start), -1)[:, -outputs:].ravel(), alone.read()
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("widths", [[9, 1], [9, 50], [9, 1, 2]])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_one_bad_value_shows_in_the_outputs(bad, widths, activation):
    X = np.ones((40, 9), np.float32)
    X[23, 8] = bad
    network = _core.Network(widths, float64=False, activation=activation)
    network.write(np.ones(network.size))
    assert not network.predict(X, "classes")[1]


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_dropout_gradient_is_that_of_the_dropped_network(activation):
    rng = np.random.default_rng(0)
    data = _core.Dataset(rng.normal(size=(300, 20)), float64=True, labels=rng.integers(3, size=300))
    network = _core.Network([20, 37, 11, 3], float64=True, activation=activation, dropout=0.3)
    start, direction = rng.normal(size=(2, network.size)) / 3

    def step_from(parameters):
        network.write(parameters)
        trainer = _core.Trainer(network, data, method="sgd", batch_size=300, tuning=[(1, 0, 0, 0)])
        return trainer.run().item(), parameters - network.read()

    loss, gradient = step_from(start)
    slope = (step_from(start + 1e-7 * direction)[0] - step_from(start - 1e-7 * direction)[0]) / 2e-7
    assert slope == pytest.approx(gradient @ direction, rel=1e-5)
    network.write(start)
    assert abs(loss - network.evaluate(data).sum() / 300) > 1e-3


@pytest.mark.parametrize("widths", [[2, 1], [2, 3, 1]])
def test_a_batch_of_many_windows_keeps_its_accuracy(widths):
    rows = 1 << 21
    X = np.random.default_rng(0).random((rows, 2), np.float32)
    oracle = NumpyNetwork(widths, "squared_error")
    start, targets = np.full(oracle.size, 0.5), np.zeros((rows, 1))
    network = _core.Network(widths, float64=False, loss="squared_error")
    network.write(start)
    data = _core.Dataset(X, float64=False, values=targets)
    losses = _core.Trainer(
        network, data, method="sgd", batch_size=rows, tuning=[(1, 0, 0, 0)]
    ).run()
    loss, gradient = oracle.evaluate(start, X, targets, np.ones(rows))
    assert losses.item() == pytest.approx(loss / rows, rel=1e-6)
    np.testing.assert_allclose(start - network.read(), gradient / rows, rtol=2e-6)


def test_shuffles_are_uniform_permutations():
    orders = np.array([_core.shuffled_rows(4, seed=1, epoch=epoch) for epoch in range(4800)])
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(kinds) == np.arange(4)).all()
    assert len(kinds) == 24
    assert abs(counts - 200).max() < 60


def test_a_block_shuffle_reads_few_blocks_at_a_time_from_all_over():
    order = _core.shuffled_rows(50_003, seed=0, epoch=0, block=10)
    np.testing.assert_array_equal(np.sort(order), np.arange(50_003))
    assert len(np.unique(order[:9000] // 10)) <= 1024
    assert len(np.unique(order[-200:] // 5001)) == 10


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("rows", "inputs"), [(3, 100_001), (700, 1536), (700, 2000)])
def test_wide_rows_are_predicted_in_panels(rows, inputs, bias, order):
    rng = np.random.default_rng(0)
    oracle = NumpyNetwork([inputs, 19, 2], "squared_error", "relu", bias, 1.0)
    X = np.asarray(rng.integers(256, size=(rows, inputs), dtype=np.uint8), order=order)
    shift, scale = rng.uniform(100, 150, inputs), rng.uniform(0.01, 0.02, inputs)
    parameters = rng.normal(size=oracle.size) / np.sqrt(inputs)
    network = _core.Network(**asdict(oracle), float64=True, shift=shift, scale=scale)
    network.write(parameters)
    expected = oracle.forward(parameters, (X - shift) * scale)[-1]
    np.testing.assert_allclose(network.predict(X, "outputs")[0], expected, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "longdouble"])
def test_all_finite(dtype, layout):
    values = layout(np.full((301, 703), 6e4, dtype))
    assert _core.all_finite(values)
    assert _core.all_finite(values[:0])
    for cell, value in [((0, 0), np.nan), ((150, 9), np.inf), ((-1, -1), -np.inf)]:
        values[cell] = value
        assert not _core.all_finite(values)
        values[cell] = 0


def test_shared_parameters_and_state_outlive_their_owners():
    problem = Problem(3)
    network = problem.network()
    trainer = _core.Trainer(
        network, problem.data(), method="adam", tuning=[(1e-3, 0, 0, 0)], batch_size=8
    )
    trainer.run(1)
    copies = network.read(), trainer.read_state()
    shared = network.read(copy=False), trainer.read_state(copy=False)
    del network, trainer
    problem.network()  # would reuse the memory
    for copy, view in zip(copies, shared, strict=True):
        np.testing.assert_array_equal(view, copy)
