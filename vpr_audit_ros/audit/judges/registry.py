"""From the `judge` setting to a judge."""

from vpr_audit_ros.audit.judges.base import Judge
from vpr_audit_ros.settings import Settings


def load_judge(settings: Settings) -> Judge:
    # Imported late, as each brings heavy libraries that the others do without.
    if settings.judge == "geometric":
        from vpr_audit_ros.audit.judges.geometric import GeometricJudge

        return GeometricJudge(settings)
    if settings.judge == "server":
        from vpr_audit_ros.audit.judges.server import ServerJudge

        return ServerJudge(settings)
    from vpr_audit_ros.audit.judges.vlm.judge import VlmJudge
    from vpr_audit_ros.audit.judges.vlm.loading import load_vlm

    return VlmJudge(*load_vlm(settings), settings)
