"""Cases that need rtabmap_msgs, cslam_common_interfaces and tf2_msgs. test_backends.py runs them."""

import array
import itertools

import cv2
import numpy as np
import pytest
from cslam_common_interfaces.msg import IntraRobotLoopClosure, KeyframeRGB
from geometry_msgs.msg import TransformStamped
from helpers import CAMERA, MOUNTING, ROOM, STREET, STREET_AGAIN, drive, ref, view
from nav_msgs.msg import Odometry, Path
from probe import pipeline
from rtabmap_msgs.msg import Info, Link, MapData, MapGraph, Node
from rtabmap_msgs.srv import AddLink, GetNodeData
from sensor_msgs.msg import CameraInfo, CompressedImage
from tf2_msgs.msg import TFMessage

from vpr_audit_ros import msg
from vpr_audit_ros.demo.drive import planar_pose
from vpr_audit_ros.geometry.poses import between
from vpr_audit_ros.images.codec import RawImage, decode, encode_depth, encode_jpeg
from vpr_audit_ros.nodes import convert
from vpr_audit_ros.nodes.qos import CLOSURES, LATCHED
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.from_ros import read_pose
from vpr_audit_ros.types import SECOND, Closure, OdometrySample, Outcome, RelativePose

pytestmark = pytest.mark.usefixtures("ros")


def map_data(node_id, image, depth=b"", graph=(), linked=()):
    node = Node(id=node_id, stamp=float(node_id))
    node.data.left_compressed, node.data.right_compressed = array.array("B", image.data), array.array("B", depth)
    node.data.left_camera_info = [convert.camera_message(CAMERA, convert.header(0))]
    node.data.local_transform = [convert.transform_message(MOUNTING)]
    links = [Link(from_id=other, to_id=node_id) for other in linked]
    return MapData(nodes=[node], graph=MapGraph(poses_id=graph, links=links))


def test_rtabmap_gets_audited_links():
    settings = Settings(judge="geometric", use_depth=True, recent_keyframes=0, max_candidates=1, corroborate=False)
    nodes = "rtabmap_node", "retrieval_node", "auditor_node", "gate_node"
    with pipeline(settings, *nodes, wait=False) as (probe, _):
        links = []
        probe.node.create_service(
            AddLink, "rtabmap/add_link", lambda request, reply: links.append(request.link) or reply
        )
        probe.wait_ready(*nodes)
        probe.connect("rtabmap/mapData", MapData)
        probe.connect("rtabmap/mapGraph", MapGraph)
        probe.connect("loop_closures", msg.LoopClosure)
        views = {7: drive()[0], 8: drive()[9], 9: view(22.8, 16.1, np.pi + 0.05)}
        for count, (node_id, (_, rgb, depth)) in enumerate(views.items(), 1):
            floats = cv2.imencode(".png", depth.astype("<f4")[..., None].view("u1"))[1].tobytes()
            probe.send(
                "rtabmap/mapData",
                map_data(node_id, encode_jpeg(rgb), floats if node_id == 9 else encode_depth(depth).data),
            )
            probe.until(lambda count=count: len(probe.heard["frames"]) == count)
        probe.until(lambda: links)
        assert (links[0].from_id, links[0].to_id, links[0].type) == (7, 9, 4) and min(links[0].information[::7]) > 0
        assert np.abs(read_pose(links[0].transform) - between(views[7][0], views[9][0])).max() < 0.02
        probe.send("rtabmap/mapGraph", MapGraph(links=links))
        probe.until(lambda: probe.value("rtabmap_node", "links confirmed") == "1")

        for query, pose in (
            (8, None),
            (8, RelativePose(np.eye(4), -np.eye(6))),
            (99, RelativePose(np.eye(4), np.eye(6))),
        ):
            probe.send("loop_closures", convert.closure_message(Closure("bad", ref(query), ref(7), pose=pose)))
        probe.until(lambda: probe.value("rtabmap_node", "links not sent") == "3")
        assert len(links) == 1


