import numpy as np
import pytest
import torch
from helpers import STREET

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import decode
from vpr_audit_ros.models.dino_torch import project_patches
from vpr_audit_ros.retrieval import backbones
from vpr_audit_ros.settings import Settings


@pytest.mark.parametrize(
    ("name", "network", "size"), [("cosplace", backbones._GemNet, 2048), ("mixvpr", backbones._MixVpr, 4096)]
)
def test_a_backbone_uses_the_weights_in_its_file(tmp_path, monkeypatch, name, network, size):
    with monkeypatch.context() as patch:
        patch.setattr(network, "load_state_dict", lambda *_: None)
        patch.setattr(backbones, "_state", lambda *_: {})
        files = [tmp_path / "a.pth", tmp_path / "b.pth"]
        for file in files:
            torch.save(network("untrained").state_dict(), file)
    a, b, again = (
        backbones.Backbone(Settings(describer=name, describer_weights=str(file))) for file in [*files, files[0]]
    )
    rgb = decode(STREET)
    assert a.describe(rgb).shape == (size,) and np.linalg.norm(a.describe(rgb)) == pytest.approx(1, abs=1e-4)
    assert np.array_equal(a.describe(rgb), again.describe(rgb)) and a.checksum == again.checksum != b.checksum
    with pytest.raises(AuditError, match="describer_weights"):
        backbones.Backbone(Settings(describer=name, describer_weights=str(tmp_path / "missing.pth")))


def test_projecting_patches_equals_the_convolution():
    convolution, pixels = torch.nn.Conv2d(3, 8, 14, stride=14), torch.randn(1, 3, 28, 42)
    torch.testing.assert_close(project_patches(convolution, pixels), convolution(pixels), atol=1e-4, rtol=0)
