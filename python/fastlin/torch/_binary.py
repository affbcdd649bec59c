"""PyTorch's binary cross-entropy over `fastlin.ops.sigmoid_cross_entropy`."""

from typing import Any

import torch
from torch import Tensor, float32, float64, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing
from torch.autograd import Function, forward_ad
from torch.compiler import is_compiling

from fastlin._core import sigmoid_cross_entropy
from fastlin.torch._autograd import NO_SECOND_DERIVATIVE

# The kernel takes no weights. On fewer logits, applying them from Python costs more than it saves.
_FEWEST_WEIGHTED = 1 << 14


def _evaluate(
    logits: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> tuple[Tensor, Tensor, float]:
    """The loss, and its gradient as a tensor and a factor."""
    if pos_weight is not None:
        # Weighing the positive part by p equals weighing the whole by 1 - t + pt, and taking the
        # positive part's share of that as the target. A whole of 0 leaves no share: it comes of
        # p = 0, or of a masked label such as -1.
        positive = target * pos_weight
        whole = torch.rsub(target, 1).add_(positive)
        target = positive.div_(whole).nan_to_num_(0, 0, 0)
        weight = whole if weight is None else whole.mul_(weight)
    if weight is None:
        return *sigmoid_cross_entropy(logits, target, reduction, None), 1
    losses, gradient = sigmoid_cross_entropy(logits, target, "none", None)
    losses.mul_(weight)
    gradient.mul_(weight)
    if reduction == "mean":
        return losses.mean(), gradient, 1 / losses.numel()
    return losses.sum() if reduction == "sum" else losses, gradient, 1


class _BinaryCrossEntropy(Function):
    """Gets the gradient with the loss, and only scales it in the backward pass."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, arguments: Any) -> Any:
        loss, gradient, ctx.factor = _evaluate(logits, *arguments)
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if is_grad_enabled():
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        (gradient,) = ctx.saved_tensors
        if upstream.ndim or not upstream.is_cpu:
            return gradient * (upstream if ctx.factor == 1 else upstream * ctx.factor), None
        factor = upstream.item() * ctx.factor
        return (gradient if factor == 1 else gradient * factor), None


# Function.apply's own Python serves only torch.func, whose calls go to PyTorch.
_apply: Any = super(Function, _BinaryCrossEntropy).apply


def _is_transformed() -> bool:
    """Whether a compiler, a tracer or another kind of derivative needs to see the formula."""
    return (
        is_compiling()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """``torch.nn.functional.binary_cross_entropy_with_logits``, with its gradient from one kernel.

    It has no second derivative. PyTorch's own function serves ``torch.compile``, which fuses it,
    small weighted batches, and the rare calls that the kernel cannot, such as those that
    differentiate `target`.
    """
    if (
        ((weight is not None or pos_weight is not None) and input.numel() < _FEWEST_WEIGHTED)
        or _is_transformed()
        or size_average is not None
        or reduce is not None
        or reduction not in ("mean", "sum", "none")
        or input.shape != target.shape
        or not (input.numel() and (input.is_cpu or input.is_cuda) and target.is_floating_point())
        or target.requires_grad
        or (weight is not None and weight.requires_grad)
        or (pos_weight is not None and pos_weight.requires_grad)
    ):
        return torch.nn.functional.binary_cross_entropy_with_logits(
            input, target, weight, size_average, reduce, reduction, pos_weight
        )
    dtype = target.dtype
    if input.dtype is dtype and (dtype is float32 or dtype is float64):
        loss: Tensor = _apply(input, (target, weight, pos_weight, reduction))
        return loss

    # Widened first, so that a GradScaler's factor comes before float16 rounds the gradient.
    real = float64 if float64 in (input.dtype, dtype) else float32
    wide: Tensor = _apply(input.to(real), (target.to(real), weight, pos_weight, reduction))
    return wide if torch.is_autocast_enabled(input.device.type) else wide.to(dtype)


class BCEWithLogitsLoss(torch.nn.BCEWithLogitsLoss):
    """``torch.nn.BCEWithLogitsLoss`` over fastlin's `binary_cross_entropy_with_logits`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )
