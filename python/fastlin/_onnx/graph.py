"""Building a graph node by node. A value is the name of a node's output, or an array."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from .._inputs.arrays import Array
from .._version import __version__

Value: TypeAlias = str | Array
Shape: TypeAlias = Sequence[int | None]  # of a row

_ML = "ai.onnx.ml"
_OPSETS = {"": 17, _ML: 4}
_IR_VERSION = 9  # the first that has both


def _tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """`real` is the type that it computes in. `reserved` names are kept for the inputs."""

    def __init__(self, real: DTypeLike, reserved: Iterable[str]) -> None:
        self.real = np.dtype(real)
        self._taken = {"", *reserved}
        self._graph = onnx.GraphProto()

    def input(self, name: str, dtype: DTypeLike, shape: Shape, doc: str) -> str:
        self._graph.input.append(self._described(name, dtype, shape, doc))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape, doc: str) -> None:
        name = self.unused(name)
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(self._described(name, dtype, shape, doc))

    def unused(self, name: str) -> str:
        """A graph has one name for each value, so one that a column bears gets an underscore."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = self.unused(f"{operator}/{len(self._graph.node)}")
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def reals(self, values: Any) -> Array:
        return np.asarray(values, self.real)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=_tensor_type(dtype))

    def columns(self, matrix: str, places: Any) -> str:
        return self("Gather", matrix, np.asarray(places, np.int64), axis=1)

    def total(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self("Sum", *values)

    def look_up(self, value: str, keys: Array, places: Sequence[int], default: int) -> str:
        """The place of each cell's key."""
        return self(
            "LabelEncoder",
            value,
            domain=_ML,
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(np.array(places, np.int64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )

    def model(self, name: str) -> onnx.ModelProto:
        self._graph.name = name
        domains = sorted({node.domain for node in self._graph.node})
        return helper.make_model(
            self._graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            producer_name="fastlin",
            producer_version=__version__,
        )

    def _constant(self, array: Array) -> str:
        name = self.unused(f"constant/{len(self._graph.initializer)}")
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    @staticmethod
    def _described(name: str, dtype: DTypeLike, shape: Shape, doc: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, _tensor_type(dtype), ["rows", *shape], doc)
