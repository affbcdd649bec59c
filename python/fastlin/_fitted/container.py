"""One safetensors file of tensors and a JSON description, checked and replaced as a whole."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from .._inputs.arrays import Array

FORMAT, VERSION = "fastlin", 2

_DESCRIPTION = "model"
_LONGEST_IN_HEADER = 1 << 16  # characters; safetensors refuses a header of over 100 MB
_DRAFT = ".fastlin-{}.part"


def write_container(path: Path, description: str, tensors: Mapping[str, Array]) -> None:
    tensors = {
        name: np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<"))
        for name, tensor in tensors.items()
    }
    metadata = {"format": FORMAT, "format_version": str(VERSION)}
    metadata["sha256"] = _checksum(description, tensors)
    if len(description) > _LONGEST_IN_HEADER:
        tensors[_DESCRIPTION] = np.frombuffer(description.encode(), np.uint8)
    else:
        metadata[_DESCRIPTION] = description
    try:
        _replace(path.resolve(), safetensors.numpy.save(tensors, metadata))
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def read_container(path: Path) -> tuple[str, dict[str, Array]]:
    """The description and the tensors."""
    path.open("rb").close()  # safetensors does not say which file it failed to open, or why
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            version = _version(metadata, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is cut short, damaged or not a model file: {error}") from None
    description = metadata.get(_DESCRIPTION, "")
    if _DESCRIPTION in tensors:
        description = tensors.pop(_DESCRIPTION).tobytes().decode(errors="replace")
    if metadata.get("sha256") != (_checksum(description, tensors) if version > 1 else None):
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    return description, tensors


def _version(metadata: Mapping[str, str], path: Path) -> int:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a fastlin model")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this fastlin reads "
            f"({VERSION}). Upgrade fastlin."
        )
    return int(version)


def _checksum(description: str, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"\n{name} {tensor.dtype.name} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()


def _replace(path: Path, content: bytes) -> None:
    """Write a draft beside `path`, and rename it once it is whole."""
    _remove_abandoned_drafts(path.parent)
    draft, file = _locked_draft(path.parent)
    try:
        with file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _locked_draft(folder: Path) -> tuple[Path, BinaryIO]:
    """A new file whose lock tells other saves that its writer is alive."""
    while True:
        draft = folder / _DRAFT.format(uuid.uuid4().hex)
        file = draft.open("xb")
        with contextlib.suppress(OSError):  # where there are no locks, no draft is ever removed
            fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():  # another save may have removed it just before it was locked
            return draft, file
        file.close()


def _remove_abandoned_drafts(folder: Path) -> None:
    """The system releases the lock of a process that was killed."""
    for draft in folder.glob(_DRAFT.format("*")):
        with contextlib.suppress(OSError), draft.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()
