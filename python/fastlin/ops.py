"""The kernels, for a training loop of your own.

Each takes NumPy arrays or DLPack tensors (PyTorch, CuPy, JAX) on the CPU or a GPU, and answers with
the kind of array that came first. Inputs never change, except an update's parameters and state, and
``out``. float16 and bfloat16 are computed in float32; products of bfloat16 use AVX512-BF16 where
the CPU has it.
"""

from collections.abc import Collection
from typing import Any, Literal, TypeAlias

from fastlin import _core

__all__ = [
    "absolute_error",
    "adam_update",
    "linear",
    "linear_cross_entropy",
    "log_softmax",
    "matmul",
    "relu",
    "sgd_update",
    "sigmoid",
    "sigmoid_cross_entropy",
    "softmax",
    "softmax_cross_entropy",
    "squared_error",
]

Array: TypeAlias = Any
Reduction: TypeAlias = Literal["mean", "sum", "none"]


def matmul(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """``a @ b`` for vectors and matrices of one float type. Transposed views are not copied."""
    return _core.matmul(a, b, out)


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Literal["relu", "tanh", "sigmoid"] | None = None,
    out: Array | None = None,
) -> Array:
    """``activation(x @ weight.T + bias)`` from one kernel.

    Parameters
    ----------
    x : array of shape (..., inputs)
    weight : array of shape (outputs, inputs)
    bias : array of shape (outputs,), optional
    activation : {"relu", "tanh", "sigmoid"}, optional
    out : array of shape (..., outputs), optional
    """
    return _core.linear(x, weight, bias, activation, out)


def softmax_cross_entropy(
    logits: Array,
    labels: Array,
    *,
    reduction: Reduction = "mean",
    class_weight: Array | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    grad_scale: float = 1.0,
    row_scale: Array | None = None,
    gradient: bool = True,
    out: Array | None = None,
) -> tuple[Array, Array]:
    """The cross-entropy of a softmax, and its gradient, from one kernel.

    Parameters
    ----------
    logits : array of shape (rows, classes)
    labels : array of shape (rows,) or (rows, classes)
        Class indices, or rows of probabilities. An index out of range is a ValueError on the CPU.
        On a GPU, which would have to be waited for, it makes the loss and that gradient row NaN.
    reduction : {"mean", "sum", "none"}
        With indices, "mean" divides by the number of rows that are not ignored, or by their
        classes' weights. If that comes to 0, the loss and the gradient are 0.
    class_weight, label_smoothing, ignore_index
        As ``weight``, ``label_smoothing`` and ``ignore_index`` of PyTorch's ``cross_entropy``.
    grad_scale : float
        Multiplies the gradient before it is rounded, so that float16 does not underflow.
    row_scale : array of shape (rows,) or (), optional
        Multiplies each row's loss and gradient. It leaves the mean's divisor alone.
    gradient : bool
        False gives None in the gradient's place.
    out : array, optional
        Receives the gradient. It may be `logits`.

    Returns
    -------
    loss : scalar, or array of shape (rows,)
        float32, or float64 for float64 logits.
    gradient : array of the shape and type of `logits`
    """
    return _core.softmax_cross_entropy(
        logits,
        labels,
        reduction,
        class_weight,
        label_smoothing,
        ignore_index,
        grad_scale,
        row_scale,
        gradient,
        out,
    )


def linear_cross_entropy(
    x: Array,
    weight: Array,
    labels: Array,
    *,
    bias: Array | None = None,
    reduction: Reduction = "mean",
    class_weight: Array | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    grad_scale: float = 1.0,
    row_scale: Array | None = None,
    wrt: Collection[str] = ("x", "weight", "bias"),
) -> tuple[Array, Array, Array, Array]:
    """`softmax_cross_entropy` of ``x @ weight.T + bias``, holding only a band of the logits.

    Parameters
    ----------
    x : array of shape (rows, inputs)
    weight : array of shape (classes, inputs)
    bias : array of shape (classes,), optional
    wrt : collection of {"x", "weight", "bias"}
        The gradients to compute. The others come back as None.
    labels, reduction, class_weight, label_smoothing, ignore_index, grad_scale, row_scale
        As for `softmax_cross_entropy`.

    Returns
    -------
    loss, dx, dweight, dbias
        Each gradient has its operand's shape and type. With ``reduction="none"`` they are those of
        the losses' sum.
    """
    return _core.linear_cross_entropy(
        x,
        weight,
        labels,
        bias,
        reduction,
        class_weight,
        label_smoothing,
        ignore_index,
        grad_scale,
        row_scale,
        wrt,
    )


