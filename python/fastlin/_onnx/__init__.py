"""A fitted value as an ONNX graph, from raw input to answer. docs/shipping.md describes it."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "to_onnx needs the onnx package: install it, or fastlin's extra 'onnx'", name="onnx"
    ) from error

from .export import to_onnx

__all__ = ["to_onnx"]
