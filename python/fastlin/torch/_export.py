"""A fitted fastlin model as PyTorch modules."""

from typing import Any

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


class Standardize(nn.Module):
    """Flattens each row, casts it to the buffers' type, and gives ``(x - shift) * scale``.

    This stays apart from the first layer's weights, since folding it in cancels in float32.
    """

    shift: Tensor
    scale: Tensor
    axes: list[int]  # a row's, other than those of length 1

    def __init__(self, shift: Tensor, scale: Tensor, row_shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("shift", shift)
        self.register_buffer("scale", scale)
        self.axes = [length for length in row_shape or shift.shape if length != 1]

    def forward(self, x: Tensor) -> Tensor:
        # A single column would broadcast, and channels in the wrong place would go unnoticed.
        axes, columns = list(x.new_empty(x.shape[1:]).squeeze().shape), self.shift.shape[0]
        if x.ndim < 2 or not (axes == self.axes or axes == [columns]):
            raise ValueError(
                f"rows must have {columns} values, flat or shaped {self.axes}, but the batch has "
                f"shape {list(x.shape)}"
            )
        rows = x.flatten(1)
        return (rows - self.shift).to(self.shift.dtype) * self.scale


def to_module(model: Any) -> nn.Sequential:
    """A copy of a fitted fastlin model as a trainable PyTorch module, on the CPU, in eval mode.

    Returns
    -------
    torch.nn.Sequential
        `Standardize` and then stock layers, in the precision of the fit. It takes raw rows and
        gives (rows, outputs): a classifier's logits, or a regressor's predictions; for the Poisson,
        gamma and Tweedie losses, their logarithms. Any offset is yours to add.
    """
    if not hasattr(model, "_predictor"):
        raise TypeError(f"to_module takes a fastlin model, not {type(model).__name__}")
    if (encoding := model._state().encoding) and encoding.rules:
        raise ValueError("to_module needs a model of plain numbers: no levels, dates, gaps or bins")
    predictor = model._predictor()
    architecture, features = predictor.architecture, predictor.features
    dtype = torch.float64 if architecture.float64 or architecture.float64_outputs else torch.float32

    def tensor(values: Any) -> Tensor:
        return torch.tensor(values, dtype=dtype, device="cpu").contiguous()

    inputs = architecture.widths[0]
    shift, scale = (features.shift, features.scale) if features else ([0] * inputs, [1] * inputs)
    module = nn.Sequential(Standardize(tensor(shift), tensor(scale), predictor.row_shape))
    for index, (weights, intercepts) in enumerate(predictor.layers()):
        if index > 0:
            module.append(_ACTIVATIONS[architecture.activation]())
            if architecture.dropout:
                module.append(nn.Dropout(architecture.dropout))
        # On the meta device, so that initialising it draws nothing from the caller's generator.
        layer = nn.Linear(
            len(weights), weights.shape[1], bias=intercepts is not None, device="meta"
        )
        layer.weight = nn.Parameter(tensor(weights.T))
        if intercepts is not None:
            layer.bias = nn.Parameter(tensor(intercepts))
        module.append(layer)
    return module.eval()