def sigmoid_cross_entropy(
    outputs: Array, targets: Array, *, reduction: Reduction = "mean", out: Array | None = None
) -> tuple[Array, Array]:
    """``(loss, gradient)`` of logits against probabilities of the same shape.

    "mean" is over all elements. `out` receives the gradient, and may be `outputs`.
    """
    return _core.sigmoid_cross_entropy(outputs, targets, reduction, out)


def squared_error(
    outputs: Array, targets: Array, *, reduction: Reduction = "mean", out: Array | None = None
) -> tuple[Array, Array]:
    """``(loss, gradient)`` of ``(outputs - targets) ** 2``, for arrays of one shape.

    "mean" is over all elements. `out` receives the gradient, and may be `outputs`.
    """
    return _core.squared_error(outputs, targets, reduction, out)


def absolute_error(
    outputs: Array, targets: Array, *, reduction: Reduction = "mean", out: Array | None = None
) -> tuple[Array, Array]:
    """``(loss, gradient)`` of ``abs(outputs - targets)``, for arrays of one shape.

    "mean" is over all elements. `out` receives the gradient, and may be `outputs`.
    """
    return _core.absolute_error(outputs, targets, reduction, out)


def softmax(x: Array, *, out: Array | None = None) -> Array:
    """The softmax along the last axis. `out` may be `x`."""
    return _core.softmax(x, out)


def log_softmax(x: Array, *, out: Array | None = None) -> Array:
    """The logarithm of the softmax along the last axis. `out` may be `x`."""
    return _core.log_softmax(x, out)


def sigmoid(x: Array, *, out: Array | None = None) -> Array:
    """``1 / (1 + exp(-x))``. `out` may be `x`."""
    return _core.sigmoid(x, out)


def relu(x: Array, *, out: Array | None = None) -> Array:
    """``maximum(x, 0)``. `out` may be `x`."""
    return _core.relu(x, out)


def sgd_update(
    param: Array | list[Array],
    grad: Array | list[Array],
    *,
    lr: float,
    velocity: Array | list[Array] | None = None,
    momentum: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> None:
    """One step of ``torch.optim.SGD``, in place.

    Parameters
    ----------
    param, grad : array, or list of arrays
        Lists go through one call, or one launch.
    velocity : array, or list of arrays, optional
        The state that `momentum` needs: zeros at first. That of 16-bit parameters may be float32.
    lr, momentum, nesterov, weight_decay
        As in PyTorch: the decay is added to the gradient.
    """
    _core.sgd_update(param, grad, lr, velocity, momentum, nesterov, weight_decay)


def adam_update(
    param: Array | list[Array],
    grad: Array | list[Array],
    exp_avg: Array | list[Array],
    exp_avg_sq: Array | list[Array],
    *,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> None:
    """One step of ``torch.optim.AdamW``, in place.

    Parameters
    ----------
    param, grad : array, or list of arrays
        Lists go through one call, or one launch.
    exp_avg, exp_avg_sq : array, or list of arrays
        The two moments: zeros at first. For float16 parameters make them float32, or the squares
        of small gradients underflow.
    step : int
        Counts from 1.
    lr, betas, eps, weight_decay
        As in PyTorch's AdamW: the decay is decoupled from the gradient.
    """
    beta1, beta2 = betas
    _core.adam_update(param, grad, exp_avg, exp_avg_sq, step, lr, beta1, beta2, eps, weight_decay)
