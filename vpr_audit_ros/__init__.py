"""A loop-closure gate: audits place-recognition matches before they reach the pose graph."""

import importlib
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from vpr_audit_ros.bringup.startup import let_idle_threads_sleep

if TYPE_CHECKING:
    from vpr_audit_ros.api import LoopCloser, audit_pair
    from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling
    from vpr_audit_ros.errors import AuditError, ImageError
    from vpr_audit_ros.settings import Settings
    from vpr_audit_ros.types import Camera, Closure, Code, GateEvent, GateState, Outcome, Verdict

# The generated messages live in colcon's copy of this package, which this copy would hide.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "AuditError", "Camera", "Closure", "Code", "GateEvent", "GateState", "ImageError", "Judge", "LoopCloser", "Outcome",
    "Pair", "Ruling", "Settings", "Verdict", "audit_pair",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Loaded on first use: the launch file and the users of our messages run in a Python that has no torch."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    let_idle_threads_sleep()
    lightest_first = ("errors", "types", "settings", "audit.judges.base", "api")
    modules = (importlib.import_module(f"{__name__}.{module}") for module in lightest_first)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
