"""Calibration and frames as robots really publish them. Each bag holds two simulated views."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import pytest
from helpers import CAMERA, MOUNTING, pose_error, ref, view

from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.gate.registration import metric_pose
from vpr_audit_ros.geometry.poses import pose_from_numbers
from vpr_audit_ros.images.codec import encode_depth, encode_jpeg
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.retrieval.keyframes import make_keyframe
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_writer import BagWriter, _pose, header, make
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.types import PATCHES, SECOND

PLACES = (20, 16.2, np.pi + 0.1), (19.4, 15.9, np.pi - 0.15)
K = np.reshape(CAMERA.matrix, (3, 3)).astype(float)
TO_OPTICAL = pose_from_numbers([0, 0, 0, -0.5, 0.5, -0.5, 0.5])
BODY = MOUNTING @ np.linalg.inv(TO_OPTICAL)
TURN = pose_from_numbers([0, 0, 0, 0.05, 0.08, 0, 1])
TRACKER = planar_pose(-0.4, 0.1, np.pi)
BARREL = -0.15, 0.03, 0.0, 0.0


def link(stamp, parent, child, pose):
    return make("geometry_msgs/TransformStamped", header(stamp, parent), child, _pose(pose, "Transform", "Vector3"))


@dataclass
class Robot:
    topic: str = "/cam/image_raw"
    k: np.ndarray = field(default_factory=K.copy)
    p: np.ndarray = field(default_factory=K.copy)
    r: np.ndarray = field(default_factory=lambda: np.eye(3))
    d: tuple = ()
    model: str = "plumb_bob"
    size: tuple = (320, 240)
    binning: int = 0
    roi: tuple = (0, 0, 0, 0)
    frame: str = "eye"
    depth_frame: str = ""
    links: tuple = (("base_link", "eye", MOUNTING),)
    child: str = "base_link"
    lens: object = None

    def source(self, folder, odom_topic="", **settings):
        with BagWriter(folder / "bag") as bag:
            bag.write("/tf_static", 1, make("tf2_msgs/TFMessage", [link(1, *each) for each in self.links]))
            for stamp, place in zip((SECOND, 2 * SECOND), PLACES, strict=True):
                self._write(bag, stamp, *view(*place))
        return open_source(folder / "bag", Inputs(self.topic, "/cam/depth", "", odom_topic), Settings.parse(settings))

    def _write(self, bag, stamp, base, rgb, depth):
        if self.lens:
            pixels = np.indices((240, 320), "f")[::-1].transpose(1, 2, 0).reshape(-1, 1, 2)
            lookup = self.lens.undistortPoints(pixels, K, np.array(self.d[:4]), P=K).reshape(240, 320, 2)
            rgb, depth = (
                cv2.remap(rgb, lookup, None, cv2.INTER_CUBIC),
                cv2.remap(depth, lookup, None, cv2.INTER_NEAREST),
            )
        for topic, frame, image in (
            (self.topic, self.frame, encode_jpeg(rgb)),
            ("/cam/depth", self.depth_frame or self.frame, encode_depth(depth)),
        ):
            data = np.frombuffer(image.data, "u1")
            bag.write(topic, stamp, make("sensor_msgs/CompressedImage", header(stamp, frame), image.format, data))
        matrices = (
            each.ravel() for each in (np.array(self.d, float), self.k, self.r, np.pad(self.p, ((0, 0), (0, 1))))
        )
        window = self.binning, self.binning, make("sensor_msgs/RegionOfInterest", *self.roi, False)
        info = make(
            "sensor_msgs/CameraInfo", header(stamp, self.frame), *self.size[::-1], self.model, *matrices, *window
        )
        bag.write("/cam/camera_info", stamp, info)
        tracked = base @ TRACKER if self.child == "tracker" else base
        bag.odometry("/odom", stamp, tracked, child=self.child)
        moving = [link(stamp, "map", "odom", TRACKER), link(stamp, "odom", self.child, tracked)]
        bag.write("/tf", stamp, make("tf2_msgs/TFMessage", [*moving, link(stamp, "base_link", "wheel", TURN)]))


SENSOR = np.array([[2, 0, 100.5], [0, 2, 60.5], [0, 0, 1]]) @ K
RIGHT = {
    "plain": Robot(),
    "raw": Robot(d=BARREL, lens=cv2, p=K * [[0.8], [0.8], [1]]),
    "fisheye": Robot(d=(0.2, 0.05, 0.0, 0.0), model="equidistant", lens=cv2.fisheye),
    "rectified beside the raw lens's info": Robot(
        "/cam/image_rect_color", k=K * [[1.2], [1.2], [1]], d=(-0.45, 0.15, 0, 0, 0)
    ),
    "rectified and turned": Robot(
        "/cam/image_rect", r=TURN[:3, :3].copy(), links=(("base_link", "eye", MOUNTING @ TURN),)
    ),
    "binned and cropped": Robot(k=SENSOR, p=SENSOR, size=(1280, 720), binning=2, roi=(100, 60, 480, 640)),
    "K zero": Robot(k=np.zeros((3, 3)), d=(0,) * 8, model="rational_polynomial"),
    "padded coefficients": Robot(d=(*BARREL, 0, 0, 0), lens=cv2),
    "padded fisheye coefficients": Robot(d=(0.2, 0.05, 0, 0, 0), model="equidistant", lens=cv2.fisheye),
    "a body frame with one optical frame": Robot(
        links=(("base_link", "eye", BODY), ("eye", "eye_optical", TO_OPTICAL))
    ),
    "depth in a twin frame": Robot(depth_frame="d", links=(("base_link", "eye", MOUNTING), ("eye", "d", np.eye(4)))),
}
REFUSED = {
    "no optical frame": Robot(links=(("base_link", "eye", BODY),)),
    "'base_link', which is no optical": Robot(frame="base_link"),
    "not aligned with the image: it is in 'd'": Robot(
        depth_frame="d", links=(("base_link", "eye", MOUNTING), ("eye", "d", planar_pose(0.015, 0, 0)))
    ),
    "transposed": Robot(k=K.T.copy()),
    "not calibrated": Robot(k=np.zeros((3, 3)), p=np.zeros((3, 3))),
    "'double_sphere' is not supported": Robot(d=BARREL, model="double_sphere"),
    "does not link": Robot(frame="nowhere"),
}


def error_of(source):
    reference, query = (make_keyframe(frame, ref(1)) for _, frame in source.frames())
    return pose_error(metric_pose(query, reference, np.zeros(PATCHES, bool)), *PLACES)


@pytest.mark.parametrize("name", RIGHT)
def test_the_pose_is_right(tmp_path, name):
    metres, degrees = error_of(RIGHT[name].source(tmp_path))
    assert metres < 0.015 and degrees < 0.3


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_give_a_wrong_pose_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(AuditError, match=cause):
        REFUSED[cause].source(tmp_path)


def test_the_settings_overrule_a_topics_name_and_the_transforms(tmp_path):
    robot = Robot(d=(-0.45, 0.15, 0, 0, 0), links=(("base_link", "eye", BODY),))
    assert error_of(robot.source(tmp_path, rectified=True, camera_mounting="0.3 0.1 1.1 -0.5 0.5 -0.5 0.5"))[0] < 0.015


@pytest.mark.parametrize("child", ["base_link", "tracker"])
@pytest.mark.parametrize("given", [{"odom_topic": "/odom"}, {"odom_topic": "/tf"}, {"odom_frame": "odom"}])
def test_odometry_is_that_of_the_base(tmp_path, child, given):
    tracker = ("tracker", "base_link", np.linalg.inv(TRACKER))
    robot = Robot(child=child, links=(("base_link", "eye", MOUNTING), *[tracker] * (child == "tracker")))
    poses = [sample.odom_T_base for sample in robot.source(tmp_path, **given).odometry]
    assert len(poses) == 2 and np.allclose(poses, [planar_pose(*place) for place in PLACES])


def test_an_odom_frame_that_moves_nothing_is_refused(tmp_path):
    with pytest.raises(AuditError, match="no transform from world to base_link"):
        Robot().source(tmp_path, odom_frame="world")


def test_a_keyframes_camera_equals_that_of_its_stored_copy(tmp_path):
    store, keyframe = KeyframeStore(), make_keyframe(next(Robot().source(tmp_path).frames())[1], ref(1))
    assert store.keyframe(store.add(keyframe)).camera == keyframe.camera
