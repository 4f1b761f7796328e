import subprocess
import sys

import pytest

from vpr_audit_ros.bringup.launch_plan import full_namespace, plan_nodes, restart_delay
from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.bringup.parameter_files import Parameters, read_parameters
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.settings import Settings, read_config

SHARED = """
/**:
  ros__parameters: {use_sim_time: true, robot_name: rover, base_frame_id: base, wheels: [1, 2], deadline: 10.0}
amcl:
  ros__parameters: {queue_size: 5, model: differential}
local_costmap:
  local_costmap:
    ros__parameters: {voxel_layer: {use_depth: true}, nothing: }
auditor_node:
  ros__parameters: {judge: geometric, deadline: 20.0}
r0:
  gate_node:
    ros__parameters:
      hold_time: 4.0
      qos_overrides: {/r0/loop_closures: {publisher: {depth: 7}}}
"""


def plan(file=None, **arguments):
    return {node.role: node for node in plan_nodes(arguments, file or Parameters(), Mission("/mission"))}


def saved(folder, text):
    (folder / "robot.yaml").write_text(text)
    return folder / "robot.yaml"


@pytest.mark.parametrize(
    ("arguments", "roles"),
    [
        ({}, "auditor gate retrieval"),
        ({"recognizer": "Candidates"}, "auditor gate"),
        ({"backend": "gtsam", "bag": "b"}, "auditor gate retrieval gtsam player"),
        ({"backend": "swarm_slam"}, "auditor gate retrieval swarm_slam"),
        ({"backend": "rtabmap", "report_only": "False"}, "auditor gate retrieval rtabmap"),
        ({"backend": "rtabmap", "report_only": "True"}, "auditor gate retrieval rtabmap"),
    ],
)
def test_which_nodes_start(arguments, roles):
    assert list(plan(**arguments)) == roles.split()


def test_topics_imply_their_settings_and_the_player_gets_the_bags_names():
    nodes = plan(image_topic="/cam/image/compressed", depth_topic="/cam/depth", bag="b", real_time="true")
    gate, player = nodes["gate"], nodes["player"]
    assert gate.remappings["camera_info"] == "/cam/camera_info" and gate.restarts and not player.restarts
    assert gate.parameters["use_depth"] and "use_odom" not in gate.parameters and "bag" not in gate.parameters
    assert player.parameters["real_time"] is True and "camera_info_topic" not in player.parameters


def test_with_rtabmap_only_the_player_keeps_the_cameras_topic():
    nodes = plan(backend="rtabmap", rtabmap_namespace="/slam/", image_topic="/cam", bag="b")
    assert (nodes["retrieval"].remappings["image"], nodes["player"].remappings["image"]) == (
        "rtabmap_keyframes/image",
        "/cam",
    )
    assert nodes["rtabmap"].remappings["rtabmap/add_link"] == "/slam/rtabmap/add_link"


def test_publish_tf_and_recorded_matches_need_their_companions():
    for arguments, cause in (({"publish_tf": "true"}, "backend:=gtsam"), ({"matches": "a.csv"}, "needs bag")):
        with pytest.raises(AuditError, match=cause):
            plan(**arguments)
    assert plan(backend="gtsam", publish_tf="true")["gtsam"].parameters["publish_tf"] is True
    assert plan(bag="b", matches="a.csv")["retrieval"].parameters["recognizer"] == "matches"


def test_only_what_was_given_is_passed_on_so_that_a_bring_ups_own_parameters_hold():
    assert plan(Parameters(shared={"map_path": ""}))["gate"].parameters == {"mission_folder": "/mission"}


@pytest.mark.parametrize("name", ["backend", "use_depth", "real_time", "name_prefix"])
def test_a_bad_argument_is_named(name):
    with pytest.raises(AuditError, match=f"{name} is 'a-b'"):
        plan(bag="b", **{name: "a-b"})


