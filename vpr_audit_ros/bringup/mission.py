"""What the nodes of one launch keep on disk, so that one that is restarted can carry on.

The launch file imports this in ROS's own Python, so it uses only the standard library.
"""

import atexit
import contextlib
import fcntl
import os
import shutil
import tempfile
import uuid
from pathlib import Path

_PREFIX = "vpr_audit_mission_"


class Mission:
    def __init__(self, folder: str = "") -> None:
        """With no folder, nothing outlives the process."""
        self.folder = folder
        self._tag = folder[-8:]

    @classmethod
    def begin(cls) -> "Mission":
        """In a private folder that goes when this process ends, or at the next launch if this one is killed."""
        # /var/tmp is preferred, as /tmp is often in memory.
        parent = Path(
            os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())
        )
        for abandoned in parent.glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):  # in use, or another user's
                lock = _lock(abandoned)
                shutil.rmtree(abandoned, ignore_errors=True)
                os.close(lock)
        # Locked before it has its name, so that a launch that starts beside us cannot take it for abandoned.
        draft = Path(tempfile.mkdtemp(dir=parent))
        _lock(draft)
        folder = draft.rename(parent / f"{_PREFIX}{uuid.uuid4().hex[:8]}").absolute()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return cls(str(folder))

    def path(self, name: str) -> str:
        """Empty with no folder, which the stores take to mean a temporary file."""
        return self.folder and os.path.join(self.folder, name)

    def name_run(self) -> str:
        """A new run's id. It starts with this launch's tag, by which owns() knows it."""
        return self._tag + uuid.uuid4().hex[:12]

    def owns(self, run: str) -> bool:
        return bool(self._tag) and run.startswith(self._tag)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
