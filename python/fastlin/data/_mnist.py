"""MNIST and Fashion-MNIST, which share a format and even their file names."""

import numpy as np

from fastlin.data._files import File, LabelledImages, StrPath
from fastlin.data._idx import parse_idx
from fastlin.data._sources import Download, Source, fetch

FASHION_MNIST_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)

_FILES = (
    "train-labels-idx1-ubyte",
    "train-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
)

# The first ten training labels tell the two sets apart, however their files were packed.
_LABELS_HEADER = b"\0\0\x08\x01" + (60000).to_bytes(4, "big")
_MNIST_START = _LABELS_HEADER + bytes([5, 0, 4, 1, 9, 2, 1, 3, 1, 4])
_FASHION_START = _LABELS_HEADER + bytes([9, 0, 0, 3, 0, 2, 7, 2, 5, 5])


def _downloads(mirrors: list[str], checksums: list[str]) -> dict[str, Download]:
    return {
        f"{name}.gz": Download(tuple(f"{mirror}{name}.gz" for mirror in mirrors), checksum)
        for name, checksum in zip(_FILES, checksums, strict=True)
    }


MNIST = Source(
    title="MNIST",
    folder="mnist",
    other_folders=("MNIST/raw", "MNIST", "raw"),
    files=_FILES,
    downloads=_downloads(
        [
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ],
        [
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ],
    ),
    lookalike=_FASHION_START,
)

FASHION_MNIST = Source(
    title="Fashion-MNIST",
    folder="fashion-mnist",
    other_folders=("FashionMNIST/raw", "FashionMNIST", "raw"),
    files=_FILES,
    downloads=_downloads(
        [
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ],
        [
            "md5:25c81989df183df01b3e8a0aad5dffbe",
            "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "md5:bb300cfdad3c16e7a12a480ee83cd310",
            "md5:bef4ecab320f06d8554ea6380940ec79",
        ],
    ),
    lookalike=_MNIST_START,
)


def load_mnist(
    root: StrPath | None = None, *, download: bool = True
) -> tuple[LabelledImages, LabelledImages]:
    """Load the MNIST handwritten digits (LeCun, Cortes and Burges; CC BY-SA 3.0).

    Parameters
    ----------
    root : str or path-like, optional
        A folder that holds the files, gzipped or not: directly, in ``mnist`` or in torchvision's
        ``MNIST/raw``. The default is ``$FASTLIN_DATA``, or else the user's cache folder.
    download : bool, default True
        Whether to download missing files (12 MB) into ``root/mnist``.

    Returns
    -------
    (X, y), (X_test, y_test)
        60,000 and 10,000 uint8 images of shape (28, 28), light on black, with int64 labels.
    """
    return _parse_splits(fetch(MNIST, root, download=download))


def load_fashion_mnist(
    root: StrPath | None = None, *, download: bool = True
) -> tuple[LabelledImages, LabelledImages]:
    """Load the Fashion-MNIST pictures of clothes (Xiao, Rasul and Vollgraf, 2017).

    Parameters
    ----------
    root : str or path-like, optional
        A folder that holds the files, gzipped or not: directly, in ``fashion-mnist`` or in
        torchvision's ``FashionMNIST/raw``. The default is ``$FASTLIN_DATA``, or else the user's
        cache folder.
    download : bool, default True
        Whether to download missing files (31 MB) into ``root/fashion-mnist``.

    Returns
    -------
    (X, y), (X_test, y_test)
        60,000 and 10,000 uint8 images of shape (28, 28), with int64 labels that index
        `FASHION_MNIST_CLASSES`.
    """
    return _parse_splits(fetch(FASHION_MNIST, root, download=download))


def _parse_splits(files: list[File]) -> tuple[LabelledImages, LabelledImages]:
    return _parse_split(*files[:2]), _parse_split(*files[2:])


def _parse_split(labels: File, images: File) -> LabelledImages:
    X, y = parse_idx(images), parse_idx(labels)
    if X.dtype != np.uint8 or X.shape[1:] != (28, 28):
        raise ValueError(f"{images.name} holds {X.dtype} of shape {X.shape}, not 28×28 images")
    if y.dtype != np.uint8 or y.shape != X.shape[:1]:
        raise ValueError(
            f"{labels.name} holds {y.dtype} of shape {y.shape}, "
            f"not a label for each of the {len(X)} images in {images.name}"
        )
    return X, y.astype(np.int64)