def test_rtabmap_links_reach_its_database_and_no_deleted_node_and_work_in_localization_mode():
    settings = Settings(judge="geometric", use_depth=True, recent_keyframes=0, max_candidates=1, corroborate=False)
    nodes = "rtabmap_node", "retrieval_node", "auditor_node", "gate_node"
    here, there = view(22.8, 16.1, np.pi + 0.05), view(22.6, 16.1, np.pi + 0.1)
    views = {1: drive()[0], 2: drive()[9], 7: here, 8: here, 9: there}

    def data(node_id, **graph):
        return map_data(node_id, encode_jpeg(views[node_id][1]), encode_depth(views[node_id][2]).data, **graph)

    def fetch(request, reply):
        reply.data = [data(node_id).nodes[0] for node_id in request.ids if request.images]
        return reply

    with pipeline(settings, *nodes, wait=False) as (probe, _):
        links = []
        probe.node.create_service(AddLink, "rtabmap/add_link", lambda asked, reply: links.append(asked.link) or reply)
        probe.node.create_service(GetNodeData, "rtabmap/get_node_data", fetch)
        probe.wait_ready(*nodes)
        probe.connect("rtabmap/mapData", MapData)
        probe.connect("rtabmap/info", Info)
        probe.connect("loop_closures", msg.LoopClosure)
        for node_id in (7, 8):  # the first has hardly moved, and is deleted
            probe.send("rtabmap/mapData", data(node_id, graph=[-4, 1, 2, node_id]))
        probe.send("rtabmap/info", Info(ref_id=8, odom_cache=MapGraph(poses_id=[8])))
        probe.until(lambda: links)
        assert (links[0].from_id, links[0].to_id) == (1, 8) and len(probe.heard["frames"]) == 3
        probe.send("rtabmap/info", Info(ref_id=9, odom_cache=MapGraph(poses_id=[8, 9], links=links)))
        probe.until(lambda: probe.value("rtabmap_node", "links confirmed") == "1")

        views[9] = drive()[5]  # so that no closure of retrieval's own comes
        probe.send("rtabmap/mapData", data(9, graph=[1, 2, 9]))
        probe.until(lambda: len(probe.heard["frames"]) == 4)
        pose = RelativePose(between(here[0], there[0]), np.eye(6) * 1e-4)
        probe.send("loop_closures", convert.closure_message(Closure("to node 8", ref(9), ref(8), pose=pose)))
        expected = between(views[1][0], there[0])
        probe.until(lambda: any(np.abs(read_pose(each.transform) - expected).max() < 0.02 for each in links))
        assert {each.from_id for each in links} == {1}


def test_rtabmap_refuses_to_start_without_depth():
    with pipeline(Settings(), "rtabmap_node", wait=False) as (_, processes):
        assert processes.running["rtabmap_node"].wait(60) == 2


def test_rtabmap_report_only_changes_nothing_and_says_when_it_hears_nothing(server):
    settings = server.settings(report_only=True, recognizer="matches")
    with pipeline(settings, "rtabmap_node", "retrieval_node", "auditor_node") as (probe, processes):
        probe.listen_as("gate_node", "candidates")
        probe.node.create_publisher(MapData, "/slam/mapData", 1)
        probe.says("rtabmap_node", "rtabmap_namespace:=/slam")
        probe.connect("rtabmap/mapData", MapData)
        probe.connect("rtabmap/info", Info)
        probe.send("rtabmap/info", Info(ref_id=2, proximity_detection_id=1))
        probe.send("rtabmap/info", Info(ref_id=3, loop_closure_id=1))
        for node_id, image in enumerate((STREET, ROOM, STREET_AGAIN), 1):
            probe.send("rtabmap/mapData", map_data(node_id, image))
        probe.until(lambda: len(probe.heard["verdicts"]) == 2)
        outcomes = {each.candidate_id.partition("/")[0]: each.outcome for each in probe.heard["verdicts"]}
        assert outcomes == {"2-1": Outcome.REJECT, "3-1": Outcome.ACCEPT}
        assert all(each.evidence for each in probe.heard["candidates"])
        clients = probe.node.get_client_names_and_types_by_node("rtabmap_node", processes.namespace)
        assert not any("add_link" in name for name, _ in clients)


def test_gtsam_publishes_the_correction_on_tf_through_a_reset_of_odometry():
    true, drifted = ([np.linalg.matrix_power(planar_pose(4, 0, turn), n) for n in range(60)] for turn in (0.1047, 0.11))
    with pipeline(Settings(publish_tf=True), "gtsam_node", hearing={"/tf": TFMessage}) as (probe, _):

        def robot_in_map(second, odom_T_base, frame="odom"):
            probe.send("odom", convert.odometry_message(OdometrySample(second * SECOND, odom_T_base, frame_id=frame)))
            probe.until(lambda: probe.heard["/tf"] and latest().header.stamp.sec == second)
            return read_pose(latest().transform) @ odom_T_base

        def latest():
            return probe.heard["/tf"][-1].transforms[0]

        probe.connect("odom", Odometry)
        probe.connect("loop_closures", msg.LoopClosure, CLOSURES)
        assert all(np.allclose(robot_in_map(n, pose), pose, atol=1e-4) for n, pose in enumerate(drifted))
        pose = RelativePose(true[59], np.eye(6) * 1e-4)
        probe.send("loop_closures", convert.closure_message(Closure("a", ref(59), ref(0), pose=pose)))
        probe.until(lambda: np.abs(read_pose(latest().transform) @ drifted[59] - true[59]).max() < 0.02)
        assert (latest().header.frame_id, latest().child_frame_id) == ("map", "odom")
        assert np.abs(robot_in_map(60, np.eye(4), "new_odom") - true[59]).max() < 0.02
        probe.send("odom", convert.odometry_message(OdometrySample(61 * SECOND, np.eye(4), frame_id="map")))
        probe.says("gtsam_node", "other than map_frame")


