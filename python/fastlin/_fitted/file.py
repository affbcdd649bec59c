"""Model files: a fitted value and its estimator's settings. docs/file-format.md gives the layout.

A field that is added to `Fitted`, `Architecture`, `Coding`, `Seen` or `Progress` is saved with no
change here, if `values.Codec` knows its type; list a new named tuple in `_RECORDS`. Give the field
a default, which is what files from before it get.
"""

import json
import os
from pathlib import Path
from typing import Any, get_args

import numpy as np

from .._inputs.arrays import Array
from .._inputs.statistics import ColumnStatistics
from .._inputs.table.encoding import Category, Encoding, Number
from .._inputs.targets import Coding, Form, plain_labels
from .container import read_container, write_container
from .ensemble import Ensemble
from .predictor import Architecture, Predictor, Scaling
from .state import Fitted, History, Progress, Seen, Trials
from .values import Codec, Configured

_RECORDS = (
    Scaling,
    Encoding,
    Number,
    Category,
    Trials,
)
_SCALED = ("features", "targets")


def write_model(path: str | os.PathLike[str], fitted: Fitted, estimator: Configured) -> None:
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

    codec = Codec(tensors, _RECORDS)

    def fields(record: Any, place: str, *stored_apart: str) -> dict[str, Any]:
        named = record._asdict().items()
        return codec.encode_each({k: v for k, v in named if k not in stored_apart}, place)

    classes = None if coding.classes is None else plain_labels(coding.classes)
    widths = list(predictor.architecture.widths)
    description = {
        "estimator": codec.encode(estimator, "estimator"),
        "architecture": fields(predictor.architecture, "architecture") | {"widths": widths},
        "row_shape": predictor.row_shape,
        "target": fields(coding, "target", "classes") | {"dtype": coding.dtype.str},
        "classes": codec.encode(classes, "classes"),
        "seen": fields(fitted.seen, "seen", *_SCALED),
        "progress": progress and fields(progress, "progress", "state"),
        **fields(fitted, "", "predictor", "coding", "seen", "history", "progress"),
    }
    write_container(Path(path), json.dumps(description), tensors)


def read_model(path: str | os.PathLike[str]) -> tuple[Fitted, Configured]:
    """Read a file of any format version so far."""
    text, tensors = read_container(Path(path))
    try:
        description, codec = json.loads(text), Codec(tensors, _RECORDS)
        estimator = Configured(*codec.decode(description.pop("estimator")))
        return _read_fitted(description, codec), estimator
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error


def _read_fitted(description: dict[str, Any], codec: Codec) -> Fitted:
    tensors = codec.tensors

    def tensor(name: str, *shape: int) -> Array:
        if tensors[name].shape != shape or not np.isfinite(tensors[name]).all():
            raise ValueError(f"{name} is not an array of finite numbers of shape {shape}")
        return tensors[name]

    def fields(name: str) -> dict[str, Any]:
        return codec.decode_each(description.pop(name) or {})

    layers = fields("architecture")
    if "huber_delta" in layers:  # format version 1
        layers["loss_parameter"] = layers.pop("huber_delta")
    architecture = Architecture(**layers)._replace(widths=tuple(layers["widths"]))
    widths, row_shape = architecture.widths, tuple(description.pop("row_shape"))
    coding = Coding(**fields("target"), classes=codec.decode(description.pop("classes")))
    coding = coding._replace(dtype=np.dtype(coding.dtype))
    _check_shapes(widths, row_shape, coding)

    scalings: dict[str, Scaling] = {}
    statistics: dict[str, Any] = dict.fromkeys(_SCALED)
    for name, width in zip(_SCALED, (widths[0], widths[-1]), strict=True):
        if f"{name}.shift" in tensors or f"{name}.scale" in tensors:
            scalings[name] = Scaling(tensor(f"{name}.shift", width), tensor(f"{name}.scale", width))
        if f"{name}.statistics" in tensors:
            statistics[name] = ColumnStatistics(tensor(f"{name}.statistics", 7, width))
    members = tensors["parameters"].shape[:-1][:1]
    parameters = tensor("parameters", *members, architecture.size)
    kind = Ensemble if members else Predictor
    curves = {
        name.removeprefix("history."): curve
        for name, curve in tensors.items()
        if name.startswith("history.")
    }
    progress, seen = fields("progress"), fields("seen")
    features, targets = map(scalings.get, _SCALED)
    rest = codec.decode_each(description)
    encoding = rest.get("encoding")
    if encoding and not (encoding.terms == widths[0] and encoding.is_sound):
        raise ValueError("its encoding does not fit its layers")
    return Fitted(
        predictor=kind(architecture, parameters, features, targets, row_shape),
        coding=coding,
        seen=Seen(**seen, **statistics),
        history=History((curves,)),
        progress=Progress(**progress, state=tensors["solver.state"]) if progress else None,
        **rest,
    )


def _check_shapes(widths: tuple[int, ...], row_shape: tuple[int, ...], coding: Coding) -> None:
    if (
        len(widths) < 2
        or not all(type(width) is int and width > 0 for width in widths)
        or np.prod(row_shape) != widths[0]
        or coding.form not in get_args(Form)
        or (widths[-1] != coding.width and (widths[-1], coding.width) != (1, 2))
        or (coding.classes is not None and len(coding.classes) != coding.width)
    ):
        raise ValueError("its layers, rows and targets do not fit together")
