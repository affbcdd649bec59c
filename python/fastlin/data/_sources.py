"""Finding a data set's files on disk, and downloading them when they are not there."""

import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from fastlin.data._files import File, StrPath, read_archive, read_file

_PAUSES = (0, 1, 4)  # seconds before each round of the mirrors
_TIME_LIMIT = 20  # seconds for which a server may stay silent


@dataclass(frozen=True)
class Download:
    """A published file: its mirrors, in order of preference, and ``"algorithm:digest"``."""

    urls: tuple[str, ...]
    checksum: str


@dataclass(frozen=True)
class Source:
    """Where a data set comes from, and where it may already lie."""

    title: str
    #: The subfolder of the root that downloads go to.
    folder: str
    #: Subfolders in which other tools and unpacked archives leave the files.
    other_folders: tuple[str, ...]
    files: tuple[str, ...]
    #: By published name: each of `files` gzipped, or the one archive that holds them all.
    downloads: Mapping[str, Download]
    #: How the first file starts in another data set that uses the same file names.
    lookalike: bytes | None = None


def fetch(source: Source, root: StrPath | None, *, download: bool) -> list[File]:
    """Return the content of `source.files`. Only a download writes anything under `root`."""
    if root is None:
        root = os.environ.get("FASTLIN_DATA") or platformdirs.user_cache_dir("fastlin")
    root = Path(root).expanduser()
    home = root / source.folder

    note = ""
    for folder in (base / sub for base in (home, root) for sub in ("", *source.other_folders)):
        if files := _read_folder(source, folder):
            if not (source.lookalike and files[0].startswith(source.lookalike)):
                return files
            note = f" (the files in {folder} are those of another data set)"
            if folder == home:
                raise ValueError(f"{source.title} is not in {root}{note}. Move them elsewhere.")

    problem = f"{source.title} is not in {root}{note}"
    remedy = f"these files in {home}, packed or unpacked:" + "".join(
        f"\n  {name} from {published.urls[0]}" for name, published in source.downloads.items()
    )
    if not download:
        raise FileNotFoundError(f"{problem}. Pass download=True, or put {remedy}")
    try:
        return _install(source, home)
    except (OSError, ValueError) as error:
        raise FileNotFoundError(
            f"{problem}, and downloading it failed: {error}\nTry again, or put {remedy}"
        ) from error


def _read_folder(source: Source, folder: Path) -> list[File]:
    """Read the data set from one folder, or return nothing if a file is missing there."""
    paths = [path for name in source.files if (path := _find_file(folder, name))]
    if len(paths) == len(source.files):
        return [read_file(path) for path in paths]
    if len(source.downloads) == 1 and (archive := folder / next(iter(source.downloads))).is_file():
        return read_archive(archive, source.files)
    return []


def _find_file(folder: Path, name: str) -> Path | None:
    # MNIST's gzip headers store names such as train-images.idx3-ubyte, which some tools restore.
    spellings = (name, name.replace("-idx", ".idx"))
    paths = (folder / (spelling + suffix) for suffix in ("", ".gz") for spelling in spellings)
    return next(filter(Path.is_file, paths), None)


def _install(source: Source, folder: Path) -> list[File]:
    """Download the data set and unpack it, so that later loads skip the decompression.

    Every file gets its name by a rename once it is whole, so neither an interrupted process nor
    a concurrent one can leave or meet half a file.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name, published in source.downloads.items():
        _download(published, folder / name)
    files = _read_folder(source, folder)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for name, file in zip(source.files, files, strict=True):
            unpacked = Path(scratch, name)
            unpacked.write_bytes(file.content.data)
            unpacked.replace(folder / name)
    return files


def _download(published: Download, path: Path) -> None:
    import pooch  # slow to import, and most loads find their files on disk

    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, timeout=_TIME_LIMIT)
    failures = {}
    for pause in _PAUSES:
        time.sleep(pause)
        for url in published.urls:
            try:
                pooch.retrieve(
                    url, published.checksum, path.name, path.parent, downloader=downloader
                )
                return
            except (OSError, ValueError) as error:  # a failed request or a wrong checksum
                failures[url] = str(error)
                if (response := getattr(error, "response", None)) is not None:
                    response.close()  # pooch leaves the connection open
    raise OSError("".join(f"\n  {url}: {error}" for url, error in failures.items()))
