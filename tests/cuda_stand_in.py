"""Runs the suite's GPU cases on the host stand-in for CUDA: ``pytest --cuda-stand-in MODULE``.

Its arrays speak DLPack and a little of the array API, and work on a stream of their own, as JAX's
do. Their memory is the stand-in's, which is fatal for the host to touch.
"""

import ctypes
import importlib.util
import sys
import weakref
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16
from numpy.lib.array_utils import byte_bounds

CPU, CUDA = 1, 2
UINT, BFLOAT = 1, 4
TO_DEVICE, TO_HOST, ON_DEVICE = range(3)

runtime = None


def install(path):
    """Makes the module at `path` fastlin's CUDA back end."""
    global runtime
    spec = importlib.util.spec_from_file_location("fastlin._cuda", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    runtime = ctypes.CDLL(spec.origin)
    address, size = ctypes.c_void_p, ctypes.c_size_t
    runtime.stand_in_allocate.argtypes, runtime.stand_in_allocate.restype = [size], address
    runtime.stand_in_free.argtypes = [address]
    runtime.stand_in_copy.argtypes = [address, address, size, ctypes.c_int]


class Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )

    @classmethod
    def inside(cls, capsule, *, versioned):
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        if versioned:
            return cls.from_address(pointer(capsule, b"dltensor_versioned") + 32)
        return cls.from_address(pointer(capsule, b"dltensor"))


def laid_out_as(array, memory):
    offset = array.ctypes.data - byte_bounds(array)[0]
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


class Array:
    """`view` is a NumPy array over device memory, used for its layout alone."""

    device = "cuda"

    def __init__(self, view):
        self.view = view
        self.shape, self.ndim, self.dtype = view.shape, view.ndim, view.dtype

    @classmethod
    def copy_of(cls, host):
        """With the same strides, where DLPack can state them."""
        if not (host.flags.aligned and host.dtype.isnative and host.size):
            host = host.astype(host.dtype.newbyteorder("="), order="C")
        return cls._filled_from(host, TO_DEVICE)

    @classmethod
    def _filled_from(cls, source, direction):
        first, end = byte_bounds(source)
        size = max(end - first, 1)
        address = runtime.stand_in_allocate(size)
        memory = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, runtime.stand_in_free, address)
        runtime.stand_in_copy(address, first, end - first, direction)
        return cls(laid_out_as(source, memory))

    def _download(self):
        first, end = byte_bounds(self.view)
        memory = np.empty(end - first, np.uint8)
        runtime.stand_in_copy(memory.ctypes.data, first, memory.size, TO_HOST)
        return memory

    def numpy(self):
        if self.view.size == 0:
            return np.empty(self.shape, self.dtype)
        return laid_out_as(self.view, self._download())

    def __array__(self, dtype=None, copy=None):
        return np.array(self.numpy(), dtype)

    def __len__(self):
        return len(self.view)

    def __getitem__(self, index):
        index = index.numpy() if isinstance(index, Array) else index
        return Array.copy_of(np.asarray(self.numpy()[index]))

    def __setitem__(self, index, values):
        memory = self._download()
        laid_out_as(self.view, memory)[index] = values.numpy()
        runtime.stand_in_copy(byte_bounds(self.view)[0], memory.ctypes.data, memory.size, TO_DEVICE)

    def reshape(self, *shape):
        return Array.copy_of(self.numpy().reshape(*shape))

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream=None, **settings):
        runtime.stand_in_hold_back_default_stream()
        is_bfloat = self.dtype == bfloat16
        capsule = (self.view.view(np.uint16) if is_bfloat else self.view).__dlpack__(**settings)
        tensor = Tensor.inside(capsule, versioned=bool(settings.get("max_version")))
        tensor.device_type, tensor.type_code = CUDA, BFLOAT if is_bfloat else tensor.type_code
        return capsule

    def __array_namespace__(self):
        return NAMESPACE


def from_dlpack(source):
    capsule = source.__dlpack__()
    tensor = Tensor.inside(capsule, versioned=False)
    is_bfloat = tensor.type_code == BFLOAT
    tensor.device_type, tensor.type_code = CPU, UINT if is_bfloat else tensor.type_code
    view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return Array(view.view(bfloat16) if is_bfloat else view)


def asarray(values, dtype=None, device=None, copy=None):
    if isinstance(values, Array) and dtype is None and values.view.size:
        return Array._filled_from(values.view, ON_DEVICE)  # queued, and nothing keeps `values`
    return Array.copy_of(np.asarray(values, dtype))


NAMESPACE = SimpleNamespace(
    __name__=__name__,
    from_dlpack=from_dlpack,
    asarray=asarray,
    astype=lambda array, dtype: Array.copy_of(array.numpy().astype(dtype, order="C")),
    reshape=Array.reshape,
    bfloat16=bfloat16,
    **{name: np.dtype(name) for name in ("int32", "int64", "float16", "float32", "float64")},
)
