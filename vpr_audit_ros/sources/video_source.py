"""A video file as a recording. Its frames are named by their numbers, from 0."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import KEYFRAME_SIDE
from vpr_audit_ros.images.raw import MAX_PIXELS, check_size
from vpr_audit_ros.images.video import LIMITS, upright_image
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.file_source import FileSource
from vpr_audit_ros.types import SECOND, Frame

# A playlist could name other files, or a URL.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,ivf,yuv4mpegpipe,h264,hevc"}


class VideoSource(FileSource):
    def __init__(self, path: Path, inputs: Inputs, settings: Settings) -> None:
        if inputs.depth_dir or inputs.right_dir:
            raise AuditError("--depth-dir and --right-dir are for image folders, not for a video")
        times = []
        with _opened(path) as (container, stream):
            with contextlib.suppress(av.FFmpegError):  # frames() says so
                for packet in container.demux(stream):
                    times += [packet.pts] if packet.size and not packet.is_discard else []
            declared, tick, rate = stream.frames, stream.time_base, stream.guessed_rate or 25
        if not times:
            raise AuditError(f"the video {path} has no frames")
        self._numbers = {} if None in times else {time: number for number, time in enumerate(sorted(set(times)))}
        start = min(self._numbers, default=0)
        seconds = [(time - start) * tick for time in self._numbers] or [n / rate for n in range(len(times))]
        names = [str(number) for number in range(len(seconds))]
        super().__init__(path, names, [round(each * SECOND) for each in seconds], inputs, settings)
        if len(times) < 0.95 * declared:
            self.damage.append(f"{path.name} declares {declared} frames, and holds {len(times)}")
        if inputs.intrinsics:
            self._calibrate(Path(inputs.intrinsics), self._upright_size())

    def frames(self) -> Iterator[tuple[str, Frame]]:
        stamps, count = self.stamps_by_name(), 0
        for index, frame in enumerate(self._decoded()):
            name = str(self._numbers.get(frame.pts) if self._numbers else index)
            if name in stamps and not frame.is_corrupt:
                count += 1
                yield name, self._completed(Frame(stamps[name], upright_image(frame, KEYFRAME_SIDE)))
        if count < self.length:
            self.unusable += self.length - count
            self.first_problem = self.first_problem or f"in {self.path.name}, which is damaged or cut short"

    def _decoded(self) -> Iterator[Any]:
        with _opened(self.path) as (container, stream), contextlib.suppress(av.FFmpegError):
            for packet in container.demux(stream):
                with contextlib.suppress(av.FFmpegError):  # the next key frame may be whole
                    yield from packet.decode()

    def _upright_size(self) -> tuple[int, int]:
        if (first := next(self._decoded(), None)) is None:
            raise AuditError(f"no frame of the video {self.path} can be decoded")
        return (first.height, first.width) if first.rotation % 180 else (first.width, first.height)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        container = av.open(
            str(path.absolute()), container_options=_CONTAINERS, options=LIMITS, metadata_errors="ignore"
        )
    except av.FFmpegError as error:
        raise AuditError(f"{path} is no bag, folder or video that can be read ({error.strerror})") from None
    with container:
        stream: Any = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise AuditError(f"{path} holds no video in a known codec")
        if not stream.width:  # FFmpeg will not even tell the size of one that is over the limit
            raise AuditError(f"the video in {path} is damaged, or over the limit of {MAX_PIXELS // 10**6} megapixels")
        try:
            check_size(stream.width, stream.height)
        except ImageError as error:
            raise AuditError(f"{path}: {error}") from None
        stream.codec_context.options = dict(LIMITS)
        yield container, stream
