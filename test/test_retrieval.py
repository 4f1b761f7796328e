import dataclasses
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import MOUNTAINS, ROOM, STREET, drive, ref, rgbd_keyframe

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.gate.odometry import OdometryLog
from vpr_audit_ros.images import Picture, decode, encode_jpeg
from vpr_audit_ros.models.cpu_kernels import as_convolution
from vpr_audit_ros.retrieval import backbones
from vpr_audit_ros.retrieval.depth_pairing import DepthPairing
from vpr_audit_ros.retrieval.index import DescriptorIndex
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.retrieval.route import Route
from vpr_audit_ros.retrieval.store import KeyframeStore
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Frame, Keyframe, KeyframeRef


def test_a_looped_bag_starts_a_new_run():
    selector = KeyframeSelector(0.2)
    frames = zip((100, 101, 102, 100), (STREET, ROOM, MOUNTAINS, MOUNTAINS), strict=True)
    refs = [selector.select(Frame(second * SECOND, image)).ref for second, image in frames]
    assert [each.id for each in refs] == [0, 1, 2, 0] and refs[0].run == refs[2].run != refs[3].run


def test_keyframes_keep_their_interval_and_a_bad_frame_costs_only_itself():
    selector = KeyframeSelector(0.2)
    with pytest.raises(ImageError):
        selector.select(Frame(0, Picture(STREET.data[:2000])))
    kept = [n for n in range(1, 31) if selector.select(Frame(n * SECOND // 30, (STREET, ROOM)[n // 6 % 2]))]
    assert kept == [1, 7, 13, 19, 25]


def test_a_robot_standing_still_adds_no_keyframes():
    selector, rng, kept = KeyframeSelector(0.2), np.random.default_rng(0), 0
    for n in range(20):
        rgb = drive()[0][1] * rng.uniform(0.8, 1.0) + rng.normal(0, 4, (240, 320, 3))
        rgb[60:, 14 * n : 14 * n + 40] = 20  # a passer-by
        kept += selector.select(Frame(n * SECOND, encode_jpeg(rgb.clip(0, 255).astype("u1")))) is not None
    assert kept == 1


def test_depth_joins_its_image_in_either_order():
    pairing, depths = DepthPairing(True), [Picture(bytes([n])) for n in range(4)]
    pairing.add_depth(SECOND, depths[1])
    for n in (1, 2, 3):
        pairing.add_frame(Frame(n * SECOND, STREET))
    assert [frame.depth for frame in pairing.take()] == [depths[1]]
    pairing.add_depth(3 * SECOND + 10**7, depths[3])
    assert [frame.depth for frame in pairing.take()] == [None, depths[3]]
    pairing.add_frame(Frame(SECOND, STREET))  # the bag loops
    assert pairing.take() == []
    pairing.add_depth(SECOND, depths[0])
    assert [frame.depth for frame in pairing.take()] == [depths[0]]


@pytest.mark.parametrize("shape", [(37, 64), (2, 37, 64)])
def test_a_product_is_the_same_as_a_convolution(shape):
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(shape), torch.randn(48, 64), torch.randn(48)
    torch.testing.assert_close(as_convolution(rows, weight, bias), rows @ weight.T + bias, atol=1e-4, rtol=0)


def test_the_index_is_exact_across_its_blocks():
    vectors = np.random.default_rng(0).standard_normal((9000, 32)).astype(np.float16)
    index = DescriptorIndex()
    for start in range(0, 9000, 4490):
        index.add(vectors[start : start + 4490])
    queries = vectors[[3, 8999]]
    expected = np.argsort(-(queries.astype("f") @ vectors.astype("f").T))[:, :40]
    assert np.array_equal(index.search(queries, 40), expected) and np.array_equal(
        index.search(queries[1:], 40), expected[1:]
    )


@pytest.mark.parametrize("speed", [0, 1, 3, -1])
def test_the_route_outweighs_one_misleading_frame_and_recovers_from_a_break(speed):
    route, rows = Route(), np.arange(100)
    for n in range(5):
        route.accumulate(rows, 3.0 * (rows == 30 + speed * n))
    assert route.accumulate(rows, 2.0 * (rows == 30 + speed * 5) + 3.0 * (rows == 80)).argmax() == 30 + speed * 5
    assert [route.accumulate(rows, 3.0 * (rows == 60 + n)).argmax() for n in range(4)][-1] == 63


def test_shuffled_queries_are_not_taken_for_a_route():
    rng = np.random.default_rng(0)
    walk = np.cumsum(rng.standard_normal((200, 64)), 0)
    walk /= np.linalg.norm(walk, axis=1, keepdims=True)
    assert (
        np.mean(list(map(Route().observe, walk))) > 0.95
        and np.mean(list(map(Route().observe, rng.permutation(walk)))) < 0.1
    )


def test_a_map_survives_a_kill_and_closures_reach_into_it(tmp_path, loop_folder):
    script = f"""
import os, pathlib
from vpr_audit_ros.retrieval.retriever import *
from vpr_audit_ros.types import *
retriever = Retriever(Settings(map_path={str(tmp_path)!r}))
for n in range(12):
    image = Picture.read(pathlib.Path({str(loop_folder)!r}, f"{{n}}.jpg"))
    assert not retriever.process(Keyframe(KeyframeRef("monday", n, n), image))
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    with pytest.raises(AuditError, match=r"describer 'dinov2 with patches.*new folder"):
        Retriever(Settings(map_path=str(tmp_path), rerank=False))
    retriever = Retriever(Settings(map_path=str(tmp_path)))
    candidates = retriever.process(Keyframe(ref(0, "tuesday"), Picture.read(loop_folder / "17.jpg")))
    assert candidates[0].reference.ref == KeyframeRef("monday", 5, 5) and len(retriever.store) == 13
    assert all(abs(other.reference.ref.id - 5) > 3 for other in candidates[1:])


def test_a_stored_keyframe_comes_back_whole_and_a_full_disk_loses_only_its_own():
    store, keyframe = KeyframeStore(), rgbd_keyframe(1, 20, 16, 3)
    store.add(keyframe)
    store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        store.add(dataclasses.replace(keyframe, ref=ref(2)))
    store._db.execute("PRAGMA max_page_count = 100000")
    assert store.add(dataclasses.replace(keyframe, ref=ref(3))) == 1
    back = store.keyframe(1)
    assert (back.ref, back.image, back.depth, back.camera) == (ref(3), keyframe.image, keyframe.depth, keyframe.camera)
    assert np.array_equal(back.base_T_camera, keyframe.base_T_camera)


def test_a_map_has_one_user_and_a_known_format(tmp_path):
    store = KeyframeStore(str(tmp_path))
    with pytest.raises(AuditError, match="its own map_path"):
        KeyframeStore(str(tmp_path))
    with store._db as db:
        db.execute("UPDATE made_with SET value = '99' WHERE name = 'format version'")
    db.close()
    with pytest.raises(AuditError, match="format version '99'"):
        KeyframeStore(str(tmp_path))


def test_a_map_of_format_1_opens_whole(tmp_path):
    """The stored folder must never be made again: it stands for the maps that users have."""
    settings = Settings(map_path=str(shutil.copytree(Path(__file__).parent / "map_format_1", tmp_path / "map")))
    retriever = Retriever(settings)
    stored = retriever.store.keyframe(0)
    assert (
        stored.ref == ref(1, "stored")
        and stored.camera.width == 320
        and stored.depth
        and stored.base_T_camera[2, 3] == 1.1
    )
    fresh = retriever.describer.describe(stored.image)
    assert float(fresh.descriptor.astype("f") @ retriever.store.descriptor(0)) > 0.999
    assert np.abs(fresh.patches.astype(int) - retriever.store.patches(0)).mean() < 0.5
    assert OdometryLog(settings, settings.map_path).locate(stored.ref).pose[0, 3] == pytest.approx(0.5)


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
