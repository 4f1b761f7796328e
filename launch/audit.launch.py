"""Starts retrieval, the auditor and the gate, and optionally a back end and a bag. launch_plan.py decides which."""

import time
from pathlib import Path
from typing import Any

from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    GroupAction,
    OpaqueFunction,
    RegisterEventHandler,
    TimerAction,
)
from launch.event_handlers import OnShutdown
from launch.events.process import ShutdownProcess
from launch.logging import get_logger
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription
from vpr_audit_ros.bringup.launch_plan import ARGUMENTS, PlannedNode, full_namespace, plan_nodes, restart_delay
from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.bringup.parameter_files import Parameters, read_parameters, write_parameters
from vpr_audit_ros.errors import REFUSED, AuditError


def generate_launch_description() -> LaunchDescription:
    arguments = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in ARGUMENTS.items()]
    # In a group, or our empty defaults would replace those of a launch file that is included after ours.
    return LaunchDescription([GroupAction([*arguments, OpaqueFunction(function=lambda c: Supervisor(c).start())])])


class Supervisor:
    """A node that dies comes back. One that refuses its settings would only refuse again, so all of ours stop."""

    def __init__(self, context: LaunchContext) -> None:
        # By the time of a restart, the including file's namespace, remappings and environment are out of scope.
        self._scope, self._environment = dict(context.launch_configurations), dict(context.environment)
        self._log = get_logger("vpr_audit_ros")
        self._nodes: dict[str, Node] = {}
        self._timers: dict[str, TimerAction] = {}
        self._refusal = ""

    def start(self) -> list[Any]:
        actions = [RegisterEventHandler(OnShutdown(on_shutdown=self._fail_if_alone))]
        try:
            file, self._mission = self._read_params_file(), Mission.begin()
            planned = plan_nodes({name: self._scope[name] for name in ARGUMENTS}, file, self._mission)
            for node in planned:
                write_parameters(Path(self._mission.path(f"{node.role}.yaml")), node.parameters)
        except (AuditError, OSError) as error:
            return actions + self._refuse(str(error))
        return actions + [self._launch(node, 0.0) for node in planned]

    def _read_params_file(self) -> Parameters:
        if not (path := self._scope["params_file"]):
            return Parameters()
        namespace = full_namespace(self._scope.get("ros_namespace", ""), self._scope["namespace"])
        file = read_parameters(Path(path), namespace, self._scope["name_prefix"])
        if file.ignored:
            self._log.info(f"of {path}, these are taken to be for other nodes: {', '.join(file.ignored)}")
        return file

    def _launch(self, planned: PlannedNode, delay: float) -> GroupAction:
        def start(context: LaunchContext) -> list[Node]:
            if self._refusal or context.is_shutdown:
                return []
            context.launch_configurations.clear()
            context.launch_configurations.update(self._scope)
            started = time.monotonic()
            self._nodes[planned.role] = Node(
                package="vpr_audit_ros",
                executable=f"{planned.role}_node",
                namespace=self._scope["namespace"],
                parameters=[self._mission.path(f"{planned.role}.yaml")],
                # Not name=, with which launch would warn of two such nodes after a restart.
                remappings=[("__node", planned.name), *planned.remappings.items()],
                env=self._environment,
                output="screen",
                on_exit=lambda event, context: self._on_exit(
                    planned, event.returncode, restart_delay(delay, time.monotonic() - started), context
                ),
            )
            return [self._nodes[planned.role]]

        return GroupAction([OpaqueFunction(function=start)])

    def _on_exit(self, planned: PlannedNode, status: int, delay: float, context: LaunchContext) -> list[Any]:
        del self._nodes[planned.role]
        if self._refusal or context.is_shutdown:
            return []
        if status == REFUSED:
            return self._refuse(f"{planned.name} refused to start; its message is above")
        if not planned.restarts:
            return []
        self._log.warning(f"{planned.name} starts again in {delay:g} s")
        self._timers[planned.role] = TimerAction(period=delay, actions=[self._launch(planned, delay)])
        return [self._timers[planned.role]]

    def _refuse(self, why: str) -> list[Any]:
        self._refusal = why
        self._log.error(f"no loop closures will come: {why}")
        for timer in self._timers.values():
            timer.cancel()
        return [EmitEvent(event=ShutdownProcess(process_matcher=lambda action: action in self._nodes.values()))]

    def _fail_if_alone(self, event: Any, _: LaunchContext) -> None:
        """Launch ends by itself once nothing runs. Only an exception then gives it the exit status 1."""
        if self._refusal and event.reason == "idle":
            raise RuntimeError(self._refusal)
