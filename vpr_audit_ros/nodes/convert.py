"""Values as ROS messages, and back for those that only the nodes read. See also sources/from_ros.py."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from cv_bridge import CvBridge
from geometry_msgs.msg import Point, Pose, PoseWithCovariance, Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from vpr_audit_ros import msg
from vpr_audit_ros.geometry.poses import numbers_of, pose_to_numbers
from vpr_audit_ros.images.codec import Picture, RawImage
from vpr_audit_ros.sources.from_ros import read_evidence, read_relative_pose, read_stamp
from vpr_audit_ros.types import (
    SECOND,
    Bearing,
    Camera,
    Candidate,
    Closure,
    Code,
    Evidence,
    Frame,
    GateEvent,
    GateState,
    Keyframe,
    KeyframeRef,
    Match,
    OdometrySample,
    Outcome,
    RelativePose,
    Sighting,
    Verdict,
)


def time_message(stamp: int) -> Time:
    return Time(sec=stamp // SECOND, nanosec=stamp % SECOND)


def header(stamp: int, frame_id: str = "") -> Header:
    return Header(stamp=time_message(stamp), frame_id=frame_id)


def pose_message(pose: np.ndarray) -> Pose:
    if not np.isfinite(pose).all():  # how odometry says that it is lost
        return Pose(orientation=Quaternion(w=0.0))
    return _pose_of_numbers(pose_to_numbers(pose))


def _pose_of_numbers(numbers: Sequence[float]) -> Pose:
    x, y, z, qx, qy, qz, qw = numbers
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def transform_message(pose: np.ndarray) -> Transform:
    whole = pose_message(pose)
    return Transform(
        translation=Vector3(x=whole.position.x, y=whole.position.y, z=whole.position.z), rotation=whole.orientation
    )


def mounting_message(frame: Frame, base_frame: str) -> TransformStamped:
    assert frame.base_T_camera is not None
    transform = transform_message(frame.base_T_camera)
    return TransformStamped(header=header(frame.stamp, base_frame), child_frame_id=frame.frame_id, transform=transform)


def image_message(image: Picture | RawImage, head: Header) -> CompressedImage | Image:
    """Byte for byte, so that the receiver's decoder sees what the source held."""
    data = array.array("B", image.data)  # bytes would be checked element by element
    if isinstance(image, Picture):
        return CompressedImage(header=head, format=image.format, data=data)
    layout = {"width": image.width, "height": image.height, "step": image.step, "is_bigendian": int(image.big_endian)}
    return Image(header=head, encoding=image.encoding, data=data, **layout)


def rgb_message(rgb: np.ndarray, head: Header) -> Image:
    message = CvBridge().cv2_to_imgmsg(rgb)
    message.header, message.encoding = head, "rgb8"
    return message


def camera_message(camera: Camera, head: Header) -> CameraInfo:
    lens = {
        "k": list(map(float, camera.matrix)),
        "d": list(camera.distortion),
        "distortion_model": camera.distortion_model,
        "r": list(map(float, camera.rectification or np.eye(3).ravel())),
        "p": list(map(float, camera.projection or [0] * 12)),
    }
    return CameraInfo(header=head, width=camera.width, height=camera.height, **lens)


def odometry_message(sample: OdometrySample) -> Odometry:
    message = Odometry(header=header(sample.stamp, sample.frame_id))
    message.pose.pose = pose_message(sample.odom_T_base)
    message.pose.covariance[[0, 7, 35]] = (
        sample.translation_variance,
        sample.translation_variance,
        sample.rotation_variance,
    )
    return message


def keyframe_message(keyframe: Keyframe) -> msg.Keyframe:
    head = header(keyframe.ref.stamp, keyframe.frame_id)
    return msg.Keyframe(
        header=head,
        run=keyframe.ref.run,
        id=keyframe.ref.id,
        image=image_message(keyframe.image, head),
        depth=[image_message(keyframe.depth, head)] if keyframe.depth else [],
        camera_info=[camera_message(keyframe.camera, head)] if keyframe.camera else [],
        camera_in_base=[] if keyframe.base_T_camera is None else [transform_message(keyframe.base_T_camera)],
    )


