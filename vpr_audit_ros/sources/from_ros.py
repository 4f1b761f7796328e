"""Values from ROS messages. Only field names are used, so rclpy's and rosbags' messages both work."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from vpr_audit_ros.geometry.cameras import as_seen, resized
from vpr_audit_ros.geometry.poses import StaticFrames, pose_from_numbers, proposed_pose
from vpr_audit_ros.images.codec import Picture, RawImage
from vpr_audit_ros.sources.earlier_messages import upgraded_evidence
from vpr_audit_ros.types import (
    PATCHES,
    SECOND,
    Camera,
    Candidate,
    Evidence,
    Keyframe,
    KeyframeRef,
    Match,
    OdometrySample,
    OtherPlace,
    PatchMatches,
    RelativePose,
)


def read_stamp(time: Any) -> int:
    return int(time.sec) * SECOND + int(time.nanosec)


def stamp_in(message: Any) -> int:
    """A CompressedVideo has no header."""
    return read_stamp(message.header.stamp if hasattr(message, "header") else message.timestamp)


def read_image(message: Any) -> RawImage | Picture:
    """From any message that holds a whole image."""
    data = bytes(message.data)
    if not hasattr(message, "step"):
        return Picture(data, getattr(message, "format", ""))
    return RawImage(message.encoding, message.width, message.height, message.step, data, bool(message.is_bigendian))


def read_camera(info: Any) -> Camera:
    """Of the pixels that are sent, after the region of interest and the binning."""
    k, d, r, p = (
        np.array(getattr(info, name if hasattr(info, "k") else name.upper()), float) for name in "kdrp"
    )  # ROS 1 uses capitals
    window = info.roi.width or info.width, info.roi.height or info.height
    binning = max(info.binning_x, 1), max(info.binning_y, 1)
    crop = resized(
        np.array([[1, 0, -int(info.roi.x_offset)], [0, 1, -int(info.roi.y_offset)], [0, 0, 1]]), binning, (1, 1)
    )
    matrix, projection = (tuple((crop @ each.reshape(3, -1)).ravel().tolist()) for each in (k, p))
    return Camera(
        window[0] // binning[0],
        window[1] // binning[1],
        matrix,
        tuple(d.tolist()),
        info.distortion_model,
        tuple(r.tolist()) if r.any() else (),
        projection if p[0] > 0 else (),
    )


def read_pose(message: Any) -> np.ndarray:
    """From a Pose or a Transform."""
    return pose_from_numbers(_pose_numbers(message))


def read_relative_pose(message: Any, field: str = "query_in_reference") -> RelativePose | None:
    """From a Match, a Candidate or a LoopClosure. The first two had none in the first release's bags."""
    poses = getattr(message, field, ())
    return next((proposed_pose(_pose_numbers(each.pose), each.covariance) for each in poses), None)


def _pose_numbers(message: Any) -> list[float]:
    is_pose = hasattr(message, "position")
    t, q = (message.position, message.orientation) if is_pose else (message.translation, message.rotation)
    return [t.x, t.y, t.z, q.x, q.y, q.z, q.w]


def read_links(links: Iterable[Any], into: StaticFrames) -> None:
    """From TransformStamped messages."""
    for link in links:
        into.add(link.header.frame_id, link.child_frame_id, read_pose(link.transform))


def read_odometry(message: Any) -> OdometrySample:
    # Only x, y and yaw: wheeled robots fill the other axes with huge placeholders.
    x, y, yaw = (float(message.pose.covariance[i]) for i in (0, 7, 35))
    stamp = read_stamp(message.header.stamp)
    return OdometrySample(stamp, read_pose(message.pose.pose), max(x, y), yaw, message.header.frame_id)


def read_keyframe(message: Any) -> Keyframe:
    return Keyframe(
        KeyframeRef(message.run, int(message.id), read_stamp(message.header.stamp)),
        Picture(bytes(message.image.data), message.image.format),
        message.header.frame_id,
        next((Picture(bytes(depth.data), depth.format) for depth in message.depth), None),
        next((as_seen(read_camera(info), is_rectified=False)[0] for info in message.camera_info), None),
        next(map(read_pose, message.camera_in_base), None),
    )


def read_evidence(message: Any) -> Evidence | None:
    """From a Candidate or a Verdict."""
    found = next(iter(message.evidence), None)
    if found is None or hasattr(found, "unique"):
        return found and upgraded_evidence(found)
    values = {
        field.name: getattr(found, field.name) for field in dataclasses.fields(Evidence) if hasattr(found, field.name)
    }
    values["patches"] = next(map(_read_patch_matches, found.patches), None)
    values["other_places"] = tuple(
        OtherPlace(KeyframeRef(each.run, int(each.id), read_stamp(each.stamp)), each.doubt)
        for each in values.get("other_places", ())
    )
    return Evidence(**values)


def _read_patch_matches(message: Any) -> PatchMatches | None:
    """They are only drawn, so ones that make no sense are left out and cost no closure."""
    lists = [np.array(getattr(message, field.name), np.uint16) for field in dataclasses.fields(PatchMatches)]
    fit_the_grid = all(len(each) <= PATCHES and (each < PATCHES).all() for each in lists)
    return PatchMatches(*lists) if fit_the_grid and len(lists[0]) == len(lists[1]) else None


def read_candidate(message: Any) -> Candidate:
    query, reference = read_keyframe(message.query), read_keyframe(message.reference)
    details = message.score, message.rank, bool(message.on_route), read_evidence(message), read_relative_pose(message)
    return Candidate(message.id, query, reference, *details)


def read_match(message: Any) -> Match:
    stamps = read_stamp(message.query_stamp), read_stamp(message.reference_stamp)
    return Match(*stamps, message.score, getattr(message, "id", ""), read_relative_pose(message))
