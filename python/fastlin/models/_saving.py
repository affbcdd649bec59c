"""Model files: safetensors, with everything but the numeric arrays as JSON in the metadata."""

import json
import os
import shutil
import uuid
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, get_args

import numpy as np
import safetensors
import safetensors.numpy

from .._solve import ColumnStatistics
from ..solvers import LBFGS, SGD, Adam, Exact, Solver
from .._inputs.arrays import Array, to_numpy
from ._base import Model
from .._fitted.state import Fitted, History, Progress, Seen
from ._linear import LinearRegression, LogisticRegression, SoftmaxRegression
from ._mlp import MLPClassifier, MLPRegressor
from .._fitted.predictor import Architecture, Predictor, Scaling
from .._inputs.targets import Coding, Form

FORMAT, VERSION = "fastlin", 1

_MODELS = (LinearRegression, LogisticRegression, SoftmaxRegression, MLPClassifier, MLPRegressor)
_CLASSES = {kind.__name__: kind for kind in (*_MODELS, SGD, Adam, LBFGS, Exact)}
_SCALED = ("features", "targets")


def save(model: Model, path: str | os.PathLike[str]) -> None:
    fitted = model._state()
    predictor, coding, progress = fitted.predictor, fitted.coding, fitted.progress
    tensors = {"parameters": predictor.parameters}
    for name in _SCALED:
        if scaling := getattr(predictor, name):
            tensors[f"{name}.shift"], tensors[f"{name}.scale"] = scaling
        if statistics := getattr(fitted.seen, name):
            tensors[f"{name}.statistics"] = statistics.table
    tensors |= {f"history.{name}": curve for name, curve in fitted.history.curves().items()}
    if progress:
        tensors["solver.state"] = progress.state

    description = {
        "estimator": _encode(model),
        "architecture": predictor.architecture._asdict(),
        "row_shape": predictor.row_shape,
        "feature_names": _encode(fitted.feature_names),
        "target": {"form": coding.form, "width": coding.width, "dtype": coding.dtype.str},
        "classes": _encode(coding.classes),
        "seed": fitted.seed,
        "iterations": fitted.iterations,
        "seen": {"rows": fitted.seen.rows, "weight": fitted.seen.weight},
        "progress": progress and {k: v for k, v in progress._asdict().items() if k != "state"},
    }
    metadata = {"format": FORMAT, "format_version": str(VERSION), "model": json.dumps(description)}
    packed = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    _write_atomically(Path(path), safetensors.numpy.save(packed, metadata))


def _write_atomically(path: Path, content: bytes) -> None:
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is run, and no GPU is needed.

    Raises
    ------
    ValueError
        If the file is cut short or damaged, is not a fastlin model, or is from a newer format.
    """
    Path(path).open("rb").close()  # safetensors does not say which file it failed to open, or why
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut short, damaged or not a model file: {error}") from None
    try:
        description = json.loads(metadata["model"])
        model = _decode(description["estimator"])
        model._fitted = _read_fitted(description, tensors)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    return model


def _check_format(metadata: Mapping[str, str], path: object) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is a safetensors file, but not a fastlin model")
    if (version := metadata.get("format_version")) != str(VERSION):
        raise ValueError(
            f"{path} has format version {version}, which is newer than this fastlin reads "
            f"({VERSION}). Upgrade fastlin."
        )


def _read_fitted(description: dict[str, Any], tensors: dict[str, Array]) -> Fitted:
    def tensor(name: str, *shape: int) -> Array:
        if tensors[name].shape != shape or not np.isfinite(tensors[name]).all():
            raise ValueError(f"{name} is not an array of finite numbers of shape {shape}")
        return tensors[name]

    architecture = Architecture(**description["architecture"])
    architecture = architecture._replace(widths=tuple(architecture.widths))
    widths, row_shape = architecture.widths, tuple(description["row_shape"])
    target, classes = description["target"], _decode(description["classes"])
    coding = Coding(target["form"], target["width"], np.dtype(target["dtype"]), classes)
    if (
        len(widths) < 2
        or not all(type(width) is int and width > 0 for width in widths)
        or np.prod(row_shape) != widths[0]
        or coding.form not in get_args(Form)
        or (widths[-1] != coding.width and (widths[-1], coding.width) != (1, 2))
        or (classes is not None and len(classes) != coding.width)
    ):
        raise ValueError("its layers, rows and targets do not fit together")

    scalings: dict[str, Scaling] = {}
    statistics: dict[str, ColumnStatistics] = {}
    for name, width in zip(_SCALED, (widths[0], widths[-1]), strict=True):
        if f"{name}.shift" in tensors or f"{name}.scale" in tensors:
            scalings[name] = Scaling(tensor(f"{name}.shift", width), tensor(f"{name}.scale", width))
        if f"{name}.statistics" in tensors:
            statistics[name] = ColumnStatistics(tensor(f"{name}.statistics", 7, width))
    parameters = tensor("parameters", architecture.size)
    curves = {
        name.removeprefix("history."): curve
        for name, curve in tensors.items()
        if name.startswith("history.")
    }
    progress, seen = description["progress"], description["seen"]
    features, targets = map(scalings.get, _SCALED)
    return Fitted(
        predictor=Predictor(architecture, parameters, features, targets, row_shape),
        coding=coding,
        feature_names=_decode(description["feature_names"]),
        seed=description["seed"],
        seen=Seen(seen["rows"], seen["weight"], *map(statistics.get, _SCALED)),
        iterations=description["iterations"],
        history=History((curves,)),
        progress=progress and Progress(**progress, state=tensors["solver.state"]),
    )


def _encode(value: Any) -> Any:
    """A setting or some labels as JSON, with a tag on whatever JSON has no type for."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, (Model, Solver)):
        kind: Any = next(kind for kind in type(value).__mro__ if kind in _CLASSES.values())
        settings = {name: getattr(value, name) for name in kind._get_param_names()}
        if settings.get("device") is not None:
            settings["device"] = str(settings["device"])
        if isinstance(settings.get("random_state"), (np.random.RandomState, np.random.Generator)):
            settings["random_state"] = value._state().seed
        return {"class": kind.__name__, "settings": {k: _encode(v) for k, v in settings.items()}}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, (tuple, range)):
        return {"tuple": _encode(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [_encode([key, item]) for key, item in value.items()]}
    if hasattr(value, "shape"):
        array = to_numpy(value)
        items = array.astype(str) if array.dtype.kind in "SM" else array
        return {"array": _encode(items.tolist()), "dtype": array.dtype.str}
    raise TypeError(f"A model file cannot hold {value!r}; use numbers or strings, or pickle")


def _decode(value: Any) -> Any:
    match value:
        case list():
            return [_decode(item) for item in value]
        case {"class": name, "settings": settings}:
            return _CLASSES[name](**{key: _decode(item) for key, item in settings.items()})
        case {"tuple": items}:
            return tuple(_decode(items))
        case {"dict": pairs}:
            return dict(_decode(pairs))
        case {"array": items, "dtype": dtype}:
            return np.array(items, dtype=dtype)
    return value
