import socket
import subprocess

import pytest

from vpr_audit_ros.audit.auditor import Auditor
from vpr_audit_ros.audit.judges.server import ServerJudge
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.settings import Settings


def test_a_real_server_answers_and_its_weak_model_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"
    from transformers import AutoModelForImageTextToText, AutoProcessor

    # Tiling off, or each image costs 17 passes of the vision tower.
    AutoProcessor.from_pretrained(model, do_image_splitting=False).save_pretrained(tmp_path)
    AutoModelForImageTextToText.from_pretrained(model).save_pretrained(tmp_path)
    command = ["transformers", "serve", str(tmp_path), "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    settings = Settings(
        judge="server",
        url=f"http://127.0.0.1:{port}/v1",
        model=str(tmp_path),
        server_timeout=120,
        max_reasoning_tokens=10,
    )
    with subprocess.Popen(command) as process:
        try:
            for _ in range(60):
                with pytest.raises(AuditError) as refusal:
                    Auditor(ServerJudge(settings), settings)
                if "cannot reach" not in str(refusal.value) or process.poll() is not None:
                    break
        finally:
            process.kill()
    assert "failed its self-test" in str(refusal.value)
