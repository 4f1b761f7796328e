"""Image files as keyframe pictures with their features."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.codec import Picture, keyframe_picture
from vpr_audit_ros.retrieval.describers import Describer
from vpr_audit_ros.retrieval.look_ahead import with_upcoming
from vpr_audit_ros.types import Features


def read_picture(name: str) -> Picture:
    return keyframe_picture(Picture.read(Path(name)))


def described_files(describer: Describer, names: Iterable[str]) -> Iterator[tuple[Picture, Features] | ImageError]:
    """One result a file, in order."""
    for upcoming in with_upcoming(map(_picture_or_error, names)):
        describer.expect(each for each in upcoming if isinstance(each, Picture))
        picture = upcoming[0]
        try:
            yield (picture, describer.describe(picture)) if isinstance(picture, Picture) else picture
        except ImageError as error:
            yield error


def _picture_or_error(name: str) -> Picture | ImageError:
    try:
        return read_picture(name)
    except ImageError as error:
        return error
