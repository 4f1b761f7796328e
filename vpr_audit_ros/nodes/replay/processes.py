"""The node executables as child processes, on a DDS domain that no robot can hear."""

import ctypes
import os
import random
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from ament_index_python import get_package_prefix

from vpr_audit_ros.bringup.parameter_files import write_parameters
from vpr_audit_ros.errors import AuditError

_PR_SET_PDEATHSIG = 1


def isolate_ros() -> None:
    """For this process and its children. Call before rclpy starts."""
    os.environ["ROS_DOMAIN_ID"] = str(random.randint(40, 99))
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTRTPS_DEFAULT_PROFILES_FILE", "CYCLONEDDS_URI"):
        os.environ.pop(name, None)


class NodeProcesses:
    def __init__(self, parameters: dict[str, Any], output: IO | None = None) -> None:
        self.namespace = f"/audit_{uuid.uuid4().hex[:8]}"
        self.running: dict[str, subprocess.Popen] = {}
        self._output = output or sys.stderr
        self._folder = tempfile.TemporaryDirectory(prefix="vpr_audit_")
        self._file = Path(self._folder.name, "parameters.yaml")
        write_parameters(self._file, {"use_sim_time": False, **parameters})

    def __enter__(self) -> "NodeProcesses":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.running.values():
            process.terminate()
        for process in self.running.values():
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._folder.cleanup()

    def start(self, name: str, ros_arguments: Sequence[str] = ()) -> None:
        command = [sys.executable, str(Path(get_package_prefix("vpr_audit_ros"), "lib", "vpr_audit_ros", name))]
        prctl = ctypes.CDLL(None).prctl
        self.running[name] = subprocess.Popen(
            [*command, "--ros-args", "-r", f"__ns:={self.namespace}", "--params-file", str(self._file), *ros_arguments],
            stdout=self._output,
            stderr=self._output,
            start_new_session=True,  # Ctrl-C comes to us, and we stop them once the results are in
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # they end with us, however we end
        )

    def require_alive(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise AuditError(f"{name} stopped with status {process.returncode}; its message is above")
