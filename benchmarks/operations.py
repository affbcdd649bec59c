"""Contests between one of `fl.ops` and the same operation in each peer, at any shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.contest import Contender, Contest, relative_error
from benchmarks.options import Options
from fastlin import ops

TOLERANCES = {"float64": 1e-9, "float32": 2e-4, "bfloat16": 3e-2}
COMPARED = 4096


@dataclass(frozen=True)
class Form:
    """How the operands are given. bfloat16 and a GPU imply tensors."""

    options: Options
    dtype: str = "float32"
    fortran: bool = False
    tensors: bool = False
    compiled: bool = False  # whether `torch.compile` takes part; it needs seconds for each shape

    @property
    def has_numpy(self) -> bool:
        return self.dtype != "bfloat16" and not self.options.on_gpu

    def random(self, *shape: int, seed: int = 0) -> np.ndarray:
        real = np.float64 if self.dtype == "float64" else np.float32
        # Uniform numbers are drawn several times as fast as normal ones.
        values = np.random.default_rng([seed, *shape]).random(
            shape[:: -1 if self.fortran else 1], real
        )
        values -= 0.5
        values *= 4
        return values.T if self.fortran else values

    def tensor(self, array: np.ndarray) -> Any:
        import torch

        tensor = self.options.tensor(array)
        return tensor.to(getattr(torch, self.dtype)) if tensor.is_floating_point() else tensor

    def ours(self, array: np.ndarray) -> Any:
        return array if self.has_numpy and not self.tensors else self.tensor(array)


def excerpt(result: Any) -> list[np.ndarray]:
    """The first and last rows of each array in a result, as float64."""
    excerpts = []
    for array in result if isinstance(result, tuple) else (result,):
        array = array.reshape(-1, 1) if array.ndim < 2 else array
        rows = max(1, COMPARED // array.shape[1])
        ends = [array[:rows], array[-rows:]]
        if hasattr(array, "detach"):
            ends = [end.detach().double().cpu().numpy() for end in ends]
        excerpts.append(np.concatenate([np.asarray(end, np.float64) for end in ends]))
    return excerpts


def bind(name: str, function: Callable[..., Any], operands: Sequence[Any]) -> Contender:
    return Contender(name, partial(function, *operands), excerpt)


def contest_of(
    form: Form,
    operands: Sequence[np.ndarray],
    ours: Callable[..., Any],
    numpy: Callable[..., Any],
    torch: Callable[..., Any],
    jax: Callable[..., Any],
) -> Contest:
    """`torch` and `jax` take their library and then the operands. All allocate their results."""
    options, peers = form.options, []
    if form.has_numpy:
        peers.append(bind("NumPy", numpy, operands))
    if options.has("torch"):
        import torch as pytorch

        tensors = [form.tensor(operand) for operand in operands]
        peers.append(bind("PyTorch", partial(torch, pytorch), tensors))
        if form.compiled and not options.quick:
            pytorch.compiler.reset()
            compiled = pytorch.compile(partial(torch, pytorch), dynamic=False)
            peers.append(bind("torch.compile", compiled, tensors))
    # JAX has one layout, and needs a process-wide switch for float64.
    if options.has("jax") and form.dtype == "float32" and not form.fortran:
        import jax as library

        library.config.update("jax_default_matmul_precision", "highest")
        arrays, jitted = library.device_put(operands), library.jit(partial(jax, library))
        peers.append(bind("JAX", lambda *a: library.block_until_ready(jitted(*a)), arrays))
    contender = bind("fastlin", ours, [form.ours(operand) for operand in operands])
    return Contest([contender], peers, relative_error, TOLERANCES[form.dtype])


def matmul(form: Form, m: int, k: int, n: int) -> Contest:
    operands = [form.random(m, k), replace(form, fortran=False).random(k, n, seed=1)]
    return contest_of(
        form, operands, ops.matmul, np.dot, lambda _, a, b: a @ b, lambda _, a, b: a @ b
    )


def linear(form: Form, m: int, k: int, n: int) -> Contest:
    def numpy(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        z = x @ weight.T
        z += bias
        return np.maximum(z, 0, out=z)

    return contest_of(
        form,
        [form.random(m, k), form.random(n, k, seed=1), form.random(n)],
        partial(ops.linear, activation="relu"),
        numpy,
        lambda torch, *operands: torch.nn.functional.linear(*operands).relu_(),
        lambda jax, x, weight, bias: jax.nn.relu(x @ weight.T + bias),
    )


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    z = x - x.max(axis=1, keepdims=True)
    np.exp(z, out=z)
    z *= 1 / z.sum(axis=1, keepdims=True)
    return z


def numpy_log_softmax(x: np.ndarray) -> np.ndarray:
    z = x - x.max(axis=1, keepdims=True)
    z -= np.log(np.exp(z).sum(axis=1, keepdims=True))
    return z


def numpy_sigmoid(x: np.ndarray) -> np.ndarray:
    z = np.negative(x)
    np.exp(z, out=z)
    z += 1
    return np.reciprocal(z, out=z)


ACTIVATIONS = {
    "softmax": (numpy_softmax, lambda torch, x: torch.softmax(x, 1)),
    "log_softmax": (numpy_log_softmax, lambda torch, x: torch.log_softmax(x, 1)),
    "sigmoid": (numpy_sigmoid, lambda torch, x: torch.sigmoid(x)),
    "relu": (lambda x: np.maximum(x, 0), lambda torch, x: torch.relu(x)),
}


def activation(name: str, form: Form, rows: int, columns: int) -> Contest:
    operands = [form.random(rows, columns)]
    return contest_of(
        form,
        operands,
        getattr(ops, name),
        *ACTIVATIONS[name],
        lambda jax, x: getattr(jax.nn, name)(x),
    )


def numpy_cross_entropy(logits: np.ndarray, labels: np.ndarray) -> tuple[Any, np.ndarray]:
    rows = np.arange(len(logits))
    z = logits - logits.max(axis=1, keepdims=True)
    picked = z[rows, labels]
    np.exp(z, out=z)
    totals = z.sum(axis=1)
    z *= (1 / len(z) / totals)[:, None]
    z[rows, labels] -= 1 / len(z)
    return np.mean(np.log(totals) - picked), z


def torch_cross_entropy(torch: Any, logits: Any, labels: Any) -> tuple[Any, Any]:
    """Eager code is fastest with PyTorch's own kernels in place, and compiled code in one pass."""
    logs = torch.log_softmax(logits, 1)
    loss = torch.nn.functional.nll_loss(logs, labels)
    if torch.compiler.is_compiling():
        is_label = torch.arange(logs.shape[1], device=logs.device) == labels[:, None]
        return loss, (logs.exp() - is_label.to(logs.dtype)) / len(logs)
    gradient = logs.exp_().scatter_add_(1, labels[:, None], logs.new_full((len(logs), 1), -1))
    return loss, gradient.mul_(1 / len(logs))


