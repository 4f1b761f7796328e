"""The images of one topic, live or from a bag."""

from typing import Any

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.codec import KEYFRAME_SIDE
from vpr_audit_ros.images.video import PacketDecoder, decoder_for
from vpr_audit_ros.sources.from_ros import read_image
from vpr_audit_ros.types import Frame

_PATIENCE = 16
"""Packets that a decoder may hold back, to put their frames in order."""


def frame_id_of(message: Any) -> str:
    return getattr(message, "header", message).frame_id


def format_of(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


class ImageStream:
    """Video is decoded as it comes. Any other image stays as it is until it is needed."""

    def __init__(self) -> None:
        self._video: PacketDecoder | None = None
        self._frame_id, self._fruitless = "", 0

    def read(self, message: Any, stamp: int) -> list[Frame]:
        """Raises ImageError for a video packet that gives no frame."""
        self._frame_id, decoder = frame_id_of(message), decoder_for(format_of(message))
        if not decoder:
            return [Frame(stamp, read_image(message), self._frame_id)]
        if self._video is None or self._video.name != decoder:
            self._video = PacketDecoder(decoder, KEYFRAME_SIDE)
        images = self._video.decode(stamp, bytes(message.data))
        self._fruitless = 0 if images else self._fruitless + 1
        if self._fruitless > _PATIENCE:
            raise ImageError(f"the {decoder} stream gives no frames, as no key frame has come; send one each second")
        return [Frame(*each, self._frame_id) for each in images]

    def finish(self) -> list[Frame]:
        return [Frame(*each, self._frame_id) for each in (self._video.finish() if self._video else ())]
