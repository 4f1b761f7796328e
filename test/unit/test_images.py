import io
import struct

import cv2
import numpy as np
import pytest
from helpers import STREET, with_damaged_exif
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vpr_audit_ros.audit.judges.prompt import fit_to_tokens
from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.codec import Picture, RawImage, decode, decode_depth, decode_usable, keyframe_picture
from vpr_audit_ros.sources.layouts.base import image_files

RGB = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)
GREY = np.repeat(RGB[..., :1], 3, 2)
ALPHA = np.full((3, 5, 1), 255, np.uint8)


def raw(encoding, array, padding=0):
    rows = [row.tobytes() + b"\xff" * padding for row in array]
    return RawImage(encoding, array.shape[1], len(array), len(rows[0]), b"".join(rows), array.dtype.byteorder == ">")


def saved(image, kind="PNG", format="", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, kind, **options)
    return Picture(buffer.getvalue(), format)


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize(
    ("encoding", "array", "expected"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("8UC3", RGB[..., ::-1], RGB),
        ("rgba8", np.dstack([RGB, ALPHA]), RGB),
        ("bgra8", np.dstack([RGB[..., ::-1], ALPHA]), RGB),
        ("mono8", RGB[..., 0], GREY),
        ("8UC1", RGB[..., 0], GREY),
        ("rgb16", (RGB.astype("u2") << 8).astype(">u2"), RGB),
        ("mono16", RGB[..., 0].astype("u2") << 4, GREY),
        ("16UC1", (RGB[..., 0].astype("u2") << 4).astype(">u2"), GREY),
    ],
)
def test_each_encoding_gives_its_plain_twin(encoding, array, expected, padding):
    assert np.array_equal(decode(raw(encoding, array, padding)), expected)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("order", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_red_stays_red(order, compressed):
    mosaic = np.tile(np.uint8([200 * (colour == "r") for colour in order]).reshape(2, 2), (4, 4))
    name = f"bayer_{order}8"
    image = saved(mosaic, format=f"{name}; png compressed ") if compressed else raw(name, mosaic)
    assert decode(image)[4, 4].tolist() == [200, 0, 0]
    assert decode(keyframe_picture(image))[4, 4].argmax() == 0


@pytest.mark.parametrize("encoding", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv"])
def test_yuv_red_stays_red(encoding):
    pair = [81, 90, 81, 240] if "yuy" in encoding else [90, 81, 240, 81]
    red, green, blue = decode(raw(encoding, np.tile(np.uint8(pair), (2, 2)).reshape(2, 4, 2)))[0, 0]
    assert red > 240 and green < 10 and blue < 10


@pytest.mark.parametrize("format", ["jpeg", "png", "", "bgr8; jpeg compressed bgr8"])
def test_compressed_images_are_decoded_by_content(format):
    assert np.array_equal(decode(saved(RGB, format=format)), RGB)
    assert np.array_equal(decode(Picture(STREET.data, format)), decode(STREET))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (raw("32FC1", np.ones((2, 2), "f4")), "depth image"),
        (Picture(b"x" * 40, "16UC1; compressedDepth png"), "depth image"),
        (RawImage("rgb8", 2, 2, 0, b"x" * 12), "step 0"),
        (RawImage("rgb8", 2, 2, 6, b"x" * 11), "11 bytes"),
        (RawImage("rgb8", 0, 0, 0, b""), "empty"),
        (RawImage("rgb8", 50_000, 50_000, 150_000, b""), "megapixels"),
        (saved(Image.new("1", (9000, 9000))), "megapixels"),
        (RawImage("h264", 2, 2, 2, b"xxxx"), "h264"),
        (Picture(STREET.data[:3000]), "damaged"),
        (raw("mono8", np.zeros((9, 9), "u1")), "black"),
        (raw("mono8", np.full((9, 9), 255, "u1")), "blown out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_names_its_cause(image, cause):
    with pytest.raises(ImageError, match=cause):
        decode_usable(image)


def test_files_look_as_a_person_sees_them():
    exif = Image.Exif()
    exif[274] = 6
    turned = saved(Image.fromarray(decode(STREET)).rotate(90, expand=True), "JPEG", exif=exif, quality=95)
    assert np.abs(decode(keyframe_picture(turned)).astype(int) - decode(STREET)).mean() < 4
    assert np.array_equal(decode(saved(Image.fromarray(RGB).quantize(256))), RGB)
    assert np.array_equal(decode(saved(np.dstack([RGB, ALPHA]))), RGB)
    assert (decode(saved(np.dstack([RGB, ALPHA * 0]))) == 255).all()
    assert np.array_equal(decode(saved(RGB[..., 0].astype("u2") << 4)), GREY)


def test_damaged_exif_leaves_the_picture():
    assert np.abs(decode(keyframe_picture(with_damaged_exif(STREET))).astype(int) - decode(STREET)).mean() < 4


def test_a_folder_is_listed_as_a_person_would(tmp_path):
    folder = tmp_path / "café @home"
    folder.mkdir()
    for name in ("10.jpg", "2.JPG", "1.png", "notes.txt", "._1.png", "Thumbs.db"):
        (folder / name).touch()
    assert [file.name for file in image_files(folder)] == ["1.png", "2.JPG", "10.jpg"]


@pytest.mark.parametrize("cap", [4, 64, 400])
@pytest.mark.parametrize("size", [(3024, 4032), (10, 1900), (1900, 10), (1, 1), (1, 5000)])
def test_any_shape_fits_the_token_cap(size, cap):
    picture = keyframe_picture(raw("mono8", np.zeros(size, "u1")))
    width, height = fit_to_tokens(decode(picture), cap).size
    assert min(width, height) >= 28 and width * height <= cap * 28**2


def test_depth_comes_out_in_metres():
    metres = np.float32([[1.5, 0], [2.0, 4.0]])
    png = cv2.imencode(".png", (metres * 1000).astype("u2"))[1].tobytes()
    inverse = cv2.imencode(".png", np.uint16([[2000 - 100, 0], [1500 - 100, 750 - 100]]))[1].tobytes()
    for image in (
        raw("16UC1", (metres * 1000).astype("u2"), padding=2),
        raw("32FC1", np.where(metres > 0, metres, np.nan).astype(">f4")),
        Picture(png, "png"),
        Picture(bytes(12) + png, "16UC1; compressedDepth png"),
        Picture(struct.pack("<iff", 0, 3000, -100) + inverse, "32FC1; compressedDepth png"),
    ):
        assert np.allclose(decode_depth(image), metres)


def decodes_or_explains(image):
    try:
        rgb = decode(image)
    except ImageError as error:
        return bool(str(error))
    return rgb.dtype == np.uint8 and rgb.ndim == 3 and rgb.shape[2] == 3 and rgb.size > 0


@given(
    st.sampled_from(["rgb8", "bgra16", "mono16", "bayer_rggb8", "bayer_grbg16", "yuyv", "8UC1", "32FC1", ""]),
    st.integers(0, 7), st.integers(0, 7), st.integers(0, 60), st.binary(min_size=0, max_size=420), st.booleans(),
)  # fmt: skip
def test_any_raw_message_decodes_or_explains(encoding, width, height, step, data, big_endian):
    assert decodes_or_explains(RawImage(encoding, width, height, step, data * 8, big_endian))


@given(st.sampled_from(["PNG", "JPEG", "BMP", "TIFF"]), st.integers(0, 700), st.binary(max_size=4), st.booleans())
def test_any_damaged_file_decodes_or_explains(kind, place, junk, cut):
    data = saved(RGB, kind).data
    place %= len(data)
    assert decodes_or_explains(Picture(data[:place] + junk + (b"" if cut else data[place + len(junk) :])))
