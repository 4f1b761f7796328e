"""From launch arguments to the nodes that should run, with no ROS.

The launch file imports this in ROS's own Python, so it uses only the standard library and PyYAML.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.bringup.parameter_files import Parameters
from vpr_audit_ros.bringup.topics import INPUT_TOPICS, with_camera_infos
from vpr_audit_ros.errors import AuditError

_BACKENDS = ("none", "gtsam", "rtabmap", "swarm_slam")
_TEXTS = {
    "judge": "vlm (the default), server, geometric, or your own as module:Class",
    "model": "Hub name or folder of the VLM, or its name on the server",
    "url": "Base URL for the server judge",
    "recognizer": "builtin (the default), matches or candidates",
    "mask": "An image that is black where the camera sees the robot or an overlay, and else white",
    "odom_frame": "In place of odom_topic: take odometry from /tf, as the transform from this frame to the robot",
    "rectified": "Whether the images are rectified: true, false, or by default auto, which goes by the topic's name",
    "map_path": "Folder that keeps the map from one launch to the next",
}
_SWITCHES = {
    "use_sim_time": "Follow /clock",
    "use_depth": "Implied by depth_topic; with backend rtabmap, use its keyframes' depth",
    "map_read_only": "Localize in the map at map_path, and leave it unchanged",
    "report_only": "With backend rtabmap: audit its own closures and change nothing",
    "publish_tf": "With backend gtsam: publish the transform from the map's frame to odometry's",
}
_OTHERS = {
    "backend": ", ".join(_BACKENDS),
    "bag": "A bag, a folder or a video to replay; the *_topic arguments then name the bag's topics",
    "real_time": "Replay at the recording's pace, as a robot would get it, without waiting for the judge",
    "frame_rate": "Frames a second of an image folder; by default 1",
    "matches": "With bag: a CSV file of your own recognizer's matches, or the bag's topic of them, to replay too",
    "params_file": "A ROS parameter file, which other nodes may share; arguments override it",
    "namespace": "One for each robot",
    "name_prefix": "Goes before the name of each node",
    "rtabmap_namespace": "Where RTAB-Map's node is; by default /rtabmap",
}
ARGUMENTS = {f"{name}_topic": text for name, text in INPUT_TOPICS.items()} | _TEXTS | _SWITCHES | _OTHERS
"""Each launch argument and its help. An empty argument counts as not given, which leaves params_file in charge."""

_FIRST_DELAY = 1.0
"""Seconds before a node that died is restarted. The delay doubles each time that it dies again."""
_MAX_DELAY = 30.0
"""In seconds."""
_HEALTHY_UPTIME = 60.0
"""A node that ran for this many seconds gets the first delay again."""


@dataclass(frozen=True)
class PlannedNode:
    role: str
    name: str
    parameters: dict[str, Any]
    remappings: dict[str, str]
    restarts: bool = True


def plan_nodes(arguments: Mapping[str, str], file: Parameters, mission: Mission) -> list[PlannedNode]:
    given = dict.fromkeys(ARGUMENTS, "") | dict(arguments)
    backend = given["backend"] or "none"
    _check(given, backend)
    settings = {name: value for name, value in (file.shared | file.own).items() if value != ""} | _settings(given)
    settings |= {"mission_folder": mission.folder, "strict_parameters": " ".join(file.own)}
    if backend == "gtsam":
        settings["use_odom"] = True
    elif _is_on("publish_tf", settings.get("publish_tf", "")):
        raise AuditError("publish_tf needs backend:=gtsam, which is what corrects the odometry")
    audits_theirs = backend == "rtabmap" and _is_on("report_only", settings.get("report_only", ""))
    if backend == "swarm_slam" or audits_theirs or given["matches"]:
        settings["recognizer"] = "matches"

    topics = with_camera_infos({name: given[f"{name}_topic"] for name in INPUT_TOPICS if given[f"{name}_topic"]})
    # The player applies these to what it publishes.
    applied = (
        ["odom_frame", "depth_scale", *(["camera_mounting"] if backend in ("none", "gtsam") else [])]
        if given["bag"]
        else []
    )
    for_player = {name: settings.pop(name) for name in applied if name in settings}
    if for_player.get("odom_frame") or _is_tf(given["odom_topic"]):
        settings["use_odom"] = True
        topics.pop("odom", None)
    node_topics = topics | _adapter_topics(backend, given["rtabmap_namespace"] or "/rtabmap")

    def node(role: str, remappings: dict[str, str], **own: Any) -> PlannedNode:
        parameters = {name: value for name, value in (settings | file.qos[role] | own).items() if value != ""}
        return PlannedNode(role, f"{given['name_prefix']}{role}_node", parameters, remappings, role != "player")

    roles = ["auditor", "gate"]
    roles += [] if str(settings.get("recognizer")).strip().lower() == "candidates" else ["retrieval"]
    roles += [] if backend == "none" else [backend]
    nodes = [node(role, node_topics) for role in roles]
    if given["bag"]:
        replay = {
            name: given[name]
            for name in ("bag", "frame_rate", "matches", *(f"{topic}_topic" for topic in INPUT_TOPICS))
        }
        replay |= for_player
        nodes.append(
            node("player", topics, backend=backend, real_time=_is_on("real_time", given["real_time"]), **replay)
        )
    return nodes


def full_namespace(outer: str, own: str) -> str:
    """Where the nodes run, when a launch file that includes ours has pushed `outer`."""
    return "/" + "/".join(filter(None, (own if own.startswith("/") else f"{outer}/{own}").split("/")))


def restart_delay(last_delay: float, seconds_lived: float) -> float:
    """In seconds. It backs off, so that a node that keeps dying does not hog the CPU by reloading its model."""
    return _FIRST_DELAY if seconds_lived >= _HEALTHY_UPTIME else min(max(2 * last_delay, _FIRST_DELAY), _MAX_DELAY)


def _check(given: Mapping[str, str], backend: str) -> None:
    if backend not in _BACKENDS:
        raise AuditError(f"backend is '{backend}', and must be one of {', '.join(_BACKENDS)}")
    if given["matches"] and not given["bag"]:
        raise AuditError("matches names recorded ones, and needs bag; for live ones, say recognizer:=matches")
    if given["depth_topic"] and given["right_topic"]:
        raise AuditError("give either depth_topic or right_topic, not both")
    if given["right_topic"] and backend in ("rtabmap", "swarm_slam"):
        raise AuditError(f"with backend {backend} the keyframes are that system's, so right_topic cannot be used")
    if not given["bag"] and (_is_tf(given["odom_topic"]) or (given["odom_topic"] and given["odom_frame"])):
        raise AuditError("for odometry from /tf give odom_frame, such as odom_frame:=odom, and no odom_topic")
    if not re.fullmatch(r"([A-Za-z_]\w*)?", given["name_prefix"], re.ASCII):
        raise AuditError(f"name_prefix is '{given['name_prefix']}', and must be a letter and then letters, digits or _")


def _settings(given: Mapping[str, str]) -> dict[str, Any]:
    return (
        {name: given[name] for name in _TEXTS if given[name]}
        | {name: _is_on(name, given[name]) for name in _SWITCHES if given[name]}
        | {f"use_{name}": True for name in ("depth", "odom") if given[f"{name}_topic"]}
        | ({"use_depth": True, "stereo": True} if given["right_topic"] else {})
        | ({"use_odom": True} if given["odom_frame"] else {})
    )


def _is_tf(topic: str) -> bool:
    return topic.rpartition("/")[2] == "tf"


def _is_on(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false", ""):
        raise AuditError(f"{name} is '{value}', and must be true or false")
    return str(value).lower() == "true"


def _adapter_topics(backend: str, rtabmap_namespace: str) -> dict[str, str]:
    """Retrieval hears the other system's keyframes, through the adapter, in place of the camera."""
    if backend not in ("rtabmap", "swarm_slam"):
        return {}
    topics = {name: f"{backend}_keyframes/{name}" for name in ("image", "depth", "camera_info", "camera_mounting")}
    if backend == "rtabmap":
        there = rtabmap_namespace.rstrip("/")
        topics |= {f"rtabmap/{name}": f"{there}/{name}" for name in ("mapData", "mapGraph", "info")}
        topics |= {f"rtabmap/{name}": f"{there}/rtabmap/{name}" for name in ("add_link", "get_node_data")}
    return topics
