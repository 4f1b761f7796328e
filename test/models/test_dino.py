"""DINOv2 in 8 bits, beside transformers' own in float32."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT, STREET, drive, read_out, run
from huggingface_hub.constants import HF_HUB_CACHE
from threadpoolctl import threadpool_limits
from transformers import Dinov2WithRegistersConfig, Dinov2WithRegistersModel

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.dino import in_8_bits, in_float, load_patch_model, unit_rows
from vpr_audit_ros.models.matching import match_patches
from vpr_audit_ros.retrieval.describers import pool_patches
from vpr_audit_ros.settings import Settings


def test_a_map_can_move_between_the_two():
    name = Settings().patch_model
    quick, exact = in_8_bits(name), in_float(name, "cpu")
    assert quick.checksum == exact.checksum
    first_lap, second_lap = drive()[3][1], drive()[15][1]
    for rgb in (STREET.rgb(), first_lap):
        found, expected = quick.extract(rgb), exact.extract(rgb)
        assert pool_patches(found.tokens) @ pool_patches(expected.tokens) > 0.98
        assert (unit_rows(found.patches.astype("f")) * unit_rows(expected.patches.astype("f"))).sum(1).mean() > 0.98
    mixed, same = (match_patches(each.extract(second_lap).patches, [expected.patches]).sum() for each in (quick, exact))
    assert same > 60 and mixed == pytest.approx(same, rel=0.1)


def test_the_features_do_not_depend_on_the_callers_threads():
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            found.append(in_8_bits(Settings().patch_model).extract(STREET.rgb()).patches)
    assert (found[0] == found[1]).all()


def test_other_variants_run_in_torch_and_damage_is_named(tmp_path):
    config = Dinov2WithRegistersConfig(hidden_size=48, num_attention_heads=2, num_hidden_layers=2, patch_size=14)
    Dinov2WithRegistersModel(config).save_pretrained(tmp_path)
    settings = Settings(patch_model=str(tmp_path), device="cpu")
    assert load_patch_model(settings).extract(STREET.rgb()).patches.shape == (336, 48)
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(AuditError, match="set patch_model"):
        load_patch_model(settings)


def test_a_cpu_needs_no_torch_and_the_runtime_reports_to_no_one(tmp_path):
    """With telemetry on, ONNX Runtime keeps a device id and its events under the home folder."""
    (tmp_path / "a.jpg").write_bytes(STREET.data)
    (home := tmp_path / "home").mkdir()
    program = (
        "import sys, vpr_audit_ros; "
        "print(vpr_audit_ros.audit_pair('a.jpg', 'a.jpg', judge='geometric', device='cpu').outcome.name, "
        "'torch' in sys.modules)"
    )
    kept = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    variables = kept | {"HOME": str(home), "XDG_CACHE_HOME": str(home), "HF_HUB_CACHE": HF_HUB_CACHE}
    variables["PYTHONPATH"] = str(ROOT)
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=variables, text=True)
    assert said.split() == ["ACCEPT", "False"] and not [path for path in home.rglob("*") if "onnx" in str(path).lower()]


def test_looking_ahead_changes_no_result(loop_folder, tmp_path, monkeypatch):
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        assert run("eval", loop_folder, "--judge=geometric", "--recent-keyframes=4", "--out", tmp_path / threads) == 0
    (_, one_by_one), (results, ahead) = read_out(tmp_path / "1"), read_out(tmp_path / "2")
    assert ahead == one_by_one and results["summary"]["forwarded"] > 0