def jax_cross_entropy(jax: Any, logits: Any, labels: Any) -> tuple[Any, Any]:
    logs = jax.nn.log_softmax(logits)
    loss = -jax.numpy.take_along_axis(logs, labels[:, None], axis=1).mean()
    return loss, (jax.numpy.exp(logs) - jax.nn.one_hot(labels, logs.shape[1])) / len(logs)


def random_labels(rows: int, classes: int) -> np.ndarray:
    return np.random.default_rng(0).integers(classes, size=rows)


def cross_entropy(form: Form, rows: int, classes: int) -> Contest:
    operands = [form.random(rows, classes), random_labels(rows, classes)]
    peers = (numpy_cross_entropy, torch_cross_entropy, jax_cross_entropy)
    return contest_of(form, operands, ops.softmax_cross_entropy, *peers)


def linear_cross_entropy(form: Form, m: int, k: int, n: int) -> Contest:
    def through(loss: Callable[..., Any]) -> Callable[..., Any]:
        def whole(*arguments: Any) -> tuple[Any, Any, Any]:
            *library, x, weight, labels = arguments
            value, gradient = loss(*library, x @ weight.T, labels)
            return value, gradient @ weight, gradient.T @ x

        return whole

    operands = [form.random(m, k), form.random(n, k, seed=1) / k**0.5, random_labels(m, n)]
    peers = map(through, (numpy_cross_entropy, torch_cross_entropy, jax_cross_entropy))
    return contest_of(form, operands, lambda *a: ops.linear_cross_entropy(*a)[:3], *peers)


def squared_error(_: Any, outputs: Any, targets: Any) -> tuple[Any, Any]:
    error = outputs - targets
    loss = (error * error).mean()
    error *= 2 / (error.shape[0] * error.shape[1])
    return loss, error


def absolute_error(library: Any, outputs: Any, targets: Any) -> tuple[Any, Any]:
    error = outputs - targets
    gradient = library.sign(error)
    gradient *= 1 / (error.shape[0] * error.shape[1])
    return abs(error).mean(), gradient


def sigmoid_cross_entropy(library: Any, logits: Any, targets: Any) -> tuple[Any, Any]:
    gradient = 1 / (1 + library.exp(-logits))
    if hasattr(library, "nn"):
        loss = library.nn.functional.binary_cross_entropy_with_logits(logits, targets)
    else:
        loss = ((1 - targets) * logits - library.log(gradient)).mean()
    gradient -= targets
    gradient *= 1 / (logits.shape[0] * logits.shape[1])
    return loss, gradient


