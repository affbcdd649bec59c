"""A layer's cross-entropy as a node of the autograd graph.

On small tensors this Python is most of the cost, so it does as little as it can.
"""

from typing import Any

import torch
from torch import Tensor, float16, float32, is_grad_enabled
from torch._C import _is_tracing
from torch.autograd import Function, forward_ad
from torch.compiler import is_compiling

from fastlin._core import softmax_cross_entropy
from fastlin.torch._kernels import Problem, evaluate

NO_SECOND_DERIVATIVE = "fastlin's losses have no second derivative, which create_graph asks for"


class _Precomputed(Function):
    """Gets the gradients with the loss, and only scales them in the backward pass."""

    @staticmethod
    def forward(ctx: Any, problem: Problem, *layer: Tensor) -> Any:
        results = evaluate(layer, ctx.needs_input_grad[1:], None, problem)
        ctx.save_for_backward(*results[1:])
        return results[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if is_grad_enabled():
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        if upstream.is_cpu and not is_compiling() and upstream.item() == 1:
            return None, *ctx.saved_tensors
        return None, *(None if saved is None else saved * upstream for saved in ctx.saved_tensors)


class _Recomputed(Function):
    """Runs the kernel again in the backward pass, once the upstream gradient is known."""

    @staticmethod
    def forward(ctx: Any, problem: Problem, *layer: Tensor) -> Any:
        labels, ctx.reduction, class_weight, ctx.label_smoothing, ctx.ignore_index = problem
        ctx.save_for_backward(labels, class_weight, *layer)
        return evaluate(layer, (False,) * len(layer), None, problem)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if is_grad_enabled():
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        labels, class_weight, *layer = ctx.saved_tensors
        problem = labels, ctx.reduction, class_weight, ctx.label_smoothing, ctx.ignore_index
        return None, *evaluate(layer, ctx.needs_input_grad[1:], upstream, problem)[1:]


class _OfHostLogits(Function):
    """_Precomputed, pared down for the commonest call, so that it keeps up with a C++ node."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, problem: Problem) -> Any:
        loss, gradient = softmax_cross_entropy(logits, *problem, 1.0, None, True, None)
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if is_grad_enabled():
            raise NotImplementedError(NO_SECOND_DERIVATIVE)
        (gradient,) = ctx.saved_tensors
        return (gradient if upstream.item() == 1 else gradient * upstream), None


# Function.apply's own Python serves only torch.func, which these refuse with or without it.
_precompute, _recompute, _of_host_logits = (
    super(Function, function).apply  # type: ignore[misc]
    for function in (_Precomputed, _Recomputed, _OfHostLogits)
)


def loss_of(problem: Problem, *layer: Tensor) -> Any:
    """The loss, in the type that PyTorch would give it."""
    labels, reduction, class_weight, _, _ = problem
    x, compiling = layer[0], is_compiling()
    dtype = x.dtype
    if forward_ad._current_level >= 0:
        raise NotImplementedError("fastlin's losses have no forward-mode derivative")
    if not compiling and _is_tracing():
        raise NotImplementedError("torch.jit.trace cannot see fastlin's losses; use torch.compile")

    tracked = False
    # Each row's factor must come before the gradients, as must a GradScaler's before float16
    # rounds them.
    at_once = reduction != "none"
    if is_grad_enabled():
        if labels.requires_grad or (class_weight is not None and class_weight.requires_grad):
            raise NotImplementedError("fastlin's losses give target and weight no gradient")
        for tensor in layer:
            if tensor.requires_grad:
                tracked, at_once = True, at_once and tensor.dtype is not float16

    # With no product to save, repeating the loss is cheaper than scaling its gradient, unless the
    # factor, which is mostly 1, can be looked at.
    if not tracked:
        loss = evaluate(layer, (False,) * len(layer), None, problem)[0]
    elif compiling:
        function: Any = _Precomputed if at_once and len(layer) > 1 else _Recomputed
        loss = function.apply(problem, *layer)
    elif at_once and len(layer) > 1:
        loss = _precompute(problem, *layer)
    elif at_once and x.is_cpu:
        loss = _of_host_logits(x, problem)
    else:
        loss = _recompute(problem, *layer)
    if dtype is float32 or dtype is loss.dtype or torch.is_autocast_enabled(x.device.type):
        return loss
    return loss.to(dtype)
