"""A trained function: dense layers between a scaling of the features and one of the targets."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._inputs.arrays import Array, Floats, read_only
from .._inputs.features import Blend, Features
from .loss import Loss, loss_named

Readout: TypeAlias = Literal["outputs", "classes", "sigmoid", "softmax", "log_softmax"]
Activation: TypeAlias = Literal["relu", "tanh", "sigmoid"]
Layer: TypeAlias = tuple[Floats, Floats | None]  # (inputs, outputs) weights, and intercepts

# Two classes can be told apart by one output z or by two. "pair" reads one as the two (0, z), and
# "margin" reads two as their difference.
Head: TypeAlias = Literal["pair", "margin"] | None


class Scaling(NamedTuple):
    """``(x - shift) * scale`` for each column."""

    shift: Floats
    scale: Floats

    @classmethod
    def identity(cls, columns: int) -> Scaling:
        return cls(np.zeros(columns), np.ones(columns))

    @property
    def in_range(self) -> bool:
        """Whether weights for raw rows would stay within float32's range."""
        return bool(((self.scale < 1e19) & ((self.scale > 1e-19) | (self.scale == 0))).all())

    @property
    def can_fold(self) -> bool:
        """Whether weights for raw rows would lose few bits to the centre, and stay in range."""
        return bool(self.in_range and abs(self.shift * self.scale).max() <= 4)

    def rounded(self, float64: bool) -> Scaling:
        """The values that the kernels will use."""
        if float64:
            return self
        limit = np.finfo(np.float32).max
        return Scaling(*np.clip(self, -limit, limit).astype(np.float32).astype(np.float64))


class Architecture(NamedTuple):
    widths: tuple[int, ...]  # the inputs, then each layer's outputs
    loss: str
    bias: bool
    activation: Activation
    dropout: float
    loss_parameter: float
    float64: bool
    tf32: bool
    float64_outputs: bool = False  # whatever X is, for targets that float32 would blur
    bf16: bool = False

    @property
    def size(self) -> int:
        return sum((inputs + self.bias) * outputs for inputs, outputs in pairwise(self.widths))

    @property
    def linear(self) -> bool:
        return len(self.widths) == 2

    @property
    def criterion(self) -> Loss:
        return loss_named(self.loss, self.loss_parameter)

    @property
    def least_squares(self) -> bool:
        return self.linear and self.criterion.quadratic

    def network(self, scaling: Scaling | None, device: int, members: int = 1) -> _core.Network:
        return _core.Network(
            (*self.widths[:-1], self.widths[-1] * members),
            float64=self.float64,
            device=device,
            loss=self.loss,
            loss_parameter=self.loss_parameter,
            members=members,
            bias=self.bias,
            activation=self.activation,
            dropout=self.dropout,
            tf32=self.tf32,
            bf16=self.bf16,
            shift=None if scaling is None else scaling.shift,
            scale=None if scaling is None else scaling.scale,
        )

    def split(self, parameters: Array) -> list[Layer]:
        """Views of each layer within the flat `parameters`."""
        end, layers = 0, []
        for inputs, outputs in pairwise(self.widths):
            start, end = end, end + (inputs + self.bias) * outputs
            block = parameters[start:end].reshape(-1, outputs)
            layers.append((block[:inputs], block[inputs] if self.bias else None))
        return layers


