"""The cross-entropy of a layer, and its gradients, outside autograd.

A layer is (logits,), (x, weight) or (x, weight, bias).
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastlin import _core, ops

# labels, reduction, class_weight, label_smoothing, ignore_index
Problem: TypeAlias = tuple[Tensor, str, Tensor | None, float, int]

_HALVES = (torch.float16, torch.bfloat16)


def evaluate(
    layer: Sequence[Tensor], wanted: Sequence[bool], upstream: Tensor | None, problem: Problem
) -> Sequence[Any]:
    """The loss, then a gradient or None for each tensor; all multiplied by `upstream`."""
    if is_compiling():
        loss, *gradients = _operator(list(layer), list(wanted), upstream, *problem)
        return [loss, *(gradients.pop(0) if wants else None for wants in wanted)]
    return _run(layer, wanted, upstream, problem)


def _run(
    layer: Sequence[Tensor], wanted: Sequence[bool], upstream: Tensor | None, problem: Problem
) -> Sequence[Any]:
    if len(layer) == 1:
        return _core.softmax_cross_entropy(layer[0], *problem, 1.0, upstream, wanted[0], None)
    x, weight, bias = layer[0], layer[1], layer[2] if len(layer) == 3 else None
    if weight.is_cuda and weight.dtype in _HALVES and len(x) > 0:
        return with_pytorch_products(layer, wanted, upstream, problem)
    wrt = compress(("x", "weight", "bias"), wanted)
    results = _core.linear_cross_entropy(
        x, weight, problem[0], bias, *problem[1:], 1.0, upstream, wrt
    )
    return results[: 1 + len(layer)]


def with_pytorch_products(
    layer: Sequence[Tensor],
    wanted: Sequence[bool],
    upstream: Tensor | None,
    problem: Problem,
    most_logits: int = 1 << 28,
) -> Sequence[Any]:
    """For 16-bit layers on a GPU, where PyTorch's products are many times faster than float32's."""
    x, weight, bias = layer[0], layer[1], layer[2] if len(layer) == 3 else None
    labels, reduction, class_weight, label_smoothing, ignore_index = problem
    if len(labels) != len(x):
        raise ValueError(f"target must have length {len(x)}, not {len(labels)}")
    factor = x.new_ones(len(x), dtype=torch.float32)
    if upstream is not None:
        factor *= upstream
    if reduction == "mean" and labels.is_floating_point():
        factor /= len(x)
    elif reduction == "mean":
        counts = (labels != ignore_index).float()
        if class_weight is not None:
            counts *= class_weight[labels.long().clamp(0, len(class_weight) - 1)]
        divisor = counts.sum()
        factor *= torch.where(divisor == 0, 0, 1 / divisor)

    dx = x.new_empty(x.shape) if wanted[0] else None
    sums = [
        tensor.new_zeros(tensor.shape, dtype=torch.float32) if wants else None
        for tensor, wants in zip(layer[1:], wanted[1:], strict=True)
    ]
    losses, height = [], max(most_logits // len(weight), 1)
    for first in range(0, len(x), height):
        band = slice(first, first + height)
        logits = torch.nn.functional.linear(x[band], weight, bias)
        loss, slopes = ops.softmax_cross_entropy(
            logits,
            labels[band],
            reduction="sum" if reduction == "mean" else reduction,  # type: ignore[arg-type]
            class_weight=class_weight,
            label_smoothing=label_smoothing,
            ignore_index=ignore_index,
            row_scale=factor[band],
            gradient=any(wanted),
            out=logits if any(wanted) else None,
        )
        losses.append(loss)
        if dx is not None:
            torch.mm(slopes, weight, out=dx[band])
        if sums[0] is not None:
            sums[0] += slopes.T @ x[band]
        if bias is not None and sums[1] is not None:
            sums[1] += slopes.sum(0, dtype=torch.float32)
    loss = torch.cat(losses) if reduction == "none" else torch.stack(losses).sum()
    return [loss, dx, *(None if total is None else total.to(x.dtype) for total in sums)]


# A tracer cannot see into the extension, so it gets an operator. Eager calls skip its dispatch.
@torch.library.custom_op("fastlin::cross_entropy", mutates_args=())
def _operator(
    layer: Sequence[Tensor],
    wanted: Sequence[bool],
    upstream: Tensor | None,
    labels: Tensor,
    reduction: str,
    class_weight: Tensor | None,
    label_smoothing: float,
    ignore_index: int,
) -> list[Tensor]:
    problem = labels, reduction, class_weight, label_smoothing, ignore_index
    with torch.no_grad():
        return [result for result in _run(layer, wanted, upstream, problem) if result is not None]


@_operator.register_fake
def _(layer: Any, wanted: Any, upstream: Any, labels: Any, reduction: str, *_: Any) -> list[Tensor]:
    x = layer[0]
    shape = x.shape[:1] if reduction == "none" else ()
    loss = x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))
    return [loss, *(t.new_empty(t.shape) for t, wants in zip(layer, wanted, strict=True) if wants)]
