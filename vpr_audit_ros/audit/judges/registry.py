"""From the `judge` setting to a judge."""

import hashlib
import importlib.util
import inspect
import pkgutil
import sys
from pathlib import Path
from typing import Any

from vpr_audit_ros.audit.judges.base import Judge
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.settings import Settings


def load_judge(settings: Settings, own: Judge | type[Judge] | None = None) -> Judge:
    """`own` is a judge or its class, given in Python in place of a name."""
    # Imported late, as each brings heavy libraries that the others do without.
    if settings.judge == "geometric":
        from vpr_audit_ros.audit.judges.geometric import GeometricJudge

        return GeometricJudge(settings)
    if settings.judge == "server":
        from vpr_audit_ros.audit.judges.server import ServerJudge

        return ServerJudge(settings)
    if settings.judge == "vlm":
        from vpr_audit_ros.audit.judges.vlm.judge import VlmJudge
        from vpr_audit_ros.audit.judges.vlm.loading import load_vlm

        return VlmJudge(*load_vlm(settings), settings)
    try:
        return _users_judge(own or _find_class(settings.judge), settings)
    except Exception as error:  # the user's module and constructor may raise anything
        raise AuditError(f"cannot load the judge '{settings.judge}': {type(error).__name__}: {error}") from error


def _users_judge(kind: Any, settings: Settings) -> Judge:
    if isinstance(kind, Judge):
        judge = kind
    elif isinstance(kind, type) and issubclass(kind, Judge):
        judge = kind(settings) if inspect.signature(kind).parameters else kind()
        # Cached verdicts must outlive neither an edit of its file nor a change of a setting that it may have read.
        file = getattr(sys.modules[kind.__module__], "__file__", None)
        source = Path(file).read_bytes() if file and Path(file).is_file() else b""
        judge.version = repr((judge.version, hashlib.sha256(source).hexdigest(), settings))
    else:
        raise TypeError("it must be a subclass of vpr_audit_ros.Judge")
    judge.name = judge.name or settings.judge
    return judge


def _find_class(name: str) -> Any:
    file, _, kind = name.rpartition(":")
    if not file.endswith(".py"):
        return pkgutil.resolve_name(name)
    spec = importlib.util.spec_from_file_location(f"vpr_audit_judge_{Path(file).stem}", Path(file).expanduser())
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, kind)