def test_swarm_slam_passes_on_accepted_closures_unchanged(server):
    audited = "cslam/intra_robot_loop_closure"
    hearing = {audited: IntraRobotLoopClosure}
    nodes = "swarm_slam_node", "retrieval_node", "auditor_node"
    with pipeline(server.settings(recognizer="matches"), *nodes, hearing=hearing) as (probe, processes):
        probe.connect("cslam/keyframe_data", KeyframeRGB)
        probe.connect("cslam/unaudited_loop_closure", IntraRobotLoopClosure)
        pixels = [decode(image)[..., ::-1] for image in (STREET, ROOM, STREET_AGAIN)] + [decode(ROOM)[..., 0]]
        for number, image in enumerate(pixels):
            raw = RawImage("rgb8", 448, 336, image[0].size, image.tobytes())
            probe.send(
                "cslam/keyframe_data", KeyframeRGB(id=number, image=convert.image_message(raw, convert.header(0)))
            )
        transform = convert.transform_message(planar_pose(0.4, -0.2, 0.3))
        claims = [
            IntraRobotLoopClosure(keyframe0_id=a, keyframe1_id=b, success=success, transform=transform)
            for a, b, success in ((0, 2, False), (1, 0, True), (2, 0, True), (55, 0, True))
        ]
        for claim in claims:
            probe.send("cslam/unaudited_loop_closure", claim)
        probe.until(lambda: probe.value("swarm_slam_node", "keyframes") == "4")
        processes.start("gate_node")  # late, and yet it must miss no claim
        probe.until(lambda: len(probe.final_events()) == 3 and probe.heard[audited])
        probe.pause(0.3)
        assert probe.heard[audited] == [claims[2]]


def test_the_first_images_wait_for_their_calibration_and_tf_static():
    with pipeline(Settings(use_depth=True, recent_keyframes=0), "retrieval_node") as (probe, _):
        mast, links = planar_pose(0.1, 0.2, 0.7), []
        for parent, child, pose in (("mast", "eye", between(mast, MOUNTING)), ("base_link", "mast", mast)):
            links.append(
                TransformStamped(
                    header=convert.header(0, parent), child_frame_id=child, transform=convert.transform_message(pose)
                )
            )
        probe.connect("/tf_static", TFMessage, LATCHED)
        probe.connect("camera_info", CameraInfo)
        for topic in ("image", "depth"):
            probe.connect(topic, CompressedImage)
        for second, (_, rgb, depth) in enumerate(drive()[:2], 1):
            for topic, image in (("image", encode_jpeg(rgb)), ("depth", encode_depth(depth))):
                probe.send(topic, convert.image_message(image, convert.header(second * SECOND, "eye")))
        probe.pause(0.5)
        probe.send("/tf_static", TFMessage(transforms=links))
        probe.pause(0.5)
        probe.send("camera_info", convert.camera_message(CAMERA, convert.header(0)))
        probe.says("retrieval_node", "candidates does not reach auditor_node or gate_node")
        for name in ("auditor_node", "gate_node"):
            probe.listen_as(name, "candidates")
        probe.until(lambda: probe.heard["candidates"])
        first = probe.heard["candidates"][0].reference
        assert first.camera_info and np.allclose(read_pose(first.camera_in_base[0]), MOUNTING)


@pytest.mark.parametrize("odom_frame", ["", "odom"])
def test_odometry_of_another_frame_or_on_tf_is_turned_into_the_bases(odom_frame):
    def link(stamp, parent, child, pose):
        head = convert.header(stamp, parent)
        return TransformStamped(header=head, child_frame_id=child, transform=convert.transform_message(pose))

    tracker, track = planar_pose(-0.4, 0.1, np.pi), [planar_pose(n, 1, 0.2 * n) for n in range(1, 6)]
    with pipeline(Settings(odom_frame=odom_frame), "gtsam_node", hearing={"path": Path}) as (probe, _):
        probe.connect("/tf_static", TFMessage, LATCHED)
        probe.connect(*(("/tf", TFMessage) if odom_frame else ("odom", Odometry)))
        probe.send("/tf_static", TFMessage(transforms=[link(0, "tracker", "base_link", np.linalg.inv(tracker))]))
        seconds = itertools.count(1)

        def has_driven():
            second = next(seconds)
            stamp, pose = second * SECOND, track[second % 5] @ tracker
            message = convert.odometry_message(OdometrySample(stamp, pose, frame_id="odom"))
            message.child_frame_id = "tracker"
            probe.send(
                *(
                    ("/tf", TFMessage(transforms=[link(stamp, "odom", "tracker", pose)]))
                    if odom_frame
                    else ("odom", message)
                )
            )
            return probe.heard["path"]

        probe.until(has_driven)
        first = probe.heard["path"][0].poses[0]
        assert np.allclose(read_pose(first.pose), track[first.header.stamp.sec % 5], atol=1e-3)
