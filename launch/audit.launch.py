"""Starts retrieval, the auditor and the gate, and optionally a back end and a bag.

This runs in ROS's own Python, which lacks the package's requirements, so it imports nothing of the package.
"""

from pathlib import Path
from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument, OpaqueFunction, TimerAction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

REFUSED = 2
RESTART_DELAY = 1.0
BACKENDS = ("none", "gtsam", "rtabmap", "swarm_slam")
TOPICS = {
    "image": "The camera: Image or CompressedImage",
    "depth": "Depth aligned with the camera; gives closures a pose",
    "camera_info": "The camera's calibration; by default beside image_topic",
    "odom": "Odometry; closures are tested against it",
}
TEXTS = {
    "judge": "vlm (the default), server or geometric",
    "model": "Hub name or folder of the VLM, or its name on the server",
    "url": "Base URL for the server judge",
    "recognizer": "builtin (the default), matches or candidates",
    "map_path": "Folder that keeps the map across restarts",
}
SWITCHES = {
    "use_sim_time": "Follow /clock",
    "use_depth": "Implied by depth_topic; with backend rtabmap, use its keyframes' depth",
    "report_only": "With backend rtabmap: audit its own closures and change nothing",
}
OTHERS = {
    "backend": ", ".join(BACKENDS),
    "bag": "A bag to replay; the *_topic arguments then name its topics",
    "params_file": "A ROS parameter file; arguments override it",
    "namespace": "One for each robot",
    "rtabmap_namespace": "Where RTAB-Map's node is; by default /rtabmap",
}


def generate_launch_description() -> LaunchDescription:
    described = {f"{name}_topic": text for name, text in TOPICS.items()} | TEXTS | SWITCHES | OTHERS
    # Empty defaults, so that an argument that was not given leaves params_file in charge.
    arguments = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in described.items()]
    return LaunchDescription([*arguments, OpaqueFunction(function=start)])


def start(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    backend = given["backend"] or "none"
    if backend not in BACKENDS:
        raise ValueError(f"backend is '{backend}', and must be one of {', '.join(BACKENDS)}")
    settings = read_params_file(given["params_file"]) | read_arguments(given)
    if backend == "gtsam":
        settings["use_odom"] = True
    if backend == "swarm_slam" or (backend == "rtabmap" and settings.get("report_only")):
        settings["recognizer"] = "candidates"

    topics = {name: given[f"{name}_topic"] for name in TOPICS if given[f"{name}_topic"]}
    if "image" in topics:
        folder, slash, _ = topics["image"].removesuffix("/compressed").rpartition("/")
        topics.setdefault("camera_info", f"{folder}{slash}camera_info")
    node_topics = topics | (rtabmap_topics(given["rtabmap_namespace"] or "/rtabmap") if backend == "rtabmap" else {})

    def node(name: str, remap: dict[str, str], **own: str) -> dict[str, Any]:
        values = {
            key: ParameterValue(value, value_type=str) if isinstance(value, str) else value
            for key, value in (settings | own).items()
            if value != ""
        }
        return {
            "package": "vpr_audit_ros",
            "executable": f"{name}_node",
            "namespace": given["namespace"],
            "parameters": [values] if values else [],
            "remappings": list(remap.items()),
            "output": "screen",
        }

    names = ["auditor", "gate"]
    names += [] if str(settings.get("recognizer")).lower() == "candidates" else ["retrieval"]
    names += [] if backend == "none" else [backend]
    actions = [supervised(node(name, node_topics)) for name in names]
    if given["bag"]:
        in_bag = {f"{name}_topic": given[f"{name}_topic"] for name in TOPICS}
        actions.append(supervised(node("player", topics, bag=given["bag"], backend=backend, **in_bag), restart=False))
    return actions


def read_arguments(given: dict[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {name: given[name] for name in TEXTS if given[name]}
    for name in filter(given.get, SWITCHES):
        if given[name].lower() not in ("true", "false"):
            raise ValueError(f"{name} is '{given[name]}', and must be true or false")
        settings[name] = given[name].lower() == "true"
    return settings | {f"use_{name}": True for name in ("depth", "odom") if given[f"{name}_topic"]}


def read_params_file(path: str) -> dict[str, Any]:
    """All the nodes get all the settings, as the gate's safety depends on their agreeing."""
    settings: dict[str, Any] = {}
    sections = [yaml.safe_load(Path(path).expanduser().read_text(encoding="utf-8-sig")) or {}] if path else []
    while sections:
        for name, value in sections.pop().items():
            if isinstance(value, dict):
                sections.append(value)
            elif value is None or settings.setdefault(name, value) != value:
                raise ValueError(f"{path} must give '{name}' exactly one value")
    return settings


def rtabmap_topics(namespace: str) -> dict[str, str]:
    """Retrieval hears RTAB-Map's keyframes, through the adapter, in place of the camera."""
    theirs = {f"rtabmap/{name}": f"{namespace.rstrip('/')}/{name}" for name in ("mapData", "mapGraph", "info")}
    theirs["rtabmap/add_link"] = f"{namespace.rstrip('/')}/rtabmap/add_link"
    return theirs | {name: f"rtabmap_keyframes/{name}" for name in ("image", "depth", "camera_info", "camera_mounting")}


def supervised(options: dict[str, Any], restart: bool = True) -> Node:
    """A node that dies comes back. One that refuses its settings would only refuse again, so that ends the launch."""

    def on_exit(event: Any, context: LaunchContext) -> Any:
        if context.is_shutdown:
            return None
        if event.returncode == REFUSED:  # unlike Shutdown, this makes `ros2 launch` fail too
            raise RuntimeError(f"{options['executable']} refused to start; its message is above")
        return TimerAction(period=RESTART_DELAY, actions=[supervised(options)]) if restart else None

    return Node(**options, on_exit=on_exit)
