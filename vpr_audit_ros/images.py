"""The one decoder that every incoming image passes through, live or from a file."""

import hashlib
import io
import re
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from vpr_audit_ros.errors import ImageError

MAX_PIXELS = 64_000_000
MAX_BYTES = 512 * 2**20
KEYFRAME_SIDE = 960
Image.MAX_IMAGE_PIXELS = None  # MAX_PIXELS is stricter, and is checked before any pixel is read

# OpenCV names a Bayer pattern by its second row, ROS by its first.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_ENCODINGS: dict[str, tuple[int, int, int | None]] = {  # bytes a sample, channels, conversion to RGB
    **{f"{name}{8 * size}": (size, channels, code) for size in (1, 2) for name, channels, code in (
        ("rgb", 3, None), ("bgr", 3, cv2.COLOR_BGR2RGB), ("mono", 1, cv2.COLOR_GRAY2RGB),
        ("rgba", 4, cv2.COLOR_RGBA2RGB), ("bgra", 4, cv2.COLOR_BGRA2RGB),
        *((f"bayer_{order}", 1, code) for order, code in _BAYER.items()),
    )},
    **{f"{8 * size}uc{channels}": (size, channels, code) for size in (1, 2) for channels, code in (
        (1, cv2.COLOR_GRAY2RGB), (3, cv2.COLOR_BGR2RGB), (4, cv2.COLOR_BGRA2RGB),
    )},
    **dict.fromkeys(("yuv422", "uyvy"), (1, 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (1, 2, cv2.COLOR_YUV2RGB_YUY2)),
}  # fmt: skip
_FILE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_DEPTH_ON_IMAGE_TOPIC = "this is a depth image ({}); the image topic must carry a colour or grey camera"


@dataclass(frozen=True)
class RawImage:
    encoding: str
    width: int
    height: int
    step: int
    data: bytes
    big_endian: bool = False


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
    rgb = _decode_picture(image) if isinstance(image, Picture) else _decode_raw(image)
    if rgb.dtype != np.uint8:
        # Sensors fill 10, 12 or 14 of the 16 bits, so scale by the bits in use.
        rgb = (rgb >> max(int(rgb.max()).bit_length() - 8, 0)).astype(np.uint8)
    return np.ascontiguousarray(rgb)


def size_of(image: RawImage | Picture) -> tuple[int, int]:
    """Width and height."""
    height, width = (image.height, image.width) if isinstance(image, RawImage) else decode(image).shape[:2]
    return width, height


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


def decode_depth(image: RawImage | Picture) -> np.ndarray:
    """Metres, with 0 where there is no measurement."""
    if isinstance(image, Picture):
        metres = _decode_depth_picture(image)
    elif image.encoding.lower() == "32fc1":
        metres = _samples(image, "f4", 1)
    elif image.encoding.lower() in ("16uc1", "mono16"):
        metres = _samples(image, "u2", 1) / 1000
    else:
        raise ImageError(f"depth must be 16UC1 or 32FC1, not '{image.encoding}'")
    return np.where(np.isfinite(metres) & (metres > 0), metres, 0).astype(np.float32)


def encode_depth(metres: np.ndarray) -> Picture:
    millimetres = np.where(metres < 65.5, np.round(metres * 1000), 0).astype(np.uint16)
    return Picture(cv2.imencode(".png", millimetres)[1].tobytes(), "png")


def _check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise ImageError(f"the image is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels")


def _samples(image: RawImage, kind: str, channels: int) -> np.ndarray:
    _check_size(image.width, image.height)
    dtype = np.dtype((">" if image.big_endian else "<") + kind)
    row, size = image.width * channels * dtype.itemsize, image.step * image.height
    if image.step < row:
        raise ImageError(f"step {image.step} is less than the {row} bytes of a row of {image.encoding}")
    if len(image.data) < size:
        raise ImageError(f"the image has {len(image.data)} bytes where step and height need {size}")
    rows = np.frombuffer(image.data, np.uint8, size).reshape(image.height, image.step)[:, :row]
    samples = np.ascontiguousarray(rows).view(dtype).astype(kind, copy=False)
    return samples.reshape(image.height, image.width, channels) if channels > 1 else samples


def _convert(samples: np.ndarray, code: int | None, encoding: str) -> np.ndarray:
    try:
        return samples if code is None else cv2.cvtColor(samples, code)
    except cv2.error:
        raise ImageError(f"a {samples.shape[1]}x{samples.shape[0]} image cannot be {encoding}") from None


def _decode_raw(image: RawImage) -> np.ndarray:
    encoding = image.encoding.lower()
    if encoding in ("32fc1", "64fc1"):
        raise ImageError(_DEPTH_ON_IMAGE_TOPIC.format(image.encoding))
    if encoding not in _ENCODINGS:
        raise ImageError(f"the encoding '{image.encoding}' is not supported")
    size, channels, code = _ENCODINGS[encoding]
    return _convert(_samples(image, f"u{size}", channels), code, encoding)


def _open(picture: Picture) -> Image.Image:
    if "compresseddepth" in picture.format.lower():
        raise ImageError(_DEPTH_ON_IMAGE_TOPIC.format("compressedDepth"))
    if not picture.data:
        raise ImageError("the image has no data")
    try:
        opened = Image.open(io.BytesIO(picture.data), formats=_FILE_FORMATS)
        _check_size(*opened.size)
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
        raise ImageError(_DEPTH_ON_IMAGE_TOPIC.format("floating point"))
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
    pixels = _pixels(picture)
    if pixels.ndim == 3:
        return pixels
    bayer = re.match(r"bayer_(rggb|bggr|gbrg|grbg)", picture.format)
    return _convert(pixels, _BAYER[bayer[1]] if bayer else cv2.COLOR_GRAY2RGB, picture.format)


def _decode_depth_picture(picture: Picture) -> np.ndarray:
    if "rvl" in picture.format.lower():
        raise ImageError("depth in the RVL format is not supported; use png")
    header = 12 if "compresseddepth" in picture.format.lower() else 0
    pixels = _pixels(Picture(picture.data[header:]))
    if pixels.dtype != np.uint16:
        raise ImageError("a compressed depth image must be a 16-bit PNG")
    if header and picture.format.lower().startswith("32fc1"):
        _, scale, offset = struct.unpack("<iff", picture.data[:header])  # inverse depth, quantized
        with np.errstate(all="ignore"):
            return np.where(pixels > 0, scale / (pixels - np.float64(offset)), 0)
    return pixels / 1000
