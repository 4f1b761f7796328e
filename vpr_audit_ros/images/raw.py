"""The encodings of sensor_msgs/Image."""

import re
from dataclasses import dataclass

import cv2
import numpy as np

from vpr_audit_ros.errors import ImageError

MAX_PIXELS = 64_000_000
DEPTH_ON_IMAGE_TOPIC = "this is a depth image ({}); the image topic must carry a colour or grey camera"
# OpenCV names a Bayer pattern by its second row, ROS by its first.
BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_NAMED: dict[str, tuple[str, int, int | None]] = {  # a sample's type, channels, conversion to RGB
    **{f"{name}{8 * size}": (f"u{size}", channels, code) for size in (1, 2) for name, channels, code in (
        ("rgb", 3, None), ("bgr", 3, cv2.COLOR_BGR2RGB), ("mono", 1, None),
        ("rgba", 4, cv2.COLOR_RGBA2RGB), ("bgra", 4, cv2.COLOR_BGRA2RGB),
        *((f"bayer_{order}", 1, code) for order, code in BAYER.items()),
    )},
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
}  # fmt: skip
_SAMPLE_TYPES = {"8u": "u1", "8s": "i1", "16u": "u2", "16s": "i2", "32s": "i4", "32f": "f4", "64f": "f8"}
_HALF_CHROMA = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}


@dataclass(frozen=True)
class RawImage:
    encoding: str
    width: int
    height: int
    step: int
    data: bytes
    big_endian: bool = False

    @classmethod
    def of(cls, encoding: str, pixels: np.ndarray) -> "RawImage":
        data = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
        return cls(encoding, pixels.shape[1], len(pixels), len(data) // max(len(pixels), 1), data)


def check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise ImageError(f"the image is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels")


def samples_of(image: RawImage, kind: str, channels: int) -> np.ndarray:
    check_size(image.width, image.height)
    dtype = np.dtype((">" if image.big_endian else "<") + kind)
    row, size = image.width * channels * dtype.itemsize, image.step * image.height
    if image.step < row:
        raise ImageError(f"step {image.step} is less than the {row} bytes of a row of {image.encoding}")
    if len(image.data) < size:
        raise ImageError(f"the image has {len(image.data)} bytes where step and height need {size}")
    rows = np.frombuffer(image.data, np.uint8, size).reshape(image.height, image.step)[:, :row]
    samples = np.ascontiguousarray(rows).view(dtype).astype(kind, copy=False)
    return samples.reshape(image.height, image.width, channels) if channels > 1 else samples


def converted(samples: np.ndarray, code: int | None, encoding: str) -> np.ndarray:
    try:
        return samples if code is None else cv2.cvtColor(samples, code)
    except cv2.error:
        raise ImageError(f"a {samples.shape[1]}x{samples.shape[0]} image cannot be {encoding}") from None


def decode_raw(image: RawImage) -> np.ndarray:
    """RGB or grey, in the samples' own type."""
    encoding = image.encoding.lower()
    if encoding in _NAMED:
        kind, channels, code = _NAMED[encoding]
        return converted(samples_of(image, kind, channels), code, encoding)
    if encoding in (*_HALF_CHROMA, "nv24"):
        return _decode_planes(image, encoding)
    generic = re.fullmatch(r"(\d+[usf])c([1-4]?)", encoding)
    if not generic or generic[1] not in _SAMPLE_TYPES:
        raise ImageError(f"the encoding '{image.encoding}' is not supported")
    kind, channels = _SAMPLE_TYPES[generic[1]], int(generic[2] or 1)
    if channels == 1 and kind.startswith("f"):
        raise ImageError(DEPTH_ON_IMAGE_TOPIC.format(image.encoding))
    samples = samples_of(image, kind, channels)
    if channels == 2:  # packed YUV in an unknown order, of which the luma follows its neighbour more closely
        pairs = samples[:, : image.width // 2 * 2].astype(float).reshape(-1, 2, 2)
        spread, step = pairs.std((0, 1)), np.abs(pairs[:, 0] - pairs[:, 1]).mean(0)
        return samples[..., int(np.argmax(spread - step))]
    return samples if channels == 1 else samples[..., 2::-1]


def _decode_planes(image: RawImage, encoding: str) -> np.ndarray:
    """A plane of luma, then one of interleaved chroma. Drivers differ on whether `step` counts the second."""
    width, height = image.width, image.height
    check_size(width, height)
    rows = 3 * height if encoding == "nv24" else 3 * height // 2
    step = min(image.step, len(image.data) // rows)
    if step < width:
        raise ImageError(f"{len(image.data)} bytes with step {image.step} are no {width}x{height} image in {encoding}")
    planes = np.frombuffer(image.data, np.uint8, rows * step).reshape(rows, step)
    if encoding in _HALF_CHROMA:
        return converted(np.ascontiguousarray(planes[:, :width]), _HALF_CHROMA[encoding], encoding)
    # OpenCV has video's range only for subsampled chroma, so each pixel is sent through as a pair.
    luma, chroma = planes[:height, :width], planes[height:].reshape(height, step, 2)[:, :width]
    doubled = np.dstack([luma, chroma[..., 0], luma, chroma[..., 1]]).reshape(height, 2 * width, 2)
    return converted(doubled, cv2.COLOR_YUV2RGB_YUY2, encoding)[:, ::2]
