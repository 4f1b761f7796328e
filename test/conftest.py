import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("VPR_AUDIT_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("VPR_AUDIT_DATA does not name the folder of public data (see docs/development.md)")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    """Settings for a shrunken Qwen2.5-VL that has learned to compare the three drawn scenes."""
    from tiny_qwen import fit_and_save

    return fit_and_save(tmp_path_factory.mktemp("tiny_qwen"))


@pytest.fixture
def server():
    from mock_server import MockServer

    with MockServer() as running:
        yield running


@pytest.fixture(scope="session")
def loop_folder(tmp_path_factory):
    """Twelve views of the simulated building, the same again in other light, and the pairs that match."""
    from helpers import drive

    from vpr_audit_ros.images.codec import encode_jpeg

    folder = tmp_path_factory.mktemp("loop") / "images"
    folder.mkdir()
    for index, (_, rgb, _) in enumerate(drive()):
        (folder / f"{index}.jpg").write_bytes(encode_jpeg(rgb).data)
    rows = [f"images/{12 + i}.jpg,images/{j}.jpg\n" for i in range(12) for j in range(12) if abs(i - j) <= 1]
    (folder.parent / "truth.csv").write_text("query,reference\n" + "".join(rows))
    return folder


@pytest.fixture(scope="session")
def ros():
    import rclpy

    from vpr_audit_ros.nodes.replay.processes import isolate_ros

    isolate_ros()
    rclpy.init(args=[])
    yield
    rclpy.shutdown()
