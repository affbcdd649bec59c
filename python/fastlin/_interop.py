"""What the extension needs to know about each array library. It imports none of them."""

import sys
from typing import Any

import numpy as np

DLPACK_CPU, DLPACK_CUDA = (1, 3), (2, 13)  # with pinned and managed memory
_LEGACY_DEFAULT_STREAM = 1
_INTEGERS = ("bool", "int", "uint")


class Result:
    """A finished array that one call of any library's ``from_dlpack`` can take over."""

    def __init__(self, capsule: object, device: int) -> None:
        self._capsule = capsule
        self._device = (DLPACK_CPU[0], 0) if device < 0 else (DLPACK_CUDA[0], device)

    def __dlpack__(self, **_: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def _on_cuda(x: Any) -> bool:
    return x.__dlpack_device__()[0] in DLPACK_CUDA


class Library:
    """Any DLPack producer, JAX among them. Its stream is unknown, so calls wait for the GPU."""

    name = "other"

    def export(self, x: Any) -> tuple[object, int]:
        """A DLPack capsule, and the stream on which its contents are ready."""
        stream = _LEGACY_DEFAULT_STREAM if _on_cuda(x) else None
        try:
            return x.__dlpack__(stream=stream, max_version=(1, 0)), 0
        except TypeError:  # from before DLPack 1.0
            return x.__dlpack__(stream=stream), 0

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        """An array to write a result to, or None to have it made elsewhere and adopted."""
        if hasattr(like, "__array_namespace__") or _on_cuda(like) or dtype == "bfloat16":
            return None
        return np.empty(shape, dtype)

    def adopt(self, like: Any, capsule: object, device: int) -> Any:
        result = Result(capsule, device)
        if not hasattr(like, "__array_namespace__"):
            return result
        xp = like.__array_namespace__()
        ours = xp.from_dlpack(result)
        if device < 0:
            return ours
        # JAX drops an array once its readers are queued, on a stream that our deleter cannot wait
        # for. So it gets a copy of its own, and exporting that makes our stream wait for the copy.
        theirs = xp.asarray(ours, copy=True)
        self.export(theirs)
        return theirs

    def readable(self, x: Any, name: str) -> Any:
        """A copy of `x` in a type and encoding that the kernels read."""
        if not hasattr(x, "dtype") and not _on_cuda(x):
            return NumPy().readable(np.from_dlpack(x), name)
        dtype = self.dtype_name(x)
        if dtype.startswith(_INTEGERS):
            dtype = "int64" if dtype in ("uint32", "int64", "uint64") else "int32"
        elif dtype not in ("float16", "bfloat16", "float32", "float64"):
            raise TypeError(f"{name} must hold real numbers of up to 64 bits, not {dtype}")
        return self.copy(x, dtype)

    def dtype_name(self, x: Any) -> str:
        return str(x.dtype).rpartition(".")[2]

    def copy(self, x: Any, dtype: str) -> Any:
        """A C-contiguous copy."""
        if not hasattr(x, "__array_namespace__"):
            return np.from_dlpack(x).astype(dtype, order="C")
        xp = x.__array_namespace__()
        return xp.reshape(xp.astype(xp.reshape(x, (-1,)), getattr(xp, dtype)), x.shape)

    def assign(self, to: Any, values: Any) -> None:
        to[...] = values


class NumPy(Library):
    """NumPy's arrays, and all that ``numpy.asarray`` takes."""

    name = "numpy"

    def readable(self, x: Any, name: str) -> Any:
        return super().readable(np.asarray(x), name)

    def dtype_name(self, x: Any) -> str:
        return str(x.dtype.name)

    def copy(self, x: Any, dtype: str) -> Any:
        return x.astype(dtype, order="C")


class Torch(Library):
    name = "torch"

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]
        self.is_grad_enabled = self.torch.is_grad_enabled
        self.mark_written = self.torch.autograd.graph.increment_version

    def export(self, x: Any) -> tuple[object, int]:
        stream = self.torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0
        return self.torch.to_dlpack(x.detach()), stream

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(self.torch, dtype))

    def copy(self, x: Any, dtype: str) -> Any:
        return self.empty(x, x.shape, dtype).copy_(x.detach())

    def assign(self, to: Any, values: Any) -> None:
        to.detach().copy_(values)


class CuPy(Library):
    name = "cupy"

    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def export(self, x: Any) -> tuple[object, int]:
        with x.device:
            return x.__dlpack__(stream=-1), self.cupy.cuda.get_current_stream().ptr

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            return self.cupy.empty(shape, dtype)

    def copy(self, x: Any, dtype: str) -> Any:
        with x.device:
            return x.astype(dtype, order="C")


def library_of(kind: type) -> Library:
    """The adapter for objects of this type."""
    if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
        return NumPy()
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return Torch()
    if issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return CuPy()
    return Library()
