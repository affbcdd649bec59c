"""Image files, as the pixels that a viewer would show."""

import operator
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from fastlin.data._files import StrPath

Mode = Literal["L", "RGB", "RGBA"]

_HEIF_SUFFIXES = {".heic", ".heif"}
# Not Pillow's own list, which also claims .pdf, .h5 and .mpg files. HEIF is here so that a
# folder of iPhone photos is an error rather than silently short.
_SUFFIXES = _HEIF_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".apng", ".gif", ".webp", ".avif"),
    *(".bmp", ".tga", ".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm"),
}
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(
    path: StrPath, *, size: tuple[int, int] | None = None, mode: Mode = "RGB"
) -> NDArray[np.uint8]:
    """Read an image file, upright and with eight bits a channel.

    Parameters
    ----------
    path : str or path-like
        Any image that Pillow reads. Of an animation, the first frame is taken.
    size : (height, width), optional
        The size to stretch the image to, after its EXIF rotation. By default it keeps its own.
    mode : {"RGB", "L", "RGBA"}, default "RGB"
        Colour, grey, or colour with alpha. The first two show transparent parts as white.

    Returns
    -------
    ndarray of uint8
        Of shape (height, width) for ``"L"``, else (height, width, channels).
    """
    if mode not in ("L", "RGB", "RGBA"):
        raise ValueError(f'mode must be "L", "RGB" or "RGBA", got {mode!r}')
    if size is not None and (np.shape(size) != (2,) or min(map(operator.index, size)) < 1):
        raise ValueError(f"size must be (height, width), both positive, got {size!r}")

    # From three times the final size, the JPEG decoder's own scaling leaves no visible trace.
    image = decode(path, enough=None if size is None else 3 * max(size))
    if image.mode == "RGBA":
        image = flatten(image, (0, 0, 0, 0) if mode == "RGBA" else "white")
    image = image.convert(mode)
    if size is not None:
        image = image.resize((size[1], size[0]), Image.Resampling.BICUBIC)
    return np.array(image)


def load_image_folder(
    root: StrPath, *, size: tuple[int, int] | None = None, mode: Mode = "RGB"
) -> tuple[NDArray[np.uint8], NDArray[np.str_]]:
    """Read a data set that has one folder of images for each class, on all cores.

    Hidden files and folders, and files that are not named as images, are passed over.

    Parameters
    ----------
    root : str or path-like
        The folder that holds the classes' folders, which may have subfolders of their own.
    size, mode
        As in `read_image`. Without `size`, all images must be of one size.

    Returns
    -------
    X : ndarray of uint8
        The images, sorted by path.
    y : ndarray of str
        The name of each image's class folder.
    """
    root = Path(root).expanduser()
    paths = [path for folder in _list(root) if folder.is_dir() for path in _images_in(folder)]
    if not paths:
        raise ValueError(
            f"{root} has no class folder with images. The layout is one folder a class, "
            f"such as {root / 'cat' / '1.jpg'}"
        )

    first = read_image(paths[0], size=size, mode=mode)
    X = np.empty((len(paths), *first.shape), np.uint8)
    X[0] = first

    def read_into(row: int) -> None:
        pixels = read_image(paths[row], size=size, mode=mode)
        if pixels.shape != first.shape:
            raise ValueError(
                f"{paths[row]} has the size {pixels.shape[:2]}, but {paths[0]} has "
                f"{first.shape[:2]}. Pass size=(height, width) to resize them."
            )
        X[row] = pixels

    with ThreadPoolExecutor() as pool:  # Pillow releases the GIL to decode and to resize
        list(pool.map(read_into, range(1, len(paths))))
    return X, np.array([path.relative_to(root).parts[0] for path in paths])


def decode(path: StrPath, *, enough: int | None) -> Image.Image:
    """Decode a file to an upright L, RGB or RGBA image.

    A JPEG may come back smaller, which is much faster, but with no side below `enough` pixels.
    """
    path = Path(path).expanduser()
    with path.open("rb") as stream:
        try:
            image = Image.open(stream)
            if enough is not None:
                image.draft(None, (enough, enough))
            image.load()
            return _to_eight_bits(_upright(image))
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
            reason = str(error)
            if isinstance(error, UnidentifiedImageError):
                reason = "it is damaged or in an unknown format"
                if path.suffix.lower() in _HEIF_SUFFIXES:
                    reason = "HEIC needs pillow_heif.register_heif_opener(), or export it as JPEG"
            raise ValueError(f"{path} cannot be read as an image: {reason}") from error


def flatten(image: Image.Image, backdrop: str | tuple[int, ...]) -> Image.Image:
    """Lay an RGBA image on a plain backdrop, which drops whatever hides under alpha 0."""
    return Image.alpha_composite(Image.new("RGBA", image.size, backdrop), image)


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails if one is mistyped."""
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers ignore EXIF that they cannot read
        return image
    return image if turn is None else image.transpose(turn)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range to scale from")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's convert() would clip at 255
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() > 65535:
            raise ValueError("its pixels lie outside the 16-bit range")
        grey = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
        image = grey
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _list(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "@eaDir"))
    )


def _images_in(folder: Path) -> list[Path]:
    images = []
    for path in _list(folder):
        if path.is_dir():
            images += _images_in(path)
        elif path.suffix.lower() in _SUFFIXES:
            images.append(path)
    return images
