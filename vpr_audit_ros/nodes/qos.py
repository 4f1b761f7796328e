"""The topics' quality of service, and the user's overrides of it."""

from collections.abc import Iterable

from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions

from vpr_audit_ros.bringup.parameter_files import QOS
from vpr_audit_ros.errors import AuditError

RELIABLE = QoSProfile(depth=256)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
CLOSURES = QoSProfile(depth=5000, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""A late optimizer gets the earlier closures. Fast DDS keeps no more than this many by default."""
EVENTS = QoSProfile(depth=256, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""So that no listener misses one while a restarted gate is still finding it."""


def overriding_options(parameters: Iterable[str], topic: str, end: str) -> QoSOverridingOptions:
    """Only the policies that the user names: rclpy fixes those for good, and an input must stay free to adapt."""
    prefix = f"{QOS}.{topic}.{end}."
    policies = [name.removeprefix(prefix).upper() for name in parameters if name.startswith(prefix)]
    if unknown := [policy for policy in policies if policy not in QoSPolicyKind.__members__]:
        raise AuditError(f"{prefix}{unknown[0].lower()} names no QoS policy")
    return QoSOverridingOptions([QoSPolicyKind[policy] for policy in policies])
