import re
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from fastlin.data import load_image_folder, read_image

PIXELS = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.bmp", "a.tiff", "a.gif"])
def test_lossless_formats_come_back_exactly(tmp_path, name):
    result = read_image(save(tmp_path / name, PIXELS))
    np.testing.assert_array_equal(result, PIXELS, strict=True)
    assert result.flags.writeable


@pytest.mark.parametrize(
    ("mode", "shape"), [("L", (4, 7)), ("RGB", (4, 7, 3)), ("RGBA", (4, 7, 4))]
)
def test_size_is_height_then_width(tmp_path, mode, shape):
    assert read_image(save(tmp_path / "a.png", PIXELS), size=(4, 7), mode=mode).shape == shape


@pytest.mark.parametrize(
    ("stored", "name"),
    [*((mode, "a.png") for mode in ("1", "L", "LA", "P", "RGBA")), ("CMYK", "a.jpg")],
)
def test_every_storage_mode_gives_the_same_picture(tmp_path, stored, name):
    picture = np.zeros((16, 16), np.uint8)
    picture[:8] = 255
    path = save(tmp_path / name, Image.fromarray(picture).convert(stored))
    np.testing.assert_allclose(read_image(path, mode="L"), picture, atol=1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff"])
def test_exif_rotation_comes_before_resizing(tmp_path, name):
    stored = np.zeros((160, 320), np.uint8)
    stored[:80, :160] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be shown a quarter turn clockwise
    path = save(tmp_path / name, stored, exif=exif)
    assert read_image(path, mode="L").shape == (320, 160)
    upright = read_image(path, size=(8, 4), mode="L") > 127
    np.testing.assert_array_equal(upright, np.rot90(stored[::40, ::40], -1) > 0)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_a_mistyped_exif_tag_does_not_matter(tmp_path, name, orientation):
    tags = struct.pack("<HHIH2x", ExifTags.Base.Orientation, 3, 1, orientation)
    tags += struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")  # text for a ratio
    mistyped = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    clean = Image.Exif()
    clean[ExifTags.Base.Orientation] = orientation
    with Image.open(save(tmp_path / name, PIXELS, exif=clean)) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    save(tmp_path / "set" / "cat" / name, PIXELS, exif=mistyped)
    np.testing.assert_array_equal(load_image_folder(tmp_path / "set")[0], [expected])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_unreadable_exif_is_ignored(tmp_path, name):
    expected = read_image(save(tmp_path / name, PIXELS))
    found = read_image(save(tmp_path / name, PIXELS, exif=b"Exif\0\0not a TIFF header"))
    np.testing.assert_array_equal(found, expected)


def test_a_large_jpeg_shrinks_as_its_full_decoding_would(tmp_path):
    path = save(tmp_path / "a.jpg", Image.fromarray(PIXELS).resize((900, 600)), quality=95)
    with Image.open(path) as image:
        expected = np.asarray(image.resize((30, 20)), int)
    assert np.abs(read_image(path, size=(20, 30)) - expected).mean() < 1.5


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("size", [None, (4, 4)])
def test_colour_under_alpha_zero_does_not_matter(tmp_path, mode, size):
    first = np.dstack([PIXELS, np.full((6, 9), 255, np.uint8)])
    first[:, :4, 3] = 0
    second = first.copy()
    second[:, :4, :3] = 17
    paths = save(tmp_path / "a.png", first), save(tmp_path / "b.png", second)
    np.testing.assert_array_equal(*(read_image(path, size=size, mode=mode) for path in paths))


def test_transparent_parts_are_white(tmp_path):
    black = np.array([[[0, 0], [0, 128], [0, 255]]], np.uint8)
    assert read_image(save(tmp_path / "a.png", black), mode="L").tolist() == [[255, 127, 0]]
    palette = Image.fromarray(np.array([[0, 90]], np.uint8)).convert("P")
    path = save(tmp_path / "b.png", palette, transparency=0)
    assert read_image(path, mode="L").tolist() == [[255, 90]]
    path = save(tmp_path / "c.png", np.array([[0, 257]], np.uint16), transparency=0)
    assert read_image(path, mode="L").tolist() == [[255, 1]]


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_sixteen_bits_are_scaled(tmp_path, name):
    dtype = np.int32 if name == "a.pgm" else np.uint16  # what every Pillow writes as 16 bits
    path = save(tmp_path / name, np.array([[0, 32768, 65535]], dtype))
    assert read_image(path, mode="L").tolist() == [[0, 128, 255]]
    assert read_image(path)[..., 1].tolist() == [[0, 128, 255]]


@pytest.mark.parametrize("pixels", [np.float32([[0.5]]), np.int32([[70000]])])
def test_pixels_without_a_known_range_are_refused(tmp_path, pixels):
    with pytest.raises(ValueError, match=r"a\.tiff.*range"):
        read_image(save(tmp_path / "a.tiff", pixels))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_a_cut_image_is_named(tmp_path, name, kept):
    path = save(tmp_path / name, Image.fromarray(PIXELS).resize((90, 60)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=re.escape(str(path))):
        read_image(path)


@pytest.mark.parametrize(
    "wrong", [{"size": 28}, {"size": (0, 3)}, {"size": (2, 2, 3)}, {"mode": "P"}]
)
def test_bad_settings_are_named(tmp_path, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must"):
        read_image(save(tmp_path / "a.png", PIXELS), **wrong)


def test_a_folder_as_users_have_it(tmp_path):
    names = ["cat/1.PNG", "cat/2.JPG", "dog/more/3.gif", "dog/z.jpeg", "éléphant/5.webp"]
    for index, name in enumerate(names):
        save(tmp_path / name, np.full((5 + index, 8), 50 * index, np.uint8))
    save(tmp_path / "cover.png", PIXELS)
    save(tmp_path / ".ipynb_checkpoints" / "1.png", PIXELS)
    (tmp_path / "empty").mkdir()
    for stray in (".DS_Store", "cat/.DS_Store", "cat/._2.JPG", "dog/Thumbs.db", "dog/notes.pdf"):
        (tmp_path / stray).write_bytes(b"not an image")

    X, y = load_image_folder(tmp_path, size=(3, 2), mode="L")
    assert (X.shape, X.dtype) == ((5, 3, 2), np.uint8)
    np.testing.assert_allclose(X[:, 1, 1], [0, 50, 100, 150, 200], atol=1)
    assert y.tolist() == ["cat", "cat", "dog", "dog", "éléphant"]
    with pytest.raises(ValueError, match=r"2\.JPG.*Pass size="):
        load_image_folder(tmp_path)


@pytest.mark.parametrize(("name", "cause"), [("2.jpg", "damaged"), ("2.HEIC", "pillow_heif")])
def test_an_unreadable_image_is_never_left_out(tmp_path, name, cause):
    save(tmp_path / "cat" / "1.png", PIXELS)
    (tmp_path / "cat" / name).write_bytes(b"not an image")
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        load_image_folder(tmp_path)


def test_a_folder_without_classes_explains_the_layout(tmp_path):
    save(tmp_path / "1.png", PIXELS)
    with pytest.raises(ValueError, match="one folder a class"):
        load_image_folder(tmp_path)
