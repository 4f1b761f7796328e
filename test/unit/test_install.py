import runpy
from functools import partial
from importlib import metadata

from helpers import ROOT


def test_a_vendors_torch_is_pinned_in_place_of_ours(tmp_path, monkeypatch):
    constraints = runpy.run_path(str(ROOT / "scripts/install_requirements.py"))["torch_constraints"]
    monkeypatch.setattr(metadata, "distributions", partial(metadata.distributions, path=[str(tmp_path)]))
    assert constraints() == (ROOT / "requirements/torch.txt").read_text()
    (folder := tmp_path / "torch-2.8.0a0+nv25.6.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: torch\nVersion: 2.8.0a0+nv25.6\n")
    assert constraints() == "torch==2.8.0a0+nv25.6"
