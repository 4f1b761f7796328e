"""Reading the user's text files."""

import os
from pathlib import Path

from vpr_audit_ros.errors import AuditError


def read_text(path: Path, limit: int = 2**28) -> str:
    try:
        if (path := Path(os.path.expanduser(path))).stat().st_size > limit:
            raise AuditError(f"{path} is over the limit of {limit >> 20} MB for such a file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise AuditError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise AuditError(f"cannot read {path}: {error.strerror}") from None
