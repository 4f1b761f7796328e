"""Reading the user's text files."""

from pathlib import Path

from vpr_audit_ros.errors import AuditError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise AuditError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise AuditError(f"cannot read {path}: {error.strerror}") from None
