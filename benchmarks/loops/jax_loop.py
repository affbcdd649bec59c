"""A whole epoch in one jitted `lax.scan`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.descent import Descent, Layers, Problem


def mean_loss(layers: Layers, z: jax.Array, targets: jax.Array, task: str) -> jax.Array:
    for depth, (weights, intercepts) in enumerate(layers):
        z = (jax.nn.relu(z) if depth else z) @ weights + intercepts
    if task == "softmax":
        return -jnp.sum(
            jax.nn.log_softmax(z) * jax.nn.one_hot(targets, z.shape[1], dtype=z.dtype)
        ) / len(z)
    if task == "sigmoid":
        return jnp.mean(jax.nn.softplus(z) - targets * z)
    return jnp.mean((z - targets) ** 2)


def step(descent: Descent, state: Any, x: jax.Array, targets: jax.Array) -> Any:
    layers, first, second, count = state
    direction = jax.grad(mean_loss)(layers, x, targets, descent.task)
    if descent.adam:
        count += 1
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, direction)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, direction)
        fix1, fix2 = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)
        direction = jax.tree.map(lambda m, v: m * fix1 / (jnp.sqrt(v * fix2) + 1e-8), first, second)
    elif descent.momentum:
        direction = first = jax.tree.map(lambda v, g: descent.momentum * v + g, first, direction)
    return jax.tree.map(lambda w, d: w - descent.lr * d, layers, direction), first, second, count


def jax_loop(problem: Problem) -> Callable[[], Layers]:
    descent, dtype = problem.descent, problem.initial[0][0].dtype
    batch = min(descent.batch, len(problem.targets))

    def batched(*arrays: np.ndarray) -> Any:
        """The whole batches, stacked, and the shorter last one."""
        cut = len(arrays[0]) // batch * batch
        whole = [array[:cut].reshape(-1, batch, *array.shape[1:]) for array in arrays]
        return jax.device_put((whole, [array[cut:] for array in arrays]))

    @jax.jit
    def epoch(state: Any, batches: Any, data: Any) -> Any:
        def visit(state: Any, parts: Any) -> Any:
            if data:  # the batch is row numbers
                parts = [a.at[parts[0]].get(mode="promise_in_bounds") for a in data]
            return step(descent, state, *parts), None

        whole, rest = batches
        state, _ = jax.lax.scan(visit, state, whole)
        return visit(state, rest)[0] if len(rest[0]) else state

    def load() -> Any:
        data = (problem.rows(), problem.targets)
        if problem.orders is None:
            return [batched(*data)] * descent.epochs, ()
        return [batched(order) for order in problem.orders], jax.device_put(data)

    with jax.enable_x64(dtype == np.float64):
        resident = jax.block_until_ready(load()) if problem.is_packed else None
        zeros = jax.tree.map(np.zeros_like, problem.initial)
        first = zeros if descent.adam or descent.momentum else None
        start = (problem.initial, first, zeros if descent.adam else None, dtype.type(0))
        start = jax.device_put(start)

    def fit() -> Layers:
        precision = "tensorfloat32" if descent.precision == "tf32" else "highest"
        with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision(precision):
            epochs, data = resident or load()
            state = start
            for batches in epochs:
                state = epoch(state, batches, data)
            return jax.block_until_ready(state[0])

    return fit
