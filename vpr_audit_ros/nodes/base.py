"""What all the nodes share: settings as parameters, diagnostics, and a clean way to start and stop."""

import copy
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from vpr_audit_ros.bringup.mission import Mission
from vpr_audit_ros.bringup.startup import show_our_log
from vpr_audit_ros.errors import REFUSED, AuditError, ImageError
from vpr_audit_ros.nodes.qos import overriding_options
from vpr_audit_ros.nodes.roles import announce
from vpr_audit_ros.settings import Settings, meant_for_us

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
_ROS_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides.")
_PROBLEM_LIFETIME = 5.0


class AuditNode(Node):
    def __init__(self, role: str, own_parameters: tuple[str, ...] = (), **options: Any) -> None:
        super().__init__(f"{role}_node", **options)
        self._role = role
        given = {key: parameter.value for key, parameter in self._parameter_overrides.items()}
        self.own = {key: str(given.pop(key, "")) for key in own_parameters}
        self.mission = Mission(given.pop("mission_folder", ""))
        strict = given.pop("strict_parameters", "").split()
        given = {key: value for key, value in given.items() if not key.startswith(_ROS_PARAMETERS)}
        values = meant_for_us(given, strict)
        self.settings = Settings.parse(values | {"map_path": values.get("map_path") or self.mission.path("map")})
        if others := sorted(set(given) - set(values)):
            self.get_logger().warning(f"these are no settings of ours, and are taken to be for other nodes: {others}")
        for key, schema in Settings.model_json_schema()["properties"].items():
            self.declare_parameter(key, getattr(self.settings, key), _describe(schema), ignore_override=True)
        self.counts: Counter[str] = Counter()
        self.activity = "ready"
        self.failure: BaseException | None = None
        self._problems: dict[str, tuple[bytes, str, float]] = {}
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.every(1.0, self._publish_diagnostics)
        announce(self, role)

    def create_publisher(self, kind: Any, topic: str, qos: QoSProfile | int, **options: Any) -> Any:
        return self._overridable("publisher", partial(super().create_publisher, kind, topic, **options), topic, qos)

    def create_subscription(
        self, kind: Any, topic: str, callback: Callable, qos: QoSProfile | int, **options: Any
    ) -> Any:
        create = partial(super().create_subscription, kind, topic, self.guarded(callback), **options)
        return self._overridable("subscription", create, topic, qos)

    def every(self, seconds: float, callback: Callable[[], None]) -> Timer:
        """On the steady clock, which runs while simulated time does not."""
        return self.create_timer(seconds, self.guarded(callback), clock=Clock(clock_type=ClockType.STEADY_TIME))

    def guarded(self, callback: Callable[..., None]) -> Callable[..., None]:
        """A fault on one input costs that input. Only a refusal ends the node."""

        def call(*arguments: Any) -> None:
            try:
                callback(*arguments)
            except Exception as error:
                if isinstance(error, AuditError) and not isinstance(error, ImageError):
                    raise
                self.counts["faults"] += 1
                self.report("fault", f"an input was lost to a fault: {error!r}", ERROR)

        return call

    def in_background(self, work: Callable[[], None]) -> None:
        """An error there ends the node."""

        def run() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = error

        threading.Thread(target=run, daemon=True).start()

    def report(self, kind: str, message: str, level: bytes = WARN) -> None:
        """Show a problem in the diagnostics until it has not recurred for a while. It is logged when it begins."""
        now, message = time.monotonic(), message.encode(errors="replace").decode()
        if kind not in self._problems or now - self._problems[kind][2] > _PROBLEM_LIFETIME:
            self.get_logger().warning(message)
        self._problems[kind] = level, message, now

    def check(self) -> None:
        """Called before each diagnostic, to report lasting problems."""

    def close(self) -> None:
        """Called once before the process ends, while publishing still works."""

    def _overridable(self, end: str, create: Callable[..., Any], topic: str, qos: QoSProfile | int) -> Any:
        options = overriding_options(self._parameter_overrides, self.resolve_topic_name(topic), end)
        if not options.policy_kinds:
            return create(qos)
        try:
            return create(copy.copy(qos), qos_overriding_options=options)  # rclpy writes into the profile
        except (RuntimeError, ValueError, TypeError, ParameterException) as error:
            raise AuditError(f"the QoS override of {self.resolve_topic_name(topic)} cannot be used: {error}") from None

    def _publish_diagnostics(self) -> None:
        self.check()
        current = [
            problem for problem in list(self._problems.values()) if time.monotonic() - problem[2] <= _PROBLEM_LIFETIME
        ]
        values = {"state": self.activity, "role": self._role, "pid": os.getpid(), **self.counts}
        status = DiagnosticStatus(
            level=max((level for level, _, _ in current), default=OK if self.activity == "ready" else WARN),
            name=self.get_fully_qualified_name(),
            hardware_id="none",
            message="; ".join(message for _, message, _ in current) or self.activity,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)


def _describe(schema: dict[str, Any]) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=schema["description"], read_only=True)
    low, high = (schema.get(name, schema.get(f"exclusive{name.title()}", 0)) for name in ("minimum", "maximum"))
    if schema["type"] == "integer":
        descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    elif schema["type"] == "number":
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    descriptor.additional_constraints = ", ".join(schema.get("enum", ()))
    return descriptor


def spin(make_node: Callable[[], AuditNode]) -> NoReturn:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    status = 0
    show_our_log()
    try:
        node = make_node()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        while not stop.is_set() and node.failure is None:
            executor.spin_once(0.1)
        node.guarded(node.close)()
        time.sleep(0.2)  # for the last messages to leave
        node.destroy_node()
        if node.failure is not None and not stop.is_set():
            raise node.failure
    except AuditError as error:
        print(f"error: {error}", file=sys.stderr)
        status = REFUSED
    rclpy.shutdown()
    sys.stdout.flush()
    os._exit(status)  # a worker may be deep in a model, and cannot be joined
