"""The one decoder that every incoming image passes through, live or from a file."""

import hashlib
import io
import re
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images import zstd_transport
from vpr_audit_ros.images.levels import to_8_bits
from vpr_audit_ros.images.raw import (
    BAYER,
    DEPTH_ON_IMAGE_TOPIC,
    RawImage,
    check_size,
    converted,
    decode_raw,
    samples_of,
)
from vpr_audit_ros.images.rvl import decode_rvl

MAX_BYTES = 512 * 2**20
KEYFRAME_SIDE = 960
Image.MAX_IMAGE_PIXELS = None  # check_size is stricter, and is called before any pixel is read

_FILE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_DEPTH_HEADER = struct.Struct("<iff")
_NO_READING = 65535


@dataclass(frozen=True)
class Picture:
    """A compressed image, as in a file or a CompressedImage."""

    data: bytes
    format: str = ""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:32]

    def rgb(self) -> np.ndarray:
        return decode(self)

    @classmethod
    def read(cls, path: Path) -> "Picture":
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ImageError(f"{path} is over the limit of {MAX_BYTES >> 20} MB")
            return cls(path.read_bytes())
        except OSError as error:
            raise ImageError(f"cannot read {path}: {error.strerror}") from None


def pair_digest(query: Picture, reference: Picture) -> str:
    return query.digest + reference.digest


def decode(image: RawImage | Picture) -> np.ndarray:
    """The image as 8-bit RGB, or an ImageError that names the cause."""
    image = unpacked(image)
    if isinstance(image, Picture) and "bayer" not in image.format and max(size_of(image)) <= KEYFRAME_SIDE:
        return _decode_keyframe(image.data).copy()
    return _decode(image)


@lru_cache(maxsize=16)
def _decode_keyframe(data: bytes) -> np.ndarray:
    """The selector, the describer, registration and the auditor all look at each keyframe in turn."""
    return _decode(Picture(data))


def _decode(image: RawImage | Picture) -> np.ndarray:
    pixels = to_8_bits(_decode_picture(image) if isinstance(image, Picture) else decode_raw(image))
    return np.ascontiguousarray(pixels) if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def unpacked(image: RawImage | Picture) -> RawImage | Picture:
    """The raw image, if this is one in the zstd transport."""
    return zstd_transport.unpack(image.data) if isinstance(image, Picture) and "zstd" in image.format.lower() else image


def size_of(image: RawImage | Picture) -> tuple[int, int]:
    """Width and height, with no pixel decoded."""
    image = unpacked(image)
    if isinstance(image, RawImage):
        return image.width, image.height
    opened = _open(image)
    return opened.size[::-1] if opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else opened.size


def decode_usable(image: RawImage | Picture) -> np.ndarray:
    """Like decode(), but refuses a picture of nothing: two of those look alike anywhere."""
    rgb = decode(image)
    grey = cv2.cvtColor(shrink(rgb, 128), cv2.COLOR_RGB2GRAY)
    darkest, brightest = np.percentile(grey, [1, 99])
    if brightest - darkest < 6:
        kind = "black" if brightest < 40 else "blown out" if darkest > 215 else "blank"
        raise ImageError(f"the image is unusable: it is {kind}")
    return rgb


def keyframe_picture(image: RawImage | Picture) -> Picture:
    """A plain JPEG of bounded size. One that is already so passes unchanged, and undecoded."""
    image = unpacked(image)
    if isinstance(image, Picture) and "bayer" not in image.format:
        opened = _open(image)
        upright = opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
        if opened.format == "JPEG" and upright and max(opened.size) <= KEYFRAME_SIDE:
            return Picture(image.data, "jpeg")
    return encode_jpeg(shrink(decode(image), KEYFRAME_SIDE))


def encode_jpeg(rgb: np.ndarray, quality: int = 92) -> Picture:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=quality)
    return Picture(buffer.getvalue(), "jpeg")