@pytest.mark.parametrize(("namespace", "hold_time"), [("/r0", 4.0), ("/r1", None), ("/", None)])
def test_a_shared_file_gives_only_our_sections(tmp_path, namespace, hold_time):
    nodes = plan(read_parameters(saved(tmp_path, SHARED), namespace), judge="server")
    gate, auditor = nodes["gate"].parameters, nodes["auditor"].parameters
    assert (gate["judge"], gate["deadline"], gate["use_sim_time"], auditor.get("hold_time")) == (
        "server",
        20,
        True,
        hold_time,
    )
    assert not {"queue_size", "model", "use_depth"} & set(gate)
    override = "qos_overrides./r0/loop_closures.publisher.depth"
    assert (gate.get(override), auditor.get(override)) == (hold_time and 7, None)


def test_a_shared_file_works_offline_too(tmp_path, caplog):
    assert Settings.parse(read_config(saved(tmp_path, SHARED))) == Settings(judge="geometric", deadline=20, hold_time=4)
    assert "/amcl" in caplog.text and "robot_name" in caplog.text


@pytest.mark.parametrize(
    "section", ["r_gate_node", "/a/b/gate_node", "/**/gate_node", "/a/*/r_gate_node", "/a/**", "vpr_audit_ros"]
)
def test_sections_that_name_a_renamed_gate(tmp_path, section):
    file = read_parameters(saved(tmp_path, f"{section}: {{ros__parameters: {{use_odom: true}}}}"), "/a/b", "r_")
    gate = plan(file, name_prefix="r_")["gate"]
    assert gate.name == "r_gate_node" and gate.parameters["use_odom"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/**: {ros__parameters: {use_odm: true}}", "did you mean 'use_odom'"),
        ("/**: {ros__parameters: {jugde: vlm}}", "did you mean 'judge'"),
        ("gate_node: {ros__parameters: {robot_name: rover}}", "unknown setting 'robot_name'"),
        (
            "gate_node: {ros__parameters: {deadline: 1}}\nauditor_node: {ros__parameters: {deadline: 2}}",
            "two different",
        ),
        ("map_path:", "no value"),
    ],
)
def test_mistakes_in_a_file_are_refused(tmp_path, text, cause):
    with pytest.raises(AuditError, match=cause):
        Settings.parse(read_config(saved(tmp_path, text)))


def test_namespaces_join_as_in_ros():
    assert [full_namespace(*parts) for parts in (("", ""), ("/a", "b"), ("/a", "/b"), ("/a", ""))] == [
        "/",
        "/a/b",
        "/b",
        "/a",
    ]


def test_restarts_back_off_until_a_node_stays_up():
    delays = [0.0]
    for lived in (5, 5, 5, 5, 5, 5, 5, 600):
        delays.append(restart_delay(delays[-1], lived))
    assert delays[1:] == [1, 2, 4, 8, 16, 30, 30, 1]


def test_planning_needs_nothing_that_ros_lacks():
    script = (
        "import sys; before = set(sys.modules); import vpr_audit_ros.bringup.launch_plan;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name for name in loaded if "cython" not in name} == {"vpr_audit_ros", "yaml"}


def test_a_right_camera_and_odometry_from_tf():
    gate = plan(image_topic="/left/image_rect", right_topic="/right/image_rect", odom_frame="odom")["gate"]
    assert gate.remappings["right_camera_info"] == "/right/camera_info" and gate.parameters["odom_frame"] == "odom"
    assert all(gate.parameters[name] for name in ("use_depth", "stereo", "use_odom"))
    for given in ({"odom_frame": "odom"}, {"odom_topic": "/tf"}):  # the player reads /tf, and publishes `odom`
        nodes = plan(bag="b", **given)
        assert nodes["gate"].parameters["use_odom"] and "odom_frame" not in nodes["gate"].parameters
        assert "odom" not in nodes["gate"].remappings and given.items() <= nodes["player"].parameters.items()
    for given, cause in (({"odom_topic": "/tf"}, "odom_frame"), ({"depth_topic": "d", "right_topic": "r"}, "not both")):
        with pytest.raises(AuditError, match=cause):
            plan(**given)
