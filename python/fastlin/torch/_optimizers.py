"""PyTorch's SGD and AdamW over the updates of `fastlin.ops`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor

from fastlin import ops

Group: TypeAlias = dict[str, Any]


class _OverKernel(torch.optim.Optimizer):
    """Hands `_update` the parameters of each group and device together."""

    _unsupported: ClassVar[tuple[str, ...]]

    def add_param_group(self, param_group: Group) -> None:
        self._refuse_unsupported(self.defaults | param_group)
        if self.defaults["fused"]:  # it would tell a GradScaler to leave the unscaling to step()
            raise NotImplementedError(f"{self._name} always uses its own kernel: leave fused unset")
        super().add_param_group(param_group)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, after calling `closure`, if there is one, for the loss to return."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            for group in self.param_groups:
                self._refuse_unsupported(group)  # a loaded state or a scheduler may have changed it
                by_device = defaultdict(list)
                for param in group["params"]:
                    if param.grad is not None:
                        if param.grad.is_sparse:
                            raise NotImplementedError(f"{self._name} takes no sparse gradients")
                        by_device[param.get_device()].append(param)
                for params in by_device.values():
                    self._update(params, group)
        return loss

    def _update(self, params: list[Tensor], group: Group) -> None:
        raise NotImplementedError

    @property
    def _name(self) -> str:
        return f"fastlin's {type(self).__name__}"

    def _refuse_unsupported(self, group: Group) -> None:
        for setting in self._unsupported:
            if group[setting]:
                raise NotImplementedError(f"{self._name} does not support {setting}")


def _gradients(params: list[Any], group: Group) -> list[Tensor]:
    return [-param.grad if group["maximize"] else param.grad for param in params]


class SGD(_OverKernel, torch.optim.SGD):
    """``torch.optim.SGD`` with one kernel call for each parameter group and device.

    Its ``state_dict`` is interchangeable with PyTorch's. `dampening`, `differentiable`, `fused`
    and sparse gradients are refused; `foreach` makes no difference.
    """

    _unsupported = ("dampening", "differentiable")

    def _update(self, params: list[Tensor], group: Group) -> None:
        momentum = group["momentum"]
        ops.sgd_update(
            params,
            _gradients(params, group),
            lr=group["lr"],
            velocity=[self._velocity(param) for param in params] if momentum else None,
            momentum=momentum,
            nesterov=momentum and group["nesterov"],
            weight_decay=group["weight_decay"],
        )

    def _velocity(self, param: Tensor) -> Any:
        state = self.state[param]
        velocity = state.get("momentum_buffer")
        if velocity is None:
            velocity = state["momentum_buffer"] = torch.zeros_like(param)
        return velocity


class AdamW(_OverKernel, torch.optim.AdamW):
    """``torch.optim.AdamW`` with one kernel call for each parameter group and device.

    Its ``state_dict`` is interchangeable with PyTorch's. `amsgrad`, `capturable`,
    `differentiable`, `fused`, complex parameters and sparse gradients are refused; `foreach` makes
    no difference.
    """

    _unsupported = ("amsgrad", "capturable", "differentiable")

    def _update(self, params: list[Tensor], group: Group) -> None:
        if params[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError(
                f"{self._name} counts steps on the host: no graph can hold it"
            )
        # A parameter that has gone without a gradient is behind the others in its bias correction.
        by_steps_taken = defaultdict(list)
        for param in params:
            by_steps_taken[self._state_of(param)["step"].item()].append(param)
        for steps_taken, alike in by_steps_taken.items():
            states = [self.state[param] for param in alike]
            ops.adam_update(
                alike,
                _gradients(alike, group),
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                step=int(steps_taken) + 1,
                lr=group["lr"],
                betas=group["betas"],
                eps=group["eps"],
                weight_decay=group["weight_decay"],
            )
            for state in states:
                state["step"].fill_(steps_taken + 1)

    def _state_of(self, param: Tensor) -> Any:
        state = self.state[param]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(param), torch.zeros_like(param)
        return state
