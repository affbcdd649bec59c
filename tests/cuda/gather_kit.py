"""Gathers what `make test-gpu` needs on a machine with no network: a few wheels, and MNIST."""

import argparse
import gzip
import shutil
import subprocess
import sys
from pathlib import Path

from fastlin.data._mnist import MNIST
from fastlin.data._sources import fetch

# What an environment made for PyTorch and scikit-learn is likely to lack.
WHEELS = ("apache-tvm-ffi", "pybind11", "platformdirs", "pooch")


def gather_wheels(folder: Path, names: list[str], python_version: str, machine: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # two versions of one package cannot be installed
    # pip takes a wheel only if its version of glibc is named.
    platforms = [f"--platform=manylinux_2_{minor}_{machine}" for minor in range(17, 36)]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python_version}"]
    pip = [sys.executable, "-m", "pip", "download", "--dest", folder]
    subprocess.run([*pip, *options, *platforms, *names], check=True)


def gather_mnist(folder: Path, *, download: bool) -> None:
    """From wherever `load_mnist` would read it. Packed, it is a fifth of the size."""
    files = fetch(MNIST, None, download=download)
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in zip(MNIST.files, files, strict=True):
        (folder / f"{name}.gz").write_bytes(gzip.compress(file.content.data, compresslevel=6))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("packages", nargs="*", help=f"beside {', '.join(WHEELS)}; without what they require")
    add("--kit", type=Path, default=Path(__file__).parents[2] / "gpu-kit", help="default gpu-kit")
    add("--python-version", default="3.12", help="of the GPU's machine; default 3.12")
    add("--machine", choices=("x86_64", "aarch64"), default="x86_64")
    add("--no-download", action="store_true", help="take MNIST only from this machine's disk")
    arguments = parser.parse_args()
    names = [*WHEELS, *arguments.packages]
    gather_wheels(arguments.kit / "wheels", names, arguments.python_version, arguments.machine)
    gather_mnist(arguments.kit / "data" / MNIST.folder, download=not arguments.no_download)
    print(f"Copy {arguments.kit} to the GPU's machine with the source.")


if __name__ == "__main__":
    main()
