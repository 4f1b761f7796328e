"""Errors whose message is meant for the user, and is shown without a traceback."""

REFUSED = 2
"""Exit status after such an error. Launch does not restart a node that ends with it."""


class AuditError(Exception):
    """Bad input, a bad setting or a missing resource."""


class ImageError(AuditError):
    """One image cannot be used; the next may be fine."""


class NoPose(Exception):
    """Two keyframes cannot be registered. The message says why."""


class JudgeUnavailable(AuditError):
    """The judge gave no answer, for a cause that may pass."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