def candidate_message(candidate: Candidate) -> msg.Candidate:
    return msg.Candidate(
        id=candidate.id,
        query=keyframe_message(candidate.query),
        reference=keyframe_message(candidate.reference),
        score=float(candidate.score),
        rank=candidate.rank,
        on_route=candidate.on_route,
        evidence=_evidence_messages(candidate.evidence),
        query_in_reference=_relative_pose_messages(candidate.pose),
    )


def match_message(match: Match) -> msg.Match:
    return msg.Match(
        query_stamp=time_message(match.query_stamp),
        reference_stamp=time_message(match.reference_stamp),
        score=float(match.score),
        id=match.id,
        query_in_reference=_relative_pose_messages(match.pose),
    )


def _relative_pose_messages(pose: RelativePose | None) -> list[PoseWithCovariance]:
    if pose is None:
        return []
    return [PoseWithCovariance(pose=_pose_of_numbers(numbers_of(pose)), covariance=pose.covariance.ravel().tolist())]


def _evidence_messages(evidence: Evidence | None) -> list[msg.Evidence]:
    if evidence is None:
        return []
    patches = evidence.patches and {name: numbers.tolist() for name, numbers in vars(evidence.patches).items()}
    places = [
        msg.OtherPlace(**vars(each.keyframe) | {"stamp": time_message(each.keyframe.stamp), "doubt": each.doubt})
        for each in evidence.other_places
    ]
    lists = {"patches": [msg.PatchMatches(**patches)] if patches else [], "other_places": places}
    return [msg.Evidence(**vars(evidence) | lists)]


def _common_fields(value: Verdict | Closure) -> dict[str, Any]:
    fields: dict[str, Any] = {"candidate_id": value.candidate_id, "confidence": float(value.confidence)}
    for role, ref in (("query", value.query), ("reference", value.reference)):
        fields |= {f"{role}_run": ref.run, f"{role}_id": ref.id, f"{role}_stamp": time_message(ref.stamp)}
    return fields


def verdict_message(verdict: Verdict) -> msg.Verdict:
    own = {
        "outcome": int(verdict.outcome),
        "reasoning": verdict.reasoning,
        "judge": verdict.judge,
        "latency": verdict.latency,
        "independent": verdict.independent,
        "evidence": _evidence_messages(verdict.evidence),
    }
    return msg.Verdict(**_common_fields(verdict), **own)


def closure_message(closure: Closure) -> msg.LoopClosure:
    return msg.LoopClosure(
        **_common_fields(closure),
        query_in_reference=_relative_pose_messages(closure.pose),
        loose_pose=_relative_pose_messages(closure.bearing.loose if closure.bearing else None),
    )


def event_message(event: GateEvent) -> msg.GateEvent:
    return msg.GateEvent(
        candidate_id=event.candidate_id, state=int(event.state), code=event.code.value, reason=event.reason
    )


def read_event(message: msg.GateEvent) -> GateEvent:
    return GateEvent(message.candidate_id, GateState(message.state), Code(message.code), message.reason)


def _read_ends(message: Any) -> tuple[KeyframeRef, KeyframeRef]:
    return (
        KeyframeRef(message.query_run, message.query_id, read_stamp(message.query_stamp)),
        KeyframeRef(message.reference_run, message.reference_id, read_stamp(message.reference_stamp)),
    )


def read_verdict(message: msg.Verdict) -> Verdict:
    outcome = Outcome(message.outcome) if message.outcome <= max(Outcome) else Outcome.ERROR
    details = message.confidence, message.reasoning, message.judge, message.latency, message.independent
    return Verdict(message.candidate_id, *_read_ends(message), outcome, *details, read_evidence(message))


def read_closure(message: msg.LoopClosure) -> Closure:
    pose, loose = read_relative_pose(message), read_relative_pose(message, "loose_pose")
    return Closure(
        message.candidate_id, *_read_ends(message), message.confidence, pose, Bearing(loose) if loose else None
    )


def read_sighting(report: msg.FrameReport) -> Sighting:
    keyframe = KeyframeRef(report.run, report.keyframe_id, read_stamp(report.stamp))
    if not report.place_run:
        return Sighting(keyframe)
    return Sighting(keyframe, KeyframeRef(report.place_run, report.place_id, 0), report.place_log_odds)