class Predictor:
    """Parameters in standardised coordinates, and what is needed to apply them to raw rows."""

    def __init__(
        self,
        architecture: Architecture,
        parameters: Array,
        features: Scaling | None,
        targets: Scaling | None,
        row_shape: tuple[int, ...],
    ) -> None:
        self.architecture = architecture
        self.parameters = parameters
        self.features = features
        self.targets = targets
        self.row_shape = row_shape
        self._networks: dict[tuple[bool, int, Head, bool, int], _core.Network] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_networks": {}}
        state.pop("raw_layers", None)
        return state

    @cached_property
    def raw_layers(self) -> list[tuple[Floats, Floats]]:
        """Read-only layers from raw features to raw outputs. Too ill-conditioned for float32."""
        return [
            (read_only(weights), read_only(np.zeros(weights.shape[1]) if bias is None else bias))
            for weights, bias in self.architecture.split(self.expressed(None, None))
        ]

    def layers(self) -> list[Layer]:
        """The layers from standardised features to raw outputs."""
        return self.architecture.split(self.expressed(self.features, None))

    def expressed(
        self, features: Scaling | None, targets: Scaling | None, float64: bool = True
    ) -> Array:
        """New parameters that compute the same function between other scalings."""
        # Float32 ones are spared a wide copy where only the first layer changes, and rounds once.
        stay = not float64 and targets is self.targets
        parameters = self.parameters.astype(self.parameters.dtype if stay else np.float64)
        layers, widths = self.architecture.split(parameters), self.architecture.widths
        if features is not self.features:
            first = parameters[: (widths[0] + self.architecture.bias) * widths[1]]
            _core.change_units(first.reshape(-1, widths[1]), widths[0], self.features, features)
        if targets is not self.targets:
            old, new = (s or Scaling.identity(widths[-1]) for s in (self.targets, targets))
            weights, intercepts = layers[-1]
            weights *= new.scale / old.scale
            if intercepts is not None:
                intercepts[:] = (intercepts / old.scale + (old.shift - new.shift)) * new.scale
        return parameters

    def __call__(
        self, features: Features, readout: Readout, head: Head = None, offsets: Floats | None = None
    ) -> Any:
        float64 = features.float64 or self.architecture.float64_outputs
        key = float64, features.device, head, features.sparse, len(features.blends)
        try:
            network = self._networks[key]
        except KeyError:
            network = self._networks[key] = self._build(features, float64, head)
        if head and offsets is not None:
            offsets = _reread(offsets, head)
        result, finite = network.predict(features.matrix, readout, offsets)
        if not finite:
            features.check_finite()
            raise ValueError("The model's outputs overflow on X: its values are too large")
        return result

    def _build(self, features: Features, float64: bool, head: Head) -> _core.Network:
        scaling = self.features and self.features.rounded(float64)
        if features.sparse and scaling and scaling.can_fold:
            scaling = None  # or each call would pay for every column
        parameters, architecture = self.expressed(scaling, None, float64), self.architecture
        if features.blends:
            architecture, parameters, scaling = _blended(
                architecture, parameters, scaling, features.blends
            )
        if head:
            *widths, outputs = architecture.widths
            start = len(parameters) - (widths[-1] + architecture.bias) * outputs
            last = _reread(parameters[start:].reshape(-1, outputs), head)
            parameters = np.concatenate([parameters[:start], last.ravel()])
            architecture = architecture._replace(widths=(*widths, last.shape[1]))
        network = architecture._replace(float64=float64).network(scaling, features.device)
        network.write(parameters)
        return network


def _blended(
    architecture: Architecture,
    parameters: Array,
    scaling: Scaling | None,
    blends: tuple[Blend, ...],
) -> tuple[Architecture, Array, Scaling | None]:
    """With a further input for each blend, whose weights are those of its columns, mixed."""
    (weights, _), (inputs, *widths) = architecture.split(parameters)[0], architecture.widths
    scale = scaling.scale if scaling else np.ones(inputs)
    mixed = [np.einsum("i,io->o", shares * scale[at], weights[at]) for at, shares in blends]
    return (
        architecture._replace(widths=(inputs + len(blends), *widths)),
        np.insert(parameters, weights.size, np.ravel(mixed)),
        scaling and Scaling(*map(np.append, scaling, Scaling.identity(len(blends)))),
    )


def _reread(outputs: Floats, head: Head) -> Floats:
    if head == "pair":
        return np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
    return np.diff(outputs)
