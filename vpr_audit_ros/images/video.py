"""Video frames, from a topic's packets or from a file's."""

import re
from collections.abc import Iterator

import av
import numpy as np
from cachetools import FIFOCache

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.raw import MAX_PIXELS, RawImage

LIMITS = {"max_pixels": str(MAX_PIXELS)}
# Formats name a codec, or an encoder of it such as libx264 or hevc_nvenc.
_DECODERS = {"264|avc": "h264", "265|hevc": "hevc", "av1|av01|rav1e": "libdav1d", "vp9": "vp9", "vp8|libvpx": "vp8"}


def decoder_for(format: str) -> str:
    """Empty unless the format is a video's."""
    return next((name for pattern, name in _DECODERS.items() if re.search(pattern, format.lower())), "")


def upright_image(frame: av.VideoFrame, side: int) -> RawImage:
    """No larger than `side`, as shrinking is nearly free while the colours are converted."""
    scale = min(side / max(frame.width, frame.height), 1)
    width, height = (max(round(length * scale), 1) for length in (frame.width, frame.height))
    rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
    return RawImage.of("rgb8", np.rot90(rgb, round(frame.rotation / 90)))


class PacketDecoder:
    """One stream. It needs every packet, in order, as most hold only what has changed."""

    def __init__(self, name: str, side: int) -> None:
        self.name, self._side = name, side
        self._codec = av.CodecContext.create(name, "r")
        self._codec.options = dict(LIMITS)
        self._stamps: FIFOCache[int, int] = FIFOCache(256)
        self._count = 0

    def decode(self, stamp: int, data: bytes) -> list[tuple[int, RawImage]]:
        """The frames that are now whole, under their own packets' stamps. An encoder may have reordered them."""
        if not data:  # the decoder would take it for the stream's end
            raise ImageError("the video packet has no data")
        packet = av.Packet(data)
        packet.pts = self._count = self._count + 1
        self._stamps[self._count] = stamp
        try:
            return list(self._images(packet))
        except av.FFmpegError:
            raise ImageError(
                f"the {self.name} packet is damaged, comes before the stream's first key frame, or is over "
                f"{MAX_PIXELS // 10**6} megapixels"
            ) from None

    def finish(self) -> list[tuple[int, RawImage]]:
        try:
            return list(self._images(None))
        except av.FFmpegError:
            return []

    def _images(self, packet: av.Packet | None) -> Iterator[tuple[int, RawImage]]:
        for frame in self._codec.decode(packet):  # type: ignore[attr-defined]
            if not frame.is_corrupt and frame.pts in self._stamps:
                yield self._stamps.pop(frame.pts), upright_image(frame, self._side)