def shrink(image: np.ndarray, side: int, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    height, width = image.shape[:2]
    scale = side / max(height, width)
    if scale >= 1:
        return image
    return cv2.resize(image, (max(1, round(width * scale)), max(1, round(height * scale))), interpolation=interpolation)


def decode_depth(image: RawImage | Picture, units_a_metre: float = 0) -> np.ndarray:
    """Metres, with 0 where there is no measurement. By default, whole numbers are millimetres and floats metres."""
    image = unpacked(image)
    if isinstance(image, Picture):
        values = _decode_depth_picture(image)
    elif kind := {"32fc1": "f4", "64fc1": "f8", "16uc1": "u2", "mono16": "u2"}.get(image.encoding.lower()):
        values = samples_of(image, kind, 1)
    else:
        raise ImageError(f"depth must be 16UC1 or 32FC1, not '{image.encoding}'")
    is_whole = values.dtype.kind == "u"
    is_measured = (values > 0) & (values < (_NO_READING if is_whole else 1e9))
    return (np.where(is_measured, values, 0) / (units_a_metre or (1000 if is_whole else 1))).astype(np.float32)


def encode_depth(metres: np.ndarray) -> Picture:
    millimetres = np.where(metres < 65.5, np.round(metres * 1000), 0).astype(np.uint16)
    return Picture(cv2.imencode(".png", millimetres)[1].tobytes(), "png")


def _open(picture: Picture) -> Image.Image:
    if "compresseddepth" in picture.format.lower():
        raise ImageError(DEPTH_ON_IMAGE_TOPIC.format("compressedDepth"))
    if not picture.data:
        raise ImageError("the image has no data")
    try:
        opened = Image.open(io.BytesIO(picture.data), formats=_FILE_FORMATS)
        check_size(*opened.size)
        opened.getexif().get(ExifTags.Base.Orientation)
    except ImageError:
        raise
    except Exception:  # Pillow's parsers raise whatever bad bytes lead to
        raise ImageError(f"the data is damaged, or is none of {', '.join(_FILE_FORMATS)}") from None
    return opened


def _pixels(picture: Picture) -> np.ndarray:
    """RGB, or one channel of 8 or 16 bits."""
    opened = _open(picture)
    if opened.mode == "F":
        raise ImageError(DEPTH_ON_IMAGE_TOPIC.format("floating point"))
    try:
        opened.load()
        opened.info.pop("exif", None)  # it has been read, and Pillow would fail to write a damaged block back
        ImageOps.exif_transpose(opened, in_place=True)
        if opened.mode.startswith("I"):
            return np.array(opened).clip(0, 65535).astype(np.uint16)
        if opened.has_transparency_data:
            opened = Image.alpha_composite(Image.new("RGBA", opened.size, "white"), opened.convert("RGBA"))
        return np.array(opened if opened.mode in ("L", "RGB") else opened.convert("RGB"))
    except Exception as error:
        raise ImageError(f"the image is damaged: {error}") from None


def _decode_picture(picture: Picture) -> np.ndarray:
    pixels, bayer = _pixels(picture), re.match(r"bayer_(rggb|bggr|gbrg|grbg)", picture.format)
    return converted(pixels, BAYER[bayer[1]], picture.format) if bayer and pixels.ndim == 2 else pixels


def _decode_depth_picture(picture: Picture) -> np.ndarray:
    kind = picture.format.lower()
    start = _DEPTH_HEADER.size if "compresseddepth" in kind else 0
    pixels = decode_rvl(picture.data[start:]) if "rvl" in kind else _pixels(Picture(picture.data[start:]))
    if pixels.dtype != np.uint16:
        raise ImageError("a compressed depth image must be a 16-bit PNG")
    if start and kind.startswith("32fc1"):
        _, scale, offset = _DEPTH_HEADER.unpack_from(picture.data)  # inverse depth, quantized
        with np.errstate(all="ignore"):
            return np.where(pixels > 0, scale / (pixels - np.float64(offset)), 0)
    return pixels