POINTWISE_LOSSES = {f.__name__: f for f in (squared_error, absolute_error, sigmoid_cross_entropy)}


def pointwise_loss(name: str, form: Form, rows: int, columns: int) -> Contest:
    outputs, peer = form.random(rows, columns), POINTWISE_LOSSES[name]
    operands = [outputs, (form.random(rows, columns, seed=1) > 0).astype(outputs.dtype)]
    return contest_of(
        form,
        operands,
        getattr(ops, name),
        partial(peer, np),
        peer,
        lambda jax, *a: peer(jax.numpy, *a),
    )


def update(method: str, form: Form, size: int) -> Contest:
    """SGD with momentum, or Adam. Each contender has its own parameters and state."""
    from benchmarks.descent import Descent
    from benchmarks.loops.numpy_loop import updater

    start, gradient, lr = form.random(size), form.random(size, seed=1), 0.1
    parameters, grad = form.ours(start.copy()), form.ours(gradient)
    state = [form.ours(np.zeros_like(start)) for _ in range(1 + (method == "adam"))]
    if method == "adam":
        settings = {"step": 1, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
        step = partial(ops.adam_update, parameters, grad, *state, lr=lr, **settings)
    else:
        step = partial(ops.sgd_update, parameters, grad, lr=lr, velocity=state[0], momentum=0.9)

    def changing(name: str, call: Callable[[], Any], array: Any) -> Contender:
        return Contender(name, call, lambda _: excerpt(array))

    peers = []
    if form.has_numpy:
        descent = Descent("regression", 1, lr, momentum=0.9, adam=method == "adam")
        array = start.copy()
        scaled = gradient if descent.adam else lr * gradient
        peers.append(changing("NumPy", updater(descent, array, scaled), array))
    if form.options.has("torch"):
        import torch

        tensor = form.tensor(start.copy())
        tensor.grad = form.tensor(gradient)
        kind = torch.optim.Adam if method == "adam" else partial(torch.optim.SGD, momentum=0.9)
        fused = method == "adam" or form.dtype != "bfloat16"  # 2.13's leaves bfloat16 unchanged
        step_of_peer = kind([tensor], lr, fused=fused).step
        peers.append(changing("PyTorch" + " fused" * fused, step_of_peer, tensor))
    ours = changing("fastlin", step, parameters)
    return Contest([ours], peers, relative_error, TOLERANCES[form.dtype])


def autograd(name: str, form: Form, *shape: int) -> Contest:
    """A loss of `fastlin.torch` and its backward pass, against the same call in PyTorch."""
    import torch

    import fastlin.torch

    rows, *inner, classes = shape
    if inner:
        inputs = [form.random(rows, *inner), form.random(classes, *inner, seed=1) / inner[0] ** 0.5]
    else:
        inputs = [form.random(rows, classes)]
    inputs = [form.tensor(array).requires_grad_() for array in inputs]
    labels = form.tensor(random_labels(rows, classes))

    def both_ways(function: Callable[..., Any]) -> tuple[Any, ...]:
        loss = function(*inputs, labels)
        return loss, *torch.autograd.grad(loss, inputs)

    functional = torch.nn.functional
    stock = {"PyTorch": getattr(functional, name)}
    if inner:
        stock["PyTorch unfused"] = lambda x, w, y: functional.cross_entropy(x @ w.T, y)
    ours = bind("fastlin", both_ways, [getattr(fastlin.torch, name)])
    peers = [bind(who, both_ways, [function]) for who, function in stock.items()]
    return Contest([ours], peers, relative_error, TOLERANCES[form.dtype])


def binary_autograd(form: Form, rows: int, columns: int, weighted: bool) -> Contest:
    """As `autograd`, for the binary cross-entropy."""
    import torch

    import fastlin.torch

    logits = form.tensor(form.random(rows, columns)).requires_grad_()
    targets = form.tensor(np.float32(form.random(rows, columns, seed=1) > 0))
    pos_weight = form.tensor(3 + form.random(columns)) if weighted else None

    def both_ways(library: Any) -> tuple[Any, ...]:
        loss = library.binary_cross_entropy_with_logits(logits, targets, pos_weight=pos_weight)
        return loss, *torch.autograd.grad(loss, logits)

    ours = bind("fastlin", both_ways, [fastlin.torch])
    stock = bind("PyTorch", both_ways, [torch.nn.functional])
    return Contest([ours], [stock], relative_error, TOLERANCES[form.dtype])
