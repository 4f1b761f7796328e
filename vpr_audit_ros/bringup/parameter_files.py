"""Settings in YAML: plain `name: value` lines, or a ROS parameter file that other nodes may share.

The launch file imports this in ROS's own Python, so it uses only the standard library and PyYAML.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from vpr_audit_ros.bringup.yaml_files import Section, read_yaml
from vpr_audit_ros.errors import AuditError

ROLES = ("retrieval", "auditor", "gate", "player", "gtsam", "rtabmap", "swarm_slam")
QOS = "qos_overrides"
_PACKAGE_SECTIONS = ("", "vpr_audit", "vpr_audit_ros")


@dataclass
class Parameters:
    own: dict[str, Any] = field(default_factory=dict)
    """From our nodes' sections, merged into one set, as the gate is safe only if all nodes have the same settings."""
    shared: dict[str, Any] = field(default_factory=dict)
    """From sections such as `/**`, where other nodes' parameters may stand too."""
    qos: dict[str, dict[str, Any]] = field(default_factory=lambda: {role: {} for role in ROLES})
    ignored: list[str] = field(default_factory=list)
    """The sections of other nodes."""


def read_parameters(path: Path, namespace: str | None = None, name_prefix: str = "") -> Parameters:
    """With no namespace, as offline, our nodes' sections count in whichever namespace they stand."""
    # ROS lets a section come twice, and what other nodes' sections hold is their own affair.
    document = read_yaml(path, allow_repeats=True)
    if document is None:
        return Parameters()
    if not isinstance(document, Section):
        raise AuditError(f"{path} must hold 'name: value' lines")
    found = Parameters()
    # Wildcards first, so that a node's own section overrides them.
    for section, name, value in sorted(_entries(document), key=lambda entry: not entry[0].endswith("*")):
        roles = [role for role in ROLES if _applies(section, f"{role}_node", namespace, name_prefix)]
        merged = found.shared if section.endswith("*") else found.own
        if not roles:
            found.ignored += [] if section in found.ignored else [section]
        elif value is None:
            raise AuditError(f"{path} gives '{name}' no value")
        elif name.startswith(f"{QOS}."):
            for role in roles:
                found.qos[role][name] = value
        elif merged.setdefault(name, value) != value:
            raise AuditError(f"{path} gives '{name}' two different values")
    return found


def write_parameters(path: Path, values: Mapping[str, Any]) -> None:
    """As a file that any one node can take with --params-file."""
    lines = "".join(f"    {_scalar(name)}: {_scalar(value)}\n" for name, value in values.items())
    path.write_text(f"/**:\n  ros__parameters:\n{lines}", encoding="utf-8")


def _entries(tree: Section, section: str = "", group: str | None = None) -> Iterator[tuple[str, str, Any]]:
    """Section, dotted name and value. `group` is None above `ros__parameters`, where keys are parts of a section."""
    for key, value in [*tree.overwritten, *tree.items()]:
        if not isinstance(value, Section):
            yield section, f"{group or ''}{key}", value
        elif key == "ros__parameters":
            yield from _entries(value, section, "")
        elif group is not None or key == QOS:
            yield from _entries(value, section, f"{group or ''}{key}.")
        else:
            yield from _entries(value, f"{section}/{str(key).strip('/')}")


def _applies(section: str, node: str, namespace: str | None, name_prefix: str) -> bool:
    """As in ROS, except that a section with no namespace is for our node in any."""
    place, _, name = section.rpartition("/")
    if name not in (node, name_prefix + node, "*", "**", *_PACKAGE_SECTIONS):
        return False
    if not place or namespace is None:
        return True
    wildcards = {"*": "/[^/]+", "**": "(/[^/]+)*"}
    pattern = "".join(wildcards.get(part, f"/{re.escape(part)}") for part in section.split("/")[1:])
    return re.fullmatch(pattern, f"{namespace.rstrip('/')}/{name}") is not None


def _scalar(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return yaml.safe_dump(value).splitlines()[0]
    # Quoted, or ROS would read a string such as "007" as a number. No setting is a list, so its items do not matter.
    text = yaml.safe_dump(str(value), default_style='"', width=10**6, allow_unicode=True).splitlines()[0]
    return f"[{text}]" if isinstance(value, list) else text
